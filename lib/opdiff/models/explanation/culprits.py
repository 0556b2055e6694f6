"""The function, in a layer's own code, where the other model's values first leave the baseline's.

A result is known if the other side computed the same values anywhere, in any order. From the tensor that
differs, the search walks back through unknown results to the call whose own inputs are still known.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from ...traces import slices
from ...worker.models.search.gaps import Gap
from ...worker.models.search.settings import family
from ...worker.tracing.trace import FunctionCall, Tensor, Trace, gradient_key
from ..search.known import Known, inside, seen, tolerance
from ..search.measurements import Measurements
from . import reasons

Nodes = dict[int, FunctionCall]  # by their position in a record


@dataclass(frozen=True)
class Culprit:
    baseline: FunctionCall | None  # the baseline's call
    other: FunctionCall | None
    hints: tuple[str, ...]

    @property
    def node(self) -> FunctionCall:
        """What the user is pointed to: the other's call, or the one that it lacks."""
        node = self.other or self.baseline
        assert node
        return node

    @property
    def is_same_call(self) -> bool:
        """No argument is known to differ, so a framework may be at fault."""
        return bool(
            self.baseline
            and self.other
            and _are_kin(self.baseline, self.other)
            and not _arguments(self.baseline, self.other)
        )


def forward(measured: Measurements, gap: Gap) -> Culprit | None:
    if not gap.expected or not gap.actual:
        return None
    holder, near = measured.holder(gap), tolerance(measured, gap)
    known = Known(seen(measured.baseline), near)
    their_values = Known(_made(measured, gap), near)
    baseline = _unknown(
        measured.baseline, gap.expected, their_values, inside(measured.baseline, measured.pairs[holder][0])
    )
    other = _unknown(measured.other, gap.actual, known, inside(measured.other, holder))
    if not baseline and not other:
        return _rearranged(measured, gap.expected, gap.actual, near)
    if not other:
        lacking = max(_first(baseline), key=lambda node: node.outputs[0].fingerprint.size)
        before = f" before {measured.other.layer_calls[gap.call].source}" if gap.role == "input" else ""
        return Culprit(
            lacking,
            None,
            (f"the baseline calls {_shown(lacking)} here, and the other side does not{before}",),
        )
    culprit = _blamed(baseline, other, known)
    if culprit.is_same_call and culprit.baseline and culprit.other:  # a wrong reshape only moves the values
        transposes = any(name.startswith("transpose") and x for name, x in culprit.other.settings.items())
        operands = list(zip(culprit.baseline.inputs.values(), culprit.other.inputs.values(), strict=False))
        for expected, actual in operands[: 1 if transposes else None]:
            if expected.shape == actual.shape and (moved := _rearranged(measured, expected, actual, near)):
                return moved
    return culprit


def backward(measured: Measurements, gap: Gap) -> Culprit | None:
    """The latest call that gets a gradient which the baseline has too, and hands back one that it has not."""
    other, holder = measured.other, measured.holder(gap)
    own = [(n, x) for n, x in enumerate(other.function_calls) if measured.enclosing(x.layer_call) == holder]
    known = Known(measured.baseline.gradients.values(), tolerance(measured, gap))
    is_ours = inside(measured.baseline, measured.pairs[holder][0])
    candidates = [x for x in measured.baseline.function_calls if is_ours(x.layer_call)]

    def twin(node: FunctionCall) -> FunctionCall | None:
        alike = (x for x in candidates if x.outputs[0].fingerprint.matches(node.outputs[0].fingerprint, 1e-5))
        return next((x for x in alike if _are_kin(x, node)), None)

    def is_known(index: int) -> bool | None:
        gradient = other.gradients.get(gradient_key("node", index))
        return gradient and gradient in known

    for _, node in reversed(own):
        is_cut = any(x.needs_gradient for x in node.inputs.values()) and "float" in node.outputs[0].dtype
        if is_cut and not node.outputs[0].needs_gradient and not node.name.endswith("_like"):
            baseline = twin(node)
            if not baseline or baseline.outputs[0].needs_gradient:
                return Culprit(None, node, ("no gradient goes back through this call",))
    start = gap.actual.made_by if gap.actual else -1
    for index, node in reversed(own):
        sources = [x.made_by for x in node.inputs.values() if x.needs_gradient]
        if is_known(index) and any(n == start or (n >= 0 and is_known(n) is False) for n in sources):
            baseline = twin(node)
            hint = "the gradient that it gets is the baseline's, and the one that it hands back is not"
            return Culprit(baseline, node, (hint, *(_contrast(baseline, node) if baseline else ())))
    return None


def _made(measured: Measurements, gap: Gap) -> Iterator[Tensor]:
    """What the other side has had so far. Later it is given the baseline's values, which proves nothing."""
    yield from (
        x
        for node in measured.other.function_calls[: gap.position]
        for x in (*node.inputs.values(), *node.outputs)
    )
    earlier = takewhile(
        lambda x: (x.call, x.slot) != (gap.call, gap.slot) or x.position < gap.position, measured.gaps
    )
    yield from (x.expected for x in earlier if x.expected and not x.let_through)
    yield from [gap.actual] if gap.actual else []


def _unknown(trace: Trace, value: Tensor, known: Known, is_inside: Callable[[int], bool]) -> Nodes:
    own = {n: node for n, node in enumerate(trace.function_calls) if is_inside(node.layer_call)}
    makers = Known((x for node in own.values() for x in node.outputs), 1e-12)

    def linked(value: Tensor, before: int) -> Tensor:
        """A view, such as `.T`, comes from no function that was seen, but its values give it away."""
        earlier = (x.made_by for x in makers.find(value) if x.made_by < before)
        return value if value.made_by >= 0 else value._replace(made_by=max(earlier, default=-1))

    found: Nodes = {}
    pending = [linked(value, len(trace.function_calls))]
    while pending:
        each = pending.pop()
        if each.made_by in own and each.made_by not in found and each not in known:
            inputs = {key: linked(x, each.made_by) for key, x in own[each.made_by].inputs.items()}
            found[each.made_by] = own[each.made_by]._replace(inputs=inputs)
            pending += inputs.values()
    return dict(sorted(found.items()))


def _first(nodes: Nodes) -> list[FunctionCall]:
    """Those whose largest input is still known. A mask that is spelt in another way does not count."""
    return [x for x in nodes.values() if not x.inputs or _largest(x).made_by not in nodes]


def _blamed(baseline: Nodes, other: Nodes, known: Known) -> Culprit:
    def likeness(pair: tuple[FunctionCall | None, FunctionCall]) -> tuple:
        a, b = pair
        shared = bool(a and b.inputs and any(known.same(_largest(b), x) for x in a.inputs.values()))
        kin = bool(a and _are_kin(a, b))
        is_clean = not any(x.made_by in other for x in b.inputs.values())
        return (
            is_clean and shared and kin,
            is_clean and shared,
            b.outputs[0].fingerprint.size,
            is_clean,
            shared,
            kin,
        )

    counterpart, node = max(((a, b) for b in _first(other) for a in [None, *_first(baseline)]), key=likeness)
    hints = (
        _contrast(counterpart, node)
        if counterpart
        else [f"it calls {_shown(node)}, which matches nothing in the baseline"]
    )
    if "dropout" in node.name and node.settings.get("training"):
        return Culprit(
            None, node, ("dropout is on: this call has training=True; pass training=self.training",)
        )
    if node.inputs and _largest(node).made_by < 0 and _largest(node) not in known:
        hints.append("its input already differs, and is a weight, a constant, or the work of untraced code")
    rest = [x for x in other.values() if x is not node]
    lines = list(dict.fromkeys(x.source for x in rest if x.source != node.source))
    if lines and not (counterpart and _are_kin(counterpart, node)):
        hints.append(
            f"the two are written differently here, so the mistake may also lie at {', '.join(lines[:6])}"
        )
    for later in rest:  # a second mistake before the next layer
        kin = [[x for x in side.values() if _are_kin(x, later)] for side in (baseline, other)]
        if len(kin[0]) == len(kin[1]) == 1 and kin[0][0].outputs[0].shape == later.outputs[0].shape:
            hints += [f"also {later.name} at {later.source}: {x}" for x in _arguments(kin[0][0], later)]
    return Culprit(counterpart, node, tuple(hints))


def _rearranged(measured: Measurements, expected: Tensor, actual: Tensor, near: float) -> Culprit | None:
    """Where two tensors hold the same values in different orders, the calls that moved them."""
    if not expected.fingerprint.matches(actual.fingerprint, near) or expected.fingerprint.matches(
        actual.fingerprint, near, True
    ):
        return None
    baseline, other = _moves(measured.baseline, expected, near), _moves(measured.other, actual, near)
    if not other:
        return _fed_out_of_order(measured, expected, actual, near)
    ordered = Known((x for node in baseline for x in (*node.inputs.values(), *node.outputs)), near, True)
    is_alike = _largest(other[0]) in ordered
    node = next((x for x in other if is_alike and x.outputs[0] not in ordered), other[-1])
    chains = [", then ".join(map(_shown, nodes[-3:])) or "nothing" for nodes in (other, baseline)]
    calls = f"it calls {chains[0]}, where the baseline calls {chains[1]}"
    return Culprit(None, node, ("the values are the baseline's, in another order", calls))


def _fed_out_of_order(
    measured: Measurements, expected: Tensor, actual: Tensor, near: float
) -> Culprit | None:
    """The same call on both sides, such as a concatenation: it changed the order, or it got it so."""
    if min(expected.made_by, actual.made_by) < 0:
        return None
    baseline, other = (
        measured.baseline.function_calls[expected.made_by],
        measured.other.function_calls[actual.made_by],
    )
    if not _are_kin(baseline, other):
        return None
    operands = zip(baseline.inputs.values(), other.inputs.values(), strict=False)
    earlier = (_rearranged(measured, a, b, near) for a, b in operands if a.shape == b.shape)
    hints = (
        "the values are the baseline's, in another order: see the order of its operands",
        *_contrast(baseline, other),
    )
    return next(filter(None, earlier), Culprit(None, other, hints))


def _moves(trace: Trace, value: Tensor, near: float) -> list[FunctionCall]:
    chain: list[FunctionCall] = []
    while value.made_by >= 0 and (node := trace.function_calls[value.made_by]).inputs:
        if not _largest(node).fingerprint.matches(value.fingerprint, near):
            break
        chain, value = [node, *chain], _largest(node)
    return chain


def _contrast(baseline: FunctionCall, other: FunctionCall) -> list[str]:
    named = _arguments(baseline, other) if _are_kin(baseline, other) else []
    return [
        *named,
        f"it calls {_shown(other)}, where the baseline calls {_shown(baseline)} at {baseline.source}",
    ]


def _arguments(baseline: FunctionCall, other: FunctionCall) -> list[str]:
    """A function written in C does not tell its arguments' names, so only its keywords can be compared."""
    for a, b in ((baseline, other), (other, baseline)):
        if a.has_unnamed_settings:
            baseline, other = (x._replace(defaults={}) if x is b else x for x in (baseline, other))
    return list(reasons.arguments(baseline, other, len(other.outputs[0].shape)))


def _are_kin(a: FunctionCall, b: FunctionCall) -> bool:
    return family(a.name) == family(b.name)


def _largest(node: FunctionCall) -> Tensor:
    return max(node.inputs.values(), key=lambda value: value.fingerprint.size)


def _shown(node: FunctionCall) -> str:
    names = dict(zip(node.inputs, "xyzuvw", strict=False))
    return slices.shown(node, lambda key: names.get(key, "t"))
