"""The migration of causes from a `sweep.json` that has no `cause_fields`, and so holds them as words.

These spellings are a stored format. They stay as they are, whatever words later releases print.
"""

import re
import signal

from ..analysis.edits.traits import Trait, TraitKind
from ..analysis.facts import StoredText
from ..analysis.facts.judged import PartedRule
from . import causes
from .causes import GroupCause, Mark

_RULE = r"(\w+) = (\S+) for (\S+)"
_TRAITS: dict[str, TraitKind] = {
    r"backward": "backward",
    r"channels last": "channels last",
    r"an empty axis": "empty",
    r"0-D tensors": "0-D",
    r"float64": "float64",
    r"16-bit floats": "16-bit floats",
    r"integers": "integers",
    r"complex numbers": "complex numbers",
    r"booleans": "booleans",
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


def migrated(stored: StoredText) -> GroupCause | None:
    """The cause as fields. None for an error's message or a convention's summary, which have no parts."""
    if stored.text == "ordinary inputs":
        return GroupCause()
    parts = stored.text.split(", ")
    crash = parts.pop(0) if parts[0] in signal.Signals.__members__ else ""
    marks = [mark for part in parts if (mark := _mark(part))]
    return GroupCause(*causes.by_kind(marks), signal=crash) if len(marks) == len(parts) else None


def _mark(part: str) -> Mark | None:
    if found := re.fullmatch(_RULE, part):
        return PartedRule(*found.groups())
    for pattern, kind in _TRAITS.items():
        if found := re.fullmatch(pattern, part):
            return Trait(kind, *found.groups())
    return None
