"""What can be learnt about one case on its targets. Each experiment runs once, when first needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, TypeVar

import numpy as np

from .. import operators
from ..core import dtypes, tensors
from ..core.case import Case
from ..core.function import Function
from ..core.outcome import Outcome
from ..core.target import REFERENCE, Target
from ..core.tensors import Name
from ..execution import pool, runner
from ..worker.measure import Tolerance, agree
from ..worker.upstream import slots
from . import explain, gradcheck, probes, recording
from .diagnosis import baseline_position
from .gradcheck import Gradcheck
from .probes import Probes
from .recording import Recording

LARGE = 1 << 20  # elements of input, from which memory counts for more than one more run
Answer = TypeVar("Answer")


def once(experiment: Callable[..., Answer]) -> Callable[..., Answer]:
    """Unlike functools.cache, this lets large tensors go as soon as their Evidence does."""

    @wraps(experiment)
    def remembered(evidence: "Evidence", *arguments: object) -> Answer:
        if (key := (experiment, *arguments)) not in evidence.memory:
            evidence.memory[key] = experiment(evidence, *arguments)
        return evidence.memory[key]

    return remembered


class Evidence:
    """Experiments take an outcome rather than a target: a target that is listed twice has run twice."""

    def __init__(
        self, case: Case, targets: Sequence[Target], timeout: float, screened: Sequence[Outcome] = ()
    ) -> None:
        """A sweep hands over the outcomes that it has `screened`, and gets a briefer look."""
        self.case, self.timeout, self.is_brief = case, timeout, bool(screened)
        self.is_large = sum(x.size for x in case.inputs.values()) >= LARGE
        self.memory: dict[tuple, Any] = {}
        self._exact: dict[Name, dict[Outcome, np.ndarray | str]] = {}
        # A route is held against its build's eager result, and every target against call.reference.
        witnesses = [target.via("eager") for target in targets]
        witnesses += [REFERENCE] if "reference" in case.calls else []
        everyone = [*targets, *(target for target in dict.fromkeys(witnesses) if target not in targets)]
        self.outcomes = [*screened, *self._run_all(everyone[len(screened) :])]
        orders = list(dict.fromkeys(_order(each) for each in self.outcomes if each.ok))
        # With dictionaries, positions alone might pair the outputs wrongly.
        if len(orders) > 1 and any(not slot.startswith("[]") for slot in orders[0]):
            self.case = replace(case, output_order=orders[0])
            self.outcomes = self._run_all(everyone)
        self.listed = self.outcomes[: len(targets)]
        self.baseline = self.listed[baseline_position(self.listed)]

    def _run_all(self, targets: Sequence[Target]) -> list[Outcome]:
        if len(targets) == 1:
            return [self.run(self.case, targets[0])]
        return pool.side_by_side(lambda target: self.run(self.case, target), targets)

    def run(self, case: Case, target: Target, wide: bool = False) -> Outcome:
        return runner.run(case, target, self.timeout, wide)

    def outcome_of(self, target: Target) -> Outcome:
        return next(outcome for outcome in self.outcomes if outcome.target == target)

    def eager_twin(self, outcome: Outcome) -> Outcome:
        return outcome if outcome.target.route == "eager" else self.outcome_of(outcome.target.via("eager"))

    def tolerance(self, dtype: np.dtype) -> Tolerance:
        return Tolerance.of(dtype, self.case.rtol, self.case.atol)

    @cached_property
    def fits(self) -> dict[Outcome, explain.Fits]:
        return dict(zip(self.outcomes, explain.fit(self.case, self.outcomes), strict=True))

    @cached_property
    def shape_fits(self) -> dict[Outcome, explain.Fits]:
        return dict(zip(self.outcomes, explain.fit_shapes(self.case, self.outcomes), strict=True))

    def recording(self, outcome: Outcome) -> Recording:
        """A catalogued operator is one function, and has none."""
        return self._recording(self.eager_twin(outcome))

    @once
    def _recording(self, outcome: Outcome) -> Recording:
        if self.case.op or not outcome.ok:
            return Recording([])
        return recording.record(self.case, outcome.target, self.timeout)

    def functions(self, outcome: Outcome) -> Iterator[Function]:
        """With their arrays."""
        has_any = bool(self.recording(outcome).functions)
        return recording.with_arrays(self.case, outcome.target, self.timeout) if has_any else iter(())

    @once
    def depends_on_seed(self, outcome: Outcome) -> bool:
        """Drawing is not enough: a layer draws weights that the call may then replace."""
        recorded, twin = self.recording(outcome), self.eager_twin(outcome)
        if not (recorded.call_draws or recorded.setup_draws):
            return False
        again = self.run(replace(self.case, seed=self.case.seed ^ 1), twin.target).outputs
        return not all(
            agree(y, twin.tensors.get(name, y), Tolerance.of(y.dtype)) for name, y in again.items()
        )

    @property
    def is_random(self) -> bool:
        """Then two generators differ, and nobody is wrong."""
        return not (self.is_brief and self.case.is_sample) and any(
            self.depends_on_seed(outcome) for outcome in self.outcomes if outcome.target.route == "eager"
        )

    @cached_property
    def exemption(self) -> str | None:
        """Why gradients are not held against finite differences."""
        if not self.case.gradcheck:
            return "gradcheck is switched off"
        return (
            operators.find(self.case.op).not_derivative(operators.settings(self.case))
            if self.case.op
            else None
        )

    def exact(self, outcome: Outcome, name: Name) -> np.ndarray | str:
        """A tensor of the float64 rerun, or why there is none."""
        if not self.is_large:
            return in_float64(self._wide(outcome), name, outcome)
        if name not in self._exact:  # one tensor's reruns are held at a time
            self._exact = {name: {}}
        if outcome not in (held := self._exact.setdefault(name, {})):
            if name.is_gradient and outcome.target.route == "eager" and outcome.target != REFERENCE:
                rerun = runner.run_as(
                    self.case, outcome.target, "functions.run_for_gradients", self.timeout, wide=True
                )
            else:
                rerun = self.run(self.only(name), outcome.target, wide=True)
            held[outcome] = in_float64(rerun, name, outcome)
        return held[outcome]

    def forget_large_reruns(self) -> None:
        self._exact = {}

    def only(self, name: Name) -> Case:
        """Without the backward pass, unless the tensor needs one or the call takes gradients itself."""
        is_needed = name.is_gradient or any(
            word in call for call in self.case.calls.values() for word in ("grad", "backward")
        )
        return self.case if is_needed else replace(self.case, grad=())

    @once
    def _wide(self, outcome: Outcome) -> Outcome:
        # A catalogued call makes no tensor in the default dtype, so in float64 it has run already.
        if self.case.op and all(x.dtype == dtypes.wide(x.dtype) for x in self.case.inputs.values()):
            return outcome
        return self.run(self.case, outcome.target, wide=True)

    @once
    def probes(self, name: str) -> Probes:
        held = (outcome.tensors.get(tensors.gradient(name)) for outcome in self.outcomes)
        gradients = [each for each in held if each is not None and each.shape == self.case.inputs[name].shape]
        return probes.choose(self.case, name, gradients, self.is_brief)

    def on_each(self, experiment: Callable[[Outcome], Answer], outcomes: Sequence[Outcome]) -> list[Answer]:
        """At once, where that takes long."""
        return pool.side_by_side(experiment, outcomes) if self.is_large else list(map(experiment, outcomes))

    def check_gradients(self) -> None:
        for name in self.case.grad if self.is_large and not self.exemption else ():
            if name in self.case.inputs:
                self.probes(name)
                self.on_each(lambda outcome, name=name: self.gradcheck(outcome, name), self.listed)  # type: ignore[misc]

    @once
    def gradcheck(self, outcome: Outcome, name: str) -> Gradcheck:
        tensor, twin, framework = tensors.gradient(name), self.eager_twin(outcome), outcome.target.framework
        if self.exemption:
            return Gradcheck(reason=self.exemption)
        if tensor not in outcome.tensors or framework not in self.case.calls:
            return Gradcheck(reason="there is no gradient to check")
        if name not in self.case.inputs or name in self.case.setup_inputs(framework):
            return Gradcheck(reason="it reaches the call through the setup")
        # Slopes are taken eagerly, so they speak for a route only if it computes the same function.
        if twin is not outcome and not all(
            key in twin.tensors and agree(y, twin[key], Tolerance.of(y.dtype))
            for key, y in outcome.outputs.items()
        ):
            return Gradcheck(reason="the route's output is not the eager one")

        def gradients() -> Iterator[np.ndarray]:
            yield outcome[tensor]
            if not isinstance(rerun := self.exact(outcome, tensor), str):
                yield rerun

        return gradcheck.check(self.case, outcome.target, name, self.probes(name), gradients(), self.timeout)


def in_float64(rerun: Outcome, name: Name, original: Outcome) -> np.ndarray | str:
    """The tensor, or why the rerun has none that can stand for the exact result."""
    if not rerun.ok:
        return f"{rerun.status}: {rerun.detail:.160}"
    if (y := rerun.tensors.get(name)) is None:
        return (
            "it reaches the call through the setup" if name.is_gradient else "the call returns other outputs"
        )
    if y.dtype != dtypes.wide(y.dtype):
        return f"the call still returns {y.dtype}"
    return y if y.shape == original[name].shape else "the result has another shape"


def _order(outcome: Outcome) -> tuple[str, ...]:
    """The slot of each output, by position. An output that is None leaves its place empty."""
    named = dict(
        zip(
            (name.position for name in outcome.outputs),
            slots([name.keys for name in outcome.outputs]),
            strict=True,
        )
    )
    return tuple(named.get(position, "") for position in range(max(named) + 1))
