"""Run chains on routes, several in one model, and say what each shows against its eager result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core.case import Case
from ...core.errors import InputError, Unavailable
from ...core.outcome import Outcome
from ...core.target import Target
from ...core.tensors import OUT
from ...execution import runner
from ...operators import chains
from ...worker import failures
from ...worker.chains import fitting
from ...worker.chains.chain import Chain
from ...worker.measure import Tolerance, agree, limits
from .. import divergences
from ..divergences import Divergence, Observation
from ..tasks import Options

# A screening tells only these apart, since the steps around a cause change its verdict and its message.
WRONG = Divergence("value", "export", "target", OUT)
RAISES = Divergence("error", "undecided", "target")
UNSUPPORTED = Divergence("unsupported", "undecided", "target")
_PARTS = 4  # into which a model is split when it fails
_BEYOND_ROUNDING = Tolerance(limits.PLAIN_ERROR, limits.PLAIN_ERROR)


def with_baselines(targets: Sequence[Target]) -> list[Target]:
    """The targets, with each build's eager route before its others. That is added where it is missing."""
    listed: list[Target] = []
    for target in targets:
        if target.route != "eager" and (eager := target.via("eager")) not in listed:
            listed.append(next((each for each in targets if each == eager), eager))
        if not any(each is target for each in listed):
            listed.append(target)
    used = baselines(listed)
    if idle := [each for at, each in enumerate(listed) if at not in (*used, *used.values())]:
        raise InputError(
            f"target {str(idle[0])!r}: chains hold each route against its own build's eager result, "
            f"so give a route of it too, as in {idle[0].via('onnx')}"
        )
    return listed


def baselines(targets: Sequence[Target]) -> dict[int, int]:
    """The position of each compared target's baseline, by its own."""
    eager = {
        at: targets.index(own) for at, each in enumerate(targets) if (own := each.via("eager")) in targets
    }
    return {at: baseline for at, baseline in eager.items() if baseline != at}


def observed(
    options: Options, pack: Sequence[Chain], baseline: int, positions: Sequence[int]
) -> Iterator[tuple[int, int, Observation]]:
    """Yields what each chain of a pack shows on each of one build's targets, after the places of those two.

    The chains share one model. Only where that fails as a whole is it split.
    """
    case = chains.side_by_side(pack) if len(pack) > 1 else chains.case_of(pack[0])
    eager = _required(runner.run(case, options.targets[baseline], options.timeout))
    targets = [options.targets[position] for position in positions]
    outcomes = runner.run_sharing(case, targets, options.timeout) if eager.ok else []
    failed = [] if eager.ok else list(positions)
    for position, outcome in zip(positions, map(_required, outcomes), strict=False):
        if len(pack) == 1:
            yield 0, position, look(case, eager, outcome, options.timeout)
        elif outcome.ok and len(outcome.outputs) == len(eager.outputs):
            for at, chain in enumerate(pack):
                yield at, position, _of_one(options, chain, at, eager, outcome)
        else:
            failed.append(position)
    if len(pack) == 1:
        yield from ((0, position, Observation("rejected")) for position in failed)
    elif failed:
        hangs = any(each.status == "timeout" for each in outcomes)  # each further split would wait as long
        size = 1 if hangs else -(-len(pack) // _PARTS)
        for start in range(0, len(pack), size):
            part = observed(options, pack[start : start + size], baseline, failed)
            yield from ((start + at, position, seen) for at, position, seen in part)


def alone(case: Case, baseline: Target, target: Target, timeout: float) -> Observation:
    """What one chain shows on one target. An edit may have made one that no user would write."""
    assert case.chain
    if not fitting.has_sound_steps(case.chain, case.inputs["x"].shape):
        return Observation("rejected")
    eager = _required(runner.run(case, baseline, timeout))
    if not eager.ok or not all(y.size and np.isfinite(y).all() for y in eager.outputs.values()):
        return Observation("rejected")
    return look(case, eager, _required(runner.run_sharing(case, [target], timeout)[0]), timeout)


def look(case: Case, eager: Outcome, outcome: Outcome, timeout: float) -> Observation:
    """A brief judgement. Only a difference that may be rounding gets the full one."""
    if outcome.status == "unsupported" or (outcome.status == "error" and failures.is_refusal(outcome.detail)):
        return Observation("unsupported", UNSUPPORTED)
    if outcome.status == "error":
        return Observation("diverge", RAISES)
    if not outcome.ok:
        return divergences.observe(case, eager, outcome, timeout)
    pairs = list(zip(eager.outputs.values(), outcome.outputs.values(), strict=False))
    is_alike = len(eager.outputs) == len(outcome.outputs)
    if is_alike and _agree(pairs):
        return Observation("agree")
    if eager.target == outcome.target:  # it does not repeat its own result
        return Observation("inconclusive")
    if not (is_alike and _agree(pairs, _BEYOND_ROUNDING)):
        return Observation("diverge", WRONG)
    named = replace(outcome, tensors=dict(zip(eager.outputs, outcome.outputs.values(), strict=True)))
    seen = divergences.observe(case, eager, named, timeout)
    return Observation("diverge", WRONG) if seen.divergence else seen


def _of_one(options: Options, chain: Chain, at: int, eager: Outcome, outcome: Outcome) -> Observation:
    """What the chain at this place in a model shows. One that does not agree there runs again, alone."""
    pairs = zip(eager.outputs.items(), outcome.outputs.values(), strict=True)
    if _agree([(expected, actual) for (name, expected), actual in pairs if name.keys[0] == at]):
        return Observation("agree")
    return alone(chains.case_of(chain), eager.target, outcome.target, options.timeout)


def _agree(pairs: Sequence[tuple[np.ndarray, np.ndarray]], tolerance: Tolerance | None = None) -> bool:
    """Within the dtype's own tolerance, unless floats are given another."""
    return all(
        a.dtype == b.dtype and agree(a, b, (a.dtype.kind == "f" and tolerance) or Tolerance.of(a.dtype))
        for a, b in pairs
    )


def _required(outcome: Outcome) -> Outcome:
    if outcome.status == "skipped":
        raise Unavailable(f"{outcome.target} can no longer run: {outcome.detail}")
    return outcome
