"""Who is wrong. A fault is something that a maintainer of that framework would accept as theirs.

Each module weighs one kind of evidence. It yields faults, and remarks on what is nobody's fault.
"""

from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from . import atomics, catalogued, crashes, gradients, precision, repeats, witnesses
from .common import Rulings


def find_faults(evidence: Evidence, rulings: Rulings) -> tuple[list[Fault], list[Fact]]:
    """Gives at most one fault per target and kind, and the remarks on what is nobody's fault."""
    found: list[Fault | Fact] = list(crashes.weigh(evidence))
    unrepeatable = [*repeats.weigh(evidence, rulings), *atomics.weigh(evidence, rulings)]
    found += unrepeatable
    if not unrepeatable:  # no other experiment means anything on a result that changes by itself
        for kind in (gradients, precision, witnesses, catalogued):
            found += kind.weigh(evidence, rulings)
    first = {(each.target, each.kind): each for each in reversed(found) if isinstance(each, Fault)}
    faults = [each for each in found if isinstance(each, Fault) and first[each.target, each.kind] is each]
    return faults, list(dict.fromkeys(each for each in found if isinstance(each, Fact)))
