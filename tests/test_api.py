"""How `opdiff.op` and `opdiff.call` read their keywords. Nothing here runs a framework."""

import numpy as np
import opdiff
import pytest


@pytest.mark.parametrize("name", ["setup", "trace_inputs"])
def test_an_input_with_the_name_of_an_option_goes_in_inputs(name):
    with pytest.raises(opdiff.InputError, match=rf"{name}: expected .* goes in inputs=\{{'{name}'"):
        opdiff.call(f"{name} + 1", **{name: np.ones(2)})
    assert opdiff.call(f"{name} + 1", inputs={name: [1.0]}).inputs[name].tolist() == [1]


def test_a_catalogued_operator_takes_inputs_to_trace():
    case = opdiff.op("prod", x=[1.0, 2.0], trace_inputs={"x": [3.0]})
    assert (case.inputs["x"].tolist(), case.trace_inputs["x"].tolist()) == ([1, 2], [3])


def test_two_calls_in_one_framework_are_named_by_a_dictionary():
    setup = {"torch.fused": "factor = 2"}
    case = opdiff.call(torch={"fused": "x * factor", "plain": lambda x: x + x}, setup=setup, x=[1.0])
    assert (list(case.calls), case.setups) == (["torch.fused", "torch.plain"], setup)
    assert case.calls["torch.fused"] == "x * factor" and "x + x" in case.calls["torch.plain"]
