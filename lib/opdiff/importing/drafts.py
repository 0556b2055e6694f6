"""From each side's results to a case."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from .. import backends
from ..core import dtypes, words
from ..core.case import Case, framework_of
from . import gradients, layout, trees
from .inputs import Input, Inputs
from .leaves import Leaves
from .sides import SideExtractor, SideLine
from .trace import Event, Part, ScriptLog

Results = Mapping[str, Sequence[Part]]  # by the key that each side has among the case's calls


@dataclass(frozen=True)
class CaseDraft:
    """A case that has not been checked yet, with the parts of the script that it stands for."""

    case: Case
    results: Results
    events: Mapping[str, set[Event]]  # that each side keeps
    notes: list[str]


def _as_tuple(results: list[ast.expr]) -> ast.expr:
    return results[0] if len(results) == 1 else ast.Tuple(results, ast.Load())


class Drafter:
    """Writes the results that a script compares as the calls of a case."""

    def __init__(self, trace: ScriptLog, leaves: Leaves) -> None:
        self.trace, self.leaves = trace, leaves

    def as_written(self, results: Results, is_eager: bool) -> CaseDraft:
        """Drafts a case that keeps any backward pass in its calls, and so gives the script's own values."""
        code = (event.step.statement for event in self.trace.events)
        goes_backward = any(trees.called(x) in ("backward", "grad") for each in code for x in ast.walk(each))
        inputs = Inputs(self.trace, self.leaves, goes_backward)
        return self._draft(results, inputs, *self._lines(results, inputs, is_eager))

    def with_grad(self, results: Results, is_eager: bool) -> CaseDraft | None:
        """Drafts a case whose `grad` replaces the script's backward pass.

        It gives None unless every side has one such pass, for the same inputs and weights.
        """
        found = {side: [gradients.of(each, self.trace) for each in parts] for side, parts in results.items()}
        passes = {side: [*filter(None, each)] for side, each in found.items()}
        if not all(passes.values()) or any(
            len({x.root.value.identity for x in each}) > 1 for each in passes.values()
        ):
            return None
        if len({each[0].is_averaged for each in passes.values()}) > 1:
            return None  # the reductions may be the very difference
        is_one_framework = len(set(map(framework_of, results))) < len(results)
        if is_one_framework and any(each[0].is_weighted for each in passes.values()):
            return None  # and so may the upstream gradients
        forward = {
            side: [part for part, each in zip(results[side], found[side], strict=True) if not each]
            for side in results
        }
        if not all(
            passes[side][0].root.value.identity in [x.value.identity for x in forward[side]]
            for side in results
        ):
            forward = {side: [*parts, passes[side][0].root] for side, parts in forward.items()}
        if len({len(each) for each in forward.values()}) > 1:
            return None

        inputs = Inputs(self.trace, self.leaves, keeps_backward=False)
        lines, events = self._lines(forward, inputs, is_eager)
        if any(trees.attributes(x.statement) & {"backward", "grad"} for each in lines.values() for x in each):
            return None
        live = self.leaves.differentiated
        marked = [each for each in inputs.shared if any(x.value.identity in live for x in each.uses)]
        uses = [use for each in marked for use in each.uses]
        if any(each.sides != results.keys() for each in marked) or any(
            x.value.identity not in live for x in uses
        ):
            return None
        known = {use.value.identity for use in uses}
        holders = {
            side: [x for each in passes[side] for x in each.holders if x.value.identity not in known]
            for side in results
        }
        weights = {side: [_weight(each) for each in parts] for side, parts in holders.items()}
        paths = {tuple(path for _, path in each) for each in weights.values()}
        if (
            len(paths) > 1
            or not all(next(iter(paths)))
            or any(len({x for x, _ in each}) > 1 for each in weights.values())
        ):
            return None
        for side, each in weights.items():  # the two layers need one name
            lines[side] = [
                layout.renamed(line, {layer: "__layer" for layer, _ in each}) for line in lines[side]
            ]
        grad = [*(each.placeholder for each in marked), *(f"__layer{path}" for path in paths.pop())]
        return self._draft(forward, inputs, lines, events, grad) if grad else None

    def _lines(
        self, results: Results, inputs: Inputs, is_eager: bool
    ) -> tuple[dict[str, list[SideLine]], dict[str, set[Event]]]:
        sides = {name: SideExtractor(name, self.trace, self.leaves, inputs, is_eager) for name in results}
        lines = {
            name: side.lines(results[name], _result_names(results[name])) for name, side in sides.items()
        }
        return lines, {name: side.events | {x.event for x in results[name]} for name, side in sides.items()}

    def _draft(
        self,
        results: Results,
        inputs: Inputs,
        lines: dict[str, list[SideLine]],
        events: dict[str, set[Event]],
        grad: Sequence[str] = (),
    ) -> CaseDraft:
        placeholders = {each.placeholder for each in inputs.shared}
        for side, own in lines.items():
            filled = [
                SideLine(trees.rebuilt(x.statement, inputs.expression), x.contexts, x.changes, x.computes)
                for x in own
            ]
            lines[side] = layout.without_aliases(filled, placeholders)
        taken = {
            "self",
            *backends.provided_names(),
            *(name for each in lines.values() for name in layout.reserved(each, placeholders)),
        }
        names = inputs.names(taken)
        if any(each.startswith("__layer") for each in grad):
            names["__layer"] = trees.unused("net", taken)
        names |= {
            each: trees.unused("result", taken) for each in _result_names(max(results.values(), key=len))
        }

        setups, calls = {}, {}
        for side, own in lines.items():
            result = _as_tuple([ast.Name(names[each], ast.Load()) for each in _result_names(results[side])])
            setups[side], calls[side] = layout.split(
                framework_of(side), layout.with_names(own, names), result
            )
        case = Case(
            {names[each.placeholder]: each.array for each in inputs.shared},
            calls,
            tuple(names[name] + dot + path for name, dot, path in (each.partition(".") for each in grad)),
            setups={side: each for side, each in setups.items() if each},
        )
        return CaseDraft(
            case, results, events, _on_unshared(inputs.shared, names) if len(results) > 1 else []
        )


def _result_names(results: Sequence[Part]) -> list[str]:
    return [f"__result_{number}" for number in range(len(results))]


def _weight(holder: Part) -> tuple[str, str]:
    """The layer and the rest of `net.conv.weight`, with an empty rest for anything else."""
    layer = trees.head(holder.node)
    path = ast.unparse(holder.node).removeprefix(layer).replace("[", ".").replace("]", "")
    is_a_layer = holder.at(ast.Name(layer)).value.kind == "layer"
    return layer, path if is_a_layer and path.replace(".", "_").isidentifier() else ""


def _on_unshared(inputs: Sequence[Input], names: Mapping[str, str]) -> list[str]:
    """Notes the inputs that only one side has. Raises InputError if each side drew its own at random."""
    lone = [each for each in inputs if len(each.sides) == 1 and dtypes.is_inexact(each.array.dtype)]
    apart = [(a, b) for a, b in combinations(lone, 2) if a.sides != b.sides and a.array.size == b.array.size]
    for a, b in apart:
        for first, second in product(a.uses, b.uses):
            if (only_first := first.draws - second.draws) and (only_second := second.draws - first.draws):
                early, late = sorted(
                    min(each.line for each in events) for events in (only_first, only_second)
                )
                what = "weights" if first.weight else "numbers"
                raise trees.refusal(
                    late,
                    f"it draws other random {what} than line {early} does, so the two sides cannot agree; "
                    f"draw them once, and give both sides the same",
                )
    involved = [names[each.placeholder] for pair in apart for each in pair]
    if not apart:
        return []
    return [f"The sides start from different arrays, which may be the cause: {words.listing(involved)}."]
