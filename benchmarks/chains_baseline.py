"""The plain loop that benchmarks/chains.py measures against: save, convert and run each chain in one process.

It runs in Paddle's environment, with the converter and the runtime on its path. It saves each chain once.
"""

import importlib
import json
import os
import sys
import time
from contextlib import suppress

folder, *packages = sys.argv[1:]
sys.path += [folder, *packages]
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import paddle  # noqa: E402
import paddle2onnx  # noqa: E402

MODULE = """import numpy as np
import paddle
import paddle.nn.functional as F
{setup}
{call}
class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        for name, value in list(globals().items()):
            if isinstance(value, (paddle.nn.Layer, paddle.Tensor)):
                setattr(self, name, value)
    def forward(self, x):
        return call(x)
"""


def agrees(number, chain):
    x, path = np.array(chain["x"], "float32"), f"{folder}/chain{number}"
    with open(f"{path}.py", "w") as file:  # the tracer reads the source
        file.write(MODULE.format(**chain))
    importlib.invalidate_caches()
    module = importlib.import_module(f"chain{number}")
    expected = paddle.utils.flatten(module.call(paddle.to_tensor(x)))[0].numpy()
    spec = [paddle.static.InputSpec(x.shape, "float32", "x")]
    paddle.jit.save(paddle.jit.to_static(module.Model(), input_spec=spec, full_graph=True), path)
    files = f"{path}.json", f"{path}.pdiparams" if os.path.exists(f"{path}.pdiparams") else ""
    config = paddle.inference.Config(*files)
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(x)
    predictor.run()
    predicted = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    paddle2onnx.export(*files, f"{path}.onnx", opset_version=19, optimize_tool=None)
    session = onnxruntime.InferenceSession(f"{path}.onnx", providers=["CPUExecutionProvider"])
    converted = session.run(None, {port.name: x for port in session.get_inputs()})[0]
    return all(np.allclose(y, expected, 1e-3, 1e-3) for y in (predicted, converted))


with open(f"{folder}/chains.json") as listing:
    chains = json.load(listing)
agrees("_first", chains[0])  # lazy imports
start = time.perf_counter()
agreeing = 0
for number, chain in enumerate(chains):
    with suppress(Exception):
        agreeing += agrees(number, chain)
with open(f"{folder}/result.json", "w") as result:
    json.dump([time.perf_counter() - start, agreeing], result)
