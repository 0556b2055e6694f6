"""From the tensors that stand out to the places: one for each cause, with its reasons and its case."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..analysis.check import diagnose
from ..analysis.diagnosis import Fault
from ..worker.models.plan import step_of
from ..worker.models.record import TEXT, Gap
from ..worker.models.settings import momentum
from ..worker.models.values import is_within
from . import culprits, paired_cases, reasons
from .culprits import Culprit
from .paired_cases import Made
from .pairs import output_name
from .records import Place
from .replayed import Replayed
from .request import Request
from .unexplained import other_text, rearranged


@dataclass
class _Cause:
    replayed: Replayed
    gap: Gap
    culprit: Culprit | None
    hints: list[str]
    is_explained: bool  # by something that the user did
    also: dict[str, None] = field(default_factory=dict)


def find(request: Request, forward: Replayed, backward: Replayed | None) -> tuple[list[Place], list[Fault]]:
    causes: dict[tuple, _Cause] = {}
    mistaken, spoilt = set(), set()
    for replayed in filter(None, (forward, backward)):
        for gap in _independent(replayed):
            ours, theirs = replayed.layers(replayed.holder(gap))
            if not gap.is_backward:
                mistaken.add(theirs.path)
                spoilt |= _spoilt_backwards(replayed, replayed.holder(gap))
            elif theirs.path in mistaken or any(is_within(theirs.path, outer) for outer in spoilt):
                continue  # what is wrong forwards is wrong backwards too
            cause = _explained(replayed, gap)
            node = cause.culprit and cause.culprit.node
            key = (replayed.direction, theirs.kind, node and (node.name, node.source), *cause.hints)
            causes.setdefault(key, cause).also[ours.path] = None
    places: list[Place] = []
    faults: list[Fault] = []
    for cause in causes.values():
        has_a_case = cause.gap.role != "buffer" and not _is_text(cause.gap)  # a case returns numbers
        made = paired_cases.make(request, cause.replayed, cause.gap, cause.culprit) if has_a_case else None
        places.append(_place(request, cause, made))
        if made and made.is_plain and not cause.is_explained and _holds_both_sides(request):
            faults += diagnose(made.case, request.targets, request.timeout).at_fault
    return places, list(dict.fromkeys(faults))


def _spoilt_backwards(replayed: Replayed, index: int) -> set[str]:
    """The block through which a mistaken call's gradient spreads, if it cannot be replaced at its inputs."""
    outer = index
    while outer and any(x.let_through or x.is_rewritten or not x.layout for x in replayed.inputs(outer)[:1]):
        outer = replayed.enclosing(replayed.other.calls[outer].parent)
    return {replayed.other.calls[outer].path} if outer != index else set()


def _independent(replayed: Replayed) -> Iterator[Gap]:
    """Of a layer that calls no other, only the first tensor. After a failure, not its enclosing layers'."""
    order = {replayed.key(gap): n for n, gap in enumerate(replayed.gaps)}
    told: set[int] = set()
    holders: set[int] = set()
    failed: list[str] = []
    for gap in sorted(
        [*replayed.suspects, *replayed.imprecise], key=lambda gap: order.get(replayed.key(gap), 0)
    ):
        gap = _traced_back(replayed, gap)
        layer = replayed.layers(holder := replayed.holder(gap))[1]
        is_echo = gap.has_failed and any(
            path != layer.path and is_within(path, layer.path) for path in failed
        )
        # A buffer, or a second output of the model, most likely differs for the reason that was just given.
        is_echo = is_echo or (
            gap.is_final and not gap.is_backward and holder in holders and _follows(replayed, gap)
        )
        if holder not in told and not is_echo:
            yield gap
        holders.add(holder)
        if layer.is_leaf or gap.is_backward:
            told.add(holder)
        if gap.has_failed or not gap.layout:
            failed.append(layer.path)


def _follows(replayed: Replayed, gap: Gap) -> bool:
    """It is not the model's first output that differs, which may well have a cause of its own."""
    finals = (x for x in replayed.suspects if x.is_final and not x.is_backward)
    return gap.role == "buffer" or gap is not next(finals, gap) or not (gap.got and gap.got.node >= 0)


def _is_text(gap: Gap) -> bool:
    return TEXT in (gap.due and gap.due.dtype, gap.got and gap.got.dtype)


def _explained(replayed: Replayed, gap: Gap) -> _Cause:
    holder = replayed.holder(gap)
    theirs, found = replayed.layers(holder)[1], reasons.of_layer(replayed, holder)
    culprit = None
    is_opaque = theirs.is_leaf and theirs.constructor
    if not (is_opaque or found.certain or gap.has_failed or gap.role == "grad_weight" or replayed.untraced):
        culprit = (culprits.backward if gap.is_backward else culprits.forward)(replayed, gap)
    hints = [*found.certain, *(culprit.hints if culprit else ())]
    is_explained = bool(
        found.certain or (gap.problem and not gap.has_failed) or (culprit and not culprit.is_same_call)
    )
    if gap.problem:
        callee = replayed.other.calls[gap.call]
        lead = f"at the call on {callee.source}, " if gap.call != holder and callee.source else ""
        hints.insert(0, lead + gap.problem)
    if gap.is_final and not gap.is_backward and not gap.has_failed:
        about = list(_about_a_result(replayed, gap))
        hints = [*hints, *about] if gap.problem else [*about, *hints]
    if gap in replayed.imprecise:
        hints.append("the two agree in float64, so one of them loses its precision in the narrower dtype")
    possible = [] if gap.is_backward or gap.has_failed or found.certain else found.possible
    return _Cause(
        replayed, gap, culprit, [*(hints or _without_a_reason(replayed, gap)), *possible], is_explained
    )


def _about_a_result(replayed: Replayed, gap: Gap) -> Iterator[str]:
    """Which buffer or output of the model it is, unless the model has only one."""
    ours, theirs = replayed.layers(gap.call)
    if gap.role == "buffer":
        yield f"its buffer {gap.slot.removeprefix(f'{theirs.path}.')} differs after the call"
        if len({momentum(ours), momentum(theirs)} - {None}) == 2:
            yield reasons.momenta(ours, theirs)
    elif gap.due and gap.got and _is_text(gap):
        yield other_text(output_name(gap.mate_slot), replayed.store, gap.due, gap.got)
    elif gap.due and gap.got and gap.problem:
        yield from rearranged(replayed.store[gap.due], replayed.store[gap.got], step_of(gap))
    elif gap.mate_slot:
        yield f"{output_name(gap.mate_slot)} differs"


def _traced_back(replayed: Replayed, gap: Gap) -> Gap:
    """A layer that had to keep its own input, with nothing wrong in it, only shows what came before."""
    first = next(iter(replayed.inputs(gap.call)), None)
    is_fed = gap.role == "output" and first and first.let_through and replayed.layers(gap.call)[1].is_leaf
    if is_fed and not gap.has_failed and not reasons.of_layer(replayed, gap.call).certain:
        return gap._replace(role="input")
    if gap.role == "grad_input" and any(
        x.let_through and x.call == gap.call and not x.is_backward for x in replayed.gaps
    ):
        return gap._replace(role="grad_output")
    return gap


def _without_a_reason(replayed: Replayed, gap: Gap) -> list[str]:
    (ours, theirs), call = replayed.layers(replayed.holder(gap)), replayed.other.calls[gap.call]
    tensor = {"grad_input": "the gradient of its input", "grad_weight": f"the gradient of its {gap.slot}"}
    if gap.role == "input" and not gap.call:
        return ["the inputs reach forward in another order than the baseline's: name them as forward does"]
    if gap.role in ("input", "grad_output"):
        what = "what it passes to" if gap.role == "input" else "the gradient that it hands back to"
        return [f"{what} the {replayed.other.layers[call.path].kind} at {call.source} differs"]
    hints = [f"{tensor.get(gap.role, 'its output')} differs"]
    if theirs.is_leaf:
        hints[0] += f", though no argument or weight of this {theirs.kind} is known to"
    frozen = [name for name, x in theirs.weights.items() if name in ("weight", "bias") and not x.tracked]
    for name in frozen if gap.is_backward else ():
        is_trained = name in ours.weights and ours.weights[name].tracked
        hints.append(f"its {name} is frozen" + (", and the baseline's is trained" if is_trained else ""))
    return hints


def _holds_both_sides(request: Request) -> bool:
    """A case has one call for each framework."""
    return request.other is request.baseline or len({target.framework for target in request.targets}) == 2


def _place(request: Request, cause: _Cause, made: Made | None) -> Place:
    replayed, gap = cause.replayed, cause.gap
    ours, theirs = replayed.layers(replayed.holder(gap))
    node = cause.culprit.node if cause.culprit else None
    return Place(
        ours.path,
        theirs.path,
        replayed.direction,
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
    if gap.due and gap.got and gap.got.file:
        due, got = np.array(store[gap.due]), np.array(store[gap.got])
        sides = [due, gap.layout.undo(got).reshape(due.shape) if gap.layout else got]
    elif made and all(outcome.ok for outcome in made.outcomes):
        sides = [list(outcome.tensors.values())[-1 if gap.is_backward else 0] for outcome in made.outcomes]
    else:
        return {}
    return dict(zip(names, sides, strict=True))
