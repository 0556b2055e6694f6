"""How scripts in bug reports are written, by the last part of a function's name."""

import re

# Functions that make a tensor from data, and from nothing.
MAKES = re.compile(r"to_tensor|to_variable|tensor|as_tensor|asarray|from_numpy|([A-Z]\w+)?Tensor")
DRAWS = re.compile(r"(rand(n|int|perm)?|empty|uniform|(standard_)?normal|bernoulli)(_|_like)?")
MARKS = re.compile(r"requires_grad|stop_gradient|[Pp]arameter\(")  # as needing a gradient
CASTS = {"float", "double", "half", "bfloat16", "int", "long", "bool", "to", "type", "astype", "cast"}
# Methods that keep every value.
KEEPS = {"detach", "clone", "cpu", "contiguous", "requires_grad_", "numpy", "item", "tolist", "copy"}
WRAPS = {"array", "asarray", "float", "Variable", "Parameter", "deepcopy"}  # and functions
COMPARES = re.compile(r"(?i).*(close|equal|assert|same|diff|compare|check).*")
PRINTS = re.compile(r"p?print|display|assert.*|info|debug|warning|save[zt]\w*|imshow")
TRAINS = {"step", "minimize", "backward", "forward"}
READS_GRADIENTS = {"grad", "gradient", "step", "minimize"}
# Statements that a case does without: the target has its device, and the case its seed.
CHOOSES_DEVICE = {"set_device", "set_default_device", "synchronize", "empty_cache"}
IS_NEEDLESS = re.compile(r"(manual_)?seed(_all)?|set_printoptions|run_check|(en|dis)able_static")

WRAPPERS = {"torch.compile": "compile", "to_static": "static"}
# By the end of a dotted name. A later one wins: a model is saved before it is deployed.
ROUTES = {
    **WRAPPERS,
    "export.export": "static",
    "Executor": "pir",
    "jit.save": "reload",
    "jit.load": "reload",
    "export.load": "reload",
    "create_predictor": "predictor",
    "enable_mkldnn": "predictor-onednn",
    "onnx.export": "onnx",
    "InferenceSession": "onnx",
    "compile_model": "openvino",
}

# The routes that take `route_options`, with the keywords that a case takes over from a script.
ROUTE_OPTIONS = {
    "compile": {"backend", "mode", "dynamic", "fullgraph", "options"},
    "onnx": {"opset_version", "do_constant_folding", "keep_initializers_as_inputs"},
    "onnx-dynamo": {"opset_version", "optimize"},
}

# What tells a variable of one side from its twin: x_pd, torch_x.
AFFIXES = re.compile(
    r"(?i)^({0})_|_?(?<=[a-z\d])_({0})$".format(
        "torch|pytorch|paddle|pd|pt|pp|th|tc|t|p|np|numpy|tensor|cpu|gpu"
    )
)
