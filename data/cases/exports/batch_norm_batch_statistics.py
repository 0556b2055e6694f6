# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    print("--- torch, eager, cpu", flush=True)
    x = torch.tensor(np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]]], [[[1.253081, 1.6510223], [0.42654312, 0.9179862]]], [[[0.17449996, 1.7402897], [1.2634143, -1.989046]]]], 'float32'))
    net = torch.nn.BatchNorm2d(1, track_running_stats=False).eval()
    out = net(x)
    print('out =', out.detach().numpy())
else:
    print("--- torch is not installed here")

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    path = "./torch_model"
    x = torch.tensor(np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]]], [[[1.253081, 1.6510223], [0.42654312, 0.9179862]]], [[[0.17449996, 1.7402897], [1.2634143, -1.989046]]]], 'float32'))
    x_traced = torch.tensor(np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]]], [[[1.253081, 1.6510223], [0.42654312, 0.9179862]]]], 'float32'))
    net = torch.nn.BatchNorm2d(1, track_running_stats=False).eval()
    def call(x):
        return net(x)
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net
        def forward(self, x):
            return call(x)
    inputs = (x_traced,)
    torch.onnx.export(Model(), inputs, path + ".onnx", input_names=['x'], opset_version=20, dynamo=False, dynamic_axes={'x': [0]})
else:
    print("--- torch is not installed here")

if find_spec("onnxruntime"):
    import os
    import numpy as np
    import onnxruntime
    path = "./torch_model"
    if os.path.exists(path + ".onnx"):
        print("--- torch, onnx, cpu", flush=True)
        feed = {'x': np.array([[[[0.54784673, -0.92085314], [-1.836106, -1.9338895]]], [[[1.253081, 1.6510223], [0.42654312, 0.9179862]]], [[[0.17449996, 1.7402897], [1.2634143, -1.989046]]]], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# torch gave:
# out = [[[[ 0.3245393  -0.7588869 ]
#    [-1.4340478  -1.5061805 ]]]
# 
# 
#  [[[ 0.8447744   1.1383266 ]
#    [ 0.2350564   0.5975827 ]]]
# 
# 
#  [[[ 0.04912996  1.2041771 ]
#    [ 0.852397   -1.5468682 ]]]]
# torch:onnx gave:
# [AssertionError: batch_size and channel_size must be non-None]
