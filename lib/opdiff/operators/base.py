"""The record that declares a catalogued operator."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .generators import Draw

Arrays = Mapping[str, np.ndarray]
Attrs = Mapping[str, Any]
Rules = Mapping[str, str]
Sample = tuple[dict[str, np.ndarray], dict[str, Any]]  # inputs and attributes

REQUIRED = object()  # stands for the default of an attribute that has none


def paddle_page(path: str) -> str:
    return f"https://www.paddlepaddle.org.cn/documentation/docs/en/api/paddle/{path}_en.html"


def torch_page(name: str) -> str:
    return f"https://docs.pytorch.org/docs/stable/generated/torch.{name}.html"


class RuledOut(NamedTuple):
    """Values of a rule that a framework's documentation, or the definition that it gives, does not allow."""

    rule: str
    values: tuple[str, ...]
    behaviour: str  # of a function that follows them
    fact: str
    link: str
    applies: Callable[[Arrays, Attrs], bool] = lambda inputs, attrs: True
    since: tuple[int, ...] = ()  # the release whose documentation first says so
    framework: str = "paddle"
    authority: str = "by its documentation"  # follows the value that is expected instead


class Respelling(NamedTuple):
    """Another spelling of the same computation."""

    spelling: str  # such as "with the channels first"
    inputs: Arrays
    attrs: Attrs
    restored: Callable[[np.ndarray], np.ndarray] = lambda out: out  # to the layout of the case's own output


class Convention(NamedTuple):
    """A rule on which each framework does what its own documentation says."""

    rule: str
    paddle: str  # the rule's value there
    torch: str
    summary: str
    paddle_page: str
    torch_page: str
    applies: Callable[[Attrs], bool] = lambda attrs: True  # under which attributes the pages say so

    @property
    def links(self) -> tuple[str, str]:
        return paddle_page(self.paddle_page), torch_page(self.torch_page)


@dataclass(frozen=True)
class Operator:
    """Each function gets the inputs, and the attributes with their defaults filled in."""

    name: str
    inputs: tuple[str, ...]
    attrs: Attrs  # names and defaults follow Paddle's
    # The source text for "paddle" and "torch". A framework that has no such call is left out.
    calls: Callable[[Arrays, Attrs], Mapping[str, str]]
    # Hard inputs and attributes. What `validate` refuses is drawn again.
    sample: Callable[[Draw], Sample]
    # Paddle's functions with their parameters in order, for reading config lines.
    signatures: tuple[str, ...] = ()
    optional_inputs: tuple[str, ...] = ()
    differentiable: tuple[str, ...] = ("x",)
    # New values, in the same shape and dtype, for the inputs that cannot hold just any: labels, variances.
    constrain: Callable[[Draw, Arrays, Attrs], Arrays] = lambda draw, inputs, attrs: {}
    # Raises InputError for inputs or attributes that make no sense.
    validate: Callable[[Arrays, Attrs], None] = lambda inputs, attrs: None
    # The choices that implementations make differently. The first value of each is the reference's own.
    rules: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    choices: Mapping[str, str] = field(default_factory=dict)  # what each rule decides
    conventions: tuple[Convention, ...] = ()
    ruled_out: tuple[RuledOut, ...] = ()
    # Other spellings of a call. One with the channels first is added to those that have them last.
    twins: Callable[[Arrays, Attrs], Iterable[Respelling]] = lambda inputs, attrs: ()
    # The output in the frameworks' dtype, or a tuple of the leading outputs, or None if not modelled.
    reference: Callable[[Arrays, Attrs, Rules], Any] | None = None
    # The gradients, by input, of sum(output * upstream).
    reference_gradient: Callable[[Arrays, Attrs, Rules, np.ndarray], Arrays] | None = None
    # What each axis of "out" and of the inputs means.
    axes: Callable[[Arrays, Attrs], Mapping[str, tuple[str, ...]]] = lambda inputs, attrs: {}
    # Why, under these attributes, the gradient is by design not the derivative.
    not_derivative: Callable[[Attrs], str | None] = lambda attrs: None
