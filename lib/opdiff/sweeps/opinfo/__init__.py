"""PyTorch's own names as operators: OpInfo gives their samples, and Paddle's converter their Paddle calls."""

from .names import choose, is_named
from .subjects import Drawn, Sampled, SamplePlan, plan

__all__ = ["Drawn", "SamplePlan", "Sampled", "choose", "is_named", "plan"]
