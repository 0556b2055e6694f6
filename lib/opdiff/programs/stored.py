"""Defines every fact of a comparison of recordings, so that a saved one can be decoded."""

from . import facts
from .result import Compared

__all__ = ["Compared", "facts"]
