"""Two eager models. Their untouched runs give the verdict, and a search through their layers explains it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from ..core import progress
from ..execution import scratch
from ..worker import measure
from ..worker.measure import limits
from . import narrow
from .copying.conversion import WeightCopy
from .explanation import places, summary, unexplained
from .request import pairs
from .request.given import InputsRejected, Request
from .result import hints, omissions
from .result.located import Located, Place
from .search.layers import LayerSearch
from .verdict import hosting
from .verdict.hosting import ModelSide
from .verdict.judging import Circumstances, Verdict
from .verdict.runs import Runs, Unfinished

_STAGES = 4  # run both models, judge them, search the layers, and explain the places


def compare(request: Request) -> Located:
    """Compare two eager models, or one on two builds. Each side lives in a worker of its own, or here."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch.folder())
        sides = [stack.enter_context(closing(ModelSide(request, index, folder))) for index in (0, 1)]
        located = Located([side.model.label for side in sides], [str(side.target) for side in sides])
        try:
            copy = WeightCopy(request, sides) if request.copies_weights else None
            with progress.counting(_STAGES, "stages") as stages:
                located = _compare(request, sides, located, stages)
            located = copy.completed(located) if copy else located
        except Unfinished as stop:
            located = replace(
                located,
                omissions=[omissions.SideNotRun(str(stop.side), stop.reply.detail, stop.reply.status)],
            )
        return replace(located, versions=[side.version for side in sides])


def _compare(
    request: Request, sides: Sequence[ModelSide], located: Located, stages: progress.Count
) -> Located:
    runs = Runs(sides)
    baseline, other = runs.of()
    first, second = runs.inventories
    stages.done += 1
    if baseline.failure and (0, False) not in runs.crashes:
        raise InputsRejected(f"{sides[0]}: it raises on these inputs: {baseline.failure}")
    if baseline.failure or not first or not second:
        return _crashed(located, runs, sides[0] if baseline.failure else sides[1], backward=False)
    names = (pairs.Names(x.layers, run.outputs, x.held) for x, run in ((first, baseline), (second, other)))
    verdict = Verdict(request, runs, (first, second), pairs.sorted_out(request.pairs, *names))
    if request.grad and verdict.flows[0]:
        runs.flows = verdict.flows
        runs.of(backward=True)
        if (0, True) in runs.crashes:
            return _crashed(located, runs, sides[0], backward=True)
    verdict = _knowing_the_functions(verdict)
    stages.done += 1

    narrowed = None
    if (dtype := narrow.dtype_of(verdict, 1)) and not verdict.failure(False):
        narrowed = narrow.NarrowSearch(verdict, dtype)
        verdict = narrowed.verdict

    search = LayerSearch(verdict)
    forward, backward = search.forward, search.backward
    stages.done += 1
    if narrowed:
        forward, backward = narrowed.without_rounding(forward), narrowed.without_rounding(backward)
    found, faults, mistakes = places.find(request, forward, backward) if forward else places.Found([], [], {})
    if narrowed:
        found = narrowed.places(found)
    if not found and _has_only_a_remainder(verdict, search):
        excused = verdict.under(replace(verdict.circumstances, is_inexact_in_float64=True))
        if not excused.diverging:
            verdict = excused
    found += unexplained.places(verdict, search, found)
    located = summary.completed(replace(located, places=found, at_fault=faults), verdict, search, mistakes)
    located = replace(located, remarks=[*located.remarks, *narrow.remarks(verdict)])
    return narrowed.completed(located) if narrowed else located


def _knowing_the_functions(verdict: Verdict) -> Verdict:
    """The verdict again, if a difference may yet be rounding, with what the models' functions say of that.

    A model may cast to a narrower dtype inside, or call a function such as tanh that loses digits.
    """
    diverging = verdict.diverging
    if not any(each.kind == "unstable" or each.answer.by in ("nudge", "remainder") for each in diverging):
        return verdict

    def called(wide: bool) -> list[dict[str, list[str]]]:
        """For each side, the `names` of the functions that it calls, and the `dtypes` of their results."""
        replies = hosting.on_each(lambda side: side.ask("functions", wide=wide), verdict.runs.sides)
        return [reply.value if reply.status == "ok" else {"names": [], "dtypes": []} for reply in replies]

    sides = called(wide=False)
    baseline, other = (limits.narrowest(side["dtypes"], "float64") for side in sides)
    saturates = any(measure.saturates(name) for side in sides for name in side["names"])
    keeps_float32 = False
    if any(each.answer.by == "remainder" for each in diverging):
        dtypes = [dtype for side in called(wide=True) for dtype in side["dtypes"]]
        keeps_float32 = limits.narrowest(dtypes, "float64") != "float64"
    return verdict.under(Circumstances((baseline, other), saturates, keeps_float32))


def _has_only_a_remainder(verdict: Verdict, search: LayerSearch) -> bool:
    """Whether all that differs is within the allowance, and the search has seen every layer in float64.

    A table of sines or a kernel's coordinates leave such a gap. Then float64 did not really run.
    """
    measured = search.forward if search.searches[0] else search.backward
    is_slight = [each.answer.by == "remainder" for each in verdict.diverging]
    return bool(measured and measured.wide and is_slight and all(is_slight))


def _crashed(located: Located, runs: Runs, side: ModelSide, backward: bool) -> Located:
    """The result if the baseline has died, or either side while it was built. A traced run says where."""
    crash, is_built = runs.crashes[side.index, backward], runs.inventories[side.index] is not None
    if is_built:
        side.ask("trace", wide=False, backward=backward, traced=False, flows=runs.flows[side.index])
    _, path = side.store.whereabouts()
    hint = hints.SideStops("crashes", crash.detail, str(side), while_built=not is_built)
    place = Place(path, path, "backward" if backward else "forward", causes=(hint,))
    return replace(located, places=[place], omissions=[omissions.LayersAfterCrash()])
