"""Traits as the journals and `sweep.json` files of releases up to d5eddd4 hold them, which is as words.

These spellings are a stored format. They stay as they are, whatever words later releases print.
"""

import re

from ..analysis.edits.traits import Trait, TraitKind

_WHOLE: dict[str, TraitKind] = {
    "backward": "backward",
    "channels last": "channels last",
    "an empty axis": "empty",
    "0-D tensors": "0-D",
    "float64": "float64",
    "16-bit floats": "16-bit floats",
    "integers": "integers",
    "complex numbers": "complex numbers",
    "booleans": "booleans",
}
_PATTERNS: dict[str, TraitKind] = {
    r"(\w+) = (.*)": "option",
    r"(\w+) given": "given",
    r"no gradient asked of (\w+)": "frozen",
    r"NaN in (\w+)": "NaN",
    r"infinity in (\w+)": "infinity",
    r"extremes in (\w+)": "extremes",
    r"large values in (\w+)": "large values",
    r"zeros in (\w+)": "zeros",
    r"round numbers in (\w+)": "round numbers",
    r"negatives in (\w+)": "negatives",
}


def read(stored: str) -> Trait | None:
    """The trait that these words stand for, or None if they are another part of a cause, such as a signal."""
    if stored in _WHOLE:
        return Trait(_WHOLE[stored])
    for pattern, kind in _PATTERNS.items():
        if found := re.fullmatch(pattern, stored):
            return Trait(kind, *found.groups())
    return None
