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
    x = paddle.to_tensor(np.array([[[[0.54784673, -0.92085314]], [[-1.836106, -1.9338895]]]], 'float32'))
    net = paddle.nn.BatchNorm2D(2, data_format="NHWC")
    net.weight.set_value(np.array([1, 10], "float32"))
    net.eval()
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
    net = paddle.nn.BatchNorm2D(2, data_format="NHWC")
    net.weight.set_value(np.array([1, 10], "float32"))
    net.eval()
    feed = {'x': np.array([[[[0.54784673, -0.92085314]], [[-1.836106, -1.9338895]]]], 'float32')}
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
        feed = {'x': np.array([[[[0.54784673, -0.92085314]], [[-1.836106, -1.9338895]]]], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# paddle gave:
# out = [[[[  0.547844   -9.208486 ]]
# 
#   [[ -1.8360968 -19.338799 ]]]]
# paddle:onnx gave:
# out = [[[[  0.547844    -0.92084855]]
# 
#   [[-18.360968   -19.338799  ]]]]
