"""The search, on programs of plain arithmetic with planted causes."""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opdiff.core import tensors
from opdiff.core.outcome import Outcome
from opdiff.core.target import Target
from opdiff.models.exports import probes, search
from opdiff.models.exports.program import Bench, Program, nudged

SIDES = Target("reference"), Target("torch")
X = np.linspace(0.1, 0.9, 8, dtype="float32")


class Link(NamedTuple):
    inputs: list
    outputs: list
    kind: str


class Chain(Program):
    """The other side spoils any run of steps that is among `planted`, in the way that is given there."""

    def __init__(self, length, planted):
        steps = [Link([f"v{n}"], [f"v{n + 1}"], f"kind{n % 7}") for n in range(length)]
        super().__init__(Bench(SIDES, 1, []), steps, [f"v{length}"], "float32")
        self.planted = planted

    def feed(self, span):
        return dict.fromkeys(self.inputs(span), X)

    def describe(self, span):
        return str(span)

    def run(self, span, target, inputs, without_passes=()):
        ways = [way for run, way in self.planted.items() if {*run} <= {*span} and target == SIDES[1]]
        if failures := [way for way in ways if way != "value"]:
            return Outcome(target, failures[0], "it broke")
        (x,) = inputs.values()
        return Outcome(target, "ok", tensors={tensors.OUT: x + len(ways)})


@st.composite
def plantings(draw):
    planted, start = {}, draw(st.integers(0, 20))
    for _ in range(draw(st.integers(0, 4))):
        stop = start + draw(st.integers(1, 4))
        planted[tuple(range(start, stop))] = draw(st.sampled_from(["value", "error", "crash"]))
        start = stop + draw(st.integers(0, 12))
    return start + 1, planted


@given(plantings())
def test_every_planted_cause_is_found_and_nothing_else(planting):
    assert sorted(cause.span for cause in search.causes(Chain(*planting))) == list(planting[1])


def test_one_cause_among_the_operators_of_a_resnet_takes_at_most_eleven_probes():
    for position in range(70):
        chain = Chain(70, {(position,): "value"})
        assert [cause.span for cause in search.causes(chain)] == [(position,)]
        assert len(chain.bench.probes) <= 11


def judged(expected, got, respond=lambda side, size, seed: [], **artifacts):
    first, second = (
        Outcome(side, "ok", tensors={tensors.OUT: y}) for side, y in zip(SIDES, (expected, got), strict=True)
    )
    second.artifacts.update(artifacts)
    return probes.judge((first, second), probes.PartEvidence("float32", respond), thorough=True)


@pytest.mark.parametrize(
    ("got", "kind"),
    [
        (X * np.float32(1 + 2e-6), "agree"),
        (X * np.float32(1.001), "value"),
        (np.where(X > 0.8, np.float32("nan"), X), "value"),
        (X[:4], "shape"),
    ],
)
def test_rounding_is_told_from_a_difference(got, kind):
    assert judged(X, got).kind == kind


def test_an_error_shows_beside_a_huge_mask_and_in_tiny_values():
    masked = np.append(X, np.float32(-3e38))
    assert judged(masked, np.append(X + 0.1, masked[-1])).kind == "value"
    assert judged(X * 1e-12, X * 2e-12).kind == "value"


def test_an_ill_conditioned_result_may_move_as_far_as_a_nudge_moves_it():
    def respond(side, size, seed):
        return [(nudged({"x": X}, size, seed)["x"] - X) * 1e3 + X]

    assert judged(X, X + 1e-4, respond).kind == "rounding"
    assert judged(X, X + 0.5, respond).kind == "value"


def test_a_second_answer_that_differs_is_reported():
    assert "when it is run again" in judged(X, X, second_run=[X * 2]).why.words()


class Quantised(Program):
    """Rounds to integers, multiplies and scales back, three times. The other side gets one product wrong."""

    def __init__(self, wrong):
        kinds = ["Quantize", "MatMulInteger", "Scale"] * 3
        steps = [Link([f"v{n}"], [f"v{n + 1}"], kind) for n, kind in enumerate(kinds)]
        super().__init__(Bench(SIDES, 1, []), steps, ["v9"], "float32")
        generator = np.random.default_rng(0)
        self.wrong, self.matrix = wrong, generator.integers(-9, 10, (64, 64))
        self.x = generator.normal(size=(64, 64)).astype("float32")

    def computed(self, x, span, target):
        for position in span:
            if position % 3 == 0:
                x = np.rint(x * 3000).astype("int64")
            elif position % 3 == 1:
                x = x @ self.matrix
                x[0, 0] += 50 * (position == self.wrong and target == SIDES[1])
            else:
                x = x.astype("float32") / np.float32(3000 * 43.3)
        return x

    def feed(self, span):
        return {f"v{span[0]}": self.computed(self.x, range(span[0]), SIDES[0])}

    def describe(self, span):
        return str(span)

    def run(self, span, target, inputs, without_passes=()):
        return Outcome(target, "ok", tensors={tensors.OUT: self.computed(*inputs.values(), span, target)})


def test_exact_integer_arithmetic_has_no_rounding_however_far_a_nudge_moves_the_output():
    program = Quantised(wrong=1)
    assert program.may_hide_a_cause(program.whole, program.verdict())
    assert [cause.span for cause in search.causes(program) if cause.gap.diverges] == [(1,)]


def test_a_difference_that_later_steps_undo_does_not_matter():
    class Undone(Quantised):
        def computed(self, x, span, target):
            return super().computed(x, span, target) * (8 not in span)

    for program, matters in ((Quantised(wrong=4), True), (Undone(wrong=4), False)):
        assert program.matters((4,), program.settle((4,))) == matters
