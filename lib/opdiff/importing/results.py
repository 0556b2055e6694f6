"""The results that a script compares or prints, in pairs."""

import ast
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from ..backends import idioms
from . import trees
from .leaves import Leaves, unwrapped
from .trace import Event, Part, ScriptLog

Pair = tuple[Part, Part]
_NOT_THE_FRAMEWORKS = (
    "NameError",
    "ModuleNotFoundError",
    "ImportError",
    "FileNotFoundError",
    "AssertionError",
    "SystemExit",
)


def source(part: Part) -> Part:
    """The tensor behind `np.array(y.numpy())`, or behind a variable that holds that."""
    found: Part | None = part
    while found:
        is_about = isinstance(found.node, ast.Attribute) and found.node.attr in ("shape", "dtype")
        inner = found.at(found.node.value) if is_about else unwrapped(found) or found.origin  # type: ignore[attr-defined]
        cast = trees.receiver(found.node) if trees.called(found.node) in idioms.CASTS else None
        if cast and part.value.has_tensors:  # `torch.tensor(y.numpy()).float()` is still Paddle's `y`
            inner = found.at(cast)
        is_earlier_form = not part.value.has_tensors or (inner and inner.frameworks - part.frameworks)
        if inner and inner.value.is_data and (is_earlier_form or (found is part and unwrapped(found))):
            part = inner
        found = inner
    return part


def culprit(event: Event) -> Part | None:
    """The framework's function that raised or crashed, if that is why the event failed."""
    if not event.failure or event.exception in _NOT_THE_FRAMEWORKS:
        return None
    part = next((Part(event, node) for node in event.step.parts if node not in event.probes), None)
    if part:  # where the function itself is missing, its call
        calls = (node for node in event.step.parts if isinstance(node, ast.Call))
        part = part.at(
            next(
                (
                    each
                    for each in calls
                    if part.node in ast.walk(each.func) and isinstance(part.node, ast.Attribute)
                ),
                part.node,
            )
        )
    if not part or idioms.COMPARES.fullmatch(trees.called(part.node)) or unwrapped(part):
        return None
    return (
        part
        if len(part.frameworks) == 1 and not trees.called(part.node).startswith(("get_", "is_"))
        else None
    )


class Finder:
    """Finds the results of a script, by what it compares, prints or fails at."""

    def __init__(self, trace: ScriptLog, leaves: Leaves) -> None:
        self.trace, self.leaves = trace, leaves

    def is_at_work(self, framework: str) -> bool:
        return bool(self.computed(framework) or self.printed(framework) or self._failed(framework))

    def of_two_frameworks(self, first: str, second: str) -> list[Pair]:
        """Pairs what the script compares; else what a side fails at, what both print, or what comes last."""
        sides = (frozenset([first]), frozenset([second]))
        compared = [
            (a, b)
            for pair in self._compared()
            for a, b in (pair, pair[::-1])
            if (a.frameworks, b.frameworks) == sides
        ]
        printed = [self.printed(name) for name in (first, second)]
        if compared:
            return _distinct([*compared, *_matched(*([*filter(_is_a_gradient, each)] for each in printed))])
        failed = [self._failed(name) for name in (first, second)]
        if not any(failed) and (pairs := _matched(*printed)):
            return pairs
        a, b = (
            own or self._counterpart(name, other, shown)
            for name, own, other, shown in zip((first, second), failed, failed[::-1], printed, strict=True)
        )
        return list(zip(a, b, strict=False))

    def _counterpart(self, framework: str, failed: list[Part], shown: list[Part]) -> list[Part]:
        """Finds what matches the other side's failure: a gradient, or the call most like it by name."""
        computed, name = self.computed(framework), trees.called(failed[0].node) if failed else ""
        if name in ("", "backward", "grad"):
            return [*computed, *shown, *(filter(_is_a_gradient, shown) if name else ())][-1:]

        def likeness(part: Part) -> float:
            names = [trees.called(node).lower() for node in ast.walk((part.origin or part).node)]
            return max(SequenceMatcher(None, name.lower(), each).ratio() for each in names)

        outputs = [each for each in [*computed, *shown] if not _is_a_gradient(each)]
        return sorted(outputs, key=lambda each: max(likeness(each), 0.6))[-1:]

    def of_one_framework(self, name: str) -> list[Pair]:
        """Pairs two ways to one result: the last that are compared, or else the only two printed."""
        pairs = [(a, b) for a, b in self._compared() if a.frameworks | b.frameworks and _are_apart(a, b)]
        if pairs:
            return _distinct(pairs)
        printed = self.printed(name)
        is_a_pair = (
            len(printed) == 2
            and _are_apart(*printed)
            and self._shapes(printed[0]) == self._shapes(printed[1])
        )
        return [(printed[0], printed[1])] if is_a_pair else []

    def _shapes(self, part: Part) -> list[str]:
        return [form.partition("(")[2] for form in part.value.each("form")]

    def _compared(self) -> Iterator[Pair]:
        """Yields what a function such as `allclose` compares, or else a printed `-` or `==` does."""
        shown = frozenset().union(*(each.ancestors for each in self.trace.events if each.shows))
        explicit, implicit = [], []
        for part in (Part(event, node) for event in self.trace.events for node in event.step.parts):
            operands = [each for each in map(source, map(part.at, _operands(part))) if each.value.is_data]
            if len(operands) < 2:
                continue
            a, b = operands[:2]
            is_across = bool(a.frameworks and b.frameworks) and a.frameworks != b.frameworks
            # One side may leave a running statistic as it was.
            if (all if is_across else any)(map(self.leaves.is_given, (a, b))):
                continue
            if is_across or idioms.COMPARES.fullmatch(trees.called(part.node)):
                explicit.append((a, b))
            elif (
                part.event in shown
                and not isinstance(part.node, ast.Call)
                and self._shapes(a) == self._shapes(b)
            ):
                implicit.append((a, b))
        yield from explicit or [*filter(lambda pair: _are_apart(*pair), implicit)][-1:]

    def printed(self, framework: str) -> list[Part]:
        def within(part: Part) -> Iterator[Part]:
            if (found := source(part)).value.is_data and found.frameworks == {framework}:
                yield found
            elif origin := part.origin:
                yield from within(origin)
            elif not isinstance(part.node, ast.Attribute):
                for child in [*filter(None, [trees.receiver(part.node)]), *ast.iter_child_nodes(part.node)]:
                    yield from within(part.at(child))  # type: ignore[arg-type]

        roots = (Part(each, each.step.statement) for each in self.trace.events if only_shows(each))  # type: ignore[arg-type]
        parts = [each for root in roots for each in within(root) if not self.leaves.is_given(each)]
        whole = [each for each in parts if not any(_is_a_summary(each, other) for other in parts)]
        return list({each.value.identity: each for each in whole}.values())

    def computed(self, framework: str) -> list[Part]:
        assigned = (Part(each, each.expression) for each in self.trace.events if each.expression)
        parts = (each for each in map(source, assigned) if each.value.has_tensors and each.value.is_data)
        return [each for each in parts if each.frameworks == {framework} and not self.leaves.is_given(each)]

    def _failed(self, framework: str) -> list[Part]:
        parts = filter(None, map(culprit, self.trace.events))
        return [each for each in parts if each.frameworks == {framework}][:1]


def only_shows(event: Event) -> bool:
    """Whether a step does nothing but print or assert. A loop that prints counts as one."""
    is_printing = any(idioms.PRINTS.fullmatch(trees.called(node)) for node in ast.walk(event.step.statement))
    return event.shows or (isinstance(event.step.statement, ast.For) and is_printing)


def _operands(part: Part) -> list[ast.expr]:
    match node := part.node:
        case ast.BinOp(a, ast.Sub(), b) | ast.Compare(a, [ast.Eq() | ast.NotEq()], [b]):
            return [a, b]
        case ast.Call(function, arguments, keywords) if not idioms.PRINTS.fullmatch(
            name := trees.called(node)
        ) or (idioms.COMPARES.fullmatch(name)):
            is_computing = part.value.has_tensors and part.at(function).frameworks
            if idioms.COMPARES.fullmatch(name) or not (is_computing or name == "format"):
                return [*filter(None, [trees.receiver(node)]), *arguments, *(each.value for each in keywords)]
    return []


def _are_apart(a: Part, b: Part) -> bool:
    """Whether both results are computed, and neither from the other."""

    def feeds(one: Part, other: Part) -> bool:
        names = other.event.reads(other.node)
        if not isinstance(one.node, ast.Name):
            return one.event is not other.event and one.event in other.event.lineage(other.node)
        return one.event.before[one.node.id].history[-1] in other.event.lineage(other.node) and bool(names)

    is_computed = all(each.frameworks or each.event.lineage(each.node) for each in (a, b))
    return is_computed and not feeds(a, b) and not feeds(b, a)


def _is_a_summary(part: Part, whole: Part) -> bool:
    """Whether an expression is a summary of another, as `y.max()` and `y[0]` are of `y`."""
    inner = part.node.value if isinstance(part.node, ast.Subscript) else trees.receiver(part.node)
    return part is not whole and bool(inner) and part.event.value(inner).identity == whole.value.identity


def _is_a_gradient(part: Part) -> bool:
    node = (part.origin or part).node
    return bool({trees.called(node), *trees.attributes(node)} & {"grad", "gradient"})


def _matched(first: Sequence[Part], second: Sequence[Part]) -> list[Pair]:
    """Gradients with gradients and outputs with outputs: in order, or else the last of each."""
    kinds = [
        {kind: list(parts) for kind, parts in groupby(sorted(each, key=_is_a_gradient), _is_a_gradient)}
        for each in (first, second)
    ]
    lists = [(parts, kinds[1][kind]) for kind, parts in kinds[0].items() if kind in kinds[1]]
    return [
        pair for a, b in lists for pair in (zip(a, b, strict=True) if len(a) == len(b) else [(a[-1], b[-1])])
    ]


def _distinct(pairs: Sequence[Pair]) -> list[Pair]:
    """Drops repeated pairs, since a script may compare the same results twice, and then their maxima."""
    kept: dict[object, Pair] = {}
    for pair in pairs:
        if not any(_is_a_summary(pair[0], other) for other, _ in pairs):
            key = [(each.value.each("digest"), each.value.literal, _is_a_gradient(each)) for each in pair]
            kept.setdefault(str(key), pair)
    return list(kept.values())
