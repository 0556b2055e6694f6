"""What the places of a live model and of a saved one have in common."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...analysis.diagnosis import Fault
from ...analysis.facts.reasons import Crashed
from ...core import words
from ...execution import runner
from ...worker.measure import relative_error
from ..explanation.summary import is_all_nan, shows_nothing
from ..request.given import Request
from ..result.located import Located, Place, Step
from ..result.survey import Direction
from .probes import PartGap
from .program import Bench, simplest_case

_VERBS = {"error": "raises", "crash": "crashes", "timeout": "hangs", "unsupported": "raises"}


def symptom(gap: PartGap) -> str:
    """With the failing side's own message."""
    if failed := gap.failed:
        return f"{failed.target} {_VERBS.get(failed.status, failed.status)}: {failed.detail}"
    if gap.kind == "unstable":
        return (
            "the result sits on a tie or a jump, or is ill-conditioned, and the two sides round differently"
        )
    if gap.error == np.inf:
        return "NaN or infinity on one side only"
    return gap.detail or f"{gap.outcomes[1].target} gives other values"


def worst_tensors(gap: PartGap) -> dict[str, np.ndarray]:
    """Each side's version of the result that differs most."""
    if gap.failed:
        return {}
    pairs = zip(*(outcome.tensors.values() for outcome in gap.outcomes), strict=False)
    worst = max(pairs, key=lambda pair: relative_error(*pair) if pair[0].size == pair[1].size else np.inf)
    return {str(outcome.target): y for outcome, y in zip(gap.outcomes, worst, strict=True)}


def crashes(gap: PartGap) -> Iterator[Fault]:
    for outcome in gap.outcomes:
        if outcome.faulted:
            yield Fault(str(outcome.target), "crash", Crashed(outcome.detail))


def unless_refused(whole: PartGap, bench: Bench) -> PartGap:
    """A target that cannot run even the simplest model says nothing about this one."""
    if not (failed := whole.failed) or failed.status != "unsupported":
        return whole
    simplest = runner.run(simplest_case(failed.target), failed.target, bench.timeout)
    return whole if simplest.ok else replace(whole, kind="unknown")


def merged(places: Iterable[tuple[Hashable, Place]]) -> list[Place]:
    """Those with equal keys are one row."""
    rows: dict[Hashable, Place] = {}
    for key, place in places:
        first = rows.setdefault(key, place)
        if place.layer not in first.layers:
            rows[key] = replace(first, also=(*first.also, place.layer))
    return list(rows.values())


def located(
    request: Request,
    bench: Bench,
    whole: PartGap,
    kinds: Mapping[str, str],
    found: Sequence[Place] = (),
    faults: Iterable[Fault] = (),
    notes: Sequence[str] = (),
    not_run: Sequence[str] = (),
) -> Located:
    """`kinds` has the layers in order. Only those that are places were measured alone."""
    if whole.diverges and not found:
        hints = symptom(whole), "the search does not explain it: no part of the model shows it by itself"
        direction: Direction = "backward" if whole.is_backward else "forward"
        found = [Place("", "", direction, error=whole.error, hints=hints, tensors=worst_tensors(whole))]
        faults = [*faults, *crashes(whole)]
    errors = {place.layer: place.error for place in found}
    steps = [Step(layer, layer, kind, local=errors.get(layer)) for layer, kind in kinds.items() if layer]
    steps.append(Step("", "", kinds.get("", ""), local=errors.get(""), accumulated=whole.error))
    notes = [*dict.fromkeys(notes), f"It took {words.count(len(bench.probes), 'probe')}."]
    if whole.error and not whole.diverges:
        why = "a nudge of the inputs moves those elements as far" if whole.by_nudge else "that is rounding"
        notes.insert(0, f"The results differ by {words.number(whole.error, 2)} of their size; {why}.")
    if whole.lacks_float64:
        notes.insert(-1, "float64 was not run on both targets, so this rests on their own dtypes.")
    for outcome in whole.outcomes[:1] if not whole.diverges else ():
        if blank := [name for name, y in outcome.outputs.items() if is_all_nan(y)]:
            notes.insert(0, shows_nothing(blank, "NaN"))
    if whole.failed and not found:
        not_run = [*not_run, *(f"{each.target}: {each.detail}" for each in whole.outcomes if not each.ok)]
    harmless = (probe.error or 0 for probe in bench.probes if probe.kind in ("agree", "rounding"))
    return Located(
        [request.baseline.label] * 2,
        [str(target) for target in request.targets],
        [outcome.version for outcome in whole.outcomes] or (None, None),
        found,
        steps,
        at_fault=list({(fault.target, fault.kind): fault for fault in faults}.values()),
        notes=notes,
        not_run=not_run,
        error=whole.error,
        rounding=max(harmless, default=None),
    )
