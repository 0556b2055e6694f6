"""Defines every fact of a comparison of recordings, so that a saved one can be decoded."""

from . import facts
from .result import ComparedPrograms
from .training import completion

__all__ = ["ComparedPrograms", "completion", "facts"]
