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
    x = torch.tensor(np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'))
    out = F.softplus(x, beta=2.0)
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
    x = torch.tensor(np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32'))
    def call(x):
        return F.softplus(x, beta=2.0)
    class Model(torch.nn.Module):
        def forward(self, x):
            return call(x)
    inputs = (x,)
    import openvino
    model = openvino.convert_model(Model(), example_input=inputs)
    openvino.save_model(model, path + ".xml", compress_to_fp16=False)
else:
    print("--- torch is not installed here")

if find_spec("openvino"):
    import os
    import numpy as np
    import openvino
    path = "./torch_model"
    if os.path.exists(path + ".xml"):
        print("--- torch, openvino-frontend, cpu", flush=True)
        feed = {'x': np.array([[-3.0, -0.5, 0.5, 3.0]], 'float32')}
        model = openvino.Core().compile_model(path + ".xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        renamed = [x for x in feed if not any(x in port.get_names() for port in model.inputs)]
        names = [min(port.get_names() & feed.keys() or [renamed.pop(0)]) for port in model.inputs]
        fetched = model([feed[name] for name in names])
        outs = [np.array(fetched[port]) for port in model.outputs]
        print('out =', outs[0])
else:
    print("--- openvino is not installed here")

# torch gave:
# out = [[1.2378426e-03 1.5663084e-01 6.5663081e-01 3.0012379e+00]]
# torch:openvino-frontend gave:
# out = [[0.04858732 0.474077   0.974077   3.0485873 ]]
