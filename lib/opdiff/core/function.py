"""One function call of a trace, with its arrays, as the rules of blame look at it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..worker import nested
from ..worker.tracing import spelling
from ..worker.tracing.fingerprints import unread
from ..worker.tracing.spelling import Named, Opaque, Slot, Unspellable
from ..worker.tracing.trace import NOWHERE, FunctionCall, Tensor


@dataclass(frozen=True, eq=False)
class Function:
    """A call of one of a framework's functions. Its tensors are the variables x0, x1, …"""

    call: FunctionCall
    # By variable, each with its axes in the order that they had in memory. None where they were not fetched.
    inputs: Mapping[str, np.ndarray] | None = None
    results: Sequence[np.ndarray] = ()

    @classmethod
    def on(cls, name: str, inputs: Mapping[str, np.ndarray]) -> "Function":
        """A function that is known to take just these arrays, in this order, and so needs no trace."""
        tensors = [
            Tensor("", list(x.shape), x.dtype.name, unread(x.size), number=number)
            for number, x in enumerate(inputs.values())
        ]
        by_key = spelling.numbered(tensors, {})
        call = FunctionCall(name, "", NOWHERE, {key: Slot(key) for key in by_key}, by_key, [], [])
        return cls(call, {f"x{number}": x for number, x in enumerate(inputs.values())})

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def short_name(self) -> str:
        """A name that is the same for a function, its method and its in-place form."""
        name = self.name.rpartition(".")[2]
        return name if name.startswith("__") else name.removesuffix("_")

    @property
    def place(self) -> str:
        """Where the user's code makes the call."""
        return self.call.source

    @property
    def in_place(self) -> bool:
        return self.call.in_place

    @property
    def dtypes(self) -> list[str]:
        """The dtypes of its results."""
        return [tensor.dtype for tensor in self.call.outputs]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors that it takes, by variable. One that it takes twice has one variable."""
        distinct = {tensor.number: tensor for tensor in self.call.inputs.values()}
        return {f"x{position}": tensor for position, tensor in enumerate(distinct.values())}

    @property
    def grad(self) -> list[str]:
        """The variables that needed a gradient."""
        return [name for name, x in self.tensors.items() if x.needs_gradient and self.call.grad_enabled]

    @property
    def source(self) -> str | None:
        """The source of this call alone, or None if it lacks its arrays or an argument cannot be written."""
        if self.inputs is None:
            return None
        try:
            return spelling.call(self.name, self.call.arguments, spelling.by_key(self.given))
        except Unspellable:
            return None

    def variable(self, key: str) -> str:
        """Gives the variable of the tensor that has this key among the arguments."""
        return next(name for name, x in self.tensors.items() if x.number == self.call.inputs[key].number)

    def given(self, key: str) -> str:
        """That tensor as source text, with its axes in memory as they were: a kernel may depend on it."""
        order = self.call.inputs[key].order
        return self.variable(key) + (f".permute({np.argsort(order).tolist()})" if order else "")

    def values_as_given(self, variable: str, array: np.ndarray) -> np.ndarray:
        """An array for this variable, with its axes as the function sees them."""
        order = self.tensors[variable].order
        return array.transpose(np.argsort(order)) if order else array

    def key_of(self, position: int | None, *names: str) -> str | None:
        """The key of the argument that is given by one of these names, or at this position."""
        return next((key for key in (*names, str(position)) if key in self.call.arguments), None)

    def variable_at(self, position: int | None, *names: str) -> str | None:
        """The variable of an argument, if that is a tensor."""
        key = self.key_of(position, *names)
        return self.variable(key) if key in self.call.inputs and key else None

    def argument(self, position: int | None, *names: str, default: Any = None) -> Any:
        """Gives the value of an argument, with an array for each tensor if those were fetched."""
        key = self.key_of(position, *names)
        return default if key is None else self.values[key]

    @cached_property
    def values(self) -> dict[str, Any]:
        """All its arguments as `argument` gives them, with the positional ones under "0", "1", …"""

        def value(_: str, stand_in: Slot | Named | Opaque) -> Any:
            if not isinstance(stand_in, Slot):
                return stand_in[0]
            if not self.inputs:
                return self.variable(stand_in.key)
            variable = self.variable(stand_in.key)
            return self.values_as_given(variable, self.inputs[variable])

        return nested.mapped(self.call.arguments, lambda each: isinstance(each, Slot | Named | Opaque), value)
