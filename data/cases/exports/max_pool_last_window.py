# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("torch"):
    import numpy as np
    import torch
    import torch.nn.functional as F
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    print("--- torch, eager, cpu", flush=True)
    x = torch.tensor(np.array([[[1.0, 2.0, 3.0]]], 'float32'))
    out = F.max_pool1d(x, 2, padding=1, ceil_mode=True)
    print('out.shape =', list(out.shape))
    print('out =', out.detach().numpy())
else:
    print("--- torch is not installed here")

if find_spec("torch"):
    import numpy as np
    import torch
    import torch.nn.functional as F
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    path = "./torch_model"
    x = torch.tensor(np.array([[[1.0, 2.0, 3.0]]], 'float32'))
    def call(x):
        return F.max_pool1d(x, 2, padding=1, ceil_mode=True)
    class Model(torch.nn.Module):
        def forward(self, x):
            return call(x)
    inputs = (x,)
    torch.onnx.export(Model(), inputs, path + ".onnx", input_names=['x'], opset_version=20, dynamo=False)
else:
    print("--- torch is not installed here")

if find_spec("openvino"):
    import os
    import numpy as np
    import openvino
    path = "./torch_model"
    if os.path.exists(path + ".onnx"):
        print("--- torch, openvino, cpu", flush=True)
        feed = {'x': np.array([[[1.0, 2.0, 3.0]]], 'float32')}
        model = openvino.Core().compile_model(path + ".onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        renamed = [x for x in feed if not any(x in port.get_names() for port in model.inputs)]
        names = [min(port.get_names() & feed.keys() or [renamed.pop(0)]) for port in model.inputs]
        fetched = model([feed[name] for name in names])
        outs = [np.array(fetched[port]) for port in model.outputs]
        print('out.shape =', list(outs[0].shape))
        print('out =', outs[0])
else:
    print("--- openvino is not installed here")

# torch gave:
# out.shape = [1, 1, 2]
# out = [[[1. 3.]]]
# torch:openvino gave:
# out.shape = [1, 1, 3]
# out = [[[ 1.0000000e+00  3.0000000e+00 -3.4028235e+38]]]
