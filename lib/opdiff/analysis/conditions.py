"""What a failure needs: each trait of its case is undone, to see whether the failure goes away.

A sweep strips a case of every trait that it can, and groups cases by those that are left. A report leaves
its case as it is, and names each trait without which all targets agree.
"""

import hashlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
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
from .edits import Edit, Trait, arguments
from .edits.edit import Recipe
from .edits.traits import ARGUMENT_KINDS, DTYPE_KINDS, SHAPE_KINDS, VALUE_KINDS

_MOST_TRIALS = 24
_MOST_COMPILED_TRIALS = 4  # on a route that compiles each case, which takes seconds
_MOST_ELEMENTS = 10**6
# The order in which a report tries traits, and names them.
_REPORTED_KINDS = (("backward",), ARGUMENT_KINDS, ("frozen",), DTYPE_KINDS, SHAPE_KINDS, VALUE_KINDS)

# True if a case still has the failure, False if its targets agree, and None if something else came of it.
Judge = Callable[[Case], bool | None]


class Condition(NamedTuple):
    """A trait that a divergence needs, with the evidence for that."""

    trait: Trait
    without: Case  # the case without the trait, on which the targets agree


class Stripped(NamedTuple):
    """A case with nothing that its failure can do without, and the traits that it was shown to need."""

    case: Case
    needs: frozenset[Trait]


def remembering(judge: Judge) -> Judge:
    """The judge, which runs a case only once. Stripping comes back to the trials that it could not take."""
    answers: dict[bytes, bool | None] = {}

    def remembered(case: Case) -> bool | None:
        if (key := digest(case)) not in answers:
            answers[key] = judge(case)
        return answers[key]

    return remembered


def digest(case: Case) -> bytes:
    """Equal for two edits of one case that run alike."""
    fields = (
        case,
        case.calls,
        case.setups,
        case.attrs,
        case.grad,
        case.lengths,
        case.seed,
        [*case.trace_inputs],
    )
    found = hashlib.sha256(repr(fields).encode())
    for x in case.inputs.values():
        found.update(x.tobytes())
    return found.digest()


def traits_of(case: Case) -> frozenset[Trait]:
    """The traits by which a sweep groups this case."""
    return frozenset([*_edits_by_trait(case), *(Trait("omitted", name) for name in arguments.omitted(case))])


def stripped(case: Case, still_fails: Judge) -> Stripped:
    """Strips a case, and then asks whether the inputs that it leaves out matter."""
    plain = essential(case, still_fails)
    missed = _needed_omissions(plain, still_fails)
    # A failure that needs an input to be missing is not that of a case which has the input.
    if kept := [Trait("given", name) for name in missed if name in case.inputs]:
        plain = essential(case, still_fails, kept)
        missed = [name for name in _needed_omissions(plain, still_fails) if name not in case.inputs]
    left = (
        trait for trait in _edits_by_trait(plain) if not _fails_in_another_form(plain, trait, still_fails)
    )
    return Stripped(plain, frozenset([*left, *(Trait("omitted", name) for name in missed)]))


def essential(case: Case, still_fails: Judge, kept: Collection[Trait] = ()) -> Case:
    """The case without each trait that the failure can do without, apart from those that are to be kept."""
    while True:
        before = case
        for trait in _edits_by_trait(before):
            if trait not in kept:
                case = next(filter(still_fails, _without(case, trait)), case)
        if case is before:
            return case


def needs_all(case: Case, traits: frozenset[Trait], still_fails: Judge) -> bool:
    """Whether the case has these traits, and its failure can do without none of them."""
    if not traits <= traits_of(case):
        return False
    if any(trait.kind == "omitted" for trait in traits) and not _is_cured_by_giving(case, still_fails):
        return False
    return not any(still_fails(plainer) for trait in sorted(traits) for plainer in _without(case, trait))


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

    tried = crashed or outcomes

    def still_fails(trial: Case) -> bool | None:
        for each in crashed:  # an earlier trial may have corrupted memory without crashing
            runner.refresh(each.target)
        reruns = [runner.run(trial, each.target, timeout) for each in tried]
        if all(each.ok for each in reruns) and (
            crashed or all(_all_agree(trial, reruns, name) for name in blamed or differing)
        ):
            return False
        return [each.status for each in reruns] == [each.status for each in tried] or None

    compiles = any(backends.route_of(each.target).compiles for each in outcomes)
    # A crash is judged without comparing results, so there the calls need not stay alike.
    usable = [edit for edit in edits.of(case, "report") if crashed or edit.keeps_calls_alike]
    for edit in sorted(usable, key=_place_in_a_report)[: _MOST_COMPILED_TRIALS if compiles else _MOST_TRIALS]:
        if condition := shown_to_be_needed(case, edit, still_fails):
            yield condition


def shown_to_be_needed(case: Case, edit: Edit, still_fails: Judge) -> Condition | None:
    """The edit's trait, if the targets agree without it and no control points to another cause."""

    def fails(recipe: Recipe) -> bool:
        return bool((trial := edits.made(case, recipe)) and still_fails(trial))

    if edit.barely and not fails(edit.barely):
        return None
    without = edit.applied_to(case)
    if not without or still_fails(without) is not False or any(map(fails, edit.other_ways)):
        return None
    return Condition(edit.undoes, without)


def _fails_in_another_form(case: Case, trait: Trait, still_fails: Judge) -> bool:
    changes = arguments.in_its_other_form(case, trait.name) if trait.kind == "given" else None
    return bool(changes and (other := edits.changed(case, changes)) and still_fails(other))


def _needed_omissions(case: Case, still_fails: Judge) -> list[str]:
    """The optional inputs that must be missing. Each of the others is given, and the failure stays."""
    if not _is_cured_by_giving(case, still_fails):
        return []
    for name in arguments.omitted(case):
        if len(arguments.omitted(case)) > 1 and (fuller := _given(case, [name])):
            # A framework may refuse the gradient of one such input alone, which says nothing of the failure.
            frozen = edits.changed(fuller, {"grad": case.grad}) if fuller.grad != case.grad else None
            case = next((each for each in (fuller, frozen) if each and still_fails(each)), case)
    return arguments.omitted(case)


def _is_cured_by_giving(case: Case, still_fails: Judge) -> bool:
    names = arguments.omitted(case)
    return bool(names and (full := _given(case, names)) and still_fails(full) is False)


def _given(case: Case, names: Sequence[str]) -> Case | None:
    changes = arguments.giving(case, names)
    return edits.changed(case, changes) if changes else None


def _edits_by_trait(case: Case) -> dict[Trait, Edit]:
    return {edit.undoes.general(): edit for edit in edits.of(case, "grouping")}


def _without(case: Case, trait: Trait) -> Iterator[Case]:
    """The case without this trait, in each way that leaves a valid case and brings no new trait."""
    available = _edits_by_trait(case)
    if edit := available.get(trait):
        for recipe in (edit.changes, *edit.other_ways):
            if (plainer := edits.made(case, recipe)) and _edits_by_trait(plainer).keys() < available.keys():
                yield plainer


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
