"""Which values make an example telling, and the edits that lead to them.

Small, distinct and nonzero numbers show where each element of a result came from. With those everywhere else,
a zero, a tie or a NaN that is left in a shrunk case is one that the failure needs.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from ..core import dtypes

Inputs = Mapping[str, np.ndarray]

_READABLE = 100  # elements; nobody reads a larger input, and one number repeated is the shortest to write
# In digits. A repeat costs more than counting to _READABLE, and a zero more than any ordinary number.
_MINUS, _REPEAT, _ZERO, _NONFINITE = 0.5, 2.1, 5, 400
_FRACTIONS = tuple(dict.fromkeys([0.5, *np.arange(1, 10) / 10, *np.arange(1, 100) / 100]))


def cost(inputs: Inputs) -> float:
    """Estimates how many digits a reader has to take in."""
    arrays = [inputs[name] for name in data(inputs)]
    readable = np.concatenate([[], *(_exact(x).ravel() for x in arrays if x.size <= _READABLE)])
    repeats = readable.size - np.unique(readable).size
    zeros = sum(x.size - np.count_nonzero(x) for x in arrays)
    return sum(map(_digits, inputs.values())) + _REPEAT * repeats + _ZERO * zeros


def edits(inputs: Inputs) -> Iterator[Inputs]:
    """Yields plainer values: for all inputs at once, then for each, then by halves down to one element."""
    yield _all_counted(inputs)
    yield from _with_one_special_value(inputs)
    for level in range(max((x.size for x in inputs.values()), default=0).bit_length() + 1):
        for name, x in inputs.items():
            if not x.size or 2**level >= 2 * x.size:
                continue
            width = -(-x.size // 2**level)
            for start in range(0, x.size, width):
                block = slice(start, start + width)
                for values in _substitutes(inputs, name, block):
                    if x.flat[block].tobytes() != values.tobytes():
                        yield _replaced(inputs, name, block, values)


def with_company(inputs: Inputs) -> Iterator[Inputs]:
    """Adds an ordinary element beside a zero that is needed. Inputs of the same shape grow in step."""
    for name in data(inputs):
        x = inputs[name]
        if not 0 < x.size <= _READABLE or x.any():
            continue
        alike = [key for key, each in inputs.items() if each.shape == x.shape]
        for axis, names in itertools.product(reversed(range(x.ndim)), (alike, [name])):
            grown = dict(inputs)
            for key in names:
                grown[key] = np.append(inputs[key], inputs[key].take([-1], axis), axis)
                added = np.flatnonzero(np.indices(grown[key].shape)[axis] == x.shape[axis])
                grown.update(ordinary(grown, key, added) if key in data(inputs) else {})
            yield grown


def _replaced(inputs: Inputs, name: str, where: slice | np.ndarray, values: np.ndarray) -> Inputs:
    edited = inputs[name].copy()
    edited.flat[where] = values
    return {**inputs, name: edited}


def ordinary(inputs: Inputs, name: str, where: slice | np.ndarray) -> Inputs:
    """Puts plain numbers, which the case holds nowhere else, at these flat positions of an input."""
    return _replaced(inputs, name, where, _unused(inputs, name, where, _holds_fractions(inputs, name)))


def counting(x: np.ndarray) -> np.ndarray:
    return (np.arange(x.size) % _READABLE + 1).astype(x.dtype).reshape(x.shape)


def data(inputs: Inputs) -> list[str]:
    """Names the inputs whose values may be changed freely.

    Integers after the first input are likely to be labels, indices or lengths, for which 0 is safest.
    """
    return [
        name
        for position, (name, x) in enumerate(inputs.items())
        if dtypes.is_inexact(x.dtype) or (x.dtype.kind in "iu" and not position)
    ]


def _holds_fractions(inputs: Inputs, name: str) -> bool:
    """Whether an input may be a soft label or a coordinate, and so should stay between 0 and 1."""
    x = inputs[name]
    is_first = name == next(iter(inputs))
    return not is_first and dtypes.is_inexact(x.dtype) and not (np.abs(_exact(x)) > 1).any()


def _all_counted(inputs: Inputs) -> Inputs:
    counted: Inputs = {}
    for name in data(inputs):
        blank = {**counted, name: inputs[name]}
        values = _unused(blank, name, slice(None), _holds_fractions(inputs, name))
        counted = _replaced(blank, name, slice(None), values)
    return {**inputs, **counted}


def _with_one_special_value(inputs: Inputs) -> Iterator[Inputs]:
    """Keeps a single zero or NaN of an input, since halving would take many trials to clear a crowd."""
    for name in data(inputs):
        x = _exact(inputs[name]).ravel()
        special = np.flatnonzero(~np.isfinite(x) | (x == 0))
        for kept in special[[0, -1, len(special) // 2]] if len(special) > 1 else ():
            yield ordinary(inputs, name, np.delete(np.arange(x.size), kept))


def _substitutes(inputs: Inputs, name: str, block: slice) -> Iterator[np.ndarray]:
    x = inputs[name].flat[block]
    if name not in data(inputs):
        yield from (np.zeros_like(x), np.ones_like(x), counting(inputs[name]).flat[block])
        return
    is_float, negative = dtypes.is_inexact(x.dtype), _exact(x).real < 0
    ladders = [False, True] if is_float else [False]  # whether each counts in fractions
    if _holds_fractions(inputs, name):
        ladders = [True]
    for values in (_unused(inputs, name, block, fractions) for fractions in ladders):
        yield values
        yield np.where(negative, -values, values)
    yield np.ones_like(x)
    yield from _roundings(x) if is_float else ()
    yield np.zeros_like(x)


def _unused(inputs: Inputs, name: str, where: slice | np.ndarray, fractions: bool) -> np.ndarray:
    x = inputs[name]
    count = x.flat[where].size
    if x.size > _READABLE:
        return np.full(count, 0.5 if fractions else 1, x.dtype)
    others = [each for key, each in inputs.items() if key != name and each.size <= _READABLE]
    kept = np.delete(x.ravel(), where)
    taken = {value for each in (kept, *others) if each.dtype == x.dtype for value in each.ravel().tolist()}
    ladder = np.array(_FRACTIONS if fractions else range(1, _READABLE + 1)).astype(x.dtype).tolist()
    free = [value for value in ladder if value not in taken] or ladder
    return np.array(list(itertools.islice(itertools.cycle(free), count)), x.dtype)


def _exact(x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return x.astype(complex if x.dtype.kind == "c" else float)


def _roundings(x: np.ndarray) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return [np.asarray(dtypes.widen(x).round(decimals)).astype(x.dtype) for decimals in range(4)]


def _digits(x: np.ndarray) -> float:
    exact = _exact(x)
    with np.errstate(all="ignore"):
        ink = np.nan_to_num(np.log10(1 + np.abs(exact)), nan=_NONFINITE, posinf=_NONFINITE).sum()
    decimals = sum(np.count_nonzero(x != each) for each in _roundings(x)) if dtypes.is_inexact(x.dtype) else 0
    return float(ink + decimals + _MINUS * np.count_nonzero(exact.real < 0))
