"""What a script compares or prints, and how that came out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..backends import idioms
from ..core import dtypes
from ..worker import nested
from ..worker.scripts.record import Held, ScriptCall
from ..worker.tracing.trace import NOWHERE
from .lineage import Calls, Lineage, Use, converts, dotted, has, operands, positions, slots
from .routes import EAGER, Routes

NUMPY = "reference"
_BOUNDS = {"lt": True, "le": True, "assertLess": True, "assertLessEqual": True, "gt": False, "ge": False}
_SUMMARIES = {"max", "min", "mean", "sum", "std", "norm", "abs", "getitem", "isnan", "isinf", "isfinite"}
_SUMMARIES |= {"any", "all", "flatten", "ravel", "round", "argmax"}
_RESHAPES = {"reshape", "flatten", "ravel", "squeeze"}
_LOOKS = {"shape", "size", "dtype", "item", "tolist", "int"}  # these give no value that could be followed


class Way(NamedTuple):
    """Where a result is computed."""

    framework: str
    route: str = EAGER


class ScriptResult(NamedTuple):
    use: Use  # the value itself, before any `.numpy()`
    seen: Held  # in the form in which the script looked at it
    line: int


@dataclass(frozen=True)
class ScriptComparison:
    """Results that a script holds against each other. `second` is empty if it has only one way to them."""

    first: tuple[ScriptResult, ...]
    second: tuple[ScriptResult, ...] = ()
    is_printed: bool = False  # and left to the reader
    holds: bool | None = None  # what the script itself found, if it says
    tolerance: dict[str, float] = field(default_factory=dict)  # its rtol and atol, as far as it gives them

    @property
    def line(self) -> int:
        return max(each.line for each in (*self.first, *self.second))

    @property
    def sides(self) -> list[tuple[ScriptResult, ...]]:
        return [each for each in (self.first, self.second) if each]

    def swapped(self) -> "ScriptComparison":
        return replace(self, first=self.second, second=self.first)


class Finder:
    """Finds the results of a script, by what it compares, prints or fails at."""

    def __init__(self, lineage: Lineage, routes: Routes, frameworks: Sequence[str]) -> None:
        self.lineage, self.routes, self.frameworks = lineage, routes, frameworks
        self.calls = lineage.calls
        self._only_measured: list[
            ScriptResult
        ] = []  # of what is shown, that which shows only a shape or a dtype
        self._by_framework: dict[str, Calls] = {}
        self.comparing: Calls = 0  # the calls that were taken for comparisons

    def comparisons(self) -> list[ScriptComparison]:
        found = [*self._explicit(), *self._gaps(across=True)]
        found += self._printed_across(only_alike=bool(found), used=self._behind_all(found))
        found += self._against_constants()
        # A script that holds two frameworks or routes against each other is about those.
        if not any(map(self._crosses_targets, found)):
            found += self._gaps(across=False, used=self._behind_all(found))
            found += self._printed_in_one_way(found)
        found = found or self._alone()
        distinct = {
            frozenset(tuple(self._key(x) for x in side) for side in each.sides): each for each in found[::-1]
        }
        return list(distinct.values())[::-1]

    def behind(self, results: Sequence[ScriptResult]) -> Calls:
        return self.lineage.behind(each.use for each in results)

    def way(self, results: Sequence[ScriptResult], against: Sequence[ScriptResult] = ()) -> Way:
        """Says where results are computed, going by the calls that the other side has no part in."""
        own = self.behind(results) & ~self.behind(against)
        working = (self.calls[x] for x in positions(own & (self.lineage.computing | self.routes.calls)))
        frameworks = [*filter(None, map(self.lineage.framework, working))]
        route = self.routes.taken(own)
        if frameworks:
            return Way(frameworks[-1], route)
        if route != EAGER:
            return Way(self.frameworks[0], route)
        return Way(results[0].use.held.framework or NUMPY)

    def is_a_gradient(self, result: ScriptResult) -> bool:
        return bool(self.behind([result]) & self.lineage.differentiating)

    # Comparisons

    def _explicit(self) -> Iterator[ScriptComparison]:
        for position, call in enumerate(self.calls):
            if not idioms.COMPARES.fullmatch(call.name) or len(sides := self._sides(position)) < 2:
                continue
            first, second = sides[:2]
            holds = self._verdict(position)
            is_computed = self.behind([*first, *second]) & self.lineage.computing
            is_apart = [*map(self._key, first)] != [*map(self._key, second)]
            # Two inputs that the script finds equal are a check of its own set-up.
            is_a_result = is_computed or (
                holds is False and self.way(first, second) != self.way(second, first)
            )
            if is_apart and is_a_result:
                self.comparing |= 1 << position
                yield ScriptComparison(first, second, False, holds, _tolerance(call))

    def _gaps(self, across: bool, used: Calls = 0) -> Iterator[ScriptComparison]:
        """Yields what a `-` or an `==` compares, across two ways or in one. `used` is compared already."""
        found = {}
        for position, call in enumerate(self.calls):
            if not idioms.MEASURES_A_GAP.fullmatch(call.name) or len(sides := self._sides(position)) < 2:
                continue
            first, second = sides[:2]
            behind = self.behind(first), self.behind(second)
            telling = self.lineage.computing | (self.lineage.drawing if call.name in ("eq", "ne") else 0)
            is_apart = all(x & ~y & telling for x, y in (behind, behind[::-1]))
            is_a_round_trip = (behind[0] ^ behind[1]) & self.lineage.computing and self._is_measured(position)
            is_apart = is_apart or bool(is_a_round_trip)
            is_looked_at = has(self._looked_at, position) or call.answer is not None or call.failure
            is_alike = call.failure or _sizes(first) == _sizes(second) or None in _sizes([*first, *second])
            ways = self.way(first, second), self.way(second, first)
            if is_apart and is_looked_at and is_alike and across == (ways[0] != ways[1]):
                found[position] = ScriptComparison(first, second, False, *self._bound(position))
        # A difference that goes into another comparison, or into a backward pass, is a part of the model.
        inside = used | self._behind_all(list(found.values()))
        for position in positions(self.comparing | self.lineage.differentiating):
            inside |= self.lineage.before(position)
        for position, comparison in found.items():
            if not has(inside, position) or (across and self._are_routed_apart(comparison)):
                self.comparing |= 1 << position
                yield comparison

    def _is_measured(self, position: int) -> bool:
        """Whether the script takes the size of a difference, as it does to test a round trip."""
        users = (x for x in self.calls[position:] if any(y.made_by == position for y in x.inputs.values()))
        return {each.name for each in users} in ({"abs"}, {"norm"})

    def _are_routed_apart(self, comparison: ScriptComparison) -> bool:
        ways = self.way(comparison.first, comparison.second), self.way(comparison.second, comparison.first)
        return NUMPY not in (ways[0].framework, ways[1].framework)

    def _crosses_targets(self, comparison: ScriptComparison) -> bool:
        ways = {self.way(comparison.first, comparison.second), self.way(comparison.second, comparison.first)}
        return len(ways) > 1 and self._are_routed_apart(comparison)

    def _against_constants(self) -> Iterator[ScriptComparison]:
        for position, call in enumerate(self.calls):
            if not (idioms.COMPARES.fullmatch(call.name) or (call.name == "eq" and call.answer is not None)):
                continue
            sides = self._sides(position)
            given = [x for key, x in call.arguments.items() if key in ("0", "1", "desired", "expected")]
            constants = [each for each in map(_numbers, given) if each is not None]
            if [*map(len, sides)] != [1] or not constants or self.behind(sides[0]) & self.comparing:
                continue
            tensor, values = sides[0][0].seen.tensor, constants[0]
            if tensor and self.behind(sides[0]) & self.lineage.computing:
                values = np.broadcast_to(values, tensor.shape) if values.size == 1 else values
                held = Held("array", -position - 1, NOWHERE, NOWHERE, tensor=self.lineage.store.keep(values))
                expected = ScriptResult(Use(held, position), held, call.line)
                yield ScriptComparison(
                    sides[0], (expected,), False, self._verdict(position), _tolerance(call)
                )

    def _sides(self, position: int) -> list[tuple[ScriptResult, ...]]:
        sides = self._given(position)
        return [] if any(self._is_absent(result) for side in sides for result in side) else sides

    def _given(self, position: int) -> list[tuple[ScriptResult, ...]]:
        """Lists the results in each of a call's arguments. Two dictionaries are paired by their keys."""
        call = self.calls[position]
        given = [slots(each) for each in (call.subject, *call.arguments.values())]
        if [*map(type, call.arguments.values())][:2] == [dict, dict]:
            given = [*map(sorted, given)]
        held = ([call.inputs[key] for key in keys if _is_a_result(call.inputs[key])] for keys in given)
        return [tuple(self._result(x, position) for x in each) for each in held if each]

    def _verdict(self, position: int) -> bool | None:
        call = self.calls[position]
        if "Not" in call.name or any(each.kind == "failed" for each in call.inputs.values()):
            return None
        if call.failure or call.answer is not None:
            return bool(call.answer)
        if call.outputs and call.outputs[0].tensor and call.outputs[0].tensor.dtype == "bool":
            return bool(self.lineage.array(call.outputs[0]).all())
        return True if call.name.startswith("assert") else None

    def _bound(self, position: int) -> tuple[bool | None, dict[str, float]]:
        """Reads how a gap came out, where the script goes on to ask whether it is below a number."""
        call = self.calls[position]
        if call.name == "eq" or call.failure:
            return self._verdict(position), {}
        for later in range(position + 1, len(self.calls)):
            bound = self.calls[later]
            limits = [each for each in bound.arguments.values() if isinstance(each, float | int)]
            if bound.name in _BOUNDS and limits and has(self.lineage.before(later), position):
                is_below = self._verdict(later)
                if not _BOUNDS[bound.name] and bound.outputs and bound.outputs[0].tensor:
                    is_below = bool(self.lineage.array(bound.outputs[0]).any())
                return None if is_below is None else is_below == _BOUNDS[bound.name], {"atol": limits[0]}
        return None, {}

    # What is printed

    @cached_property
    def _shown(self) -> list[ScriptResult]:
        """The values that the script prints or fails at, in order."""
        printing = {call.line for call in self.calls if idioms.PRINTS.fullmatch(call.name)}
        printing.update(self.lineage.trace.denials)
        found: list[ScriptResult] = []
        for position, call in enumerate(self.calls):
            is_a_look = call.name in _LOOKS and not call.outputs and not call.failure
            is_a_look = is_a_look and (call.line in printing or call.name in ("item", "int"))
            is_put_out = call.form == "show" or call.gives_text or dotted(call) == "numpy.save"
            if is_put_out or idioms.PRINTS.fullmatch(call.name) or is_a_look:
                found += (given := [result for side in self._given(position) for result in side])
                self._only_measured += given if call.name in ("shape", "size", "dtype") else []
            elif call.failure or (call.is_a_statement and not call.changed):
                made = (each for each in call.outputs if _is_a_result(each) and not each.is_weight)
                found += [self._result(each, position + 1, call.line) for each in made]
        return [each for each in found if not self._is_absent(each)]

    @cached_property
    def _looked_at(self) -> Calls:
        found = self.behind(self._shown)
        for position, call in enumerate(self.calls):
            if call.answer is not None or call.name in _BOUNDS or call.name.startswith("assert"):
                found |= self.lineage.before(position)
        return found

    def _printed(self) -> list[ScriptResult]:
        """Leaves out inputs, gaps, repeats, and summaries of what is printed whole."""
        own = [
            x
            for x in self._shown
            if (by := self.behind([x])) & self.lineage.computing and not by & self.comparing
        ]
        made = [x for x in own if not any(operands(self.calls[at]) for at in positions(self.behind([x])))]
        own = [x for x in own if x not in made or not any(self._feeds(x, other) for other in own)]
        distinct = {self._key(each): each for each in own[::-1]}
        return [each for each in distinct.values() if not self._summarises(each.use, distinct)][::-1]

    def _summarises(self, use: Use, shown: dict[Any, ScriptResult]) -> bool:
        while use.held.made_by != NOWHERE and use.held.kind != "failed":
            call = self.calls[use.held.made_by]
            if len(given := operands(call)) != 1 or not (call.name in _SUMMARIES or converts(call)):
                break
            use = Use(given[0], use.held.made_by)
            if self._key(ScriptResult(use, use.held, 0)) in shown:
                return True
        return False

    def _printed_across(self, only_alike: bool, used: Calls) -> list[ScriptComparison]:
        """Pairs what two ways print, or else what they compute last. `used` is compared already."""
        by_way: dict[Way, list[ScriptResult]] = {}
        printed = self._printed()
        for result in printed:
            if not has(used, self.lineage.writers(result.use)[-1]):
                by_way.setdefault(self.way([result]), []).append(result)
        has_failed = any(x.seen.kind == "failed" for results in by_way.values() for x in results)
        for way, ends in self._ends(used).items() if has_failed or not only_alike else ():
            by_way.setdefault(way, ends if has_failed else ends[-1:])
        ways = sorted(by_way, key=self._rank)
        found = []
        for way in ways[1:]:
            first, second = self._without_inputs(by_way[ways[0]], by_way[way])
            is_optional = (only_alike and not has_failed) or way.framework == NUMPY
            found += [
                ScriptComparison((a,), (b,), True) for a, b in self._matched(first, second, is_optional)
            ]
        return found

    def _rank(self, way: Way) -> tuple[bool, bool, int]:
        place = self.frameworks.index(way.framework) if way.framework in self.frameworks else 0
        return way.framework == NUMPY, way.route != EAGER, place

    def _ends(self, used: Calls = 0) -> dict[Way, list[ScriptResult]]:
        """Lists the values that nothing more is computed from, for each framework and route."""
        own = self.lineage.computing & ~used & (1 << self.lineage.trace.length) - 1
        found: dict[Way, list[ScriptResult]] = {}
        for position in reversed([*positions(own)]):
            call = self.calls[position]
            made = [each for each in call.outputs if each.is_data and each.tensor]
            if made and not has(used, position) and not self.lineage.before(position) & self.comparing:
                result = self._result(made[0], position + 1, call.line)
                found.setdefault(way := self.way([result]), []).insert(0, result)
                # What one framework hands to the other may be the first one's result too.
                used |= self.lineage.before(position) & self._calls_of(way.framework)
        return {way: results for way, results in found.items() if way.framework != NUMPY}

    def _calls_of(self, framework: str) -> Calls:
        if framework not in self._by_framework:
            self._by_framework[framework] = self.lineage.where(
                lambda x: self.lineage.framework(x) == framework
            )
        return self._by_framework[framework]

    def _without_inputs(
        self, first: list[ScriptResult], second: list[ScriptResult]
    ) -> tuple[list[ScriptResult], list[ScriptResult]]:
        """Drops what one way prints and the other starts from."""

        def kept(own: list[ScriptResult], others: list[ScriptResult]) -> list[ScriptResult]:
            behind = self.behind(others)
            return [each for each in own if not has(behind, self.lineage.writers(each.use)[-1])]

        return kept(first, second), kept(second, first)

    def _matched(
        self, first: list[ScriptResult], second: list[ScriptResult], only_alike: bool
    ) -> list[tuple[ScriptResult, ScriptResult]]:
        """Pairs gradients with gradients, and outputs with outputs: in order, by size, or else the last."""
        pairs: list[tuple[ScriptResult, ScriptResult]] = []
        for is_gradient in (False, True):
            a, b = ([x for x in each if self.is_a_gradient(x) == is_gradient] for each in (first, second))
            if len(a) == len(b) and not (only_alike and _sizes(a) != _sizes(b)):
                pairs += zip(a, b, strict=True)
            elif turns := _in_turns(a, b):
                pairs += turns
            elif a and b and not only_alike:
                pairs += self._matched_unevenly(a, b)
        if not pairs and first and second and not only_alike:
            return self._matched_unevenly(first, second)
        return pairs

    def _matched_unevenly(
        self, first: list[ScriptResult], second: list[ScriptResult]
    ) -> list[tuple[ScriptResult, ScriptResult]]:
        """Gives each result of the shorter list the partner most like it, by size and by its calls."""
        if len(first) < len(second):
            return [(a, b) for b, a in self._matched_unevenly(second, first)]

        def likeness(a: ScriptResult, b: ScriptResult) -> tuple[bool, bool, float, int]:
            starts = [{x.tensor.file for x in self._starts(each) if x.tensor} for each in (a, b)]
            names = [" ".join(self._names(each)) for each in (a, b)]
            return (
                _sizes([a]) == _sizes([b]),
                starts[0] == starts[1],
                SequenceMatcher(None, names[0], names[1]).ratio(),
                a.use.at,
            )

        return [(max(first, key=lambda a: likeness(a, b)), b) for b in second]

    def _names(self, result: ScriptResult) -> list[str]:
        return [self.calls[x].name.lower() for x in positions(self.behind([result]) & self.lineage.computing)]

    def _starts(self, result: ScriptResult) -> list[Held]:
        """Lists the data that a result's computation begins with."""
        calls = (self.calls[x] for x in positions(self.behind([result]) & self.lineage.computing))
        given = (held for call in calls for held in operands(call))
        return [x for x in given if not self.lineage.before(x.made_by) & self.lineage.computing]

    def _printed_in_one_way(self, known: Sequence[ScriptComparison]) -> list[ScriptComparison]:
        """Pairs neighbouring results that have one shape and one input, and come from different calls.

        Of the `known` comparisons it leaves out the summaries, and the parts of any one side.
        """
        sides = [side for each in known for side in each.sides]
        compared = {self._key(result): result for side in sides for result in side}
        printed = [
            each
            for each in self._printed()
            if self.way([each]).framework != NUMPY and not self._summarises(each.use, compared)
        ]
        feeding = [x for x in printed if sum(self._feeds(x, y) for y in printed) > 1 and len(printed) > 2]
        groups: list[list[ScriptResult]] = []
        for result in (each for each in printed if each not in feeding):
            if group := next((each for each in groups[::-1] if self._are_rivals(each[0], result)), None):
                group.append(result)
            else:
                groups.append([result])

        def is_new(*pair: ScriptResult) -> bool:
            makers = [self.lineage.writers(each.use)[-1] for each in pair]
            are_parts = any(all(has(self.behind(side), each) for each in makers) for side in sides)
            return not are_parts and not all(self._key(each) in compared for each in pair)

        pairs = ((first, other) for first, *others in groups for other in others)
        return [ScriptComparison((a,), (b,), True) for a, b in pairs if is_new(a, b)]

    def _feeds(self, result: ScriptResult, other: ScriptResult) -> bool:
        return result != other and has(self.behind([other]), self.lineage.writers(result.use)[-1])

    def _are_rivals(self, a: ScriptResult, b: ScriptResult) -> bool:
        common = self.behind([a]) & self.behind([b])
        files = [{x.tensor.file for x in self._starts(each) if x.tensor} for each in (a, b)]
        has_one_input = files[0] & files[1] or common & self.lineage.computing or not any(files)
        if (self.behind([a]) ^ self.behind([b])) & self.lineage.drawing and files[0] != files[1]:
            return False
        is_apart = not (self._feeds(a, b) or self._feeds(b, a) or common & self.lineage.differentiating)
        is_alike = _sizes([a]) == _sizes([b]) or None in _sizes([a, b])
        is_alike = is_alike or (a in self._only_measured and b in self._only_measured)
        return bool(
            has_one_input and is_apart and is_alike and self.is_a_gradient(a) == self.is_a_gradient(b)
        )

    def _alone(self) -> list[ScriptComparison]:
        made = [each for each in self._shown if each.use.held.kind == "tensor"]
        shown = self._printed() or [ends[-1] for ends in self._ends().values()] or made[-1:]
        if not any(map(self.is_a_gradient, shown)):  # a backward pass is a result, printed or not
            left = enumerate(self.calls[self.lineage.trace.length :], self.lineage.trace.length + 1)
            gradients = [self._result(x, at, call.line) for at, call in left for x in call.outputs]
            shown = (
                [*(x for x in self._printed() if x not in self._only_measured), *gradients]
                if gradients
                else shown
            )
        own = [each for each in shown if self.way([each]).framework != NUMPY]
        failed = [each for each in own if each.seen.kind == "failed"]
        return [ScriptComparison(tuple(failed[:1] or own), is_printed=True)] if own else []

    def are_shaped_by_inputs(self, comparison: ScriptComparison) -> bool:
        """Whether the script gives its sides data of different ranks, and shows more than their shapes."""
        ranks = {
            max((len(x.tensor.shape) for each in side for x in self._starts(each) if x.tensor), default=0)
            for side in comparison.sides
        }
        return len(ranks) > 1 and not any(each in self._only_measured for each in comparison.first)

    def plain_number_lines(self) -> list[int]:
        """Lists the lines that show a number which no traced call gave, and which no case can hold."""
        # A whole number beside a tensor is mostly a label, or else was read from that tensor.
        with_data = {call.line for call in self.calls if operands(call)}
        found = set()
        for call in self.calls:
            if call.form == "show" or idioms.PRINTS.fullmatch(call.name):
                shown = [x for key, x in call.arguments.items() if key.isdigit()]
                kinds = {type(leaf) for _, leaf in nested.walk(shown)}
                if kinds & {float, complex} or (int in kinds and call.line not in with_data):
                    found.add(call.line)
        return sorted(found)

    def start_dtypes(self, results: Sequence[ScriptResult]) -> set[str]:
        return {held.tensor.dtype for each in results for held in self._starts(each) if held.tensor}

    # Single results

    def _result(self, held: Held, at: int, line: int = 0) -> ScriptResult:
        """Goes back from `np.array(y.numpy())` to `y`, as long as the values stay the same."""
        use = Use(held, at)
        while use.held.made_by != NOWHERE and use.held.tensor and not self.lineage.changes(use):
            call = self.calls[use.held.made_by]
            only_forms = converts(call) or (call.name in _RESHAPES and use.held.kind == "array")
            if not only_forms or len(given := operands(call)) != 1 or not self._are_equal(given[0], use.held):
                break
            inner = Use(given[0], use.held.made_by)
            is_computed = self.lineage.behind([inner]) & self.lineage.computing
            if not is_computed and (use.held.kind == "tensor" or inner.held.kind != "tensor"):
                break  # how data becomes a tensor may be what is compared
            use = inner
        return ScriptResult(use, held, line or self.calls[at].line)

    def _are_equal(self, a: Held, b: Held) -> bool:
        if not a.tensor or not b.tensor or a.tensor.fingerprint.size != b.tensor.fingerprint.size:
            return False
        if a.tensor.file == b.tensor.file:
            return True
        x, y = (dtypes.widen(self.lineage.array(each)).reshape(-1) for each in (a, b))
        return np.array_equal(x, y, equal_nan=True)

    def _key(self, result: ScriptResult) -> tuple[int, int]:
        return result.use.held.identity, self.lineage.writers(result.use)[-1]

    def _is_absent(self, result: ScriptResult) -> bool:
        return result.seen.kind == "failed" and self.calls[result.seen.made_by].form == "import"

    def _behind_all(self, comparisons: Sequence[ScriptComparison]) -> Calls:
        return self.behind([result for each in comparisons for side in each.sides for result in side])


def _is_a_result(held: Held) -> bool:
    return held.kind == "failed" or held.is_data


def _sizes(results: Sequence[ScriptResult]) -> list[int | None]:
    return [each.seen.tensor.fingerprint.size if each.seen.tensor else None for each in results]


def _in_turns(
    first: list[ScriptResult], second: list[ScriptResult]
) -> list[tuple[ScriptResult, ScriptResult]]:
    """Pairs a list of single results, each followed by several of the other list's, as a table has them."""
    if len(first) > len(second):
        return [(a, b) for b, a in _in_turns(second, first)]
    if len(first) < 2 or not first[0].use.at < second[0].use.at < first[-1].use.at < second[-1].use.at:
        return []
    pairs = [([a for a in first if a.use.at < b.use.at][-1], b) for b in second]
    return [(a, b) for a, b in pairs if _sizes([a]) == _sizes([b])]


def _tolerance(call: ScriptCall) -> dict[str, float]:
    by_position = {"rtol": "2", "atol": "3"} if "allclose" in call.name else {}
    given = {
        name: call.arguments.get(name, call.arguments.get(by_position.get(name))) for name in ("rtol", "atol")
    }
    return {name: float(value) for name, value in given.items() if isinstance(value, float | int)}


def _numbers(outline: Any) -> np.ndarray | None:
    leaves = [leaf for _, leaf in nested.walk(outline)]
    if slots(outline) or not leaves or not all(isinstance(each, int | float | complex) for each in leaves):
        return None
    try:
        return np.array(outline)
    except ValueError:  # its rows differ in length
        return None
