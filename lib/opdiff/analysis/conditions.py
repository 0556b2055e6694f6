"""What a failure needs: each trait of its case is undone, to see whether the failure goes away.

A sweep strips a case of every trait that it can, and groups cases by those that are left. A report leaves
its case as it is, and names each trait without which all targets agree.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .. import backends
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.tensors import Name
from ..execution import runner
from ..worker.measure import Tolerance, agree
from . import edits
from .diagnosis import Diagnosis
from .edits import Edit, Trait
from .edits.traits import ARGUMENT_KINDS, DTYPE_KINDS, SHAPE_KINDS, VALUE_KINDS

_MOST_TRIALS = 24
_MOST_COMPILED_TRIALS = 4  # on a route that compiles each case, which takes seconds
_MOST_ELEMENTS = 10**6
# The order in which a report tries traits, and names them.
_REPORTED_KINDS = (("backward",), ARGUMENT_KINDS, ("frozen",), DTYPE_KINDS, SHAPE_KINDS, VALUE_KINDS)

Judge = Callable[[Case], bool]  # says whether a case still has the failure


class Condition(NamedTuple):
    """A trait that a divergence needs, with the evidence for that."""

    trait: Trait
    without: Case  # the case without the trait, on which the targets agree


def traits_of(case: Case) -> frozenset[Trait]:
    """The traits by which a sweep groups this case."""
    return frozenset(_edits_by_trait(case))


def essential(case: Case, still_fails: Judge) -> Case:
    """The case without each trait that the failure can do without."""
    while True:
        before = case
        for trait in _edits_by_trait(before):
            if (plainer := _without(case, trait)) and still_fails(plainer):
                case = plainer
        if case is before:
            return case


def needs_all(case: Case, traits: frozenset[Trait], still_fails: Judge) -> bool:
    """Whether the case has these traits, and its failure can do without none of them."""
    plainer = (_without(case, trait) for trait in sorted(traits))
    return traits <= traits_of(case) and not any(each and still_fails(each) for each in plainer)


def needed(diagnosis: Diagnosis, outcomes: Sequence[Outcome], timeout: float) -> Iterator[Condition]:
    """The conditions that a report can state. `outcomes` are those of the targets and of the witnesses.

    Nothing is claimed of a failure that comes and goes, and nothing is tried where trials would be slow.
    """
    case = diagnosis.case
    held = dict.fromkeys(name for each in outcomes for name in each.tensors)
    differing = [name for name in held if not _all_agree(case, outcomes, name)]
    blamed = [each.tensor for each in diagnosis.at_fault if each.tensor and each.tensor in differing]
    if (
        any(each.status == "timeout" for each in outcomes)
        or any(each.kind == "nondeterministic" for each in diagnosis.at_fault)
        or sum(x.size for x in case.inputs.values()) > _MOST_ELEMENTS
        or (not differing and all(each.ok for each in outcomes))
    ):
        return
    crashed = [each for each in outcomes if each.status == "crash"]

    def is_cured(trial: Case) -> bool:
        for each in crashed:  # an earlier trial may have corrupted memory without crashing
            runner.refresh(each.target)
        reruns = [runner.run(trial, each.target, timeout) for each in crashed or outcomes]
        if not all(each.ok for each in reruns):
            return False
        return bool(crashed) or all(_all_agree(trial, reruns, name) for name in blamed or differing)

    compiles = any(backends.route_of(each.target).compiles for each in outcomes)
    # A crash is judged without comparing results, so there the calls need not stay alike.
    usable = [edit for edit in edits.of(case, "report") if crashed or edit.keeps_calls_alike]
    for edit in sorted(usable, key=_place_in_a_report)[: _MOST_COMPILED_TRIALS if compiles else _MOST_TRIALS]:
        if (without := edit.applied_to(case)) and is_cured(without):
            yield Condition(edit.undoes, without)


def _edits_by_trait(case: Case) -> dict[Trait, Edit]:
    return {edit.undoes.general(): edit for edit in edits.of(case, "grouping")}


def _without(case: Case, trait: Trait) -> Case | None:
    """The case without this trait, or None if that leaves no valid case, or one with a new trait."""
    available = _edits_by_trait(case)
    if trait not in available:
        return None
    plainer = available[trait].applied_to(case)
    return plainer if plainer and traits_of(plainer) < available.keys() else None


def _place_in_a_report(edit: Edit) -> int:
    return next(place for place, kinds in enumerate(_REPORTED_KINDS) if edit.undoes.kind in kinds)


def _all_agree(case: Case, outcomes: Sequence[Outcome], name: Name) -> bool:
    """Whether some outcome holds this tensor, and all that hold it agree on its dtype and its values."""
    holders = [each for each in outcomes if name in each.tensors]
    # NumPy promotes dtypes in its own way, so the reference has no say on them.
    types = {each[name].dtype for each in holders if each.target != REFERENCE}
    if not holders or len(types) > 1:
        return False
    return all(
        agree(a[name], b[name], Tolerance.of(next(iter(types), a[name].dtype), case.rtol, case.atol))
        for a, b in itertools.pairwise(holders)
    )
