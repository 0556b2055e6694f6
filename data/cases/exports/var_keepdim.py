# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    print("--- torch, eager, cpu", flush=True)
    x = torch.tensor(np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'))
    out = torch.var(x, keepdim=True)
    print('out.shape =', list(out.shape))
    print('out =', out.detach().numpy())
else:
    print("--- torch is not installed here")

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    path = "./torch_model"
    x = torch.tensor(np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'))
    def call(x):
        return torch.var(x, keepdim=True)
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
        feed = {'x': np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out.shape =', list(outs[0].shape))
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# torch gave:
# out.shape = [1, 1]
# out = [[6.1666665]]
# torch:onnx gave:
# out.shape = []
# out = 6.1666665
