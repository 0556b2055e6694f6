"""One function that is far off its own float64 result, where the inputs do not call for it."""

from collections.abc import Iterator

import numpy as np

from ...core.function import Function
from ...core.outcome import Outcome
from ...core.target import REFERENCE
from ...core.tensors import Name
from ...worker.measure import Tolerance, difference_of
from .. import conditioning, recording
from ..diagnosis import Fault
from ..evidence import Evidence, once
from ..verdicts import how_far, judge
from .common import Rulings, diverging, function_of, quoted


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[Fault | str]:
    for name, ruling in diverging(rulings):
        for side in ruling.imprecise if not evidence.is_random else ():
            exact, function, lead = evidence.exact(side, name), function_of(evidence, side), ""
            if side.target == REFERENCE or isinstance(exact, str):
                continue
            if (twin := evidence.eager_twin(side)) is not side and judge(
                evidence, name, twin, side
            ).judgement.diverges:
                continue  # that is the export's matter: in float64 a route may well take other kernels
            if not function and (culprit := _culprit(evidence, side, name.is_gradient)):
                function, lead = (
                    culprit.name,
                    f"`{culprit.name}` loses precision, in {culprit.place} and alone on the same inputs. ",
                )
            if not function:
                yield (
                    f"{side.target} loses precision, and that is nobody's fault: each function that it calls "
                    "keeps its own, so the cause lies in how they are put together."
                )
                continue
            reason = (
                f"{lead}In {side[name].dtype}, {name} {how_far(side[name], exact)} "
                "against its own float64 result, "
                f"which is over {conditioning.FACTOR} times what the last bits of the inputs account for"
            )
            worst = difference_of(side[name], exact, Tolerance(0, 0)).worst_index
            with np.errstate(over="ignore"):
                due = exact.astype(side[name].dtype)
            expected = f"{quoted(name, due, worst)}, as the same call gives in float64"
            yield Fault(str(side.target), "precision", reason, name, function, expected)


@once
def _culprit(evidence: Evidence, side: Outcome, with_gradients: bool) -> Function | None:
    for function in evidence.functions(side):
        if case := recording.alone(evidence.case, side.target.framework, function, with_gradients):
            alone = Evidence(case, [side.target], evidence.timeout)
            if any(_loses(alone, name) for name in alone.baseline.tensors) and not alone.is_random:
                return function
    return None


def _loses(alone: Evidence, name: Name) -> bool:
    dtype = conditioning.working_dtype(alone.baseline[name].dtype, alone.case.inputs.values())
    return conditioning.loses_precision(alone, alone.baseline, name, dtype)
