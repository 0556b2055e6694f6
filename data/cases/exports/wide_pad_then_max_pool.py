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
    out = F.max_pool2d(F.pad(x, [2, 2, 2, 2]), 2)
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
        return F.max_pool2d(F.pad(x, [2, 2, 2, 2]), 2)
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
# out = [[[[0. 0. 0.]
#    [0. 5. 6.]
#    [0. 8. 9.]]]]
# torch:onnx-dynamo gave:
# [Fail: [ONNXRuntimeError] : 1 : FAIL : Exception during initialization: /onnxruntime_src/onnxruntime/core/providers/cpu/nn/pool_attributes.h:78 onnxruntime::PoolAttributes::PoolAttributes(const onnxruntime::OpNodeProtoHelper<onnxruntime::ProtoHelperNodeContext>&, const std::string&, int) pads[dim] < kernel_shape[dim] && pads[dim + kernel_shape.size()] < kernel_shape[dim] was false. Pad should be smaller than kernel.]
