# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]))
    def call(x):
        return F.max_pool2d(x, 2, return_mask=True)
    out = call(x)
    def leaves(value):
        value = list(value.values()) if isinstance(value, dict) else value
        if isinstance(value, (list, tuple)):
            return [y for item in value if item is not None for y in leaves(item)]
        return [value]
    outs = [y if hasattr(y, 'stop_gradient') else paddle.to_tensor(np.array(y)) for y in leaves(out)]
    print('out.0 =', outs[0].numpy())
    print('out.1 =', outs[1].numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    import paddle.nn.functional as F
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    path = "./paddle_model"
    feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3])}
    spec = [paddle.static.InputSpec([1, 1, 3, 3], 'float32', 'x')]
    def call(x):
        return F.max_pool2d(x, 2, return_mask=True)
    class Model(paddle.nn.Layer):
        def forward(self, x):
            return call(x)
    model = paddle.jit.to_static(Model(), input_spec=spec, full_graph=True)
    paddle.jit.save(model, path)
    import os
    import paddle2onnx
    opset = 19
    paddle2onnx.export(path + (".json" if os.path.exists(path + ".json") else ".pdmodel"), path + ".pdiparams" if os.path.exists(path + ".pdiparams") else "", path + ".onnx", opset_version=opset, optimize_tool=None)
else:
    print("--- paddle is not installed here")

if find_spec("onnxruntime"):
    import os
    import numpy as np
    import onnxruntime
    path = "./paddle_model"
    if os.path.exists(path + ".onnx"):
        print("--- paddle, onnx, cpu", flush=True)
        feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3])}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out.0 =', outs[0])
        print('out.1 =', outs[1])
else:
    print("--- onnxruntime is not installed here")

# paddle gave:
# out.0 = [[[[5.]]]]
# out.1 = [[[[4]]]]
# paddle:onnx gave:
# [Fail: [ONNXRuntimeError] : 1 : FAIL : Load model from ./paddle_model.onnx failed:/onnxruntime_src/onnxruntime/core/graph/graph.cc:1494 void onnxruntime::Graph::InitializeStateFromModelFileGraphProto() This is an invalid model. Graph output (fetch_name_1) does not exist in the graph.]
