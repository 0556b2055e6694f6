"""What the hooks on training must know of a framework: where to listen, and how to read an optimizer."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Iterator, NamedTuple

from ..adapters.base import Adapter
from ..nested import joined


class Member(NamedTuple):
    """A parameter of an optimizer, with what the optimizer declares for it."""

    parameter: Any
    group: int
    settings: dict  # plain values, under the framework's own argument names


class Trainer:
    """A place to listen at is an owner, which is a module or a class, with the name of its function."""

    optimizer_class: Any = None
    stepping: tuple = ("step",)  # the methods by which an optimizer changes the weights
    backwards: tuple = ()  # the places. The first argument of each is the loss, or a list of losses
    derivers: tuple = ()  # the places that return the gradients of their second argument
    clippers: tuple = ()  # the places of the functions that clip gradients before a step
    scaler_class: Any = None  # it has `scale`, and `step` with an optimizer
    source_readers: tuple = ()  # the places that compile their first argument from its source
    functional: Any = None  # the module of the loss functions
    loss_layers: tuple = ()  # classes that compute a loss without that module, each with its function's name

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def gradient(self, parameter: Any) -> Any:
        """None if it has none."""
        return parameter.grad

    def parameters(self, model: Any) -> Iterator[tuple[str, Any]]:
        """By their dotted paths. One that two layers share comes once for each."""
        for path, layer in self.adapter.layers(model).items():
            held = self.adapter.weights(layer).items()
            yield from ((joined(path, name), x) for name, x in held if name in layer._parameters)

    def is_passed_over(self, parameter: Any) -> bool:
        """Whether optimizers leave it alone even if it has a gradient."""
        return False

    def head(self, tensor: Any, count: int) -> Any:
        """Its first elements."""
        return tensor.detach().reshape([-1])[:count]

    def on_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> None:
        """Have each backward pass hand the tensor's gradient to the hook."""
        tensor.register_hook(hook)

    def scale_of(self, scaler: Any) -> float:
        raise NotImplementedError

    def members(self, optimizer: Any) -> list[Member]:
        raise NotImplementedError

    @contextmanager
    def completing(self, optimizer: Any, members: list[Member]) -> Iterator[None]:
        """Around a step: add the settings that the optimizer asks the user's functions for."""
        yield

    def weight(self, optimizer: Any, parameter: Any) -> Any:
        """The tensor that the optimizer computes with, which may be a wider copy of the parameter."""
        return parameter

    def state(self, optimizer: Any, parameter: Any) -> dict:
        """What the optimizer remembers for the parameter: tensors and numbers, by name."""
        raise NotImplementedError

    def is_told_to_skip(self, optimizer: Any) -> bool:
        """Whether a loss scaler has told it that the gradients overflowed."""
        raise NotImplementedError

    def pending_scale(self, optimizer: Any) -> float:
        """The loss scale that is still in the gradients, and that the optimizer will take out itself."""
        return 1.0

    def kind(self, optimizer: Any) -> str:
        """The name of the framework's own class that it is, or that it derives from."""
        package = self.optimizer_class.__module__.partition(".")[0] + "."
        return next(each.__name__ for each in type(optimizer).__mro__ if each.__module__.startswith(package))


def plain(value: Any) -> Any:
    """A setting as JSON holds it. A NumPy number or a tensor of one element becomes a number."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if hasattr(value, "item") and all(length == 1 for length in getattr(value, "shape", (0,))):
        return value.item()
    return type(value).__name__
