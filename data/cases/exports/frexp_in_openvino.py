# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    print("--- paddle, eager, cpu", flush=True)
    x = paddle.to_tensor(np.array([-3.0, 0.3, 5.0], 'float32'))
    def call(x):
        return paddle.frexp(x)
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
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    path = "./paddle_model"
    feed = {'x': np.array([-3.0, 0.3, 5.0], 'float32')}
    spec = [paddle.static.InputSpec([3], 'float32', 'x')]
    def call(x):
        return paddle.frexp(x)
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
        feed = {'x': np.array([-3.0, 0.3, 5.0], 'float32')}
        model = openvino.Core().compile_model(path + ".onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        renamed = [x for x in feed if not any(x in port.get_names() for port in model.inputs)]
        names = [min(port.get_names() & feed.keys() or [renamed.pop(0)]) for port in model.inputs]
        fetched = model([feed[name] for name in names])
        outs = [np.array(fetched[port]) for port in model.outputs]
        print('out.0 =', outs[0])
        print('out.1 =', outs[1])
else:
    print("--- openvino is not installed here")

# paddle gave:
# out.0 = [-0.75   0.6    0.625]
# out.1 = [ 2. -1.  3.]
# paddle:openvino gave:
# out.0 = [-1.5  0.3  2.5]
# out.1 = [1. 0. 1.]
