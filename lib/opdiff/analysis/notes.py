"""What a reader should know beside the verdicts and the faults."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .. import backends
from ..backends.converter import WRITES
from ..core import calls, dtypes, tensors
from ..core.case import call_key
from ..core.outcome import Outcome
from ..core.target import REFERENCE
from ..core.vocabulary import FAILED
from ..worker.measure import Tolerance, agree
from . import explain, vacuous
from .blame.common import Rulings, diverging, involved
from .diagnosis import Run
from .evidence import Evidence
from .facts import Fact
from .facts.remarks import (
    CallTranslated,
    DocumentedConvention,
    DrawsRandomNumbers,
    GradcheckObstacle,
    GradientUnchecked,
    IgnoresInput,
    NarrowedByTheCall,
    NumpySidesWith,
    ReferenceFailed,
    WrongEverywhere,
)


def causes(evidence: Evidence, rulings: Rulings) -> Iterator[Fact]:
    """Yields each cause that explains a divergence with nobody at fault."""
    pairs = dict.fromkeys(ruling.sides for _, ruling in diverging(rulings))
    documented = (each for a, b in pairs for each in explain.conventions(evidence.case, a, b, evidence.fits))
    for convention in dict.fromkeys(documented):
        yield DocumentedConvention(convention.summary, convention.links)
    if any(call_key(a.target) != call_key(b.target) for a, b in pairs) and evidence.is_random:
        yield DrawsRandomNumbers(all(a.target.framework == b.target.framework for a, b in pairs))


def remarks(evidence: Evidence, rulings: Rulings, runs: Sequence[Run]) -> Iterator[Fact]:
    """Yields what is worth knowing, and explains no divergence."""
    yield from _on_translation(evidence, runs)
    yield from _on_gradchecks(evidence, runs)
    if not evidence.is_brief and not evidence.case.op:
        yield from _on_narrowing(evidence, rulings)
        yield from _on_ignored_inputs(evidence, rulings)
        yield from _on_numpy(evidence, rulings)
    if "reference" in evidence.case.calls and not (reference := evidence.outcome_of(REFERENCE)).ok:
        yield ReferenceFailed(reference.detail)
    compared = [
        (name, each)
        for by_name in rulings.values()
        for name, each in by_name.items()
        if each.judgement.difference
    ]
    if all(each.judgement.verdict == "agree" for _, each in compared):
        sides = ([side[name] for side in each.sides] for name, each in compared)
        yield from filter(None, [vacuous.find((a, b, evidence.tolerance(a.dtype)) for a, b in sides)])


def _on_translation(evidence: Evidence, runs: Sequence[Run]) -> Iterator[Fact]:
    translated = [run for run in runs if run.outcome.target.framework == WRITES]
    if not (made := evidence.case.conversion) or not translated:
        return
    differs = any(run.diverges or run.outcome.status in FAILED for run in runs)
    may_be_the_cause = made.rewritten and differs and len(translated) < len(runs)
    quotable = "" if "\n" in made.call else made.call
    yield CallTranslated(made.converter, quotable, made.rewritten, may_be_the_cause, made.refusal)


def _on_gradchecks(evidence: Evidence, runs: Sequence[Run]) -> Iterator[Fact]:
    for name in evidence.case.grad:
        graded = [run for run in runs if name in run.gradcheck and run.outcome.target != REFERENCE]
        if graded and all(run.gradcheck[name] == "wrong" for run in graded):
            yield WrongEverywhere(tensors.gradient(name))
        unchecked: dict[GradcheckObstacle, list[str]] = {}
        for run in (each for each in graded if each.gradcheck[name] == "unchecked"):
            unchecked.setdefault(evidence.gradcheck(run.outcome, name).obstacle, []).append(run.name)
        for obstacle, targets in unchecked.items():
            named = tuple(dict.fromkeys(targets)) if len(targets) < len(graded) else ()
            yield GradientUnchecked(tensors.gradient(name), obstacle, named)


def _on_narrowing(evidence: Evidence, rulings: Rulings) -> Iterator[Fact]:
    given = [dtypes.eps(x.dtype) for x in evidence.case.inputs.values() if dtypes.is_inexact(x.dtype)]
    # The trace is an eager run's. A route may keep the digits that the call asks it to drop.
    for outcome in dict.fromkeys(map(evidence.eager_twin, involved(rulings))) if given else ():
        if (narrowest := evidence.recording(outcome).narrowest()) and dtypes.eps(narrowest[0]) > max(given):
            dtype, function = narrowest
            yield NarrowedByTheCall(str(outcome.target), str(dtype), function.name, function.place)


def _on_ignored_inputs(evidence: Evidence, rulings: Rulings) -> Iterator[Fact]:
    """Finds the targets whose gradient is all zeros because their output ignores that input."""
    for name, ruling in diverging(rulings):
        if (x := evidence.case.inputs.get(name.input)) is None:
            continue
        for side in (each for each in ruling.sides if not each[name].any()):
            others = (
                np.random.default_rng(seed).normal(0, 10**seed, x.shape).astype(x.dtype) for seed in (0, 1)
            )
            cases = (
                replace(evidence.case, inputs={**evidence.case.inputs, name.input: each}) for each in others
            )
            if all(_same_outputs(side, evidence.run(case, side.target), Tolerance(0, 0)) for case in cases):
                yield IgnoresInput(str(side.target), name.input)


def _on_numpy(evidence: Evidence, rulings: Rulings) -> Iterator[Fact]:
    """Where one text runs on every side and in NumPy too, finds the targets that NumPy agrees with."""
    case, texts = evidence.case, set(evidence.case.calls.values())
    if (
        len(texts) > 1
        or case.setups
        or "reference" in case.calls
        or all(name.is_gradient for name, _ in diverging(rulings))
    ):
        return
    if calls.mentioned(text := texts.pop()) & (backends.provided_names() - {"np"}):
        return
    numpy = evidence.run(replace(case, calls={"reference": text}), REFERENCE)
    sided = [each for each in involved(rulings) if _same_outputs(each, numpy)]
    if 0 < len(sided) < len(involved(rulings)):
        yield NumpySidesWith(tuple(str(each.target) for each in sided))


def _same_outputs(a: Outcome, b: Outcome, tolerance: Tolerance | None = None) -> bool:
    return a.outputs.keys() == b.outputs.keys() and all(
        agree(y, b[name], tolerance or Tolerance.of(y.dtype)) for name, y in a.outputs.items()
    )
