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
    x = paddle.to_tensor(np.array([[[[1.0, 2.0]], [[3.0, 5.0]]]], 'float32'))
    net = paddle.nn.GroupNorm(1, 2, epsilon=1.0)
    out = net(x)
    print('out =', out.numpy())
else:
    print("--- paddle is not installed here")

if find_spec("paddle"):
    import numpy as np
    import paddle
    paddle.set_device("cpu")
    np.random.seed(0)
    paddle.seed(0)
    path = "./paddle_model"
    net = paddle.nn.GroupNorm(1, 2, epsilon=1.0)
    feed = {'x': np.array([[[[1.0, 2.0]], [[3.0, 5.0]]]], 'float32')}
    spec = [paddle.static.InputSpec([1, 2, 1, 2], 'float32', 'x')]
    def call(x):
        return net(x)
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.net = net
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
        feed = {'x': np.array([[[[1.0, 2.0]], [[3.0, 5.0]]]], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# paddle gave:
# out = [[[[-0.9801961  -0.42008406]]
# 
#   [[ 0.14002801  1.2602521 ]]]]
# paddle:onnx gave this once, and it changes from run to run:
# out = [[[[-1.0024040e-16 -4.2960174e-17]]
# 
#   [[ 1.4320045e-17  1.2888051e-16]]]]
