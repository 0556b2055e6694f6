"""The inputs of a case that is cut out of two traces. Both sides share every array that they can."""

import itertools
import keyword
import re
from dataclasses import dataclass, field

import numpy as np

from .. import backends
from ..core import dtypes
from ..worker.measure import relative_error
from ..worker.models.search.layouts import align
from ..worker.tracing.trace import Tensor, Values
from . import layouts

_OWN_VARIABLES = re.compile(r"net|path|out|call|(t|layer)\d+")  # of a slice's statements, and of a route's
_SAME = 1e-7  # the relative error between two tensors that hold the same values


def array_of(store: Values, tensor: Tensor) -> np.ndarray:
    """A tensor's values, in its own dtype and in memory of their own."""
    array = np.array(store[tensor])
    return array.astype(dtypes.BFLOAT16) if tensor.dtype == "bfloat16" else array


@dataclass
class SharedInputs:
    """Each method gives the source text of a tensor, and adds an array unless one that is there serves."""

    store: Values
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def tensor(self, tensor: Tensor, name: str, narrow: bool = False, framework: str = "") -> str:
        """With `narrow`, it comes from a run in float64, and goes back to float32.

        With a framework to move them in, an array whose axes are only in another order serves too.
        """
        array = array_of(self.store, tensor)
        if narrow and array.dtype == "float64":
            array = array.astype("float32")
        for known, held in self.arrays.items():
            if held.dtype != array.dtype:
                continue
            if np.array_equal(held, array):
                return known
            layout = align(held, array) if framework else None
            if layout and relative_error(layout.apply(held), array) < _SAME:
                return layouts.applied(known, layout, list(held.shape), framework)
        return self.add(name, array)

    def weight(self, tensor: Tensor, name: str) -> str:
        """A matrix serves for its transpose. Vectors are often equal by chance, so those need one name."""
        array = array_of(self.store, tensor)
        for known, held in self.arrays.items():
            if held.dtype != array.dtype or (held.ndim < 2 and not known.startswith(_as_variable(name))):
                continue
            if np.array_equal(held, array):
                return known
            if array.ndim == 2 and np.array_equal(held.T, array):
                return f"{known}.t()"
        return self.add(name, array)

    def add(self, name: str, array: np.ndarray) -> str:
        """An array of its own, under this name or one like it."""
        name, taken = _as_variable(name), {*self.arrays, *backends.provided_names()}
        numbered = (f"{name}{number}" for number in itertools.count(2))
        name = next(each for each in itertools.chain([name], numbered) if each not in taken)
        self.arrays[name] = array
        return name


def _as_variable(name: str) -> str:
    name = re.sub(r"\W", "_", name).strip("_")
    is_free = name.isidentifier() and not keyword.iskeyword(name) and not _OWN_VARIABLES.fullmatch(name)
    return name if is_free and name != "t" else "x"
