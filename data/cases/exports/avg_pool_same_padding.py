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
    out = F.avg_pool2d(x, 2, stride=2, padding='SAME', exclusive=False)
    print('out =', out.numpy())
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
        return F.avg_pool2d(x, 2, stride=2, padding="SAME", exclusive=False)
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

if find_spec("openvino"):
    import os
    import numpy as np
    import openvino
    path = "./paddle_model"
    if os.path.exists(path + ".onnx"):
        print("--- paddle, openvino, cpu", flush=True)
        feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3])}
        model = openvino.Core().compile_model(path + ".onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        renamed = [x for x in feed if not any(x in port.get_names() for port in model.inputs)]
        names = [min(port.get_names() & feed.keys() or [renamed.pop(0)]) for port in model.inputs]
        fetched = model([feed[name] for name in names])
        outs = [np.array(fetched[port]) for port in model.outputs]
        print('out =', outs[0])
else:
    print("--- openvino is not installed here")

# paddle gave:
# out = [[[[3.  4.5]
#    [7.5 9. ]]]]
# paddle:openvino gave:
# out = [[[[3.   2.25]
#    [3.75 2.25]]]]
