# A reproduction, written by opdiff.
# Each section runs where its framework is installed.
from importlib.util import find_spec

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    print("--- torch, eager, cpu", flush=True)
    x = torch.tensor(np.array([[0.54784673, -0.92085314, -1.836106, -1.9338895, 1.253081], [1.6510223, 0.42654312, 0.9179862, 0.17449996, 1.7402897], [1.2634143, -1.989046, 1.429617, -1.8656577, 0.9186218], [-1.2973775, 1.4527156, 0.16584489, -0.8011524, -0.30925113], [-1.8867214, -1.5028669, 0.6824977, 0.58875805, 0.46154046]], 'float32'))
    index = torch.arange(25).reshape(5, 5) % 5
    out = torch.scatter_reduce(x, 1, index, x * 2, 'amin')
    print('out =', out.detach().numpy())
else:
    print("--- torch is not installed here")

if find_spec("torch"):
    import numpy as np
    import torch
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    path = "./torch_model"
    x = torch.tensor(np.array([[0.54784673, -0.92085314, -1.836106, -1.9338895, 1.253081], [1.6510223, 0.42654312, 0.9179862, 0.17449996, 1.7402897], [1.2634143, -1.989046, 1.429617, -1.8656577, 0.9186218], [-1.2973775, 1.4527156, 0.16584489, -0.8011524, -0.30925113], [-1.8867214, -1.5028669, 0.6824977, 0.58875805, 0.46154046]], 'float32'))
    index = torch.arange(25).reshape(5, 5) % 5
    def call(x):
        return torch.scatter_reduce(x, 1, index, x * 2, "amin")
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
        feed = {'x': np.array([[0.54784673, -0.92085314, -1.836106, -1.9338895, 1.253081], [1.6510223, 0.42654312, 0.9179862, 0.17449996, 1.7402897], [1.2634143, -1.989046, 1.429617, -1.8656577, 0.9186218], [-1.2973775, 1.4527156, 0.16584489, -0.8011524, -0.30925113], [-1.8867214, -1.5028669, 0.6824977, 0.58875805, 0.46154046]], 'float32')}
        model = onnxruntime.InferenceSession(path + ".onnx", providers=["CPUExecutionProvider"])
        outs = model.run(None, {port.name: feed[port.name] for port in model.get_inputs()})
        print('out =', outs[0])
else:
    print("--- onnxruntime is not installed here")

# torch gave:
# out = [[ 0.54784673 -1.8417063  -3.672212   -3.867779    1.253081  ]
#  [ 1.6510223   0.42654312  0.9179862   0.17449996  1.7402897 ]
#  [ 1.2634143  -3.978092    1.429617   -3.7313154   0.9186218 ]
#  [-2.594755    1.4527156   0.16584489 -1.6023048  -0.61850226]
#  [-3.7734427  -3.0057337   0.6824977   0.58875805  0.46154046]]
# torch:onnx gave:
# [Fail: [ONNXRuntimeError] : 1 : FAIL : Exception during initialization: /onnxruntime_src/onnxruntime/core/framework/session_state_utils.cc:413 onnxruntime::common::Status onnxruntime::session_state_utils::SaveInitializedTensors(const onnxruntime::Env&, const std::__cxx11::basic_string<char>&, const onnxruntime::GraphViewer&, const onnxruntime::AllocatorPtr&, const onnxruntime::OrtValueNameIdxMap&,  … :vector<int>&, onnxruntime::ITensorAllocator&, const SaveTensorFunction&, const onnxruntime::logging::Logger&, const onnxruntime::DataTransferManager&, const onnxruntime::ExternalDataLoaderManager&, const onnxruntime::ExecutionPlanBase&, const onnxruntime::SessionOptions&, const MemoryProfileFunction&, onnxruntime::PrepackedWeightsForGraph&) !utils::HasExternalDataInMemory(tensor_proto) was false.]
