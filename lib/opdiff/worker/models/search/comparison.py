"""Choose the replays that one direction needs, and decide which of their gaps rounding does not explain."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Callable, NamedTuple, Sequence

from ...measure import limits
from ...measure.limits import PRECISIONS
from ...tracing.fingerprints import fingerprint
from ...tracing.trace import Trace
from ..running import loading
from ..running.subject import Subject
from . import settings
from .gaps import Gap, Problem
from .gradients import BackwardReplay
from .plan import Plan, step_of
from .replay import Replay
from .trials import Trials

_EXACT, _NARROW = PRECISIONS["float64"].step, PRECISIONS["float32"].step
_FLOAT64_NOISE = 1e-11  # the error by which two equal runs in float64 may differ
_NARROW_NOISE = _NARROW / 10
_KNOWN_CAUSE_SHARE = 10  # without float64, a known cause counts from this fraction of a step of rounding
_SURE = 100 * _EXACT  # an error in float64 that needs no confirmation from the model's own dtypes

# Two tables of sines that were worked out separately agree to float32's digits, and not to float64's.
_TABLES_AGREE, _TABLES_ARE_COPIES = 1e-6, 1e-13
_SMALLEST_TABLE = 64  # elements


class Examined(NamedTuple):
    """What the replays of one direction, forward or backward, have shown."""

    plain: Replay  # in the model's own dtypes
    final: Replay  # in float64, where that runs
    suspects: Sequence[Gap] = ()  # the gaps of `final` that matter
    imprecise: Sequence[Gap] = ()  # the gaps of `plain` that vanish in float64, and are large without it
    why_not_wide: Problem | None = None  # what kept the model from running in float64
    untraced: Problem | None = None  # what kept the functions that it calls from being seen


def survey(subject: Subject, baseline: Trace, plan: Plan, backward: bool) -> Examined:
    """Measure each layer's error in models that agree. Only rounding is replaced, so nothing can break."""
    subject.wide = False
    replay = _run(
        subject, baseline, plan._replace(ceilings={}, limit=_NARROW, patches=not backward), backward
    )
    return Examined(replay, replay)


def search(
    subject: Subject, traces: dict[bool, Trace], plan: Plan, backward: bool, has_failed: bool
) -> Examined:
    """Find the differences that matter. `traces` are the baseline's, by whether they are in float64.

    Unless the model `has_failed` by itself, a layer that raises does so because of a replaced value.
    """

    def run(plan: Plan) -> Replay:
        return _run(subject, traces[subject.wide], plan, backward)

    subject.wide = False
    first = plain = run(plan._replace(limit=_NARROW, patches=not backward))
    narrow = {plain.key(gap): gap.error for gap in plain.gaps}
    why_not_wide = None
    if traces[True]:
        subject.wide, usual = True, subject.manner
        first = run(plan._replace(limit=_EXACT))
        if _new_failure(plain, first) and not usual.casts:  # a model that raises could not show that before
            subject.manner = usual._replace(casts=True)
            first = run(first.plan)
        if why_not_wide := _new_failure(plain, first):
            subject.wide, first = False, plain
    has_tables = _has_sine_tables(subject, first.baseline)

    def stands_out(replay: Replay, gap: Gap) -> bool:
        if gap.problem:
            return True
        if has_tables and gap.error < limits.SINE_TABLES and not _needs_no_table(replay, gap):
            return False
        if gap.error > max(step_of(gap), replay.plan.limit):
            # Coordinates that a kernel keeps in float32 show in float64 alone.
            return gap.error > _SURE or narrow.get(replay.key(gap), 1) > limits.KEEPS_ITS_SIZE * gap.error
        least = limits.KNOWN_CAUSE if subject.wide else step_of(gap) / _KNOWN_CAUSE_SHARE
        return gap.role == "output" and gap.error > least and _has_another_epsilon(replay, gap)

    trials = Trials(run, stands_out, _FLOAT64_NOISE if subject.wide else _NARROW_NOISE, backward)
    final, untraced = trials.settle(first), None
    if trials.suspects(final):
        final, untraced = _detailed(run, final)
    suspects = [gap for gap in trials.suspects(final).values() if has_failed or not gap.has_failed]
    is_wide, subject.wide = subject.wide, False
    if (final.let_through, final.plan.masks) != (plain.let_through, plan.masks):
        plain = run(final.settled._replace(limit=_NARROW, patches=not backward, detailed=False, keeps=()))
    exact = {final.key(gap) for gap in final.gaps if is_wide and gap.error <= _EXACT}
    imprecise = [
        gap for gap in plain.gaps if plain.key(gap) in exact and _has_lost_digits(plain, gap, backward)
    ]
    return Examined(plain, final, suspects, imprecise, why_not_wide, untraced)


def _run(subject: Subject, baseline: Trace, plan: Plan, backward: bool) -> Replay:
    replay = BackwardReplay(subject, baseline, plan) if backward else Replay(subject, baseline, plan)
    replay.run()
    return replay


def _new_failure(before: Replay, after: Replay) -> Problem | None:
    """The first failure of a layer that still ran in the earlier replay."""
    known = {before.key(gap) for gap in before.gaps if gap.has_failed}
    return next((gap.problem for gap in after.gaps if gap.has_failed and after.key(gap) not in known), None)


def _detailed(run: Callable[[Plan], Replay], replay: Replay) -> tuple[Replay, Problem | None]:
    """Repeat a replay with its functions traced. If that fails, return it as it is, with the reason."""
    if replay.subject.wide:
        limit = min(replay.plan.limit, limits.KNOWN_CAUSE)
    else:
        limit = replay.plan.limit / _KNOWN_CAUSE_SHARE
    try:
        detailed = run(replay.settled._replace(detailed=True, limit=limit, keeps=_holders(replay)))
    except Exception as error:
        return replay, Problem("raises", loading.describe(replay.adapter, error))
    if failure := _new_failure(replay, detailed):
        return replay, failure
    return detailed, None


def _holders(replay: Replay) -> frozenset[int]:
    """The positions of the layer calls whose own code may hold a mistake."""
    calls, holders = replay.calls, set()
    for gap in replay.gaps:
        if gap.error > replay.plan.limit and not gap.let_through and not gap.is_mask:
            holders.add(calls[gap.call].parent if gap.comes_from_outside else gap.call)
    holders |= {n for n, call in enumerate(calls) if call.parent in holders and n not in replay.pairs}
    return frozenset(holders)


def _has_another_epsilon(replay: Replay, gap: Gap) -> bool:
    baseline = replay.baseline.layers[replay.baseline.layer_calls[gap.baseline_call].path]
    other = replay.subject.described[replay.calls[gap.call].path]
    return other.is_leaf and any(each.meaning == "eps" for each in settings.unlike(baseline, other))


def _has_sine_tables(subject: Subject, baseline: Trace) -> bool:
    """Whether each side works out its own table of sines, as for rotary positions.

    A large angle has few correct digits in float32, and a cast of the model does not bring them back.
    """
    if any(settings.family(call.name) in ("sin", "cos", "polar") for call in baseline.function_calls):
        return True
    constants = {
        x.fingerprint for call in baseline.function_calls for x in call.inputs.values() if x.made_by < 0
    }
    constants |= {x.fingerprint for layer in baseline.layers.values() for x in layer.weights.values()}
    by_size = defaultdict(list)
    for mark in constants:
        by_size[mark.size].append(mark)
    untrained = (x for x in subject.snapshot.tensors if not subject.adapter.needs_gradient(x))
    for mark in (
        fingerprint(subject.adapter.values_of(x)) for x in untrained if math.prod(x.shape) > _SMALLEST_TABLE
    ):
        near = [x for x in by_size[mark.size] if x.matches(mark, _TABLES_AGREE)]
        if near and not any(x.matches(mark, _TABLES_ARE_COPIES) for x in near):
            return True
    return False


def _needs_no_table(replay: Replay, gap: Gap) -> bool:
    """Whether it is the work of a layer that uses no table of sines, or whose epsilon is known to differ."""
    layer = replay.subject.described[replay.calls[gap.call].path]
    is_own = gap.role in ("output", "grad_input", "grad_weight") and layer.is_leaf
    is_table = settings.family(layer.kind) == "embedding"
    return is_own and ((bool(layer.constructor) and not is_table) or _has_another_epsilon(replay, gap))


def _has_lost_digits(replay: Replay, gap: Gap, backward: bool) -> bool:
    """Whether this error, in the model's own dtypes, is over half of the digits that the dtype has."""
    precision = limits.precision_of(gap.expected.dtype) if gap.expected else ""
    is_passive = settings.is_passive(replay.subject.described[replay.calls[gap.call].path].kind)
    counts = gap.is_backward == backward and not (gap.let_through or gap.is_mask or is_passive)
    return counts and bool(precision) and gap.error > limits.lost_digits(precision)
