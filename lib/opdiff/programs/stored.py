"""Defines every fact of a comparison of recordings, so that a saved one can be decoded."""

from . import facts
from .result import Compared
from .training import completion

__all__ = ["Compared", "completion", "facts"]
