"""Token ids that are padded, truncated or shifted, and any array that is cut or padded along one axis."""

import difflib
from collections import Counter

import numpy as np

from . import colours
from .facts import End, InputChange, OtherEnds, OtherIds, OtherPadding, OtherTokens, Padding, Truncated

Changes = tuple[InputChange, ...]

_ENDS: tuple[tuple[End, int], ...] = (("end", -1), ("start", 1))  # with the step that walks in from there
_LEAST_TOKENS = 3  # that two sequences must share, since fewer may be equal by chance
_CHANCE, _LONG_RUN = 1e-3, 64  # how likely a shared run may be by chance; a length that is never chance
_MOST_SPECIAL = 2  # tokens at one end
_MOST_COMPARED = 4096  # tokens of a sequence, in the search for single differences


def of_tokens(expected: np.ndarray, actual: np.ndarray) -> Changes:
    """Each row is a sequence. Every row that differs must be explained, and the first one is told."""
    a, b = (np.atleast_2d(x).astype(np.int64) for x in (expected, actual))
    if a.ndim != 2 or b.ndim != 2 or len(a) != len(b) or len(np.unique(a)) < _LEAST_TOKENS:
        return ()
    for pad_a, pad_b in _paddings(a, b):
        rows = [
            (_stripped(x, pad_a), _stripped(y, pad_b)) for x, y in zip(a.tolist(), b.tolist(), strict=True)
        ]
        differing = [(x, y) for x, y in rows if x != y]
        found = [_of_one_sequence(x, y) for x, y in differing]
        if all(found) and (pad_a.end or pad_b.end or found):
            is_padded_alike = (pad_a.end, pad_a.value) == (pad_b.end, pad_b.value)
            shows_padding = (pad_a.end or pad_b.end) and not (found and is_padded_alike) and pad_a != pad_b
            return (*filter(None, found[:1]), *([OtherPadding(pad_b, pad_a)] if shows_padding else []))
    return ()


def of_ends(expected: np.ndarray, actual: np.ndarray) -> Changes:
    """One array is the beginning or the end of the other."""
    axes = [n for n, sizes in enumerate(zip(expected.shape, actual.shape, strict=False)) if len({*sizes}) > 1]
    if expected.ndim != actual.ndim or len(axes) != 1:
        return ()
    (axis,) = axes
    short, long = sorted((np.moveaxis(x, axis, 0) for x in (expected, actual)), key=len)
    for end, step in _ENDS:
        common, rest = np.split(long[::-step], [len(short)])
        if not colours.is_same(short[::-step], common):
            continue
        if np.ptp(rest) or axis == 0 < expected.ndim - 1:
            return (Truncated(actual.shape[axis], expected.shape[axis], end, axis),)
        padded, plain = Padding(len(long), end, float(rest.flat[0])), Padding(len(short))
        return (
            OtherPadding(padded, plain) if len(long) == actual.shape[axis] else OtherPadding(plain, padded),
        )
    return ()


def _paddings(a: np.ndarray, b: np.ndarray) -> list[tuple[Padding, Padding]]:
    """The ways in which the two may be padded. Those that leave equal sequences come first."""

    def lengths(pair: tuple[Padding, Padding]) -> tuple[bool, int]:
        rows = zip(a.tolist(), b.tolist(), strict=True)
        is_equal = all(_stripped(x, pair[0]) == _stripped(y, pair[1]) for x, y in rows)
        return not is_equal, sum(bool(each.end) for each in pair) * (1 if is_equal else -1)

    return sorted(((x, y) for x in _possible(a, b) for y in _possible(b, a)), key=lengths)


def _possible(rows: np.ndarray, others: np.ndarray) -> list[Padding]:
    """An id that repeats at an end may be padding. So may a single 0, or one that the other side repeats."""
    length, found = rows.shape[1], [Padding(rows.shape[1])]
    for end, step in _ENDS:
        both = [row[::step][:2] for row in (*rows.tolist(), *others.tolist())]
        repeated = Counter(row[0] for row in both if len(row) > 1 and row[0] == row[1])
        at_the_end = {row[::step][0] for row in rows.tolist()}
        values = [value for value, _ in repeated.most_common() if value in at_the_end] or at_the_end & {0}
        if len(rows) == 1 and abs(length - others.shape[1]) == 1:  # one more token is a special one
            values = [value for value in values if value == 0]
        found += [Padding(length, end, value) for value in list(values)[:2]]
    return found


def _stripped(row: list[int], padding: Padding) -> list[int]:
    kept = [n for n, token in enumerate(row) if token != padding.value]
    if not padding.end:
        return row
    if not kept:
        return []
    return row[: kept[-1] + 1] if padding.end == "end" else row[kept[0] :]


def _of_one_sequence(expected: list[int], actual: list[int]) -> InputChange | None:
    def is_no_chance(shared: int) -> bool:
        """Labels from a few classes have runs in common by chance, and token ids do not."""
        vocabulary = max([0, *expected, *actual]) + 1
        return len(expected) * len(actual) < _CHANCE * vocabulary ** min(shared, _LONG_RUN)

    if not is_no_chance(min(len(expected), len(actual))) or not actual or not expected:
        return None
    if (
        len(expected) == len(actual) >= _LEAST_TOKENS
        and len(offsets := {*np.subtract(actual, expected)}) == 1
    ):
        return OtherIds(int(offsets.pop()))
    matcher = difflib.SequenceMatcher(
        None, expected[:_MOST_COMPARED], actual[:_MOST_COMPARED], autojunk=False
    )
    i, j, size = matcher.find_longest_match()
    short, long = sorted((expected, actual), key=len)
    # A tokenizer that truncates keeps its closing token.
    keeps_closing = short == [*long[: len(short) - 1], long[-1]] and is_no_chance(len(short) - 1)
    if keeps_closing or (len(long) > len(short) + 1 and short == long[: len(short)]):
        return Truncated(len(actual), len(expected))
    if len(long) - len(short) > _MOST_SPECIAL and short[1:] == long[1 - len(short) :]:
        return Truncated(len(actual), len(expected), "start")
    ends = expected[:i], expected[i + size :], actual[:j], actual[j + size :]
    if is_no_chance(size) and max(map(len, ends)) <= min(size, 2 * _MOST_SPECIAL):
        before, after, extra_before, extra_after = map(tuple, ends)
        is_in_the_middle = (before[:1] == extra_before[:1] != ()) or (after[-1:] == extra_after[-1:] != ())
        if not is_in_the_middle:
            return OtherEnds((before, after), (extra_before, extra_after))
    shared = sum(block.size for block in matcher.get_matching_blocks())
    if (
        2 * shared > len(long)
        and is_no_chance(size)
        and len({*expected} & {*actual}) > max(_LEAST_TOKENS, len(short) / 2)
    ):
        for kind, i, i_stop, j, j_stop in matcher.get_opcodes():
            if kind != "equal":
                most = OtherTokens.MOST_SHOWN
                return OtherTokens(i, tuple(actual[j:j_stop][:most]), tuple(expected[i:i_stop][:most]))
    return None
