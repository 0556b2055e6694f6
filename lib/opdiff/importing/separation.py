"""Which two things a script compares, and the checked case and targets that stand for them."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from textwrap import shorten

from .. import backends
from ..core import syntax
from ..core.case import Case, call_key
from ..core.errors import InputError
from ..core.target import REFERENCE, Target
from . import routes, trees
from .checking import Checker
from .drafts import Drafter, Results
from .leaves import Leaves, unwrapped
from .results import Finder, Pair, only_shows
from .trace import Part


class Separation:
    """Decides what a script compares, and turns that into a case that has been checked."""

    def __init__(self, checker: Checker, builds: Sequence[Target], on_gpu: bool) -> None:
        trace = checker.trace
        self.trace, self.builds, self.on_gpu = trace, list(builds), on_gpu
        self.leaves, self.checker = Leaves(trace), checker
        self.finder, self.drafter = Finder(trace, self.leaves), Drafter(trace, self.leaves)
        self.notes: list[str] = []

    def case_and_targets(self) -> tuple[Case, list[Target]]:
        computing = [each for each in self.builds if self.finder.is_at_work(each.framework)]
        if len(computing) > 2:
            raise InputError("it computes in more than two frameworks; keep the two that it compares")
        if len(computing) == 2:
            return self._two_frameworks(*computing)
        if computing and (found := self._one_framework(computing[0])):
            return found
        raise self._nothing_to_compare()

    def _two_frameworks(self, *builds: Target) -> tuple[Case, list[Target]]:
        names = [each.framework for each in builds]
        if not (pairs := self.finder.of_two_frameworks(*names)):
            raise self._nothing_to_compare()
        results = dict(zip(names, zip(*pairs, strict=True), strict=True))
        if all(parts[0].has_failed for parts in results.values()):
            first = pairs[0][0].event
            raise trees.refusal(first.line, f"it fails on both sides; here with {first.failure}")
        self._tell(pairs)
        targets = [_on_route(each, self._route(*results[each.framework])) for each in builds]
        return self._checked(results, [*builds, *targets]), targets

    def _one_framework(self, build: Target) -> tuple[Case, list[Target]] | None:
        name = build.framework
        pairs = self.finder.of_one_framework(name)
        if formulas := [
            (a, b)
            for pair in pairs
            for a, b in (pair, pair[::-1])
            if self._is_numpy(b) and not self._is_numpy(a)
        ]:
            results = dict(zip((name, "reference"), zip(*formulas, strict=True), strict=True))
            self._tell(formulas)
            case = self._checked(results, [build, REFERENCE])
            return (
                (case, [REFERENCE, build]) if case.arguments("reference") and _reads_an_input(case) else None
            )
        pairs = [pair for pair in pairs if not any(map(self._is_numpy, pair))]
        self._tell(pairs)
        route = routes.taken(each.step.statement for each in self.trace.events)
        if route != "eager":
            return self._eager_and_route(build, pairs, route)
        if self.on_gpu and all(a.value.each("digest") == b.value.each("digest") for a, b in pairs):
            shown = [a for a, _ in pairs] or self.finder.printed(name) or self.finder.computed(name)[-1:]
            return (self._checked({name: shown}, [build]), [build, build.on("gpu")]) if shown else None
        return self._two_calls(build, pairs) if pairs else None

    def _eager_and_route(
        self, build: Target, pairs: list[Pair], route: str
    ) -> tuple[Case, list[Target]] | None:
        name = build.framework
        pairs = [(b, a) if self._route(a) != "eager" == self._route(b) else (a, b) for a, b in pairs]
        if pairs and (taken := self._route(*(b for _, b in pairs))) != "eager":
            route = taken
        shown = self.finder.printed(name) or self.finder.computed(name)
        eager = (
            [a for a, _ in pairs]
            or [each for each in shown if self._route(each) == "eager"][-1:]
            or shown[-1:]
        )
        if not eager:
            return None
        case, target = self._checked({name: eager}, [build]), _on_route(build, route)
        if not pairs or case.grad:
            self.notes.append(f"The script's second way is left to {target}, and was not checked against it.")
        elif complaint := self.checker.complaint(case, target, [b for _, b in pairs]):
            with suppress(InputError):  # the script's own options may matter
                return self._two_calls(build, pairs)
            self.notes.append(
                f"{target} does not give what line {complaint.event.line} gave: it exports in its own way."
            )
        return case, [build, target]

    def _checked(self, results: Results, targets: Sequence[Target], is_eager: bool = True) -> Case:
        """Drafts the case, and requires that it gives the script's values. It takes `grad` where it can."""
        draft = self.drafter.as_written(results, is_eager)
        self.checker.require(draft, targets)
        failed = [x.event for parts in results.values() for x in parts if x.has_failed]
        self.notes += [f"Line {each.line} fails, and so does the case: {each.failure}" for each in failed]
        with suppress(InputError):  # then the backward pass stays in the call
            if better := self.drafter.with_grad(results, is_eager):
                self.checker.require(better, targets, failed[0] if failed else None)
                draft = better
        self.notes += draft.notes
        return draft.case

    def _two_calls(self, build: Target, pairs: Sequence[Pair]) -> tuple[Case, list[Target]]:
        """Makes a call of each way. A wrapper such as `torch.compile` stays: it may be the difference."""
        targets = [build.calling("first"), build.calling("second")]
        results = dict(zip(map(call_key, targets), zip(*pairs, strict=True), strict=True))
        return self._checked(results, targets, is_eager=False), targets

    def _tell(self, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            a, b = (
                f"{shorten(ast.unparse(each.node), 60, placeholder='…')} (line {each.event.line})"
                for each in pair
            )
            self.notes.append(f"Compared: {a} with {b}.")

    def _route(self, *results: Part) -> str:
        earlier = (event.step.statement for each in results for event in each.event.lineage(each.node))
        return routes.taken([*earlier, *(each.node for each in results)])

    def _is_numpy(self, result: Part) -> bool:
        """Whether a result is computed without a framework, from arrays or from the inputs' values."""
        if result.value.frameworks:
            return False
        events = sorted(result.event.lineage(result.node), key=lambda each: each.position)
        parts = [Part(event, node) for event in events for node in event.step.parts]
        parts += [result.at(node) for node in ast.walk(result.node) if isinstance(node, ast.expr)]
        is_computed = (
            x.value.has_tensors and not self.leaves.is_given(x) and not unwrapped(x) for x in parts
        )
        return self._route(result) == "eager" and not any(is_computed)

    def _nothing_to_compare(self) -> InputError:
        for event in self.trace.events:
            if event.failure and event.exception not in ("AssertionError", "SystemExit"):
                return trees.refusal(
                    event.line, f"the script fails here, and leaves nothing to compare: {event.failure}"
                )
        for event in self.trace.events:
            is_a_loop = only_shows(event) and not event.shows and event.frameworks()
            if is_a_loop or (len(event.frameworks()) > 1 and not event.shows):
                return trees.refusal(event.line, _TOGETHER)
        line = self.trace.events[-1].line
        return trees.refusal(line, "by here it has not computed one result in two frameworks, or in two ways")


_TOGETHER = (
    "the results are computed inside this statement, where the two sides cannot be told apart; "
    "write it out as plain statements, for one set of values"
)


def _on_route(build: Target, route: str) -> Target:
    offered = [each.name for each in backends.framework(build.framework).routes]
    return build.via(route) if route in offered else build


def _reads_an_input(case: Case) -> bool:
    """Whether the reference uses an input. A constant would not follow them as they are shrunk or nudged."""
    return bool(case.inputs.keys() & trees.identifiers(syntax.parse(case.calls["reference"])))
