"""A saved model, whatever its format: operators that read and write named values."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...core.errors import InputError

SHOWN_ELEMENTS = 8  # a longer constant is data, not an attribute


class Declared(NamedTuple):
    """What the file says of a tensor. None stands for anything."""

    dtype: str | None
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.dtype or 'tensor'}[{', '.join(sizes)}]"

    def admits(self, dtype: str | None, shape: Sequence[Any]) -> bool:
        wanted = shape if self.shape is None else self.shape
        fits = len(wanted) == len(shape) and all(a in (None, b) for a, b in zip(wanted, shape, strict=True))
        return fits and self.dtype in (None, dtype)


@dataclass(frozen=True, eq=False)
class SavedOperator:
    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    layer: str  # its path, if the file has one
    stored: Any = field(repr=False)  # as the file has it
    is_glue: bool = False  # it only packs or unpacks a list of tensors
    draws: bool = False  # it draws random numbers, though its kind does not say so
    name: str = ""  # by which a converter knows it
    operands: tuple[str, ...] = ()  # its inputs by position, where one may be empty or recur


class Cut(NamedTuple):
    """A part of a model, as a model of its own."""

    operators: Sequence[SavedOperator]
    inputs: Mapping[str, np.ndarray]
    outputs: Sequence[str]
    examples: Mapping[str, np.ndarray] = {}  # of the outputs, where they are known
    ballast: bool = False  # keep one parameter, even if nothing reads it
    is_temporary: bool = False  # nobody keeps it, so its weights may be stored in the quickest way
    # For a format that takes no weights as inputs: what to make of each float32 weight as it is written.
    change: Callable[[np.ndarray], np.ndarray] | None = None


class SavedModel(ABC):
    suffix: ClassVar[str]
    takes_weights_as_inputs: ClassVar[bool] = False  # a cut of it can be fed a constant

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self.format = ""  # with its version, in words
        self.operators: list[SavedOperator] = []  # in the order of execution
        self.inputs: dict[str, Declared] = {}
        self.outputs: list[str] = []
        self.weights: dict[str, Declared] = {}
        self.constants: dict[str, Any] = {}  # the short ones
        self.opaque: set[str] = set()  # values that are no tensors, so that no cut can pass through them
        self.casts_to: set[str] = set()  # the dtypes that it converts values to, on its way

    def name(self, value: str) -> str:
        """Under which it is fed."""
        return value

    def paddle_operators(self) -> set[str]:
        """The kinds of all operators of a Paddle program, also inside its branches and loops."""
        return set()

    def stand_in(self, inputs: Mapping[str, np.ndarray]) -> Cut | None:
        """The cut to run for the whole model, if a runtime could not take or return the file's own types."""
        return None

    @abstractmethod
    def write(self, cut: Cut, path: Path) -> None:
        """With its weights beside it."""


def mapped(path: Path) -> memoryview:
    """A file's bytes, which take no memory until they are read."""
    try:
        with path.open("rb") as file:
            is_empty = not path.stat().st_size
            return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}") from None


def free_sizes(shape: Sequence[int]) -> tuple[int | None, ...]:
    return tuple(None if size < 0 else size for size in shape)
