"""From the tensors that stand out to the places: one for each cause, with its reasons and its case."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...analysis.check import diagnose
from ...analysis.diagnosis import Fault
from ...worker.models.running.results import TEXT
from ...worker.models.search.gaps import Gap
from ...worker.models.search.plan import step_of
from ...worker.models.search.settings import momentum
from ...worker.nested import is_within
from ..request.given import Request
from ..request.pairs import output_name
from ..result.survey import Place
from ..search.measurements import Measurements
from . import culprits, paired_cases, reasons
from .culprits import Culprit
from .paired_cases import Made
from .unexplained import other_text, rearranged


@dataclass
class _Cause:
    replayed: Measurements
    gap: Gap
    culprit: Culprit | None
    hints: list[str]
    is_explained: bool  # by something that the user did
    also: dict[str, None] = field(default_factory=dict)


def find(
    request: Request, forward: Measurements, backward: Measurements | None
) -> tuple[list[Place], list[Fault]]:
    causes: dict[tuple, _Cause] = {}
    mistaken, spoilt = set(), set()
    for measured in filter(None, (forward, backward)):
        for gap in _independent(measured):
            baseline, other = measured.layers(measured.holder(gap))
            if not gap.is_backward:
                mistaken.add(other.path)
                spoilt |= _spoilt_backwards(measured, measured.holder(gap))
            elif other.path in mistaken or any(is_within(other.path, outer) for outer in spoilt):
                continue  # what is wrong forwards is wrong backwards too
            cause = _explained(measured, gap)
            node = cause.culprit and cause.culprit.node
            key = (measured.direction, other.kind, node and (node.name, node.source), *cause.hints)
            causes.setdefault(key, cause).also[baseline.path] = None
    places: list[Place] = []
    faults: list[Fault] = []
    for cause in causes.values():
        has_a_case = cause.gap.role != "buffer" and not _is_text(cause.gap)  # a case returns numbers
        made = paired_cases.make(request, cause.replayed, cause.gap, cause.culprit) if has_a_case else None
        places.append(_place(request, cause, made))
        if made and made.is_plain and not cause.is_explained and _can_blame(request):
            faults += diagnose(made.case, request.targets, request.timeout).at_fault
    return places, list(dict.fromkeys(faults))


def _spoilt_backwards(measured: Measurements, index: int) -> set[str]:
    """The block through which a mistaken call's gradient spreads, if it cannot be replaced at its inputs."""
    outer = index
    while outer and any(x.let_through or x.is_rewritten or not x.layout for x in measured.inputs(outer)[:1]):
        outer = measured.enclosing(measured.other.layer_calls[outer].parent)
    return {measured.other.layer_calls[outer].path} if outer != index else set()


def _independent(measured: Measurements) -> Iterator[Gap]:
    """Of a layer that calls no other, only the first tensor. After a failure, not its enclosing layers'."""
    order = {measured.key(gap): n for n, gap in enumerate(measured.gaps)}
    told: set[int] = set()
    holders: set[int] = set()
    failed: list[str] = []
    for gap in sorted(
        [*measured.suspects, *measured.imprecise], key=lambda gap: order.get(measured.key(gap), 0)
    ):
        gap = _traced_back(measured, gap)
        layer = measured.layers(holder := measured.holder(gap))[1]
        is_echo = gap.has_failed and any(
            path != layer.path and is_within(path, layer.path) for path in failed
        )
        # A buffer, or a second output of the model, most likely differs for the reason that was just given.
        is_echo = is_echo or (
            gap.is_final and not gap.is_backward and holder in holders and _follows(measured, gap)
        )
        if holder not in told and not is_echo:
            yield gap
        holders.add(holder)
        if layer.is_leaf or gap.is_backward:
            told.add(holder)
        if gap.has_failed or not gap.layout:
            failed.append(layer.path)


def _follows(measured: Measurements, gap: Gap) -> bool:
    """It is not the model's first output that differs, which may well have a cause of its own."""
    finals = (x for x in measured.suspects if x.is_final and not x.is_backward)
    return (
        gap.role == "buffer" or gap is not next(finals, gap) or not (gap.actual and gap.actual.made_by >= 0)
    )


def _is_text(gap: Gap) -> bool:
    return TEXT in (gap.expected and gap.expected.dtype, gap.actual and gap.actual.dtype)


def _explained(measured: Measurements, gap: Gap) -> _Cause:
    holder = measured.holder(gap)
    other, found = measured.layers(holder)[1], reasons.of_layer(measured, holder)
    culprit = None
    is_opaque = other.is_leaf and other.constructor
    if not (is_opaque or found.certain or gap.has_failed or gap.role == "grad_weight" or measured.untraced):
        culprit = (culprits.backward if gap.is_backward else culprits.forward)(measured, gap)
    hints = [*found.certain, *(culprit.hints if culprit else ())]
    is_explained = bool(
        found.certain or (gap.problem and not gap.has_failed) or (culprit and not culprit.is_same_call)
    )
    if gap.problem:
        callee = measured.other.layer_calls[gap.call]
        lead = f"at the call on {callee.source}, " if gap.call != holder and callee.source else ""
        hints.insert(0, lead + gap.problem)
    if gap.is_final and not gap.is_backward and not gap.has_failed:
        about = list(_about_a_result(measured, gap))
        hints = [*hints, *about] if gap.problem else [*about, *hints]
    if gap in measured.imprecise:
        hints.append("the two agree in float64, so one of them loses its precision in the narrower dtype")
    possible = [] if gap.is_backward or gap.has_failed or found.certain else found.possible
    return _Cause(
        measured, gap, culprit, [*(hints or _without_a_reason(measured, gap)), *possible], is_explained
    )


def _about_a_result(measured: Measurements, gap: Gap) -> Iterator[str]:
    """Which buffer or output of the model it is, unless the model has only one."""
    baseline, other = measured.layers(gap.call)
    if gap.role == "buffer":
        yield f"its buffer {gap.slot.removeprefix(f'{other.path}.')} differs after the call"
        if len({momentum(baseline), momentum(other)} - {None}) == 2:
            yield reasons.momenta(baseline, other)
    elif gap.expected and gap.actual and _is_text(gap):
        yield other_text(output_name(gap.baseline_slot), measured.store, gap.expected, gap.actual)
    elif gap.expected and gap.actual and gap.problem:
        yield from rearranged(measured.store[gap.expected], measured.store[gap.actual], step_of(gap))
    elif gap.baseline_slot:
        yield f"{output_name(gap.baseline_slot)} differs"


def _traced_back(measured: Measurements, gap: Gap) -> Gap:
    """A layer that had to keep its own input, with nothing wrong in it, only shows what came before."""
    first = next(iter(measured.inputs(gap.call)), None)
    is_fed = gap.role == "output" and first and first.let_through and measured.layers(gap.call)[1].is_leaf
    if is_fed and not gap.has_failed and not reasons.of_layer(measured, gap.call).certain:
        return gap._replace(role="input")
    if gap.role == "grad_input" and any(
        x.let_through and x.call == gap.call and not x.is_backward for x in measured.gaps
    ):
        return gap._replace(role="grad_output")
    return gap


def _without_a_reason(measured: Measurements, gap: Gap) -> list[str]:
    (baseline, other), call = measured.layers(measured.holder(gap)), measured.other.layer_calls[gap.call]
    tensor = {"grad_input": "the gradient of its input", "grad_weight": f"the gradient of its {gap.slot}"}
    if gap.role == "input" and not gap.call:
        return ["the inputs reach forward in another order than the baseline's: name them as forward does"]
    if gap.role in ("input", "grad_output"):
        what = "what it passes to" if gap.role == "input" else "the gradient that it hands back to"
        return [f"{what} the {measured.other.layers[call.path].kind} at {call.source} differs"]
    hints = [f"{tensor.get(gap.role, 'its output')} differs"]
    if other.is_leaf:
        hints[0] += f", though no argument or weight of this {other.kind} is known to"
    frozen = [
        name for name, x in other.weights.items() if name in ("weight", "bias") and not x.needs_gradient
    ]
    for name in frozen if gap.is_backward else ():
        is_trained = name in baseline.weights and baseline.weights[name].needs_gradient
        hints.append(f"its {name} is frozen" + (", and the baseline's is trained" if is_trained else ""))
    return hints


def _can_blame(request: Request) -> bool:
    """Two models of one framework differ in their code, which is no fault of that framework."""
    return request.other is request.baseline or len({target.framework for target in request.targets}) == 2


def _place(request: Request, cause: _Cause, made: Made | None) -> Place:
    measured, gap = cause.replayed, cause.gap
    baseline, other = measured.layers(measured.holder(gap))
    node = cause.culprit.node if cause.culprit else None
    return Place(
        baseline.path,
        other.path,
        measured.direction,
        function=node.name if node else None,
        source=(node.source if node else gap.raised_at) or None,
        error=gap.error if math.isfinite(gap.error) or gap.layout else None,
        hints=tuple(cause.hints),
        also=tuple(cause.also)[1:],
        case=made.case if made else None,
        tensors=_tensors(request, cause, made),
    )


def _tensors(request: Request, cause: _Cause, made: Made | None) -> dict[str, np.ndarray]:
    gap, store = cause.gap, cause.replayed.store
    names = [str(target) for target in request.targets]
    names = names if names[0] != names[1] else ["baseline", "other"]
    if gap.expected and gap.actual and gap.actual.file:
        expected, actual = np.array(store[gap.expected]), np.array(store[gap.actual])
        sides = [expected, gap.layout.undo(actual).reshape(expected.shape) if gap.layout else actual]
    elif made and all(outcome.ok for outcome in made.outcomes):
        sides = [list(outcome.tensors.values())[-1 if gap.is_backward else 0] for outcome in made.outcomes]
    else:
        return {}
    return dict(zip(names, sides, strict=True))
