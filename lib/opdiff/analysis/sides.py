"""Which inputs each side of a case reads. Only a change that reaches both sides keeps them comparable."""

from ..core import calls
from ..core.case import Case
from ..core.errors import InputError
from ..core.target import REFERENCE, Target
from .diagnosis import Diagnosis


def require_shared_inputs(diagnosis: Diagnosis) -> None:
    """Refuses a case in which one side holds a recorded answer, or works on data that no other side reads.

    Such sides differ on almost any other input, so a smaller case would show nothing of the first.
    """
    read = _inputs_by_side(diagnosis)
    if len(set(read.values())) < 2 or diagnosis.failed:  # a run that fails needs no other side
        return
    for target, own in read.items():
        if not any(own & others for others in read.values() if others != own):
            raise InputError(
                f"the call of {target} shares no input with the others, as when it holds a recorded answer, "
                "so a smaller case would compare unrelated numbers; "
                "give each side the code that computes its result from the same inputs"
            )


def counterparts(diagnosis: Diagnosis) -> frozenset[str]:
    """The inputs of which two sides each have their own, such as a weight in two layouts.

    Nothing says how they are related, so neither may change.
    """
    read = _inputs_by_side(diagnosis).values()
    pairs = ((own, other) for own in read for other in read if own - other and other - own)
    return frozenset(name for own, other in pairs for name in own ^ other)


def _inputs_by_side(diagnosis: Diagnosis) -> dict[Target, frozenset[str]]:
    """Empty for a catalogued operator, whose calls are written again for each change.

    A result that was saved as the difference of two calls has no run of either, and so no sides.
    """
    if diagnosis.case.op or diagnosis.predates_named_calls:
        return {}
    targets = [run.outcome.target for run in diagnosis.runs if run.outcome.ok]
    targets += [REFERENCE for fault in diagnosis.at_fault if fault.kind == "reference"]
    return {target: _read(diagnosis.case.for_run(target), target.framework) for target in targets}


def _read(case: Case, framework: str) -> frozenset[str]:
    named = calls.mentioned(case.calls[framework]) & case.inputs.keys()
    return frozenset([*named, *case.setup_inputs(framework)])
