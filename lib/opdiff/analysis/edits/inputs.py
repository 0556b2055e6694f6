"""Edits of the inputs' values, shapes and dtypes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.case import Case
from .. import telling
from .edit import Changes, Edit, Purpose, Recipe
from .traits import DtypeKind, Trait, ValueKind

_LARGE = 16  # beyond it, an exponential or a sum of squares starts to swamp the other elements
_TINY = 1e-6
_ROUND = 0.125  # multiples of it make ties, and lie on the edges of pixels and of piecewise functions
_ORDINARY_RANGE = (0.13, 0.87)  # valid as probabilities, variances, coordinates and divisors alike
_MODERATE_RANGE = (2.13, 8.87)
_JUST_WITHIN_ONE = (0.9, 0.97)
_JUST_BEYOND_ONE = (1.03, 1.1)
_ORDINARY_FLOAT = 0.3
_ORDINARY_TRUE = 0.7

Masks = dict[ValueKind, np.ndarray]  # for each kind of value, which elements are of that kind


def of_values(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Put ordinary numbers in place of each kind of unusual value, in each input."""
    has_floats = any(dtypes.is_inexact(x.dtype) for x in case.inputs.values())
    # A sweep always draws ordinary weights for a layer.
    weights = case.setup_inputs("torch") if purpose == "grouping" else []
    for name, x in case.inputs.items():
        if name in weights:
            continue
        # Integers beside floats are labels, indices or lengths.
        if dtypes.is_inexact(x.dtype) or (x.dtype.kind in "iu" and not has_floats):
            masks = _unusual(x) if purpose == "grouping" else _worth_reporting(x)
            for kind, where in masks.items():
                if where.any():
                    yield _of_one_kind(case, name, kind, where)
        elif name.endswith("_lengths") and not x.all():
            yield Edit(Trait("zeros", name), partial(_converted, case, [name], lambda x: np.maximum(x, 1)))


def of_empty_axes(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Lengthen every empty axis at once, whether an input has it or an attribute asks for it."""
    sizes = {name: value for name, value in case.attrs.items() if name.endswith(("_size", "_shape"))}
    empty = [name for name, x in case.inputs.items() if not x.size]
    if empty or any(0 in np.ravel(value) for value in sizes.values()):
        yield Edit(Trait("empty", next(iter(empty), "")), partial(_filled, case, sizes))


def of_precision(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Turn the real floats into float32, or the integers if there are no floats."""
    names = [name for name, x in case.inputs.items() if dtypes.is_inexact(x.dtype) and x.dtype.kind != "c"]
    is_complex = _has_any_kind(case, purpose) and any(x.dtype.kind == "c" for x in case.inputs.values())
    if not names and not is_complex:
        names = [name for name, x in case.inputs.items() if x.dtype.kind in "iu"]
    if not names or (dtype := case.inputs[names[0]].dtype) == np.float32:
        return
    kind: DtypeKind = "float64"
    if dtype.kind in "iu":
        kind = "integers"
    elif dtype.itemsize == 2:
        kind = "16-bit floats"
    yield Edit(Trait(kind, names[0], dtype.name), partial(_converted, case, names, _as_float32))


def of_scalars(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Give 0-D inputs one axis. A report says which input matters, so there each has its own edit."""
    names = [name for name, x in case.inputs.items() if not x.ndim]
    if not names or not _has_any_kind(case, purpose):
        return
    together = [names] if purpose == "grouping" else [[name] for name in names]
    for chosen in together:
        yield Edit(Trait("0-D", chosen[0]), partial(_converted, case, chosen, lambda x: x.reshape(1)))


def of_other_numbers(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Turn complex numbers into float32, and booleans too if the case has nothing else."""
    if not _has_any_kind(case, purpose):
        return
    if names := [name for name, x in case.inputs.items() if x.dtype.kind == "c"]:
        trait = Trait("complex numbers", names[0], case.inputs[names[0]].dtype.name)
        yield Edit(trait, partial(_converted, case, names, lambda x: _as_float32(x.real)))
    if (names := list(case.inputs)) and all(x.dtype == bool for x in case.inputs.values()):
        yield Edit(Trait("booleans", names[0], "bool"), partial(_converted, case, names, _truth_as_float32))


def _of_one_kind(case: Case, name: str, kind: ValueKind, where: np.ndarray) -> Edit:
    """An ordinary number has another sign or size than the one that it replaces. The controls keep those."""
    x = case.inputs[name]
    trait = Trait(kind, name, _common_infinity(x[where]) if kind == "infinity" else "")

    def put(values: Callable[[np.ndarray], np.ndarray]) -> Recipe:
        return partial(_converted, case, [name], lambda x: np.where(where, values(x), x).astype(x.dtype))

    def resized(sizes: tuple[float, float]) -> Recipe:
        return put(partial(_with_its_sign, sizes=sizes))

    ordinary = put(lambda x: _ordinary_values(x.shape, x.dtype))
    match kind:
        case "NaN" | "zeros":
            return Edit(trait, ordinary)
        case "equal elements":  # drawn numbers may repeat too
            return Edit(trait, lambda: {"inputs": telling.ordinary(case.inputs, name, np.flatnonzero(where))})
        case "negatives":
            return Edit(trait, put(lambda x: -x), other_ways=(ordinary,))
        case "beyond one":
            return Edit(
                trait,
                resized(_JUST_WITHIN_ONE),
                other_ways=(resized(_ORDINARY_RANGE),),
                barely=resized(_JUST_BEYOND_ONE),
            )
    return Edit(trait, ordinary, other_ways=(put(_ordinary_and_alike),))


def _has_any_kind(case: Case, purpose: Purpose) -> bool:
    """Whether 0-D, complex and boolean inputs count as traits.

    Journals hold none for the catalogue's cases and for config lines, which declare such inputs themselves.
    """
    return purpose == "report" or case.conversion is not None


def _unusual(x: np.ndarray) -> Masks:
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        is_least = (x == limits.min) & (x != 0)
        return {"extremes": (x == limits.max) | is_least, "zeros": x == 0, "negatives": x < 0}
    size, bounds = np.abs(dtypes.widen(x)), dtypes.finfo(x.dtype)
    huge = float(bounds.max) / 2
    return {
        "NaN": np.isnan(size),
        "infinity": np.isinf(size),
        "extremes": ((size >= huge) & (size < np.inf)) | ((size > 0) & (size <= float(bounds.tiny))),
        "large values": (size > _LARGE) & (size < huge),
        "zeros": size == 0,
        "round numbers": (size > 0) & (size <= _LARGE) & (np.fmin(size, _LARGE) % _ROUND == 0),
    }


def _worth_reporting(x: np.ndarray) -> Masks:
    """Shrinking fills a case with round numbers, so they say nothing, and takes away signs and ties."""
    masks = _unusual(x)
    masks.pop("round numbers", None)
    exact = x.astype(complex if x.dtype.kind == "c" else float)
    size = np.abs(exact)
    is_finite = np.isfinite(size) & ~masks["extremes"]
    is_moderate = is_finite & (size > 0) & (size <= _LARGE)
    is_repeat = np.ones(x.shape, bool)
    is_repeat.flat[np.unique(exact, return_index=True)[1]] = False
    masks["large values"] = is_finite & (size > _LARGE)
    masks["tiny values"] = is_moderate & (size < _TINY)
    masks["negatives"] = is_finite & (exact.real < 0)
    if dtypes.is_inexact(x.dtype) and x.dtype.kind != "c":
        masks["beyond one"] = size > 1
    masks["equal elements"] = is_moderate & is_repeat
    return masks


def _common_infinity(infinities: np.ndarray) -> str:
    if (infinities == np.inf).all():
        return "inf"
    return "-inf" if (infinities == -np.inf).all() else ""


def _ordinary_values(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Positive numbers that are of none of the unusual kinds."""
    if dtypes.is_inexact(dtype):
        return _drawn(shape, dtype, _ORDINARY_RANGE)
    return np.asarray(1 + 8 * np.random.default_rng(0).uniform(*_ORDINARY_RANGE, shape), dtype)


def _drawn(shape: tuple[int, ...], dtype: np.dtype, sizes: tuple[float, float]) -> np.ndarray:
    """Numbers of this range. The floats among them are not round."""
    values = np.asarray(np.random.default_rng(0).uniform(*sizes, shape), dtype)
    if not dtypes.is_inexact(dtype):
        return values
    spare = _ORDINARY_FLOAT if sizes == _ORDINARY_RANGE else sizes[0] + _ROUND / 2
    return np.where(_unusual(values)["round numbers"], np.asarray(spare, dtype), values)


def _with_its_sign(x: np.ndarray, sizes: tuple[float, float]) -> np.ndarray:
    values = _drawn(x.shape, x.dtype, sizes)
    return np.where(dtypes.widen(x).real < 0, -values, values)


def _ordinary_and_alike(x: np.ndarray) -> np.ndarray:
    """Numbers of no unusual kind that keep the sign of each element, and its side of 1."""
    is_beyond_one = np.abs(x.astype(complex if x.dtype.kind == "c" else float)) > 1
    return np.where(is_beyond_one, _with_its_sign(x, _MODERATE_RANGE), _with_its_sign(x, _ORDINARY_RANGE))


def _converted(case: Case, names: Sequence[str], convert: Callable[[np.ndarray], np.ndarray]) -> Changes:
    return {"inputs": {**case.inputs, **{name: convert(case.inputs[name]) for name in names}}}


def _filled(case: Case, sizes: Mapping[str, Any]) -> Changes:
    def lengthened(x: np.ndarray) -> np.ndarray:
        shape = tuple(max(size, 1) for size in x.shape)
        return _ordinary_values(shape, x.dtype) if dtypes.is_inexact(x.dtype) else np.zeros(shape, x.dtype)

    changes = _converted(case, [name for name, x in case.inputs.items() if not x.size], lengthened)
    attrs = {name: np.maximum(value, 1).tolist() for name, value in sizes.items() if value is not None}
    changes["attrs"] = {**case.attrs, **attrs}
    return changes


def _as_float32(x: np.ndarray) -> np.ndarray:
    """The extremes of the old dtype become those of float32, so that only the dtype is undone."""
    limits, exact = np.finfo("float32"), x.astype(float)
    extreme = np.copysign(np.where(np.abs(exact) > 1, limits.max, limits.tiny), exact)
    return np.where(_unusual(x)["extremes"], extreme, exact).astype("float32")


def _truth_as_float32(x: np.ndarray) -> np.ndarray:
    return np.where(x, _ORDINARY_TRUE, _ORDINARY_FLOAT).astype("float32")
