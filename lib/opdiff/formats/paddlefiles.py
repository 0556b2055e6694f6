"""What paddle.save writes: a pickle of NumPy arrays, with bfloat16 stored as uint16."""

from dataclasses import replace
from typing import IO, Any

import numpy as np

from ..core import dtypes
from . import pickles, python_pickles
from .pickles import Pickled
from .stored import Stored

SUFFIXES = (".pdparams", ".pdopt", ".pdtensor", ".pdstates", ".pdema")
_NAMES, _SLICES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


def read(stream: IO[bytes], builders: pickles.Builders) -> Any:
    """Any other pickle of arrays reads the same way."""
    tree = pickles.load(stream, builders)
    if not isinstance(tree, dict):
        return tree
    for key, cut in tree.pop(_SLICES, {}).items():
        tree[key] = _joined([tree.pop(part) for part in cut["slices"]], cut["OriginShape"])
    for key, name in tree.pop(_NAMES, {}).items():
        if isinstance(tree.get(key), Stored):
            tree[key] = tensor(tree[key], name)
    return tree


def tensor(stored: Stored, name: object = "") -> Stored:
    """An array as paddle.load takes it."""
    if stored.dtype == np.uint16:
        bits = stored.read
        stored = replace(stored, dtype=dtypes.BFLOAT16, read=lambda: bits().view(dtypes.BFLOAT16))
    return replace(stored, framework="paddle", parameter=name if isinstance(name, str) else "")


def _named(call: Pickled) -> Any:
    match call.args:
        case ((str(name), Stored() as stored),):
            return tensor(stored, name)
    raise pickles.refusal(call.name)


def _dense(call: Pickled) -> Any:
    """A static graph's tensor is saved as eval("data", {"data": array}), which is just the array."""
    match call.args:
        case ("data", {"data": Stored() as stored}):
            return tensor(stored)
    raise pickles.refusal(call.name)


def _joined(parts: list[Stored], shape: tuple[int, ...]) -> Stored:
    """Protocols 2 and 3 cut an array of over 1 GiB into slices."""
    whole = Stored(shape, parts[0].dtype, lambda: np.concatenate([p.read() for p in parts]).reshape(shape))
    if whole.size != sum(part.size for part in parts):
        raise ValueError("the slices do not add up")
    return whole


BUILDERS: pickles.Builders = {
    "builtins.tuple": _named,
    "builtins.eval": _dense,
    "paddle.base.dygraph.math_op_patch._rebuild_tensor": lambda call: tensor(python_pickles.first(call)),
}
