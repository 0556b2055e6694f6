"""What can be learnt about one case on its targets. Each experiment runs once, when first needed."""

import zlib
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
from .facts.judged import NoFloat64
from .facts.remarks import GradcheckObstacle
from .gradcheck import Gradcheck
from .probes import Probes
from .recording import CalledFunctions

LARGE = 1 << 20  # elements of input, from which memory counts for more than one more run
_ONE_IN = 8  # of the gradients that agree, a brief look checks so few
Answer = TypeVar("Answer")


def once(experiment: Callable[..., Answer]) -> Callable[..., Answer]:
    """Remembers an experiment's answers in its Evidence, so that large tensors go as soon as that does."""

    @wraps(experiment)
    def remembered(evidence: "Evidence", *arguments: object) -> Answer:
        if (key := (experiment, *arguments)) not in evidence.memory:
            evidence.memory[key] = experiment(evidence, *arguments)
        return evidence.memory[key]

    return remembered


class Evidence:
    """The outcomes of one case on its targets, and the experiments that can be run on them.

    Experiments take an outcome rather than a target, since a target that is listed twice has run twice.
    """

    def __init__(
        self, case: Case, targets: Sequence[Target], timeout: float, screened: Sequence[Outcome] = ()
    ) -> None:
        """A sweep hands over the outcomes that it has `screened`, and gets a briefer look."""
        self.case, self.timeout, self.is_brief = case, timeout, bool(screened)
        self.is_large = sum(x.size for x in case.inputs.values()) >= LARGE
        self.memory: dict[tuple, Any] = {}
        self._exact: dict[Name, dict[Outcome, np.ndarray | NoFloat64]] = {}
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
        return pool.side_by_side(lambda target: self.run(self.case, target), targets, noun="targets")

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

    def recording(self, outcome: Outcome) -> CalledFunctions:
        """Lists the functions that the call runs. A catalogued operator is one function, and lists none."""
        return self._recording(self.eager_twin(outcome))

    @once
    def _recording(self, outcome: Outcome) -> CalledFunctions:
        if self.case.op or not outcome.ok:
            return CalledFunctions([])
        return recording.record(self.case, outcome.target, self.timeout)

    def functions(self, outcome: Outcome) -> Iterator[Function]:
        """Yields the functions that the call runs, each with its arrays."""
        has_any = bool(self.recording(outcome).functions)
        return recording.with_arrays(self.case, outcome.target, self.timeout) if has_any else iter(())

    @once
    def depends_on_seed(self, outcome: Outcome) -> bool:
        """Whether another seed changes an output.

        That random numbers are drawn is not enough: a layer draws weights that the call may then replace.
        """
        recorded, twin = self.recording(outcome), self.eager_twin(outcome)
        if not (recorded.call_draws or recorded.setup_draws):
            return False
        again = self.run(replace(self.case, seed=self.case.seed ^ 1), twin.target).outputs
        return not all(
            agree(y, twin.tensors.get(name, y), Tolerance.of(y.dtype)) for name, y in again.items()
        )

    @property
    def is_random(self) -> bool:
        """Whether any result depends on the seed. Then two generators may differ, and nobody is wrong."""
        return not (self.is_brief and self.case.is_sample) and any(
            self.depends_on_seed(outcome) for outcome in self.outcomes if outcome.target.route == "eager"
        )

    @cached_property
    def exemption(self) -> GradcheckObstacle | None:
        """Says why no gradient of this case is held against finite differences, if none is."""
        if not self.case.gradcheck:
            return GradcheckObstacle("switched_off")
        if self.case.op and (
            why := operators.find(self.case.op).not_derivative(operators.settings(self.case))
        ):
            return GradcheckObstacle("by_design", why)
        return None

    def exact(self, outcome: Outcome, name: Name) -> np.ndarray | NoFloat64:
        """Gives a tensor of the float64 rerun, or the reason why there is none."""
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
        """Gives the case without its backward pass, unless the tensor or the call itself needs one."""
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
        """Runs the experiment on each outcome, and side by side if the case is large."""
        return pool.side_by_side(experiment, outcomes) if self.is_large else list(map(experiment, outcomes))

    def check_gradients(self) -> None:
        for name in self.case.grad if self.is_large and not self.exemption else ():
            if name in self.case.inputs:
                self.probes(name)
                self.on_each(lambda outcome, name=name: self.gradcheck(outcome, name), self.listed)  # type: ignore[misc]

    @once
    def _is_worth_checking(self, name: str) -> bool:
        """A brief look checks the gradients that differ, and a sample of the rest, chosen by their input."""
        held = [each.tensors[key] for each in self.listed if (key := tensors.gradient(name)) in each.tensors]
        if not all(y.dtype == held[0].dtype and agree(y, held[0], self.tolerance(y.dtype)) for y in held[1:]):
            return True
        return name in self.case.inputs and not zlib.crc32(self.case.inputs[name].tobytes()) % _ONE_IN

    @once
    def gradcheck(self, outcome: Outcome, name: str) -> Gradcheck:
        tensor, twin, framework = tensors.gradient(name), self.eager_twin(outcome), outcome.target.framework
        if self.exemption:
            return Gradcheck(obstacle=self.exemption)
        if self.is_brief and not self._is_worth_checking(name):
            return Gradcheck()
        case = self.case.for_run(outcome.target)
        if tensor not in outcome.tensors or framework not in case.calls:
            return Gradcheck(obstacle=GradcheckObstacle("absent"))
        if name not in case.inputs or name in case.setup_inputs(framework):
            return Gradcheck(obstacle=GradcheckObstacle("setup"))
        # Slopes are taken eagerly, so they speak for a route only if it computes the same function.
        if twin is not outcome and not all(
            key in twin.tensors and agree(y, twin[key], Tolerance.of(y.dtype))
            for key, y in outcome.outputs.items()
        ):
            return Gradcheck(obstacle=GradcheckObstacle("route"))

        def gradients() -> Iterator[np.ndarray]:
            yield outcome[tensor]
            if not isinstance(rerun := self.exact(outcome, tensor), NoFloat64):
                yield rerun

        return gradcheck.check(self.case, outcome.target, name, self.probes(name), gradients(), self.timeout)


def in_float64(rerun: Outcome, name: Name, original: Outcome) -> np.ndarray | NoFloat64:
    """Gives the rerun's tensor, or the reason why it has none that can stand for the exact result."""
    target = str(original.target)
    if not rerun.ok:
        return NoFloat64(target, "failed", rerun.status, rerun.detail)
    if (y := rerun.tensors.get(name)) is None:
        return NoFloat64(target, "setup" if name.is_gradient else "outputs")
    if y.dtype != dtypes.wide(y.dtype):
        return NoFloat64(target, "dtype", detail=str(y.dtype))
    return y if y.shape == original[name].shape else NoFloat64(target, "shape")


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
