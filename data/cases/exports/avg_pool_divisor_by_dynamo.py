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
    x = torch.tensor(np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]))
    out = F.avg_pool2d(x, 2, divisor_override=2)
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
    x = torch.tensor(np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3]))
    def call(x):
        return F.avg_pool2d(x, 2, divisor_override=2)
    class Model(torch.nn.Module):
        def forward(self, x):
            return call(x)
    inputs = (x,)
    torch.onnx.export(Model(), inputs, path + ".onnx", input_names=['x'], dynamo=True)
else:
    print("--- torch is not installed here")

if find_spec("onnxruntime"):
    import os
    import numpy as np
    import onnxruntime
    path = "./torch_model"
    if os.path.exists(path + ".onnx"):
        print("--- torch, onnx-dynamo, cpu", flush=True)
        feed = {'x': np.arange(1, 10, dtype='float32').reshape([1, 1, 3, 3])}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# torch gave:
# out = [[[[6.]]]]
# torch:onnx-dynamo gave:
# out = [[[[3.]]]]
