"""From the tensors that stand out to the places: one for each cause, with its hints, its fix and its case."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...analysis.check import diagnose
from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...worker.measure import limits
from ...worker.models.search.gaps import Gap
from ...worker.models.search.plan import step_of
from ...worker.nested import is_within
from ..request.given import Request
from ..result import hints
from ..result.fixes import Fix
from ..result.hints import Hint, ResultName
from ..result.survey import Place, side_names, with_faults
from ..search.measurements import Measurements
from . import culprits, operands, paired_cases, reasons, tensors
from .culprits import Culprit
from .paired_cases import Made


@dataclass(eq=False)
class _Explained:
    """One gap with what is known about its cause, on its way to becoming a place."""

    measured: Measurements
    gap: Gap
    culprit: Culprit | None
    causes: list[Fact]
    fix: Fix | None
    is_users_doing: bool  # something in the user's code accounts for it, so no framework is suspected
    layers: list[str] = field(default_factory=list)  # the baseline's paths of all those with this cause

    @property
    def holder(self) -> int:
        """The paired call that holds the cause."""
        if self.culprit and self.culprit.holder is not None:
            return self.culprit.holder
        return self.measured.holder(self.gap)

    @property
    def keys(self) -> list[Hashable]:
        """Two gaps have one cause if they share any of these.

        That is so for the same hints in layers of one class, and for the same line in every call of one
        layer, though a loop gives that line other numbers in each step.
        """
        _, layer = self.measured.layers(self.holder)
        line = (self.culprit.call.name, self.culprit.call.source) if self.culprit else None
        keys: list[Hashable] = [(self.measured.direction, layer.kind, line, tuple(self.causes))]
        if self.culprit and self.culprit.call.source:
            keys.append((self.measured.direction, layer.path, line, tuple(map(type, self.causes))))
        return keys


class Found(NamedTuple):
    """What the search has found."""

    places: list[Place]  # in the order of execution
    faults: list[Fault]  # that `check` finds in their cases
    mistakes: dict[int, Gap]  # the first forward gap that each paired call is the cause of


def find(request: Request, forward: Measurements, backward: Measurements | None) -> Found:
    """Explains each independent gap, and merges those that have one cause into a place."""
    mistakes: dict[int, Gap] = {}
    by_key: dict[Hashable, _Explained] = {}
    for measured, gap in _in_both_directions(forward, backward):
        explained = _explain(measured, gap)
        if measured is forward:
            mistakes.setdefault(explained.holder, gap)
        earlier = next((by_key[key] for key in explained.keys if key in by_key), explained)
        by_key |= dict.fromkeys(explained.keys, earlier)
        earlier.layers.append(measured.layers(explained.holder)[0].path)
    places: list[Place] = []
    faults: list[Fault] = []
    for explained in dict.fromkeys(by_key.values()):
        gap, made = explained.gap, None
        if gap.role != "buffer" and not tensors.is_text(gap.expected, gap.actual):  # a case returns numbers
            made = paired_cases.make(request, explained.measured, gap, explained.culprit)
        own: Sequence[Fault] = ()
        if made and made.is_plain and not explained.is_users_doing and _can_blame(request, explained):
            own = diagnose(made.case, request.targets, request.timeout).at_fault
        places.append(with_faults(_place(request, explained, made), own))
        faults += own
    return Found(places, list(dict.fromkeys(faults)), mistakes)


def _in_both_directions(
    forward: Measurements, backward: Measurements | None
) -> Iterator[tuple[Measurements, Gap]]:
    """The independent gaps. What is wrong forwards is wrong backwards too, and is not given again."""
    mistaken: set[str] = set()
    spoilt: set[str] = set()
    for measured in filter(None, (forward, backward)):
        for gap in _independent(measured):
            holder = measured.holder(gap)
            path = measured.layers(holder)[1].path
            if not gap.is_backward:
                mistaken.add(path)
                spoilt |= _spoilt_backwards(measured, holder)
            elif path in mistaken or any(is_within(path, outer) for outer in spoilt):
                continue
            yield measured, gap


def _spoilt_backwards(measured: Measurements, index: int) -> set[str]:
    """The block through which a mistaken call's gradient spreads, if it cannot be replaced at its inputs."""
    outer = index
    while outer:
        first = measured.first_input(outer)
        if not first or (first.layout and not first.let_through and not first.is_rewritten):
            break
        outer = measured.enclosing(measured.other.layer_calls[outer].parent)
    return {measured.other.layer_calls[outer].path} if outer != index else set()


def _independent(measured: Measurements) -> Iterator[Gap]:
    """The gaps that matter, without those that only repeat an earlier one.

    A layer that holds no others counts once, and the layers around one that has failed don't fail again.
    """
    order = {measured.key(gap): n for n, gap in enumerate(measured.gaps)}
    gaps = sorted([*measured.suspects, *measured.imprecise], key=lambda gap: order.get(measured.key(gap), 0))
    with_a_gap: set[int] = set()
    finished: set[int] = set()  # the calls of which no further gap counts
    failed: list[str] = []
    for gap in gaps:
        gap = _traced_back(measured, gap)
        holder = measured.holder(gap)
        _, layer = measured.layers(holder)
        encloses_a_failure = gap.has_failed and any(
            path != layer.path and is_within(path, layer.path) for path in failed
        )
        is_a_consequence = holder in with_a_gap and _is_later_result(measured, gap)
        if holder not in finished and not encloses_a_failure and not is_a_consequence:
            yield gap
        with_a_gap.add(holder)
        if layer.is_leaf or gap.is_backward:
            finished.add(holder)
        if gap.has_failed or not gap.layout:
            failed.append(layer.path)


def _is_later_result(measured: Measurements, gap: Gap) -> bool:
    """Whether it is a buffer or an output that most likely differs because of a mistake before it.

    The first output that differs may well have a cause of its own, provided that a traced call made it.
    """
    if not gap.is_final or gap.is_backward:
        return False
    first = next((each for each in measured.suspects if each.is_final and not each.is_backward), gap)
    is_traced = gap.actual is not None and gap.actual.made_by >= 0
    return gap.role == "buffer" or gap is not first or not is_traced


def _traced_back(measured: Measurements, gap: Gap) -> Gap:
    """Move a gap to the layer's input, if the layer kept an input of its own and has nothing wrong in it."""
    first = measured.first_input(gap.call)
    keeps_its_input = (
        gap.role == "output" and first and first.let_through and measured.layers(gap.call)[1].is_leaf
    )
    if keeps_its_input and not gap.has_failed and not reasons.of_layer(measured, gap.call).certain:
        return gap._replace(role="input")
    if gap.role == "grad_input":
        forward_gaps = (each for each in measured.gaps if each.call == gap.call and not each.is_backward)
        if any(each.let_through for each in forward_gaps):
            return gap._replace(role="grad_output")
    return gap


def _explain(measured: Measurements, gap: Gap) -> _Explained:
    """Gather the hints for a gap. A layer's own code is searched only if nothing else explains it."""
    holder = measured.holder(gap)
    _, other = measured.layers(holder)
    found = reasons.of_layer(measured, holder)
    is_builtin = other.is_leaf and other.constructor
    culprit = None
    if not (is_builtin or found.certain or gap.has_failed or gap.role == "grad_weight" or measured.untraced):
        culprit = culprits.backward(measured, gap) if gap.is_backward else culprits.forward(measured, gap)
    if culprit and not gap.is_backward:
        culprit = operands.followed_back(measured, gap, culprit)

    causes = [*found.certain, *(culprit.causes if culprit else ())]
    about_the_result = list(_about_a_result(measured, gap))
    if problem := _problem(measured, gap):
        causes = [problem, *causes, *about_the_result]
    else:
        causes = [*about_the_result, *causes]
    if gap in measured.imprecise:
        causes.append(hints.LosesDigits())
    causes = causes or list(_without_a_reason(measured, gap))
    causes += _not_finite(measured, gap)
    fix = hints.fix_for(causes)  # before the possible reasons are added, which may be harmless
    is_elsewhere = culprit is not None and culprit.holder is not None
    if not (gap.is_backward or gap.has_failed or found.certain or is_elsewhere):
        causes += found.possible

    is_another_call = culprit is not None and not culprit.is_same_call
    is_users_doing = (
        bool(found.certain) or is_another_call or (gap.problem is not None and not gap.has_failed)
    )
    return _Explained(measured, gap, culprit, causes, fix, is_users_doing)


def _problem(measured: Measurements, gap: Gap) -> Hint | None:
    """Why the gap has no error to measure, with the line if that shows at an inner layer's call."""
    if not gap.problem:
        return None
    problem = gap.problem
    if problem.role == "buffer":
        problem = problem._replace(role=tensors.role_of_state(measured.other.layers, gap.slot))
    hint = tensors.of_problem(problem, gap.slot)
    source = measured.other.layer_calls[gap.call].source
    return hints.AtCall(source, hint) if source and gap.call != measured.holder(gap) else hint


def _about_a_result(measured: Measurements, gap: Gap) -> Iterator[Hint]:
    """If the gap is in a buffer or an output of the model, say which. The only output needs no name."""
    if not gap.is_final or gap.is_backward or gap.has_failed:
        return
    baseline, other = measured.layers(gap.call)
    output = ResultName("output", gap.baseline_slot)
    if gap.role == "buffer":
        role = tensors.role_of_state(measured.other.layers, gap.slot)
        yield hints.StateDiffers(role, gap.slot.removeprefix(f"{other.path}."))
        if momentum := reasons.momentum(baseline, other):
            yield momentum
    elif gap.expected and gap.actual and tensors.is_text(gap.expected, gap.actual):
        yield tensors.other_text(output, measured.store, gap.expected, gap.actual)
    elif gap.expected and gap.actual and gap.problem:
        yield from tensors.rearranged(measured.store[gap.expected], measured.store[gap.actual], step_of(gap))
    elif gap.baseline_slot:
        yield hints.ResultDiffers(output)


def _without_a_reason(measured: Measurements, gap: Gap) -> Iterator[Hint]:
    """Where no reason is known, at least say which tensor differs."""
    baseline, other = measured.layers(measured.holder(gap))
    call = measured.other.layer_calls[gap.call]
    if gap.role == "input" and gap.call == 0:
        yield hints.InputsInAnotherOrder()
        return
    if gap.comes_from_outside:
        yield hints.PassesOtherTensor(measured.other.layers[call.path].kind, call.source, gap.is_backward)
        if call.nth != measured.baseline.layer_calls[gap.baseline_call].nth:
            yield hints.CallsInAnotherOrder()
        return
    kind = other.kind if other.is_leaf else ""
    if not gap.is_backward:
        yield hints.LayerTensorDiffers("output", kind=kind)
        return
    if gap.role == "grad_weight":
        yield hints.LayerTensorDiffers("gradient of weight", gap.slot, kind)
    else:
        yield hints.LayerTensorDiffers("gradient of input", kind=kind)
    for name, weight in other.weights.items():
        if name in ("weight", "bias") and not weight.needs_gradient:
            is_trained = name in baseline.weights and baseline.weights[name].needs_gradient
            yield hints.FrozenOnOneSide(name, frozen="other") if is_trained else hints.FrozenWeight(name)


def _not_finite(measured: Measurements, gap: Gap) -> Iterator[Hint]:
    """An error that is not finite shows as no number, so a hint says what the sides hold."""
    if gap.layout and not math.isfinite(gap.error) and (arrays := _arrays(measured, gap)):
        yield from tensors.not_finite(*arrays)


def _can_blame(request: Request, explained: _Explained) -> bool:
    """Whether the case of a place can show a fault of a framework.

    Two models of one framework differ in their code. And once the replay has put in a tensor of another
    shape, or other integers, what follows may get an index that neither model would ever make.
    """
    if request.other is not request.baseline and len({target.framework for target in request.targets}) < 2:
        return False
    measured = explained.measured
    for earlier in measured.gaps:
        if measured.key(earlier) == measured.key(explained.gap):
            break
        is_replaced = earlier.expected and earlier.error and not (earlier.let_through or earlier.is_mask)
        if is_replaced and not (
            earlier.layout and earlier.expected and limits.precision_of(earlier.expected.dtype)
        ):
            return False
    return True


def _place(request: Request, explained: _Explained, made: Made | None) -> Place:
    measured, gap = explained.measured, explained.gap
    baseline, other = measured.layers(explained.holder)
    function, source = None, gap.raised_at
    if explained.culprit:
        function, source = explained.culprit.call.name, explained.culprit.call.source
    arrays = _arrays(measured, gap) or _results_of_case(made, gap)
    return Place(
        baseline.path,
        other.path,
        measured.direction,
        function=function,
        source=source or None,
        error=gap.error if math.isfinite(gap.error) or gap.layout else None,
        causes=tuple(explained.causes),
        fix=explained.fix,
        also=tuple(dict.fromkeys(explained.layers))[1:],
        case=made.case if made else None,
        tensors=dict(zip(side_names(request.targets), arrays, strict=True)) if arrays else {},
        is_users=explained.is_users_doing or _differ_only_in_code(request),
    )


def _differ_only_in_code(request: Request) -> bool:
    """Whether two models run on one target, so that nothing else can set them apart."""
    return request.other is not request.baseline and request.targets[0] == request.targets[1]


def _arrays(measured: Measurements, gap: Gap) -> tuple[np.ndarray, np.ndarray] | None:
    """Copies of each side's values in the baseline's layout, if both were kept."""
    if not (gap.expected and gap.actual and gap.actual.file):
        return None
    expected, actual = np.array(measured.store[gap.expected]), np.array(measured.store[gap.actual])
    return expected, gap.layout.undo(actual).reshape(expected.shape) if gap.layout else actual


def _results_of_case(made: Made | None, gap: Gap) -> tuple[np.ndarray, np.ndarray] | None:
    """What each side gave for the place's case: its first output, or backwards its last gradient."""
    if not made or not all(outcome.ok for outcome in made.outcomes):
        return None
    position = -1 if gap.is_backward else 0
    expected, actual = (list(outcome.tensors.values())[position] for outcome in made.outcomes)
    return expected, actual
