"""Who is wrong. A fault is something that a maintainer of that framework would accept as theirs.

Each module weighs one kind of evidence. It yields faults, and remarks on what is nobody's fault.
"""

from dataclasses import replace

from ...backends.base import Project
from ..diagnosis import Fault
from ..evidence import Evidence
from ..facts import Fact
from ..facts.remarks import GradientExcused
from . import atomics, catalogued, crashes, gradients, precision, recognised, repeats, whose, witnesses
from .common import Rulings, outcome_of, undefined_input


def find_faults(evidence: Evidence, rulings: Rulings) -> tuple[list[Fault], list[Fact]]:
    """Gives at most one fault per target and kind, and the remarks on what is nobody's fault."""
    found: list[Fault | Fact] = list(crashes.weigh(evidence))
    unrepeatable = [*repeats.weigh(evidence, rulings), *atomics.weigh(evidence, rulings)]
    found += unrepeatable
    if not unrepeatable:  # no other experiment means anything on a result that changes by itself
        for kind in (gradients, precision, witnesses, catalogued):
            found += kind.weigh(evidence, rulings)
        if not any(isinstance(each, Fault) for each in found):
            found += recognised.weigh(evidence, rulings)
    found = [_unless_undefined(evidence, each) for each in found]
    first = {(each.target, each.kind): each for each in reversed(found) if isinstance(each, Fault)}
    faults = [each for each in found if isinstance(each, Fault) and first[each.target, each.kind] is each]
    # Functions that pass alone on a route may still be compiled wrongly together.
    blamed = {(each.target, each.tensor) for each in found if isinstance(each, Fault)}
    remarks = [
        each
        for each in found
        if isinstance(each, Fact)
        and not (isinstance(each, GradientExcused) and (each.target, each.gradient) in blamed)
    ]
    return [_with_project(each, whose.known(evidence, each)) for each in faults], list(dict.fromkeys(remarks))


def attributed(evidence: Evidence, fault: Fault) -> Fault:
    """Gives the fault with its project, which on an export route takes further runs."""
    if fault.project:
        return fault
    project, witness = whose.found(evidence, fault)
    return replace(_with_project(fault, project), witness=witness)


def _with_project(fault: Fault, project: Project | None) -> Fault:
    return replace(fault, project=project.name if project else None)


def _unless_undefined(evidence: Evidence, found: Fault | Fact) -> Fault | Fact:
    """A function is not at fault for inputs that its own documentation rules out."""
    if not isinstance(found, Fault) or not found.function or found.kind == "crash":
        return found
    return undefined_input(evidence, outcome_of(evidence, found), found.function) or found
