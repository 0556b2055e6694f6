"""A model around a few lines of code, in either framework. `y` is a linear layer's output."""

import importlib
import sys
import tempfile
import textwrap
import types

import numpy as np
from seeded import draw

X = np.random.RandomState(0).normal(size=(16, 8)).astype("float32")


def net(framework, code, setup="", takes="x"):
    """`fw` is the framework. The last line of `code` is what it returns, and `setup` is part of __init__."""
    fw = importlib.import_module(framework)
    is_torch = framework == "torch"
    *lines, last = code.split("\n")
    source = "\n".join(
        [
            "class Net(fw.nn.Module if is_torch else fw.nn.Layer):",
            "    def __init__(self):",
            "        super().__init__()",
            "        self.fc = linear",
            "        self.eval()",
            textwrap.indent(setup, " " * 8),
            f"    def forward(self, {takes}):",
            "        y = self.fc(x)",
            textwrap.indent("\n".join([*lines, f"return {last}"]), " " * 8),
        ]
    )
    linear = fw.nn.Linear(8, 8)
    for parameter, values in ((linear.weight, draw("weight", 8, 8)), (linear.bias, draw("bias", 8))):
        if is_torch:
            parameter.data = fw.tensor(values)
        else:
            parameter.set_value(values.T.copy())
    scope = {"fw": fw, "nn": fw.nn, "F": fw.nn.functional, "np": np, "types": types, "__name__": "small_net"}
    scope |= {"is_torch": is_torch, "linear": linear, "cat": fw.cat if is_torch else fw.concat}
    # A tracer reads the source of what it traces.
    file = f"{tempfile.mkdtemp()}/small_net.py"
    with open(file, "w") as stream:
        stream.write(source)
    module = sys.modules["small_net"] = types.ModuleType("small_net")
    vars(module).update(scope, __file__=file)
    exec(compile(source, file, "exec"), vars(module))
    return module.Net()
