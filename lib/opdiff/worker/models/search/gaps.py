"""What the search measures: one tensor of the other model, held against the baseline's."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...packing import packable
from ...tracing.trace import Tensor
from .layouts import Layout


@packable
class Gap(NamedTuple):
    """One tensor of the other model, held against the baseline's."""

    call: int  # of the other model
    baseline_call: int  # the baseline's call
    role: str  # input, output or buffer; backwards, grad_output, grad_input or grad_weight
    slot: str  # the tensor's key, or the weight's name
    baseline_slot: str
    error: float
    expected: Tensor | None = None
    actual: Tensor | None = None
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
            self.expected is not None or (self.role == "grad_output" and not self.problem)
        )

    @property
    def has_failed(self) -> bool:
        """The layer raised or crashed."""
        return bool(self.problem) and self.expected is None and math.isinf(self.error)
