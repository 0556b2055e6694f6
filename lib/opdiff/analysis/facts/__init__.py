"""What an analysis finds, as typed fields. A fact is put into words last, and the words are never read back.

| Module | Holds the facts that say |
| --- | --- |
| `judged` | why one tensor got its verdict |
| `reasons` | why a target is at fault |
| `remarks` | what is nobody's fault, and what else a reader should know |
"""

from . import judged, reasons, remarks
from .base import OWN_VOICE, Fact, StoredText, Voice

__all__ = ["OWN_VOICE", "Fact", "StoredText", "Voice", "judged", "reasons", "remarks"]
