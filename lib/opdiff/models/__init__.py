"""`locate`: the places where two whole models part, each as an ordinary case."""

from .entry import locate
from .result.located import Located, Place

__all__ = ["Located", "Place", "locate"]
