"""A script's backward pass, as a case's `grad`. opdiff then takes the gradients, and can check them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..worker.tracing.trace import NOWHERE
from .lineage import Lineage, Use, has, operands, positions, slots
from .results import Finder, ScriptComparison, ScriptResult

_UPSTREAM = ("gradient", "grad_tensor", "grad_outputs")


class Gradient(NamedTuple):
    """A result that comes straight from one backward pass."""

    position: int  # of that pass
    root: Use  # what it differentiates
    holders: list[Use]  # the tensor whose gradient it is; if the pass failed, all that it would have reached
    upstream: str  # the file of the script's own upstream gradient, if it gives one


def of(lineage: Lineage, result: ScriptResult) -> Gradient | None:
    held = result.use.held
    passes = [*positions(lineage.behind([result.use]) & lineage.differentiating)]
    if len(passes) != 1 or held.made_by == NOWHERE or lineage.changes(result.use):
        return None
    maker, call = lineage.calls[held.made_by], lineage.calls[position := passes[0]]

    def argument(*names: str) -> list[Use]:
        return [Use(call.inputs[key], position) for name in names for key in slots(call.arguments.get(name))]

    if call.name == "backward" and "subject" in call.inputs:
        roots, upstream = [Use(call.inputs["subject"], position)], argument("0", *_UPSTREAM)
        if call.failure:
            given = (use for each in positions(lineage.before(position)) for use in lineage.uses(each))
            holders = list({use.held.identity: use for use in given if use.held.is_leaf}.values())
        else:
            is_read = maker.name in ("grad", "gradient")
            holders = [Use(each, held.made_by) for each in operands(maker)[:1] if is_read]
    elif maker is call and call.name == "grad":
        roots, upstream, holders = (
            argument("0", "outputs"),
            argument("2", *_UPSTREAM),
            argument("1", "inputs"),
        )
        holders = holders if call.failure else holders[int(held.access.strip("[]") or 0) :][:1]
    else:
        return None
    if len(roots) != 1 or not holders:
        return None
    files = [each.held.tensor.file for each in upstream if each.held.tensor]
    return Gradient(position, roots[0], holders, "".join(files))


def unreduced(lineage: Lineage, root: Use) -> tuple[str, Use]:
    """Gives the name of a closing `sum` or `mean`, and what it reduces. Its even gradient hides bugs."""
    if root.held.made_by != NOWHERE and not lineage.changes(root):
        call = lineage.calls[root.held.made_by]
        has_only_its_tensor = len(call.arguments) == len(slots(call.arguments)) and len(operands(call)) == 1
        if call.name in ("sum", "mean") and has_only_its_tensor:
            return call.name, Use(operands(call)[0], root.held.made_by)
    return "", root


def grouped(finder: Finder, comparisons: Sequence[ScriptComparison]) -> list[ScriptComparison]:
    """Joins the comparisons of one backward pass's gradients, and of the outputs that it starts from."""
    lineage = finder.lineage
    groups: dict[object, list[ScriptComparison]] = {}
    for number, comparison in enumerate(comparisons):
        found = [of(lineage, side[0]) for side in comparison.sides]
        key = tuple(each.position for each in found if each) if all(found) else number
        groups.setdefault(key, []).append(comparison)
    for number in [key for key in groups if isinstance(key, int)]:
        sides = comparisons[number].sides
        for passes in (key for key in groups if isinstance(key, tuple) and len(key) == len(sides)):
            makers = (
                (x.use.held.made_by, each) for side, each in zip(sides, passes, strict=True) for x in side
            )
            if all(has(lineage.before(each), maker) for maker, each in makers):
                groups[passes][:0] = groups.pop(number)
                break
    return [_joined(_without_repeats(lineage, each)) for each in groups.values()]


def _without_repeats(lineage: Lineage, comparisons: Sequence[ScriptComparison]) -> list[ScriptComparison]:
    """Each reading of `x.grad` is a value of its own, though it is the same gradient."""

    def key(result: ScriptResult) -> tuple[object, ...]:
        gradient, held = of(lineage, result), result.use.held
        if not gradient or not held.tensor:
            return (id(result),)
        return held.tensor.file, *(each.held.identity for each in gradient.holders)

    distinct: dict[object, ScriptComparison] = {}
    for each in comparisons:
        sides = tuple(tuple(map(key, side)) for side in each.sides)
        if sides not in distinct or each.holds is False:
            distinct[sides] = each
    return [*distinct.values()]


def _joined(comparisons: Sequence[ScriptComparison]) -> ScriptComparison:
    verdicts = {each.holds for each in comparisons}
    return replace(
        comparisons[0],
        first=tuple(result for each in comparisons for result in each.first),
        second=tuple(result for each in comparisons for result in each.second),
        holds=False if False in verdicts else None if None in verdicts else True,
    )
