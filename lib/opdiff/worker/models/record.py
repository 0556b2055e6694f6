"""What a model is made of, and what went through it in one run. The arrays stay on disk."""

from __future__ import annotations

import json
import math
import os
import uuid
import zlib
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, Iterator, NamedTuple

import numpy as np

from .layouts import Layout
from .values import Fingerprint, fingerprint

# The dtypes of results that are no numbers. Their arrays hold the bytes of a text, and of a class's name.
TEXT, OBJECT = "text", "object"


class Value(NamedTuple):
    """A tensor."""

    file: str  # in the store; equal tensors share one. Empty if it was not kept
    shape: list
    dtype: str
    fingerprint: Fingerprint
    tracked: bool = False  # it needs a gradient
    node: int = -1  # the function call that made it


class Layer(NamedTuple):
    path: str
    kind: str  # its class
    constructor: str  # such as "paddle.nn.Linear". Empty unless the class is the framework's own
    training: bool
    settings: dict  # a framework's layer's arguments, or any other's plain attributes
    defaults: dict  # of those arguments
    weights: dict  # its own Values, by name
    is_leaf: bool
    inputs_first: bool | None = None  # for a Linear: its weight is [in, out]


class Call(NamedTuple):
    """Of a layer."""

    path: str
    nth: int
    parent: int  # among the calls; -1 for the model's own
    source: str  # the line that made it
    arguments: Any  # an outline of a dictionary, with the positional ones under "0", "1", …
    inputs: dict  # Values, by their keys in that outline
    result: Any = None  # an outline
    outputs: dict = {}  # noqa: RUF012

    @property
    def key(self) -> tuple[str, int]:
        return self.path, self.nth


class Node(NamedTuple):
    """A call of one of the framework's functions."""

    name: str
    source: str
    call: int  # of the innermost layer
    arguments: Any  # as a Call's
    settings: dict  # its plain arguments by name, with the defaults, where its signature is known
    defaults: dict
    inputs: dict
    outputs: list


class Gap(NamedTuple):
    """One tensor of the other model, held against the baseline's."""

    call: int  # of the other model
    mate: int  # the baseline's call
    role: str  # input, output or buffer; backwards, grad_output, grad_input or grad_weight
    slot: str  # the tensor's key, or the weight's name
    mate_slot: str
    error: float
    due: Value | None = None
    got: Value | None = None
    layout: Layout | None = None
    problem: str = ""  # why there is no error to measure
    is_mask: bool = False
    let_through: bool = False
    is_variant: bool = False  # a multiple of the baseline's, its next tensor, or masked differently
    is_rewritten: bool = False  # `due` is the baseline's tensor in the form that the port has
    raised_at: str = ""
    position: int = 0  # how many function calls came before it

    @property
    def is_backward(self) -> bool:
        return self.role.startswith("grad")

    @property
    def is_final(self) -> bool:
        """It is what the user gets: a result of the whole model, a weight's gradient or a buffer."""
        return self.role in ("grad_weight", "buffer") or (
            not self.call and self.role in ("output", "grad_input")
        )

    @property
    def can_be_left_in(self) -> bool:
        return not self.is_final and (
            self.due is not None or (self.role == "grad_output" and not self.problem)
        )

    @property
    def has_failed(self) -> bool:
        """The layer raised or crashed."""
        return bool(self.problem) and self.due is None and math.isinf(self.error)


class Spelling(NamedTuple):
    """Source text in one framework."""

    framework: str
    load: str  # gives the weight {0} the values of the tensor {1}
    freeze: str
    permute: str


class Record(NamedTuple):
    spelling: Spelling
    layers: dict  # by path
    calls: list  # in the order in which they began
    nodes: list
    gradients: dict  # Values, by `gradient_key`. A function's result has only a fingerprint
    state: dict  # the Values of the tensors that the model holds and the call has changed, by their paths


class Inventory(NamedTuple):
    """What a model holds before it is called."""

    layers: dict  # by path
    held: dict  # the Values of its weights, buffers and other tensors, by their paths
    declared: list  # the paths of the weights and the buffers


class Run(NamedTuple):
    """What came of an untouched call. The first four hold Values."""

    outputs: dict  # by their keys
    state: dict  # as a Record's
    gradients: dict  # under "input.KEY" and "weight.PATH"
    again: dict | None  # the outputs of a second call, if one was made
    has_drawn: bool  # random numbers
    manner: list
    failure: str = ""  # what it raised


def gradient_key(role: str, owner: int | str, slot: str = "") -> str:
    """The owner is a call's or a node's position, or for a weight its layer's path."""
    return f"{role} {owner} {slot}"


_KINDS = (Fingerprint, Layout, Value, Layer, Call, Node, Gap, Spelling, Record, Inventory, Run)
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in _KINDS}


class Store:
    """A folder that both sides' workers, and opdiff, read."""

    def __init__(self, folder: str, side: int = 0) -> None:
        self.folder, self.side = folder, side
        self.failure = ""  # why a write failed
        self._files: dict[tuple, str] = {}

    def keep(self, array: np.ndarray, dtype: str = "", tracked: bool = False, node: int = -1) -> Value:
        """`dtype` is the tensor's, where NumPy has no such type."""
        mark, content = fingerprint(array), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        own = _name_of(array.dtype)
        key = (array.shape, own, mark, zlib.crc32(content))  # a large value can drown a fingerprint
        if key not in self._files:
            with self.creating(name := f"{uuid.uuid4().hex}.{own}") as file:
                file.write(content)
            self._files[key] = name
        return Value(self._files[key], list(array.shape), dtype or own, mark, tracked, node)

    @contextmanager
    def creating(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with open(os.path.join(self.folder, name), "wb") as file:
                yield file
        except OSError as error:
            self.failure = error.strerror or str(error)
            raise

    def note_whereabouts(self, text: str) -> None:
        """If this side's process dies, opdiff reads here where it was."""
        try:
            descriptor = os.open(self._whereabouts, os.O_WRONLY | os.O_CREAT, 0o600)
            os.write(descriptor, text.encode() + b"\n")
            os.close(descriptor)
        except OSError as error:
            self.failure = error.strerror or str(error)
            raise

    def whereabouts(self) -> str:
        """The phase and the layer that the latest process had reached. Empty if it was still building."""
        if not os.path.exists(self._whereabouts):
            return ""
        with open(self._whereabouts, encoding="utf-8", errors="replace") as file:
            return file.readline().rstrip("\n")

    @property
    def _whereabouts(self) -> str:
        return os.path.join(self.folder, f"whereabouts-{self.side}")

    def __getitem__(self, value: Value) -> np.ndarray:
        path, dtype = os.path.join(self.folder, value.file), value.file.rpartition(".")[2]
        flat = np.memmap(path, dtype, "r") if value.fingerprint.size > 1 << 16 else np.fromfile(path, dtype)
        return np.asarray(flat).reshape(value.shape)

    def write(self, name: str, content: Any) -> None:
        with self.creating(name + ".json") as file:
            file.write(json.dumps(_plain(content)).encode())

    def read(self, name: str) -> Any:
        """None if there is no such document."""
        path = os.path.join(self.folder, name + ".json")
        if not os.path.exists(path):
            return None
        with open(path, encoding="utf-8") as file:
            return json.load(file, object_hook=lambda x: _TYPES[x["$"]](*x["fields"]) if "$" in x else x)


@lru_cache(maxsize=None)  # NumPy works it out anew each time, which is slow
def _name_of(dtype: np.dtype) -> str:
    return dtype.name


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    items = [_plain(item) for item in value]
    return {"$": type(value).__name__, "fields": items} if type(value).__name__ in _TYPES else items
