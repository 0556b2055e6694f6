"""Where a function's gradient is by design not its derivative. Elsewhere the function is still checked."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.function import Function
from .base import paddle_page, torch_page

_ONE_TRIANGLE = (
    "it reads one triangle of a matrix, and its gradient takes the matrix to be symmetric or triangular"
)


class ByDesign(NamedTuple):
    names: str  # a pattern of the functions' short names
    fact: str
    link: str
    # Given the function, the tensor whose gradient is in question, and whether that got none.
    applies: Callable[[Function, str, bool], object] = lambda function, variable, got_none: True
    through: str = ""  # with this in place of the first tensor, x0, it is the derivative again


def _reads_padding(function: Function, variable: str, got_none: bool) -> bool:
    ids, table = function.argument(0, "input", "x"), function.argument(1, "weight")
    index = function.argument(2 if function.short_name == "embedding" else 10, "padding_idx")
    return isinstance(index, int) and bool(np.any(ids == index % len(table)))


def _rescales_rows(function: Function, variable: str, got_none: bool) -> bool:
    return bool(function.argument(3, "max_norm") or function.argument(5, "scale_grad_by_freq") is True)


def has_ties(values: np.ndarray, axis: int | None = None) -> bool:
    return bool(np.any(np.diff(np.sort(dtypes.widen(values), axis), axis=-1 if axis is None else axis) == 0))


def _is_degenerate(function: Function, variable: str, got_none: bool) -> bool:
    values = min(function.results, key=np.ndim)
    sizes = np.sort(np.abs(dtypes.widen(values)))
    return bool(np.any(np.diff(sizes, prepend=0) <= dtypes.eps(values.dtype) ** 0.5 * sizes.max()))


def _is_a_constant(function: Function, variable: str, got_none: bool) -> bool:
    """Whether a tensor is a label or a setting. The first counts too where it is also given as one."""
    if function.short_name == "gaussian_nll_loss" and variable == function.variable_at(2, "variance", "var"):
        return False  # a network predicts it
    given = [function.variable_at(None, key) for key in function.values]
    return (got_none and variable != "x0") or given.count(variable) > 1


TABLE = (
    ByDesign(
        r"tensor|to_tensor|new_tensor|set_value|copy|set|numpy|item|tolist|full|full_like|fill",
        "it copies values, and no gradient flows through the copy",
        torch_page("tensor"),
        lambda function, variable, got_none: got_none or function.in_place,
    ),
    ByDesign(
        r"embedding(_bag)?",
        "the row at padding_idx gets no gradient",
        torch_page("nn.functional.embedding"),
        _reads_padding,
    ),
    ByDesign(
        r"embedding(_bag)?",
        "max_norm changes the table, and scale_grad_by_freq the gradient alone",
        torch_page("nn.functional.embedding"),
        _rescales_rows,
    ),
    ByDesign(
        r"ctc_loss",
        "PyTorch's gradient is the one through log_softmax",
        "https://github.com/pytorch/pytorch/issues/52241",
        lambda function, *_: function.name.startswith("torch"),
        through="x0.log_softmax(-1)",
    ),
    ByDesign(
        r"ctc_loss",
        "norm_by_times scales the gradient alone",
        paddle_page("nn/functional/ctc_loss"),
        lambda function, *_: function.name.startswith("paddle") and function.argument(6, "norm_by_times"),
    ),
    ByDesign(
        r"rnnt_loss",
        "fastemit_lambda changes the gradient alone",
        paddle_page("nn/functional/rnnt_loss"),
        lambda function, *_: function.argument(5, "fastemit_lambda", default=0.001),
    ),
    ByDesign(
        r"(nan)?(median|quantile)|kthvalue|mode|topk|m?sort|cumm(ax|in)",
        "among tied elements, any may get the gradient",
        torch_page("median"),
        lambda function, variable, got_none: not got_none and has_ties(function.argument(0, "input", "x")),
    ),
    ByDesign(
        r"svd|eigh?",
        "the gradient is finite only for distinct singular values or eigenvalues that are not zero",
        torch_page("linalg.svd"),
        _is_degenerate,
    ),
    ByDesign(
        r"cholesky|eigh|eigvalsh",
        _ONE_TRIANGLE,
        torch_page("linalg.eigh"),
        through="(x0 + x0.moveaxis(-1, -2).conj())",
    ),
    ByDesign(r"cholesky_(ex|inverse|solve)|symeig|ldl_\w+", _ONE_TRIANGLE, torch_page("linalg.eigh")),
    ByDesign(
        r"pinv",
        _ONE_TRIANGLE,
        torch_page("linalg.eigh"),
        lambda function, *_: function.argument(2, "hermitian"),
    ),
    ByDesign(
        r"polar",
        "its domain ends where the absolute value is 0",
        torch_page("polar"),
        lambda function, *_: np.any(function.argument(0, "abs") <= 0),
    ),
    ByDesign(
        r"gumbel_softmax|fake_quantize\w+",
        "it is differentiated as if it did not round",
        torch_page("nn.functional.gumbel_softmax"),
    ),
    ByDesign(
        r"\w+_loss|\w*cross_entropy\w*|kl_div|clip|clamp|(nan)?quantile|scale|linspace|logspace|arange|pad",
        "labels, class weights, bounds and other settings are constants to it",
        paddle_page("nn/functional/cross_entropy"),
        _is_a_constant,
    ),
    ByDesign(
        r"(batch|instance)_norm",
        "running statistics get no gradient",
        torch_page("nn.BatchNorm2d"),
        lambda function, variable, got_none: (
            got_none
            and variable in (function.variable_at(1, "running_mean"), function.variable_at(2, "running_var"))
        ),
    ),
    ByDesign(
        r"eigvals",
        "its page says that it has no gradient yet",
        paddle_page("linalg/eigvals"),
        lambda function, variable, got_none: got_none,
    ),
    ByDesign(
        r"unique(_consecutive)?|histogram\w*|histc|bincount|nextafter|frexp",
        "it is not differentiable",
        paddle_page("unique"),
        lambda function, variable, got_none: got_none,
    ),
)


def find(function: Function, variable: str, got_none: bool) -> ByDesign | None:
    named = (each for each in TABLE if re.fullmatch(each.names, function.short_name))
    return next((each for each in named if each.applies(function, variable, got_none)), None)
