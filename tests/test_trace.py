"""Cases, scripts, live models and saved files give one kind of trace, and a slice of any trace is a case."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH
from hypothesis import given, settings
from hypothesis import strategies as st
from opdiff.backends.targets import parse_target
from opdiff.formats import tracefile
from opdiff.formats.saved import files
from opdiff.formats.saved.trace import trace_of
from opdiff.models.exports import eager_run
from opdiff.models.request.given import Request, read_model
from opdiff.traces import running
from opdiff.traces.slices import Slice, case_of
from opdiff.worker import packing
from opdiff.worker.tracing import spelling

X = np.arange(6, dtype="float32").reshape(2, 3) - 2
WEIGHT = np.float32([[1, 2, 3], [0, -1, 1]])
# The first row is doubled through a view, so the sum sees the change only if the aliasing is kept.
STEPS = "y = net(x)\nrow = y[0]\nrow *= 2\nresult = y + 1"
EXPECTED = X @ WEIGHT.T * [[2], [1]] + 1
NET = f"net = torch.nn.Linear(3, 2, bias=False)\nnet.weight.data = torch.tensor({WEIGHT.tolist()})"
MODEL = f"""import torch
{NET}
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = net
    def forward(self, x):
        y = self.net(x)
        row = y[0]
        row *= 2
        return y + 1
"""
TARGET = parse_target(TORCH)


def saved(source, folder):
    """The trace of these steps, from a file."""
    file = folder / "trace.opdiff"
    if source == "case":
        case = opdiff.Case({"x": X}, {"torch": f"{STEPS}\nresult"}, setups={"torch": NET})
        with running.of_case(case, TARGET, 60, keeps_from=0) as traced:
            tracefile.save(traced.trace, traced.store, file)
    elif source == "script":
        (folder / "script.py").write_text(f"import torch\nx = torch.tensor({X.tolist()})\n{NET}\n{STEPS}\n")
        with running.of_script(folder / "script.py", TARGET, 60) as (trace, store):
            tracefile.save(trace, store, file)
    else:
        (folder / "model.py").write_text(MODEL)
        model = read_model(f"{folder}/model.py:Model")
        run = eager_run.run(Request(model, model, {"x": X}, [TARGET, TARGET]), folder, in_full=True)
        tracefile.save(run.trace, run.store, file)
    return file


@pytest.fixture(scope="module", params=["case", "script", "model"])
def loaded(request, tmp_path_factory):
    return tracefile.load(saved(request.param, tmp_path_factory.mktemp(request.param)))


def test_a_trace_has_the_calls_with_their_tensors_layers_and_lines(loaded):
    trace, values = loaded
    linear, *rest = trace.function_calls[-4:]
    assert [call.name for call in rest] == [f"torch.Tensor.__{x}__" for x in ("getitem", "imul", "add")]
    np.testing.assert_array_equal(values[linear.inputs["0"]], X)
    np.testing.assert_array_equal(values[rest[-1].outputs[0]], EXPECTED)
    layer = trace.layers[trace.layer_calls[linear.layer_call].path]
    assert (layer.path, layer.constructor, layer.stated["bias"]) == ("net", "torch.nn.Linear", False)
    assert len({call.source for call in rest}) == 3
    line = trace.layer_calls[linear.layer_call].source
    assert line.endswith(("`y = net(x)`", "script.py:5", "model.py:9")), line
    assert rest[0].inputs["0"].made_by == len(trace.function_calls) - 4


def test_a_view_and_what_is_changed_in_place_share_their_memory(loaded):
    linear, view, doubling, total = loaded[0].function_calls[-4:]
    memories = [call.outputs[0].memory for call in (linear, view, doubling, total)]
    assert memories[0] == memories[1] == memories[2] != memories[3]
    assert [call.in_place for call in (linear, view, doubling, total)] == [False, False, True, False]


@pytest.mark.parametrize("length", [3, 4])
def test_a_slice_is_a_case_that_gives_the_traces_own_result(loaded, length):
    """With three calls, what is changed in place is an input of the case, and one that needs a gradient."""
    trace, values = loaded
    inputs = {}

    def feed(tensor, name):
        inputs.setdefault(f"x{tensor.number}", values[tensor])
        return f"x{tensor.number}"

    part = Slice(trace, trace.function_calls[-length:], lambda call, key: feed(call.inputs[key], key), feed)
    case = case_of([part], inputs)
    np.testing.assert_array_equal(opdiff.run(replace(case, grad=tuple(inputs)), TORCH)["out"], EXPECTED)


def test_a_saved_trace_is_read_without_a_framework(tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, paddle=None)\n"
        "from opdiff.formats import tracefile\n"
        "trace, values = tracefile.load(sys.argv[1])\n"
        "print(values[trace.layers['net'].weights['weight']].tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, saved("model", tmp_path)], capture_output=True, text=True
    )
    assert done.stdout.strip() == str(WEIGHT.tolist()), done.stderr
    with pytest.raises(opdiff.InputError, match="holds no trace"):
        tracefile.load(ROOT / "tests/fixtures/5a02fa7/outputs.opdiff")


def test_a_saved_model_gives_a_trace(tmp_path):
    def save(path):
        import paddle

        net = paddle.nn.Sequential(paddle.nn.Linear(3, 2, bias_attr=False), paddle.nn.LeakyReLU(0.25))
        paddle.jit.save(net, path, [paddle.static.InputSpec([None, 3], "float32", "x")])

    assert opdiff.inside(NEW, save, path=str(tmp_path / "model")).ok
    tracefile.save(trace_of(files.read(tmp_path / "model.json")), {}, tmp_path / "trace.opdiff")
    trace, _ = tracefile.load(tmp_path / "trace.opdiff")
    product, activation = trace.function_calls
    assert (product.name, activation.name) == ("pd_op.matmul", "pd_op.leaky_relu")
    assert (activation.settings["negative_slope"], activation.inputs["0"].made_by) == (0.25, 0)
    assert product.inputs["0"] == trace.layer_calls[0].inputs["x"]
    assert [weight.shape for weight in trace.weights_within("").values()] == [[3, 2]]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers() | st.text(max_size=3)
KEYS = st.sampled_from(["$", "items", "a", "__array__", 1, (1, 2)])
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner) | st.builds(slice, inner),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, database=None)
@given(VALUES)
def test_a_value_comes_back_from_its_source_text_and_from_json(value):
    assert repr(eval(spelling.literal(value))) == repr(value)
    assert repr(packing.unpacked(json.loads(json.dumps(packing.packed(value))))) == repr(value)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("__rpow__", [-2]),
        ("__sub__", [-1]),
        ("__rtruediv__", [3]),
        ("__le__", [0]),
        ("__neg__", []),
        ("__getitem__", [(slice(None, None, -1), None, ...)]),
        ("__getitem__", [([1, 0],)]),
        ("__imul__", [3]),
        ("__setitem__", [(0, slice(1, None)), 7]),
        ("clip", [0, 2]),
    ],
)
def test_a_call_is_spelt_as_source_that_does_the_same(method, arguments):
    name, expected, scope = f"np.Tensor.{method}", X + 3, {"x": X + 3}
    source = spelling.call(
        name, spelling.numbered([spelling.Slot("0"), *arguments], {}), spelling.by_key(lambda _: "x")
    )
    returned = getattr(expected, method)(*arguments)
    exec(source if spelling.is_assignment(name) else f"x = {source}", scope)
    np.testing.assert_array_equal(scope["x"], expected if returned is None else returned)
