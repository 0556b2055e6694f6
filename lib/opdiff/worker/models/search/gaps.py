"""What the search measures: one tensor of the other model, held against the baseline's."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, Sequence, Tuple

from ...packing import packable
from ...tracing.trace import Tensor
from .layouts import Layout

CallKey = Tuple[str, int]  # a layer's path, and how often it was called before
ProblemKind = Literal[
    "raises",
    "crashes",
    "shape",
    "output needs no gradient",
    "no gradient arrives",
    "frozen",  # a weight that the baseline trains
    "trained",  # a weight that is frozen in the baseline
]


@packable
class Problem(NamedTuple):
    """Why a tensor has no error that could be measured. The host turns it into a hint."""

    kind: ProblemKind
    detail: str = ""  # the error or the signal, if the code raises or crashes
    is_backward: bool = False  # it does so in the backward pass
    role: str = ""  # that of the tensor whose shape differs
    actual_shape: Sequence[int] = ()
    expected_shape: Sequence[int] = ()


@packable
class GapKey(NamedTuple):
    """Names one tensor of the other model. Unlike the position of its call, it is the same in every run."""

    path: str
    nth: int  # counts the calls of that layer, from 0
    role: str
    slot: str


@packable
class Gap(NamedTuple):
    """One tensor of the other model, held against the baseline's."""

    call: int  # the position of the layer call, in the other model's trace
    baseline_call: int  # the position of the call that it is paired with
    role: str  # input, output or buffer; in the backward pass grad_output, grad_input or grad_weight
    slot: str  # the tensor's key, or the weight's name
    baseline_slot: str
    error: float
    expected: Tensor | None = None
    actual: Tensor | None = None
    layout: Layout | None = None
    problem: Problem | None = None
    is_mask: bool = False
    let_through: bool = False  # it was measured, and not replaced by the baseline's tensor
    is_variant: bool = False  # it is a multiple of the baseline's, its next tensor, or masked differently
    is_rewritten: bool = False  # `expected` is the baseline's tensor in the form that the port has
    raised_at: str = ""
    position: int = 0  # how many function calls came before it

    @property
    def is_backward(self) -> bool:
        return self.role in ("grad_output", "grad_input", "grad_weight")

    @property
    def comes_from_outside(self) -> bool:
        """Whether the layer was handed this tensor, so that the code around the layer made it."""
        return self.role in ("input", "grad_output")

    @property
    def is_final(self) -> bool:
        """Whether the user gets it: as a result of the whole model, a weight's gradient or a buffer."""
        is_the_models = self.call == 0 and self.role in ("output", "grad_input")
        return is_the_models or self.role in ("grad_weight", "buffer")

    @property
    def can_be_left_in(self) -> bool:
        """Whether a run can go on with this difference, to see what comes of it."""
        if self.is_final:
            return False
        return self.expected is not None or (self.role == "grad_output" and not self.problem)

    @property
    def has_failed(self) -> bool:
        """Whether the layer gave no result at all, as when it raises or crashes."""
        return self.problem is not None and self.expected is None and math.isinf(self.error)
