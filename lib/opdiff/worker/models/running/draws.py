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

SHARED = "rand, randn, normal, uniform, bernoulli, dropout, randint, randperm and multinomial"
_RESOLUTION = 1 << 24  # a uniform draw is exact in float32, so that it is on the same side of any rate


class Draws:
    """For one run. The nth draw of one kind and size is the same in every process."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.counts: Counter = Counter()

    def shared(self, call: Intercepted) -> Intercepted:
        """The call itself, unless it is one that draws."""
        name = re.sub(r"(_like|_)$", "", call.name.rpartition(".")[2]).replace("standard_normal", "randn")
        values: Callable | None = (
            getattr(self, f"_{name}", None) if name in SHARED.replace(",", "").split() else None
        )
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
        """The framework's own function is asked for the scale, and for whether it drops anything."""
        adapter, rate = self.adapter, self._argument(call, 1, "p", 0.5)
        x = call.args[0] if call.args else None
        if x is None or call.kwargs.get("axis") is not None or not 0 < rate < 1 or not adapter.has_values(x):
            return call.run()
        ones = adapter.tensor_of(np.ones((1,) * len(x.shape[1:]) + (1 << 16,)), adapter.dtype(x))
        kept = adapter.values_of(failures.hand_over(call.function, ones, *call.args[1:], **call.kwargs))
        if kept.all():
            return call.run()
        mask = (self._rand(call, tuple(x.shape)) >= rate) * float(kept.max())
        return x * adapter.tensor_of(np.asarray(mask), adapter.dtype(x))

    def _first(self, call: Intercepted) -> np.ndarray:
        return self.adapter.values_of([*call.args, *call.kwargs.values()][0]).astype(float)

    def _argument(self, call: Intercepted, position: int, name: str, default: Any) -> Any:
        value = call.args[position] if position < len(call.args) else call.kwargs.get(name, default)
        return self.adapter.values_of(value).astype(float) if self.adapter.is_tensor(value) else value
