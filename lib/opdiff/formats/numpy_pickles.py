"""What stands in for NumPy's arrays and generators in a pickle."""

import re
from typing import Any

import numpy as np

from ..core.errors import InputError
from .pickles import Builders, Pickled, contents
from .stored import Stored, dtype_named, unsupported

TEXT_KINDS = "USMm"  # strings and dates, which are left out of a comparison


def _dtype(call: Pickled) -> np.dtype:
    code = _arguments(call)[0]
    if isinstance(code, Pickled) and code.name.startswith("ml_dtypes."):
        return dtype_named(code.name.removeprefix("ml_dtypes."))
    if not isinstance(code, str) or not re.fullmatch(rf"[biufcO{TEXT_KINDS}]\d+", code):
        raise unsupported("records")
    return np.dtype(code).newbyteorder(">" if call.state[1] == ">" else "<")


def _array(shape: tuple[int, ...], dtype: Any, data: Any, order: Any = "C") -> Any:
    if isinstance(dtype, InputError):
        return dtype
    if dtype.hasobject:  # numpy.save wraps a dictionary in such an array
        return data if shape else data[0]
    if dtype.kind in TEXT_KINDS:
        return str(dtype)
    dtype_named(dtype.name)  # refuses one that cannot be compared

    def read() -> np.ndarray:
        raw = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(raw, dtype).reshape(shape, order=order)

    return Stored(shape, dtype, read)


def _reconstructed(call: Pickled) -> Any:
    shape, dtype, fortran, data = call.state[-4:]
    return _array(shape, dtype, data, "F" if fortran else "C")


def _from_buffer(call: Pickled) -> Any:
    data, dtype, shape, order, *axes = _arguments(call)
    if order != "K":
        return _array(shape, dtype, data, order)
    stored = _array(shape, dtype, data)
    return Stored([shape[axis] for axis in axes[0]], dtype, lambda: stored.read().transpose(axes[0]))


def _scalar(call: Pickled) -> Any:
    dtype, data = _arguments(call)
    return _array((), dtype, data)


def _arguments(call: Pickled) -> tuple[Any, ...]:
    return call.args or ()


BUILDERS: Builders = {
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _reconstructed,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
    "numpy.random._pickle.*": contents,
    "numpy.random.bit_generator.*": contents,
}
