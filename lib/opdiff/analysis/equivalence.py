"""Answers that a function's definition leaves free, each checked on the data."""

import re
from collections.abc import Iterator

import numpy as np

from ..core import dtypes
from ..core.function import Function
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..worker.measure import Tolerance, agree
from .evidence import Evidence, once
from .facts.judged import FreeAnswer

# Where each takes its axis, and which that is by default. None is the flattened tensor.
_SELECTIONS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("sort", "argsort", "mode"), (1, -1)),
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min", "median", "nanmedian", "cummax", "cummin"), (1, None)),
}
_PICKS_ELEMENTS = ("sort", "topk", "kthvalue", "mode")  # so its gradient goes to the one that it picked
DECOMPOSITIONS = ("svd", "eigh", "eig", "eigvals", "qr")
_CALLS_ONE = re.compile(rf"\b_?({'|'.join([*_SELECTIONS, *DECOMPOSITIONS])})\(")
BASIS = FreeAnswer("basis")


def free_answer(evidence: Evidence, name: Name, a: Outcome, b: Outcome) -> FreeAnswer | None:
    """Says why both tensors are right although they differ, if they are."""
    if evidence.case.is_sample and not _CALLS_ONE.search(" ".join(evidence.case.calls.values())):
        return None  # its text shows all that it calls, which saves recording it
    evidence.on_each(evidence.recording, (a, b))
    for side, other in ((a, b), (b, a)):
        for function in _free_functions(evidence, side):
            if name.is_gradient:
                if function.short_name in _PICKS_ELEMENTS and _shuffled_among_ties(
                    evidence, name, side, other
                ):
                    return FreeAnswer("tied_gradient")
            elif function.short_name in _SELECTIONS:
                if _is_in_another_order(function, side[name], other[name]):
                    return FreeAnswer("order")
                if _picks_equal_elements(function, side[name], other[name]):
                    return FreeAnswer("tied_indices")
            elif name in _valid_factors(function, side, other):
                return BASIS
    return None


def is_up_to_basis(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """Whether a tensor may follow from the signs that a decomposition chose. Its values follow from none."""
    functions = [each for each in _free_functions(evidence, outcome) if each.short_name in DECOMPOSITIONS]
    own = evidence.eager_twin(outcome).tensors.get(name)
    results = (y for each in functions for y in each.results)
    return bool(functions) and not (own is not None and any(_is_same(own, y) for y in results))


def is_up_to_ties(evidence: Evidence, outcome: Outcome, name: Name) -> bool:
    """Whether a tensor may follow from which of some equal elements a selection picked. Its values do not."""
    own = evidence.eager_twin(outcome).tensors.get(name)
    taken = {x.number for each in evidence.recording(outcome).functions for x in each.tensors.values()}
    for function in (each for each in _free_functions(evidence, outcome) if _picks_among_ties(each)):
        is_used = function.call.outputs[-1].number in taken
        is_a_result = own is not None and any(_is_same(own, y) for y in function.results)
        if not is_a_result and (is_used or name.is_gradient):
            return True
    return False


@once
def _free_functions(evidence: Evidence, outcome: Outcome) -> list[Function]:
    def is_free(function: Function) -> bool:
        is_stable = function.argument(None, "stable") is True
        return function.short_name in (*_SELECTIONS, *DECOMPOSITIONS) and not is_stable

    if not any(map(is_free, evidence.recording(outcome).functions)):
        return []
    return [each for each in evidence.functions(outcome) if is_free(each) and each.results]


def _is_same(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and agree(a, b, Tolerance.of(a.dtype))


def _selected_from(function: Function) -> tuple[np.ndarray, int] | None:
    """The array and the axis that the indices of a selection point into."""
    x, indices = function.argument(0, "input", "x"), function.results[-1]
    if function.short_name not in _SELECTIONS or indices.dtype.kind not in "iu":
        return None
    position, default = _SELECTIONS[function.short_name]
    axis = function.argument(position, "dim", "axis", default=default)
    axis = default if axis is None else axis
    if not isinstance(x, np.ndarray) or not x.ndim or not isinstance(axis, int | None):
        return None
    # The values alone are whole numbers too, where the input is.
    if len(function.results) == 1 and not function.short_name.startswith("arg"):
        return None
    return (dtypes.widen(x).reshape(-1), 0) if axis is None else (dtypes.widen(x), axis % x.ndim)


def _picks_among_ties(function: Function) -> bool:
    if not (found := _selected_from(function)) or not function.results[-1].size:
        return False
    x, axis = found
    picks = function.results[-1].reshape((*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    if picks.min() < 0 or picks.max() >= x.shape[axis]:
        return False
    ordered = np.sort(x, axis)
    rows = (np.moveaxis(each, axis, -1) for each in (ordered, np.take_along_axis(x, picks, axis)))
    return any(
        np.any(np.searchsorted(row, picked, "right") - np.searchsorted(row, picked) > 1)
        for row, picked in zip(*(each.reshape(-1, each.shape[-1]) for each in rows), strict=True)
    )


def _picks_equal_elements(function: Function, own: np.ndarray, others: np.ndarray) -> bool:
    indices = function.results[-1]
    if own.dtype.kind not in "iu" or own.size != indices.size or not (found := _selected_from(function)):
        return False
    x, axis = found
    shape = (*x.shape[:axis], -1, *x.shape[axis + 1 :])
    picks = [each.reshape(shape).astype(np.int64) for each in (indices, own, others)]
    if any(each.min() < 0 or each.max() >= x.shape[axis] for each in picks):
        return False
    if function.short_name.startswith("cum"):  # a running extreme repeats an index, and never looks ahead
        is_valid = np.all(np.moveaxis(picks[2], axis, -1) <= np.arange(x.shape[axis]))
    else:
        is_valid = np.all(np.diff(np.sort(picks[2], axis), axis=axis) != 0)
    expected, *values = (np.take_along_axis(x, each, axis) for each in picks)
    return bool(is_valid) and all(
        np.array_equal(each, expected, equal_nan=x.dtype.kind == "f") for each in values
    )


def _is_in_another_order(function: Function, own: np.ndarray, others: np.ndarray) -> bool:
    """Whether `own` is a result of a selection that was told not to sort, and `others` has its elements."""
    if function.argument(4, "sorted") is not False or not (found := _selected_from(function)):
        return False
    is_a_result = any(_is_same(own, y) for y in function.results)
    return is_a_result and _is_same(np.sort(own, found[1]), np.sort(others, found[1]))


def _shuffled_among_ties(evidence: Evidence, name: Name, a: Outcome, b: Outcome) -> bool:
    if (x := evidence.case.inputs.get(name.input)) is None or x.dtype.kind == "c":
        return False
    values, gradients = dtypes.widen(x).reshape(-1), (dtypes.widen(side[name]).reshape(-1) for side in (a, b))
    own, others = (each[np.lexsort((each, values))] for each in gradients)
    return agree(own, others, evidence.tolerance(a[name].dtype))


def _adjoint(matrix: np.ndarray) -> np.ndarray:
    return matrix.conj().swapaxes(-1, -2)


def _valid_factors(function: Function, side: Outcome, other: Outcome) -> set[Name]:
    """The outputs that are this decomposition's factors, if the other side's are valid in their place."""
    own = [dtypes.widen(y) for y in function.results]
    others, names = list(own), dict[int, Name]()
    for position, y in enumerate(function.results):
        for name in (
            name for name in side.outputs if name in other.tensors and other[name].shape == side[name].shape
        ):
            for turn in (np.asarray, _adjoint) if y.ndim > 1 and side[name].ndim > 1 else (np.asarray,):
                if position not in names and _is_same(turn(side[name]), y):
                    others[position], names[position] = turn(dtypes.widen(other[name])), name
    margin = dtypes.eps(function.results[0].dtype) ** 0.5
    with np.errstate(all="ignore"):
        pairs = _identities(function, own, others, is_whole=len(names) == len(own))
        is_valid = all(np.abs(x - y).max(initial=0) <= margin * np.abs(y).max(initial=0) for x, y in pairs)
    # Singular values and ordered eigenvalues are not free.
    is_free = {
        position: function.short_name in ("eig", "eigvals") or y.ndim == max(map(np.ndim, own))
        for position, y in enumerate(own)
    }
    return {name for position, name in names.items() if is_valid and is_free[position]}


def _identities(
    function: Function, own: list[np.ndarray], others: list[np.ndarray], is_whole: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields pairs of arrays that are equal if `others` are valid factors in place of `own`.

    With `is_whole`, all the factors are known, and must also fit each other.
    """

    def orthonormal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _adjoint(vectors) @ vectors, np.eye(vectors.shape[-1])

    def eigenvectors(
        basis: np.ndarray, values: np.ndarray, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives a pair that is equal if these are eigenvectors of the matrix with this basis and values.

        Vectors past the values belong to zero.
        """
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, basis.shape[-1] - values.shape[-1])])[
            ..., None, :
        ]
        return basis * values @ _adjoint(basis) @ vectors, vectors * values

    match function.short_name:
        case "svd" if len(own) == 3:
            (u, s, v), (other_u, _, other_v) = own, others
            if function.name.rpartition(".")[0].endswith("linalg"):  # it gives the adjoint
                v, other_v = _adjoint(v), _adjoint(other_v)
            for basis, vectors in ((u, other_u), (v, other_v)):
                yield from (orthonormal(vectors), eigenvectors(basis, s, vectors))
            if is_whole or (other_u is not u and others[2] is not own[2]):
                rank = s.shape[-1]
                products = (
                    a[..., :rank] * s[..., None, :] @ _adjoint(b[..., :rank])
                    for a, b in ((other_u, other_v), (u, v))
                )
                yield next(products), next(products)
        case "eigh":
            yield from (orthonormal(others[1]), eigenvectors(own[1], own[0], others[1]))
        case "qr" if len(own) == 2:
            yield orthonormal(others[0])
            yield np.abs(_adjoint(others[0]) @ own[0] @ own[1]), np.abs(own[1])
            yield (
                (others[0] @ others[1], own[0] @ own[1]) if is_whole else (np.abs(others[1]), np.abs(own[1]))
            )
        case "eig" | "eigvals":
            nearest = np.abs(others[0][..., None] - own[0][..., None, :])
            for axis in (-1, -2):
                yield np.abs(own[0]).max() + nearest.min(axis), np.abs(own[0]).max()
            yield others[0].sum(-1) + np.abs(own[0]).sum(), own[0].sum(-1) + np.abs(own[0]).sum()
            for vectors in others[1:]:
                mapped = dtypes.widen(function.argument(0, "input", "x", "A")) @ vectors
                values = others[0] if is_whole else (vectors.conj() * mapped).sum(-2)
                yield from (
                    (vectors * values[..., None, :], mapped),
                    (np.linalg.norm(vectors, axis=-2), np.ones(1)),
                )
        case _:
            yield np.zeros(1), np.ones(1)
