"""A comparison in words and rows. A long one shows only the rows that matter."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..analysis import wording
from ..analysis.pair import Pair
from ..core.words import count, listing, number
from ..worker.measure.drift import Drift
from ..worker.measure.limits import JUMP

MOST_ROWS = 12


def some(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return listing(names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"])


def headline(steps: Sequence[Drift], pairs: Mapping[str, Pair]) -> str:
    if first := next((step for step in steps if step.parts), None):
        if math.isinf(first.error):
            return f"First to part: {first.name} ({wording.judgement(pairs[first.name].judgement)})."
        before = f", where the drift before it is at most {number(first.drift, 2)}" if first.drift else ""
        return f"First to part: {first.name}, by {number(first.error, 2)} of its largest value{before}."
    if not any(_mismatches(pairs[step.name]) for step in steps):
        return ""
    worst = max((step for step in steps if _mismatches(pairs[step.name])), key=lambda step: step.error)
    return (
        f"No array parts by over {JUMP} times the drift before it. "
        f"That reaches {number(worst.error, 2)} of the largest value, at {worst.name}."
    )


def telling(pairs: Mapping[str, Pair], steps: Sequence[Drift]) -> list[str]:
    """The first array to part with its neighbours, later jumps, and then what drift does not explain."""
    chosen = [step.name for step in steps if step.parts][: MOST_ROWS // 3]
    if chosen:
        place = [step.name for step in steps].index(chosen[0])
        chosen += [step.name for step in steps[max(place - 2, 0) : place + 2]]
    drifting = [step for step in steps if pairs[step.name].judgement.verdict == "value"]
    if drifting and not chosen:
        chosen = [drifting[0].name, max(drifting, key=lambda step: step.error).name]
    echoes = {step.name for step in steps if _mismatches(pairs[step.name]) or math.isinf(step.error)}
    rest = [name for name, pair in pairs.items() if pair.judgement.diverges and name not in echoes]
    rest.sort(key=lambda name: (not _mismatches(pairs[name]), pairs[name].judgement.verdict == "dtype"))
    kept = set([*dict.fromkeys(chosen + rest)][:MOST_ROWS])
    return [name for name in pairs if name in kept]


def tally(pairs: Mapping[str, Pair], shown: int) -> str:
    verdicts = Counter(
        "on one side only" if pair.a is None or pair.b is None else pair.judgement.verdict
        for pair in pairs.values()
    )
    counts = ", ".join(f"{amount:,} {verdict}" for verdict, amount in verdicts.most_common())
    return f"{count(len(pairs), 'array')}: {counts}. Shown: {shown}; --all or .table() lists every one."


def row(name: str, pair: Pair) -> list[str]:
    held = next(side for side in (pair.a, pair.b) if side is not None)
    return [
        name,
        f"{held.dtype}{list(held.shape)}",
        pair.judgement.verdict,
        wording.judgement(pair.judgement),
    ]


def remarks(pair: Pair) -> list[str]:
    found = [f"Pattern: {pattern.text}." for pattern in pair.patterns]
    if _mismatches(pair):
        options = " or ".join(f"{key} = {value:g}" for key, value in pair.passing.items())
        used = f"rtol = {pair.tolerance.rtol:g}, atol = {pair.tolerance.atol:g}"
        found.append(
            f"The smallest tolerance that would pass: {options} (compared with {used})."
            if options
            else "No tolerance would pass: NaN or infinity is in different places."
        )
    return found


def _mismatches(pair: Pair) -> bool:
    return bool(pair.judgement.difference and pair.judgement.difference.mismatched)
