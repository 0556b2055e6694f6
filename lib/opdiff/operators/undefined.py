"""Inputs that a function's own documentation rules out, or for which it leaves the result open.

No run can show this, so it is a table. Such a call blames nobody, whatever the kind of fault.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.function import Function
from ..worker import nested
from .base import paddle_page, torch_page
from .by_design import has_ties

_SHIFTS_IN_CPP = "https://en.cppreference.com/w/cpp/language/operator_arithmetic"


class Undefined(NamedTuple):
    names: str  # a pattern of the functions' short names
    fact: str
    link: str
    applies: Callable[[Function], object]  # given the function with its arrays
    may_crash: bool = False  # the documentation warns of that too. Otherwise a crash is still a fault


def _first(function: Function) -> np.ndarray:
    return np.asarray(function.argument(0, "input", "x", "A"))


def _writes_twice(function: Function) -> bool:
    """Whether a call writes to one index twice, so that the value which is kept is arbitrary.

    With `accumulate`, `reduce="add"` or `overwrite=False` the values add up, and that has a derivative.
    """
    if function.argument(None, "overwrite") is False or function.argument(None, "accumulate") is True:
        return False
    if any(isinstance(each, str) and each in ("add", "sum") for each in function.values.values()):
        return False
    arguments = [value for key, value in function.values.items() if key != "0"]
    if function.short_name == "__setitem__":  # the other argument is the value that is written
        arguments = [function.argument(1)]
    indices = [np.asarray(each) for each in nested.find(arguments, _may_be_an_index).values()]
    if not (indices := [each for each in indices if each.dtype.kind in "iu" and each.size > 1]):
        return False
    axis = function.argument(3 if function.short_name == "put_along_axis" else 1, "dim", "axis")
    if function.short_name in ("scatter", "put_along_axis") and isinstance(axis, int):
        return has_ties(
            function.argument(1 if function.short_name == "put_along_axis" else 2, "index", "indices"), axis
        )
    # A negative index may name the same element as one that is not.
    rows = np.stack(np.broadcast_arrays(*indices), -1).reshape(-1, len(indices))
    return len(np.unique(rows, axis=0)) < len(rows) or bool(rows.min() < 0 <= rows.max())


def _may_be_an_index(value: object) -> bool:
    is_integers = isinstance(value, list) and all(type(each) is int for each in value)
    return is_integers or isinstance(value, np.ndarray)


def _is_unsorted(function: Function) -> bool:
    position = 1 if function.short_name == "bucketize" else 0
    edges = np.asarray(function.argument(position, "boundaries", "sorted_sequence"))
    if (sorter := function.argument(None, "sorter")) is not None:
        edges = np.take_along_axis(edges, sorter, -1)
    return not np.all(edges[..., 1:] >= edges[..., :-1])


def _does_not_fit(function: Function) -> bool:
    x, results = _first(function), function.results
    if not (results and results[0].dtype.kind in "iu" and x.dtype.kind in "fV"):
        return False
    whole, limits = np.trunc(dtypes.widen(x)), np.iinfo(results[0].dtype)
    return not np.all((whole >= limits.min) & (whole < limits.max + 1))


def _shifts_too_far(function: Function) -> bool:
    by = np.asarray(function.argument(1, "other", "y"))
    return bool(np.any((by < 0) | (by >= 8 * _first(function).dtype.itemsize)))


def _is_complex_in_paddle(function: Function) -> bool:
    return function.name.startswith("paddle") and _first(function).dtype.kind == "c"


def _is_not_hermitian(function: Function) -> bool:
    x = dtypes.widen(_first(function))
    margin = dtypes.eps(_first(function).dtype) ** 0.5 * np.abs(x).max(initial=0)
    return x.ndim > 1 and bool(np.any(np.abs(x - x.conj().swapaxes(-1, -2)) > margin))


def _breaks_sparse_invariants(function: Function) -> bool:
    indices, size = np.asarray(function.argument(0, "indices")), function.argument(2, "size", "shape")
    if indices.ndim != 2 or size is None:
        return False
    return bool(np.any((indices < 0) | (indices >= np.reshape(size[: len(indices)], (-1, 1)))))


TABLE = (
    Undefined(
        r"bucketize|searchsorted",
        "its boundaries are not sorted, and then the result is undefined",
        torch_page("bucketize"),
        _is_unsorted,
    ),
    Undefined(
        r"to|type|type_as|long|int|short|char|byte|astype|cast",
        "a value does not fit the integer type, and then the result is undefined",
        torch_page("Tensor.to"),
        _does_not_fit,
    ),
    Undefined(
        r"bitwise_(left|right)_shift|__[lr]shift__",
        "a shift is negative or past the type's bits, which C++ leaves undefined",
        _SHIFTS_IN_CPP,
        _shifts_too_far,
    ),
    Undefined(
        r"scatter|index_copy|index_put|put|put_along_axis|__setitem__",
        "it writes to one index twice, and which value is kept is not defined",
        torch_page("Tensor.scatter_"),
        _writes_twice,
    ),
    Undefined(
        r"max_unpool\dd",
        "it writes to one index twice, and which value is kept is not defined",
        torch_page("nn.MaxUnpool2d"),
        lambda function: has_ties((at := function.argument(1, "indices")).reshape(*at.shape[:2], -1), -1),
    ),
    Undefined(
        r"topk|unique",
        "with sorted=False, the order of the result is left open",
        torch_page("topk"),
        lambda function: function.argument(4 if function.short_name == "topk" else 1, "sorted") is False,
    ),
    Undefined(
        r"pinv",
        "a complex input needs hermitian=True",
        paddle_page("linalg/pinv"),
        lambda function: _is_complex_in_paddle(function) and not function.argument(2, "hermitian"),
    ),
    Undefined(
        r"(matrix_|vector_)?norm",
        "it takes only float32 and float64",
        paddle_page("linalg/norm"),
        _is_complex_in_paddle,
    ),
    Undefined(
        r"matrix_power",
        "it takes only float32 and float64",
        paddle_page("linalg/matrix_power"),
        _is_complex_in_paddle,
    ),
    Undefined(
        r"cholesky|eigh|eigvalsh",
        "it takes a symmetric or Hermitian matrix, and this one is neither",
        torch_page("linalg.eigh"),
        _is_not_hermitian,
    ),
    Undefined(
        r"(cholesky|inv|solve|lu_factor|ldl_factor)_ex",
        "its `info` says that it has failed",
        torch_page("linalg.cholesky_ex"),
        lambda function: function.results and function.results[-1].any(),
    ),
    Undefined(
        r"isin",
        "assume_unique is set, and the elements are not unique",
        torch_page("isin"),
        lambda function: (
            function.argument(2, "assume_unique") and any(map(has_ties, (function.inputs or {}).values()))
        ),
    ),
    Undefined(
        r"sparse_coo_tensor",
        "an index lies outside the tensor, which is not checked unless that is asked for",
        torch_page("sparse_coo_tensor"),
        _breaks_sparse_invariants,
        may_crash=True,
    ),
)


def is_listed(function: Function) -> bool:
    """Whether its arrays are worth fetching."""
    return any(re.fullmatch(each.names, function.short_name) for each in TABLE)


def find(function: Function) -> Undefined | None:
    named = (each for each in TABLE if re.fullmatch(each.names, function.short_name))
    return next((each for each in named if function.inputs is not None and each.applies(function)), None)
