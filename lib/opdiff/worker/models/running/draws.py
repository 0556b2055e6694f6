"""The same random numbers for both sides, though each framework has a generator of its own.

Only the standard draw is shared. A side that asks for another distribution, scale or rate still differs.
"""

from __future__ import annotations

import re
import zlib
from collections import Counter
from functools import wraps
from typing import Any, Callable

import numpy as np

from ... import failures
from ...adapters.base import Adapter
from ...tracing.interception import Intercepted

SHARED = ("rand", "randn", "normal", "uniform", "bernoulli", "dropout", "randint", "randperm", "multinomial")
_DROPS = re.compile(r"(feature_)?(alpha_)?dropout([123]d)?")
_PROBED = 1 << 14  # rows that a dropout is tried on, so that it is all but sure to drop one
_RESOLUTION = 1 << 24  # a uniform draw is exact in float32, so that it is on the same side of any rate


class Draws:
    """For one run. The nth draw of one kind and size is the same in every process."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.counts: Counter = Counter()

    def shared(self, call: Intercepted) -> Intercepted:
        """The call itself, unless it is one that draws."""
        name = re.sub(r"(_like|_)$", "", call.name.rpartition(".")[2]).replace("standard_normal", "randn")
        name = "dropout" if _DROPS.fullmatch(name) else name
        values: Callable | None = getattr(self, f"_{name}") if name in SHARED else None
        if not values:
            return call

        @wraps(call.function)
        def draw(*args: Any, **kwargs: Any) -> Any:
            if name == "dropout":
                return self._dropout(call)
            result = call.run()  # which checks the arguments, and settles the shape and the dtype
            array = values(call, tuple(result.shape)) if self.adapter.has_values(result) else None
            if array is not None:
                self.adapter.overwrite(result, np.asarray(array))
            return result

        return call._replace(function=draw)

    def _generator(self, kind: str, shape: tuple) -> np.random.RandomState:
        stream = kind, int(np.prod(shape))
        self.counts[stream] += 1
        return np.random.RandomState(zlib.crc32(repr((stream, self.counts[stream])).encode()))

    def _rand(self, call: Intercepted, shape: tuple) -> np.ndarray:
        return (self._generator("uniform", shape).randint(1, _RESOLUTION, shape)) / _RESOLUTION

    def _randn(self, call: Intercepted, shape: tuple) -> np.ndarray:
        return np.float32(self._generator("normal", shape).standard_normal(shape)).astype(float)

    def _normal(self, call: Intercepted, shape: tuple) -> np.ndarray:
        first = int(call.name.endswith("_"))
        mean, std = self._argument(call, first, "mean", 0.0), self._argument(call, first + 1, "std", 1.0)
        return mean + std * self._randn(call, shape)

    def _uniform(self, call: Intercepted, shape: tuple) -> np.ndarray:
        first = 1 if call.name.endswith("_") else 2  # paddle.uniform takes a shape and a dtype before them
        (low_name, low), (high_name, high) = self.adapter.uniform_bounds
        low, high = (
            self._argument(call, first, low_name, low),
            self._argument(call, first + 1, high_name, high),
        )
        return low + (high - low) * self._rand(call, shape)

    def _bernoulli(self, call: Intercepted, shape: tuple) -> np.ndarray:
        rate = self._argument(call, 1, "p", 0.5 if call.name.endswith("_") else None)
        return self._rand(call, shape) < (self._first(call) if rate is None else rate)

    def _randperm(self, call: Intercepted, shape: tuple) -> np.ndarray:
        return np.argsort(self._rand(call, shape), kind="stable")

    def _randint(self, call: Intercepted, shape: tuple) -> np.ndarray | None:
        given = [*call.args, call.kwargs.get("low"), call.kwargs.get("high")]
        bounds = [0, *(each for each in given if type(each) is int)][-2:]
        if len(bounds) < 2:
            return None
        return bounds[0] + np.floor((bounds[1] - bounds[0]) * self._rand(call, shape)).astype(np.int64)

    def _multinomial(self, call: Intercepted, shape: tuple) -> np.ndarray | None:
        if shape[-1] > 1 and not self._argument(call, 2, "replacement", False):
            return None
        ends = np.cumsum(self._first(call), -1)
        return (self._rand(call, shape)[..., None] * ends[..., -1:, None] > ends[..., None, :]).sum(-1)

    def _dropout(self, call: Intercepted) -> Any:
        """Of any kind. The framework's own function is asked what it makes of a value that it keeps and of
        one that it drops, and which axes share a draw, as the pixels of a channel do.
        """
        adapter, rate = self.adapter, self._argument(call, 1, "p", 0.5)
        x = call.args[0] if call.args else None
        if x is None or call.kwargs.get("axis") is not None or not 0 < rate < 1 or not adapter.has_values(x):
            return call.run()
        dtype, shape = adapter.dtype(x), tuple(x.shape)

        def of(value: float) -> np.ndarray:
            probe = adapter.tensor_of(np.full((_PROBED,) + (2,) * len(shape[1:]), value), dtype)
            return adapter.values_of(failures.hand_over(call.function, probe, *call.args[1:], **call.kwargs))

        ones = of(1.0)
        dropped, kept_one = float(ones.min()), float(ones.max())
        if dropped == kept_one:  # it is switched off
            return call.run()
        kept_zero = float(of(0.0).max()) if dropped else 0.0
        drawn = tuple(size if np.ptp(ones, axis).any() else 1 for axis, size in enumerate(shape))
        keeps = np.asarray(self._rand(call, drawn) >= rate)
        result = x * adapter.tensor_of(np.asarray(keeps * (kept_one - kept_zero)), dtype)
        return result + adapter.tensor_of(np.where(keeps, kept_zero, dropped), dtype) if dropped else result

    def _first(self, call: Intercepted) -> np.ndarray:
        return self.adapter.values_of([*call.args, *call.kwargs.values()][0]).astype(float)

    def _argument(self, call: Intercepted, position: int, name: str, default: Any) -> Any:
        value = call.args[position] if position < len(call.args) else call.kwargs.get(name, default)
        return self.adapter.values_of(value).astype(float) if self.adapter.is_tensor(value) else value
