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
    x = torch.tensor(np.array([-120.0], 'float32'))
    out = F.logsigmoid(x)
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
    x = torch.tensor(np.array([-120.0], 'float32'))
    def call(x):
        return F.logsigmoid(x)
    class Model(torch.nn.Module):
        def forward(self, x):
            return call(x)
    inputs = (x,)
    torch.onnx.export(Model(), inputs, path + ".onnx", input_names=['x'], opset_version=20, dynamo=False)
else:
    print("--- torch is not installed here")

if find_spec("onnxruntime"):
    import os
    import numpy as np
    import onnxruntime
    path = "./torch_model"
    if os.path.exists(path + ".onnx"):
        print("--- torch, onnx, cpu", flush=True)
        feed = {'x': np.array([-120.0], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# torch gave:
# out = [-120.]
# torch:onnx gave:
# out = [-inf]
