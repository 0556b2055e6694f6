"""Two eager models. Their untouched runs give the verdict, and a search through their layers explains it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from ..execution import scratch
from ..worker import measure
from ..worker.measure import limits
from .explanation import places, summary, unexplained
from .request import pairs
from .request.given import InputsRejected, Request
from .result.located import Located, Place
from .search.layers import LayerSearch
from .verdict import hosting
from .verdict.hosting import ModelSide
from .verdict.judging import Circumstances, Verdict
from .verdict.runs import Runs, Unfinished


def compare(request: Request) -> Located:
    with ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        sides = [stack.enter_context(closing(ModelSide(request, index, folder))) for index in (0, 1)]
        located = Located([side.model.label for side in sides], [str(side.target) for side in sides])
        try:
            located = _compare(request, sides, located)
        except Unfinished as stop:
            located = replace(located, not_run=[f"{stop.side}: {stop.reply.status}: {stop.reply.detail}"])
        return replace(located, versions=[side.version for side in sides])


def _compare(request: Request, sides: Sequence[ModelSide], located: Located) -> Located:
    runs = Runs(sides)
    baseline, other = runs.of()
    first, second = runs.inventories
    if baseline.failure and (0, False) not in runs.crashes:
        raise InputsRejected(f"{sides[0]}: it raises on these inputs: {baseline.failure}")
    if baseline.failure or not first or not second:
        return _crashed(located, runs, sides[0] if baseline.failure else sides[1], backward=False)
    names = (pairs.Names(x.layers, run.outputs, x.held) for x, run in ((first, baseline), (second, other)))
    verdict = Verdict(request, runs, (first, second), pairs.sorted_out(request.pairs, *names))
    if request.grad and verdict.flows[0]:
        runs.flows = verdict.flows
        if runs.of(backward=True) and (0, True) in runs.crashes:
            return _crashed(located, runs, sides[0], backward=True)
    verdict = _knowing_the_functions(verdict)

    search = LayerSearch(verdict)
    found, faults = places.find(request, search.forward, search.backward) if search.forward else ([], [])
    if not found and _has_only_a_remainder(verdict, search):
        excused = verdict.under(replace(verdict.circumstances, is_inexact_in_float64=True))
        verdict = verdict if excused.diverging else excused
    found += unexplained.places(verdict, search, found)
    return summary.completed(replace(located, places=found, at_fault=faults), verdict, search)


def _knowing_the_functions(verdict: Verdict) -> Verdict:
    """Where a difference may yet be rounding, the functions that the models call can show that it is."""
    if not any(
        each.kind == "unstable" or each.answer.by in ("nudge", "remainder") for each in verdict.diverging
    ):
        return verdict

    def seen(wide: bool) -> list[dict[str, list[str]]]:
        replies = hosting.on_each(lambda side: side.ask("functions", wide=wide), verdict.runs.sides)
        return [reply.value if reply.status == "ok" else {"names": [], "dtypes": []} for reply in replies]

    own = seen(wide=False)
    first, second = (limits.narrowest(each["dtypes"], "float64") for each in own)
    saturates = any(measure.saturates(name) for each in own for name in each["names"])
    remains = any(each.answer.by == "remainder" for each in verdict.diverging)
    dtypes = [dtype for each in seen(wide=True) for dtype in each["dtypes"]] if remains else []
    return verdict.under(
        Circumstances((first, second), saturates, limits.narrowest(dtypes, "float64") != "float64")
    )


def _has_only_a_remainder(verdict: Verdict, search: LayerSearch) -> bool:
    """All that differs is within the allowance, and the search has run in float64 and seen every layer.

    A table of sines or a kernel's coordinates leave such a gap. Then float64 did not really run.
    """
    measured = search.forward if search.searches[0] else search.backward
    is_slight = [each.answer.by == "remainder" for each in verdict.diverging]
    return bool(measured and measured.wide and is_slight and all(is_slight))


def _crashed(located: Located, runs: Runs, side: ModelSide, backward: bool) -> Located:
    """The baseline has died, or either side while it was built. A watched run tells in which layer."""
    crash, is_built = runs.crashes[side.index, backward], runs.inventories[side.index] is not None
    if is_built:
        side.ask("trace", wide=False, backward=backward, traced=False, flows=runs.flows[side.index])
    _, path = side.store.whereabouts()
    hint = f"{side} crashes{'' if is_built else ' while it is built'}: {crash.detail}"
    place = Place(path, path, "backward" if backward else "forward", hints=(hint,))
    return replace(located, places=[place], not_run=["the comparison of the layers, because of that crash"])
