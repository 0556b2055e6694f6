"""Make the places and the result of an export's search, for a live model and for a saved one alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...analysis.facts.reasons import Crashed
from ...execution import runner
from ...worker.measure import relative_error
from ..explanation.coverage import is_all_nan
from ..request.given import Request
from ..result import hints, notes
from ..result.hints import Hint, HowItStops
from ..result.located import Located, Place, Step
from ..result.omissions import Omission, SideNotRun
from ..result.survey import Direction, with_faults
from .probes import PartGap
from .program import Bench, simplest_case

Cause = TypeVar("Cause")

_HOW_IT_STOPS: dict[str, HowItStops] = {
    "error": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "unsupported": "raises",
}


def symptom(gap: PartGap) -> Hint:
    """The first hint of a place: what happens, with the failing side's own message."""
    if (failed := gap.failed) and failed.status in _HOW_IT_STOPS:
        return hints.SideStops(_HOW_IT_STOPS[failed.status], failed.detail, str(failed.target))
    if gap.kind == "unstable":
        return hints.RoundsDifferently()
    if gap.error == np.inf:
        return hints.NotFiniteOnOneSide()
    return gap.why or hints.OtherValues(str(gap.outcomes[1].target))


def worst_tensors(gap: PartGap) -> dict[str, np.ndarray]:
    """Each side's version of the result that differs most."""
    if gap.failed:
        return {}
    pairs = zip(*(outcome.tensors.values() for outcome in gap.outcomes), strict=False)
    worst = max(pairs, key=lambda pair: relative_error(*pair) if pair[0].size == pair[1].size else np.inf)
    return {str(outcome.target): y for outcome, y in zip(gap.outcomes, worst, strict=True)}


def crashes(gap: PartGap) -> Iterator[Fault]:
    """A fault for each target whose process died."""
    for outcome in gap.outcomes:
        if outcome.faulted:
            yield Fault(str(outcome.target), "crash", Crashed(outcome.detail))


def unless_refused(whole: PartGap, bench: Bench) -> PartGap:
    """The gap, made unknown if its target cannot run even the simplest model."""
    if not (failed := whole.failed) or failed.status != "unsupported":
        return whole
    simplest = runner.run(simplest_case(failed.target), failed.target, bench.timeout)
    return whole if simplest.ok else replace(whole, kind="unknown")


def grouped(causes: Iterable[Cause], key: Callable[[Cause], Hashable]) -> list[list[Cause]]:
    """The causes with equal keys, each group of which becomes one place, in the order of their first."""
    groups: dict[Hashable, list[Cause]] = {}
    for cause in causes:
        groups.setdefault(key(cause), []).append(cause)
    return list(groups.values())


def located(
    request: Request,
    bench: Bench,
    whole: PartGap,
    kinds: Mapping[str, str],
    found: Sequence[Place] = (),
    faults: Iterable[Fault] = (),
    remarks: Sequence[Fact] = (),
    omissions: Sequence[Omission] = (),
) -> Located:
    """The result, from the gap of the `whole` model and from what the search has found.

    `kinds` holds each layer's class by its path, in order. Only the places among them were measured alone.
    """
    if whole.diverges and not found:
        causes = symptom(whole), hints.NoPartShowsIt()
        direction: Direction = "backward" if whole.is_backward else "forward"
        place = Place("", "", direction, error=whole.error, causes=causes, tensors=worst_tensors(whole))
        found = [with_faults(place, list(crashes(whole)))]
        faults = [*faults, *crashes(whole)]
    if not found:
        failed = (SideNotRun(str(each.target), each.detail) for each in whole.outcomes if not each.ok)
        omissions = [*omissions, *failed]
    errors = {place.layer: place.error for place in found}
    steps = [Step(layer, layer, kind, local=errors.get(layer)) for layer, kind in kinds.items() if layer]
    steps.append(Step("", "", kinds.get("", ""), local=errors.get(""), accumulated=whole.error))
    harmless = (probe.error or 0 for probe in bench.probes if probe.kind in ("agree", "rounding"))
    return Located(
        [request.baseline.label] * 2,
        [str(target) for target in request.targets],
        [outcome.version for outcome in whole.outcomes] or (None, None),
        found,
        steps,
        at_fault=list({(fault.target, fault.kind): fault for fault in faults}.values()),
        remarks=list(_remarks(bench, whole, remarks)),
        omissions=omissions,
        error=whole.error,
        rounding=max(harmless, default=None),
    )


def _remarks(bench: Bench, whole: PartGap, of_the_search: Sequence[Fact]) -> Iterator[Fact]:
    """All the notes of a result, in the order in which they are shown."""
    if whole.outcomes and not whole.diverges:
        if all_nan := tuple(str(name) for name, y in whole.outcomes[0].outputs.items() if is_all_nan(y)):
            yield notes.BlankOutputs(all_nan, "NaN")
        if whole.error:
            yield notes.RouteError(whole.error, whole.by_nudge)
    yield from dict.fromkeys(of_the_search)
    if whole.lacks_float64:
        yield notes.OwnDtypesOnly()
    yield notes.ProbeCount(len(bench.probes))
