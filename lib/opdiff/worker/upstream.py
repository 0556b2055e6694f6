"""The gradient that flows into an output: never zero, and exact in every dtype down to bfloat16."""

from __future__ import annotations

import itertools
import json
import math
import threading
from functools import lru_cache
from typing import Sequence

import numpy as np

from .wire import BFLOAT16_BITS

_REMEMBERED = 2048  # seeding costs more than a small call does
_generator = np.random.RandomState()  # its stream is the same in every NumPy release
_generator_lock = threading.Lock()


def upstream(seed: int, position: int, shape: Sequence[int], is_complex: bool = False) -> np.ndarray:
    size, seed = math.prod(shape) * (2 if is_complex else 1), (seed + 7919 * position) % 2**32
    values = _first_draws(seed)[:size].copy() if size <= _REMEMBERED else _draws(seed, size)
    return (values.view(np.complex64) if is_complex else values).reshape(shape)


def _draws(seed: int, size: int) -> np.ndarray:
    with _generator_lock:
        _generator.seed(seed)
        draws = _generator.randint(0, 256, size, dtype=np.uint8).astype(np.float32)
    return (draws - np.where(draws < 128, np.float32(192), np.float32(64))) / np.float32(128)


@lru_cache(maxsize=16)
def _first_draws(seed: int) -> np.ndarray:
    return _draws(seed, _REMEMBERED)


def upstream_like(seed: int, position: int, output: np.ndarray) -> np.ndarray:
    flow = upstream(seed, position, output.shape, output.dtype.kind == "c")
    if output.dtype == BFLOAT16_BITS:
        return np.asarray(flow.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16_BITS)
    return flow.astype(output.dtype)


def slots(keys: Sequence[Sequence]) -> list:
    """For each output: the dictionary keys that lead to it, and how many outputs before it share them."""
    labels = [json.dumps([key for key in each if isinstance(key, str)]) for each in keys]
    counters: dict = {label: itertools.count() for label in labels}
    return [f"{label} {next(counters[label])}" for label in labels]


def positions(keys: Sequence[Sequence], present: Sequence[bool], order: Sequence[str]) -> list:
    """Of the outputs that are not None: the N of `out.N`, which its upstream gradient is drawn for too.

    `order` holds the baseline's slots, so that dictionaries pair by key, and an export that drops a None
    still pairs with it.
    """
    own = [position for position, is_present in enumerate(present) if is_present]
    if not order and all(present):  # there is nothing to pair with
        return own
    held = slots([keys[position] for position in own])
    if any(not slot.startswith("[]") for slot in held) and any(
        slot and not slot.startswith("[]") for slot in order
    ):
        extra = itertools.count(len(order))
        return [list(order).index(slot) if slot in order else next(extra) for slot in held]
    filled = [position for position, slot in enumerate(order) if slot]
    return filled if all(present) and len(filled) == len(own) else own
