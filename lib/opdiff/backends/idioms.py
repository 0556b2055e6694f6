"""How scripts in bug reports are written, by the last part of a function's name."""

import re

# Functions that make a tensor from data, and from nothing.
MAKES = re.compile(r"to_tensor|to_variable|tensor|as_tensor|asarray|from_numpy|Variable|([A-Z]\w+)?Tensor")
DRAWS = re.compile(
    r"(rand(n|int|perm|om|om_sample)?|empty|uniform|(standard_)?normal|bernoulli|integers|choice)(_|_like)?"
)
READS = re.compile(r"load(txt)?|fromfile|genfromtxt|imread")
# Functions, methods and attributes that give the same values in another form.
CONVERTS = {
    *("float", "double", "half", "bfloat16", "int", "long", "bool", "to", "type", "astype", "cast"),
    *("detach", "clone", "cpu", "contiguous", "numpy", "item", "tolist", "copy", "data"),
    *("array", "deepcopy", "Parameter", "float32", "float64"),
}
MARKS = {"requires_grad", "requires_grad_", "stop_gradient"}  # a tensor, as needing a gradient or not
COMPARES = re.compile(
    r"(?i)(?!greater|less|not_|assertLess|assertGreater).*(close|equal|equiv|assert|same|compare).*"
)
MEASURES_A_GAP = re.compile(r"sub(tract)?|eq|ne|.*_loss|cosine\w*|dist|corrcoef|dot")
PRINTS = re.compile(r"p?print|display|info|debug|warning|save[zt]\w*|imshow")
WRITES = re.compile(
    r"(?i)(?!set).*(save|export|dump|serialize|write|quantize|convert).*"
)  # a file, if given one

TRAINS = {"step", "minimize", "backward", "forward"}
DIFFERENTIATES = {"backward", "grad", "gradients", "minimize"}  # as functions
READS_GRADIENTS = re.compile(r"grad|gradient|step|minimize|clip_grad\w*")
CLEARS_GRADIENTS = re.compile(r"zero_grad|clear_grad(ients?)?")

# Statements that a case does without: the target has its device, and the case its seed.
CHOOSES_DEVICE = {"set_device", "set_default_device", "synchronize", "empty_cache"}
SEEDS = re.compile(r"(manual_)?seed")
IS_NEEDLESS = re.compile(r"(manual_)?seed(_all)?|set_printoptions|run_check|show|reset|set_logs")
SWITCHES_MODE = {"enable_static", "disable_static"}

# By the end of a dotted name: what gives a model or a function back in another form.
WRAPPERS = {
    "torch.compile": "compile",
    "to_static": "static",
    "export.export": "static",
    "jit.trace": "jit-trace",
    "jit.script": "jit-script",
    "jit.freeze": "jit-freeze",
}
LOADS = {"jit.load": "reload", "export.load": "reload"}
# A later one wins: a model is saved before it is deployed.
ROUTES = {
    **WRAPPERS,
    "Executor": "pir",
    **LOADS,
    "create_predictor": "predictor",
    "disable_mkldnn": "predictor-plain",
    "disable_onednn": "predictor-plain",
    "enable_mkldnn": "predictor-onednn",
    "enable_onednn": "predictor-onednn",
    "onnx.export": "onnx",
    "InferenceSession": "onnx",
    "ReferenceEvaluator": "onnx-reference",
    "compile_model": "openvino",
}
MODEL_ARGUMENTS = {"0", "model", "mod", "layer", "function", "func", "obj", "input_model"}
# Keywords of those functions that only say what is exported, where to, or what is printed.
NO_OPTIONS = {
    *MODEL_ARGUMENTS,
    *("args", "f", "path", "example_input", "example_inputs", "dynamo"),
    *("input_names", "output_names", "verbose", "providers", "device_name", "input_spec", "full_graph"),
    *("export_params", "save_file", "output_model"),
}
OWN_OPTIONS = [("backend", "inductor"), ("compress_to_fp16", False)]  # that opdiff's routes have too
# Defaults that change results, with the value that doesn't.
LOSSY_DEFAULTS = {
    "save_model": ("compress_to_fp16", False, "stores the weights in float16"),
    "compile_model": ("config", {"INFERENCE_PRECISION_HINT": "f32"}, "may compute in 16 bits"),
}
# A process that has compiled one function often falls back on eager.
BEFORE_A_ROUTE = {"compile": "torch.compiler.reset()"}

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
