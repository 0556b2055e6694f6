"""What the search shows beside the places: the error at every layer, and notes on what is harmless."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...analysis.facts import Fact
from ...worker.measure import limits
from ...worker.models.search.gaps import Gap
from ...worker.models.search.pairing import unpaired
from ..result import notes
from ..result.located import Located
from ..result.survey import Place, Step
from ..search.layers import LayerSearch
from ..search.measurements import Measurements
from ..verdict.judging import Verdict
from . import coverage, masks, reasons


class _Rounding(NamedTuple):
    """The largest local error that is no mistake."""

    error: float  # in the models' own dtypes
    in_search: float  # in the search's last run, which is in float64 where that runs
    dtype: str


def completed(
    located: Located, verdict: Verdict, search: LayerSearch, mistakes: Mapping[int, Gap]
) -> Located:
    """A result that has its places, with all the rest added. `mistakes` is that of `places.Found`."""
    error, remarks = coverage.on_outputs(verdict)
    if forward := search.forward:
        in_baseline = unpaired(forward.baseline, forward.paired[0])
        in_other = unpaired(forward.other, forward.paired[1])
        rounding = _rounding(forward)
        located = replace(
            located,
            steps=_steps(forward, search, mistakes),
            unpaired=list(dict.fromkeys([*in_baseline, *in_other])),
            unpaired_by_side=[in_baseline, in_other],
            rounding=rounding.error if rounding else None,
        )
        for measured in filter(None, (forward, search.backward)):
            remarks += _on_rounding(measured, located.places)
        if harmless := _harmless(forward, located.places):
            remarks.append(notes.HarmlessInside(harmless))
        remarks += _on_momentum(forward)
    if located.places and (masked := tuple(masks.on_positions(verdict))):
        first, *others = located.places
        located = replace(located, places=[replace(first, causes=(*masked, *first.causes)), *others])
    remarks += coverage.on_evidence(verdict, search)
    return replace(located, error=error, remarks=remarks, omissions=list(coverage.not_run(verdict, search)))


def _steps(measured: Measurements, search: LayerSearch, mistakes: Mapping[int, Gap]) -> list[Step]:
    """One for each paired call, with the errors of its worst output.

    A mistake in a call's own code is replaced where it reaches an inner layer, so the call's output hides it.
    The local error of such a call is that of its mistake, as in its place.
    """
    worst: dict[int, Gap] = {}
    for gap in measured.gaps:
        is_measured = gap.role == "output" and not gap.let_through
        if is_measured and (gap.call not in worst or gap.error > worst[gap.call].error):
            worst[gap.call] = gap
    steps = []
    for index, gap in worst.items():
        baseline, other = measured.layers(index)
        own = mistakes.get(index, gap)
        local, accumulated = (
            measured.local.get(measured.key(own)),
            measured.accumulated.get(measured.key(gap)),
        )
        step = Step(
            baseline.path,
            other.path,
            other.kind,
            paired_by=measured.pairs[index][1],
            local=local.error if local else None,
            exact=own.error if measured.wide else None,
            accumulated=accumulated.error if accumulated else None,
            patches=tuple(search.patches.get(measured.other.layer_calls[index].key, ())),
        )
        steps.append(step)
    return steps


def _rounding(measured: Measurements) -> _Rounding | None:
    """None if every tensor that was measured is part of a place, or was let through."""
    mistakes = {measured.key(gap) for gap in (*measured.suspects, *measured.imprecise)}
    found = []
    for gap in measured.gaps:
        if gap.is_backward != (measured.direction == "backward") or gap.let_through or gap.is_mask:
            continue
        key = measured.key(gap)
        local = measured.local.get(key)
        if key in mistakes or not local or not local.expected:
            continue
        # What the user gets may hold a difference that was let through, which is the verdict's to judge.
        dtype = local.expected.dtype
        if not gap.is_final or local.error <= limits.PRECISIONS[limits.narrowest([dtype])].step:
            found.append(_Rounding(local.error, gap.error, dtype))
    if not found:
        return None
    errors, in_search, dtypes = zip(*found, strict=True)
    return _Rounding(max(errors), max(in_search), limits.narrowest(dtypes))


def _on_rounding(measured: Measurements, places: Sequence[Place]) -> Iterator[Fact]:
    rounding = _rounding(measured)
    if not rounding or (places and not rounding.error):
        return
    has_places = any(place.direction == measured.direction for place in places)
    has_harmless = measured.direction == "forward" and bool(_harmless(measured, ()))
    in_float64 = rounding.in_search if measured.wide and rounding.dtype != "float64" else None
    yield notes.LocalRounding(
        measured.direction, rounding.error, rounding.dtype, in_float64, has_places or has_harmless
    )


def _harmless(measured: Measurements, places: Sequence[Place]) -> tuple[str, ...]:
    """The layers at which a real difference was left in, and changed nothing that the user gets."""
    step = limits.PRECISIONS["float64"].step
    left_in = (gap for gap in measured.gaps if gap.let_through and gap.error > step)
    paths = dict.fromkeys(measured.layers(gap.call)[0].path for gap in left_in)
    return tuple(path for path in paths if not any(path in place.layers for place in places))


def _on_momentum(measured: Measurements) -> Iterator[Fact]:
    """In eval mode another momentum shows in nothing that this run gives, but it will after training."""
    layers = {baseline.path: (baseline, other) for baseline, other in map(measured.layers, measured.pairs)}
    differing = {path: hint for path, pair in layers.items() if (hint := reasons.momentum(*pair))}
    if differing:
        yield notes.MomentaDiffer(tuple(differing), first=next(iter(differing.values())))
