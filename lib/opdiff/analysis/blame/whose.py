"""The project at fault is the one whose step goes wrong: the framework, the converter or the runtime."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import backends
from ...backends import projects, runtimes
from ...backends.base import Project, Runtime
from ...core.outcome import Outcome
from ...core.tensors import Name
from ...execution import runner
from .. import noise
from ..diagnosis import Fault
from ..evidence import Evidence
from ..verdicts import judge
from .common import differ, outcome_of

_SAVED_AND_LOADED = "reload"  # the route that runs the file which a converter is given
_LARGE = 1024  # the size of inputs at which an exponential of even a fraction of them leaves float32
_NEARER = 10  # times nearer to one of two results than those are to each other: it sides with that one


def known(evidence: Evidence, fault: Fault) -> Project | None:
    """Gives the project where no further run is needed to tell it."""
    outcome = outcome_of(evidence, fault)
    eager = evidence.eager_twin(outcome)
    if not backends.route_of(outcome.target).export:
        return projects.of(outcome.target)
    name = fault.tensor
    is_eagers_too = eager.faulted or (name and not judge(evidence, name, eager, outcome).judgement.diverges)
    return projects.of(eager.target) if is_eagers_too else None


class Attribution(NamedTuple):
    """The project at fault, and the run of the same exported file that showed it."""

    project: Project | None = None
    witness: str | None = None


def found(evidence: Evidence, fault: Fault) -> Attribution:
    """Runs the exported file with optimisations off, and on a second runtime. That may name no project."""
    outcome = outcome_of(evidence, fault)
    target, eager = outcome.target, evidence.eager_twin(outcome)
    if not (export := backends.route_of(target).export):
        return Attribution(projects.of(target))
    own, is_onnx = export.runtime, export.suffix(outcome.version or "") == ".onnx"
    readers = [(own, False), *([(own, True)] if own.plain_steps else [])]
    readers += [(each, bool(each.plain_steps)) for each in runtimes.READ_ONNX if is_onnx and each is not own]
    runs = runner.run_on_runtimes(evidence.case, target, readers, evidence.timeout)
    if fault.kind == "crash":
        if runs:
            # A file that the second runtime cannot run either may be malformed, and so the converter's.
            is_in_doubt = is_onnx and runs[-1].status not in ("ok", "skipped")
            return Attribution(own.project if runs[0].faulted and not is_in_doubt else None)
        if not is_onnx:  # no converter lies between them
            return Attribution(
                projects.of(eager.target) if _reloaded(evidence, outcome).faulted else own.project
            )
        return Attribution(_of_the_file(evidence, outcome, None))
    if not runs or not (name := fault.tensor) or not runs[0].ok or _is_cured(runs[0], eager, outcome, name):
        return Attribution()
    wrong, others = runs[0], runs[1:] if is_onnx else [_reloaded(evidence, outcome)]
    witnesses = readers[1:] if is_onnx else [None]
    for run, reader in reversed(list(zip(others, witnesses, strict=True))):
        if _sides_with(run, eager, wrong, name):
            if reader and _overflows_by_itself(evidence, outcome, reader, name):
                return Attribution()
            return Attribution(own.project, reader and _title(*reader))
    if not _sides_with(others[-1], wrong, eager, name):
        return Attribution()
    return Attribution(_of_the_file(evidence, wrong, name), witnesses[-1] and _title(*witnesses[-1]))


def _title(runtime: Runtime, is_plain: bool) -> str:
    return runtime.project.name + " with its optimisations off" * is_plain


def _overflows_by_itself(
    evidence: Evidence, outcome: Outcome, witness: tuple[Runtime, bool], name: Name
) -> bool:
    """Whether the witness too gives NaN or infinity on larger inputs, where eager does not.

    The file then holds an unstable formula, such as log(sigmoid(x)), and one runtime only shows that sooner.
    """
    inputs = dict(evidence.case.inputs)
    for key in evidence.case.arguments(outcome.target.framework):
        x = inputs[key]
        if x.dtype == np.float32 and 0 < (largest := float(np.abs(x).max(initial=0))) < _LARGE:
            inputs[key] = x * np.float32(_LARGE / largest)
    case = replace(evidence.case, inputs=inputs)
    expected = evidence.run(case, outcome.target.via("eager")).tensors.get(name)
    runs = runner.run_on_runtimes(case, outcome.target, [witness], evidence.timeout)
    actual = runs[0].tensors.get(name) if runs else None
    if expected is None or actual is None or expected.dtype.kind != "f" or actual.dtype.kind != "f":
        return False
    return bool(np.isfinite(expected).all() and not np.isfinite(actual).all())


def _of_the_file(evidence: Evidence, wrong: Outcome, name: Name | None) -> Project:
    """The file is wrong. That is the converter's doing, unless the framework's own saved model is too."""
    eager = evidence.eager_twin(wrong)
    framework, converter = projects.of(eager.target), projects.converter(eager.target.framework)
    if converter.name == framework.name:
        return framework
    saved = _reloaded(evidence, wrong)
    is_wrong_too = _sides_with(saved, wrong, eager, name) if name else saved.faulted
    return framework if is_wrong_too else converter


def _is_cured(again: Outcome, eager: Outcome, outcome: Outcome, name: Name) -> bool:
    """Whether a second export is right. Of a converter that reads unset memory, it may only be less wrong."""
    if not _sides_with(again, eager, outcome, name):
        return False
    return name not in again.tensors or name not in eager.tensors or not differ(again[name], eager[name])


def _reloaded(evidence: Evidence, outcome: Outcome) -> Outcome:
    return evidence.run(evidence.case, outcome.target.via(_SAVED_AND_LOADED))


def _sides_with(witness: Outcome, one: Outcome, other: Outcome, name: Name) -> bool:
    return witness.ok and _NEARER * _gap(witness, one, name) < _gap(one, other, name)


def _gap(a: Outcome, b: Outcome, name: Name) -> float:
    x, y = a.tensors.get(name), b.tensors.get(name)
    if x is None or y is None:
        return 0 if x is y else math.inf
    return noise.gap(x, y) if x.dtype == y.dtype else math.inf
