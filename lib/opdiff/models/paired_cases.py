"""The case of a place where two models part: the plainest one that runs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..core.case import Case
from ..core.errors import InputError
from ..core.outcome import Outcome
from ..execution import pool, runner
from ..worker.measure import Tolerance, difference_of
from ..worker.models.loading import Builder
from ..worker.models.record import Gap, Node, Record, Value
from . import cases, spelling
from .cases import Draft
from .culprits import Culprit
from .known import Known, seen, tolerance
from .records import title
from .replayed import Replayed
from .request import Request
from .spelling import Unspellable

_LONGEST_SCRIPT = 60


class Made(NamedTuple):
    case: Case
    outcomes: list[Outcome]  # on each target
    is_plain: bool  # it calls the frameworks alone, and none of the user's code


def make(request: Request, replayed: Replayed, gap: Gap, culprit: Culprit | None) -> Made | None:
    for maker, is_plain in _makers(request, replayed, gap, culprit):
        with suppress(Unspellable, InputError):
            case = maker()
            outcomes = pool.side_by_side(partial(runner.run, case, timeout=request.timeout), request.targets)
            is_like_the_model = outcomes[1].ok != gap.has_failed
            if is_like_the_model and (outcomes[0].ok or len(case.calls) == 1):
                return Made(_sharpened(case, outcomes), outcomes, is_plain)
    return None


def _makers(
    request: Request, replayed: Replayed, gap: Gap, culprit: Culprit | None
) -> Iterator[tuple[Callable[[], Case], bool]]:
    """One function; one of the framework's layers; a run of functions; the layer out of the user's model."""
    layers = partial(_of_layers, replayed, gap, replayed.holder(gap))
    if (
        culprit
        and culprit.ours
        and culprit.theirs
        and culprit.ours.outputs[0].shape == culprit.theirs.outputs[0].shape
    ):
        yield partial(_of_functions, replayed, gap, culprit.ours.outputs[0], culprit.theirs.outputs[0]), True
    if not culprit:
        yield partial(layers, None, None), True
    if gap.due and gap.got and not gap.is_backward:
        yield partial(_of_functions, replayed, gap, gap.due, gap.got), True
    if culprit:
        yield partial(layers, None, None), True
    if request.baseline.builder and request.other.builder:
        yield partial(layers, request.baseline.builder, request.other.builder), False


def _of_layers(replayed: Replayed, gap: Gap, index: int, *builders: Builder | None) -> Case:
    narrow, other, draft = replayed.narrow, replayed.other, Draft(replayed.store)
    key = replayed.baseline.calls[replayed.pairs[index][0]].key
    ours, theirs = next(call for call in narrow.calls if call.key == key), other.calls[index]
    shared = {x.slot: x for x in replayed.inputs(index) if x.layout and not x.let_through and not x.is_mask}
    results = [x for x in replayed.gaps if x.call == index and x.role == "output" and x.due]
    result = max(results, key=lambda x: x.slot == gap.slot and gap.role == "output", default=None)

    def our_input(slot: str) -> str:
        return draft.variable(ours.inputs[slot], slot)

    def their_input(slot: str) -> str:
        if each := shared.get(slot):
            shape = ours.inputs[each.mate_slot].shape
            return spelling.applied(our_input(each.mate_slot), each.layout, shape, other.spelling)
        if slot not in theirs.inputs:
            raise Unspellable(slot)
        return replace(draft, narrow=replayed.wide).variable(theirs.inputs[slot], slot)

    def their_result(source: str) -> str:
        if not result or not result.due:
            return source
        return spelling.undone(
            spelling.selected(source, result.slot), result.layout, result.due.shape, other.spelling
        )

    our_result = partial(spelling.selected, key=result.mate_slot if result else "")
    cases.add_layer(draft, narrow, ours, our_input, builders[0], our_result)
    cases.add_layer(draft, other, theirs, their_input, builders[1], their_result)
    grad = []
    if gap.is_backward:
        grad = [our_input(slot) for slot, value in ours.inputs.items() if value.tracked]
        weights = cases.weights_within(narrow, ours.path), cases.weights_within(other, theirs.path)
        own = (x for x in weights[0] if x in weights[1] and "." not in x)
        grad += [f"net.{x}" for x in own if weights[0][x].tracked or weights[1][x].tracked]
    return draft.case(title(ours.path), tuple(grad))


def _of_functions(replayed: Replayed, gap: Gap, ours: Value, theirs: Value) -> Case:
    """The calls that lead to these two tensors, from the last ones that the sides have in common."""
    baseline, other, draft = replayed.baseline, replayed.other, Draft(replayed.store, replayed.wide)
    near = tolerance(replayed, gap)
    weights = (x for layer in baseline.layers.values() for x in layer.weights.values())
    kept = Known((x for x in (*seen(other), *seen(baseline), *weights) if x.file), near, True)
    for record, end, opposite in ((baseline, ours, other), (other, theirs, baseline)):
        script = _Script(draft, record, kept, Known(seen(opposite), near))
        try:
            last = script.spell(end, is_end=True)
        except Unspellable:  # it lacks a call, and hands on what a layer gave it
            script = _Script(draft, record, kept, script.common)
            last = script.spell(end)
        if record is other and theirs is gap.got:
            last = spelling.undone(last, gap.layout, ours.shape, other.spelling)
        draft.calls[record.spelling.framework] = script.text(last)
    grad = [name for name, x in draft.inputs.items() if gap.is_backward and x.dtype.kind == "f"]
    return draft.case(title(replayed.layers(replayed.holder(gap))[0].path), tuple(grad))


class _Script:
    def __init__(self, draft: Draft, record: Record, kept: Known, common: Known) -> None:
        self.draft, self.record, self.kept, self.common = draft, record, kept, common
        self.lines: dict[int, str] = {}
        self.depth = 0

    def spell(self, value: Value, is_end: bool = False) -> str:
        stored = next(
            (x for x in self.kept.find(value) if x.shape == value.shape and x.dtype == value.dtype), None
        )
        is_traced = value.node >= 0 and all(
            any(self.kept.find(x)) or x.node >= 0 for x in self.record.nodes[value.node].inputs.values()
        )
        if stored and not (is_traced and (is_end or value not in self.common)):
            return self.draft.variable(stored, "x", spelt=self.record.spelling)
        self.depth += 1
        if value.node < 0 or self.depth > _LONGEST_SCRIPT:
            raise Unspellable("a tensor that was not kept")
        node: Node = self.record.nodes[value.node]
        if value.node not in self.lines:
            if node.name.endswith(("__setitem__", ".forward")) or set(node.inputs) != _tensor_keys(
                node.arguments
            ):
                raise Unspellable(node.name)
            source = spelling.function_call(node, lambda key: self._argument(node, key))
            self.lines[value.node] = source.replace("float64", "float32") if self.draft.narrow else source
        position = next(
            n
            for n, x in enumerate(node.outputs)
            if x.fingerprint == value.fingerprint or n == len(node.outputs) - 1
        )
        return f"t{list(self.lines).index(value.node) + 1}" + (
            f"[{position}]" if len(node.outputs) > 1 else ""
        )

    def text(self, last: str) -> str:
        lines = [f"t{n} = {source}" for n, source in enumerate(self.lines.values(), 1)]
        if lines and last == f"t{len(lines)}":
            last = lines.pop().partition(" = ")[2]
        return "\n".join([*lines, last])

    def _argument(self, node: Node, key: str) -> str:
        name = node.name.rpartition(".")[2]
        is_in_place = (
            name.startswith("__i") or (name.endswith("_") and name[-2] != "_") or node.settings.get("inplace")
        )
        return self.spell(node.inputs[key]) + (".clone()" if is_in_place and key == "0" else "")


def _tensor_keys(sketch: list) -> set[str]:
    kind, content = sketch
    nested = content if kind in ("list", "tuple", "dict") else ()
    return {content} if kind == "tensor" else {key for _, item in nested for key in _tensor_keys(item)}


def _sharpened(case: Case, outcomes: list[Outcome]) -> Case:
    """A small mistake hides under the default tolerance, so its case states one that shows it."""
    ours, theirs = (outcome.tensors for outcome in outcomes)
    pairs = [
        (x, theirs[name]) for name, x in ours.items() if name in theirs and x.shape == theirs[name].shape
    ]
    differences = [difference_of(a, b, Tolerance.of(a.dtype)) for a, b in pairs]
    largest = max((each.max_abs for each in differences), default=0)
    if len(pairs) < len(ours) or any(each.mismatched for each in differences) or not largest:
        return case
    return replace(case, rtol=0.0, atol=float(f"{largest / 4:.1g}"))
