"""A case's own NumPy reference. It is the user's code, so it too runs in a worker."""

from .base import Framework, Idioms, own_adapter

FRAMEWORK = Framework(
    "reference", "NumPy", "numpy", own_adapter("reference"), idioms=Idioms({"np": "import numpy as np"})
)
