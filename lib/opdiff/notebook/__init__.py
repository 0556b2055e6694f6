"""What a notebook uses to read its parameters and state its findings. docs/notebooks.md describes it."""

from ..analysis.simpler import seed_of_unit_upstream
from ..core.progress import counted
from ..core.words import listing
from ..render.blocks import remark, table
from .starting import start
from .study import Study

UNIT_UPSTREAM = seed_of_unit_upstream()  # as a case's seed: the gradient of one output is its derivative

__all__ = ["UNIT_UPSTREAM", "Study", "counted", "listing", "remark", "start", "table"]
