"""What the kinds of evidence share."""

from collections.abc import Iterator, Mapping

import numpy as np

from ... import operators
from ...core import arrays
from ...core.outcome import Outcome
from ...core.tensors import Name
from ...operators import undefined
from .. import conditioning
from ..diagnosis import Fault
from ..evidence import Evidence, once
from ..facts.reasons import Quoted
from ..facts.remarks import UndefinedInput
from ..verdicts import Ruling

Rulings = Mapping[Outcome, Mapping[Name, Ruling]]
_QUOTED_WHOLE = 12  # elements


def diverging(rulings: Rulings) -> Iterator[tuple[Name, Ruling]]:
    return (entry for by_name in rulings.values() for entry in by_name.items() if entry[1].judgement.diverges)


def involved(rulings: Rulings) -> list[Outcome]:
    """Lists the outcomes on either side of a tensor that diverges."""
    return list(dict.fromkeys(side for _, ruling in diverging(rulings) for side in ruling.sides))


def function_of(evidence: Evidence, outcome: Outcome) -> str | None:
    """The framework's name for a catalogued operator."""
    return operators.function_name(evidence.case, outcome.target.framework)


@once
def undefined_input(evidence: Evidence, outcome: Outcome, name: str | None = None) -> UndefinedInput | None:
    """Finds a function of the call, or the one of this name, whose documentation rules its inputs out."""
    listed = (each for each in evidence.recording(outcome).functions if name in (None, each.name))
    for function in evidence.functions(outcome) if any(map(undefined.is_listed, listed)) else ():
        if name in (None, function.name) and (entry := undefined.find(function)):
            return UndefinedInput(str(outcome.target), function.name, function.place, entry.fact, entry.link)
    return None


def outcome_of(evidence: Evidence, fault: Fault) -> Outcome:
    return next(each for each in evidence.listed if str(each.target) == fault.target)


def quoted(name: Name, y: np.ndarray, at: tuple[int, ...] | None = None) -> Quoted:
    """Quotes a small tensor whole. Of a large one it quotes the element `at`, or else only the shape."""
    if y.size <= _QUOTED_WHOLE:
        return Quoted(name, y.shape, str(arrays.to_lists(y)))
    if at and len(at) == y.ndim:
        return Quoted(name, y.shape, f"{y[at]}", tuple(map(int, at)))
    return Quoted(name, y.shape)


def differ(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two tensors differ by more than rounding. Threads and kernels may add in any order."""
    return conditioning.distance(a, b, b.dtype) > 1
