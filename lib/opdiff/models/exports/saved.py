"""`locate` with one saved model on two targets. Its parts are cut out of its files, so it needs no code."""

import io
import os
import zipfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...backends import projects, route_of, runtimes
from ...core import arrays, dtypes, words
from ...core.errors import InputError, within
from ...core.outcome import Outcome
from ...execution import scratch
from ...formats.saved import files as saved_files
from ...formats.saved.graph import Cut, SavedModel, SavedOperator
from ...formats.saved.onnx import Onnx
from ...worker.tracing import spelling
from ..request.given import Request
from ..result import hints, notes, onnx_files
from ..result.hints import Hint
from ..result.located import Located, Place
from ..result.survey import abridged_run, with_faults
from . import files, integers, loading, passes, places, search
from .cuts import SavedProgram
from .probes import PartGap
from .program import Bench
from .search import FailingSpan

_UNLIKE_OPERATORS = 3  # if so many of different kinds fail alike, it is the format that cannot be read
_MOST_OPERATORS_SHOWN = 6  # with their attributes, in the hints of one place


@dataclass(frozen=True, eq=False, repr=False)
class _WithModels(Located):
    """A result whose places hold small models. It refuses to write one over the user's own."""

    originals: Sequence[str] = ()  # the user's files

    def write(self, folder: str | os.PathLike[str]) -> Located:
        for name, place in self._by_folder(Path(folder)).items():
            for file in (Path(folder, name, each) for each in place.files):
                if os.path.realpath(file) in self.originals:
                    raise InputError(f"{file}: is the model itself; give another folder for the results")
        return super().write(folder)


def compare(request: Request) -> Located:
    assert request.baseline.saved
    if request.grad:
        raise InputError("a saved model has no backward pass; leave out --grad")
    model, bench = saved_files.read(request.baseline.saved), Bench.of(request)
    for target in bench.targets:
        loading.require_fitting(model, target)
    with within(model.path), bench.working():
        if isinstance(model, Onnx):
            model.require_plain_ports()
        program = SavedProgram(bench, model, bound(model, request.inputs))
        whole = program.verdict()
        _require_readable(program, whole)
        if not loading.direct_export(model, bench.targets[1]):
            whole = places.unless_refused(whole, bench)
        is_searched = whole.diverges or program.may_hide_a_cause(program.whole, whole)
        causes = sorted(search.causes(program) if is_searched else (), key=lambda cause: cause.span)
        real = [cause for cause in causes if cause.gap.diverges and program.matters(cause.span, cause.gap)]
        if whole.diverges and not real:
            real = list(_other_integers(program))
            causes = [cause for cause in causes if cause.span not in [each.span for each in real]]
        wrong = {cause.span: list(_wrong_products(program, cause)) for cause in real}
    remarks: list[Fact] = [notes.BaselinesDraws()] if program.drawing else []
    remarks += [search.excuse(program, cause) for cause in causes if cause not in real]
    groups = places.grouped(real, partial(_key, program))
    found = [_place(program, group, wrong[group[0].span]) for group in groups]
    faults = [fault for cause in real for fault in _crashes(program, cause)]
    faults += (product.fault for cause in reversed(real) for product in wrong[cause.span])
    kinds = {step.main.layer: step.kind for step in program.steps}
    located = places.located(request, bench, whole, kinds, found, faults, remarks)
    return _WithModels(**vars(located), originals=[os.path.realpath(file) for file in model.files])


def bound(model: SavedModel, given: Mapping[str, Any], may_narrow: bool = False) -> dict[str, np.ndarray]:
    """The user's inputs, matched to the model's: by name where it has those names, and else in order.

    With `may_narrow`, fractions are rounded for a model that takes float16.
    """
    names = {model.name(value): value for value in model.inputs}
    taken = words.listing(f"{name}: {model.inputs[value]}" for name, value in names.items())
    if len(given) != len(names):
        raise InputError(f"it takes {taken}, and got {words.listing(given)}")
    rest = (x for name, x in given.items() if name not in names)
    inputs = {value: given[name] if name in given else next(rest) for name, value in names.items()}
    for value, x in inputs.items():
        if not isinstance(x, np.ndarray):  # a file has only tensors, so a number or a list is one
            with within(f"its input {model.name(value)}"):
                x = inputs[value] = arrays.from_data(x, dtypes.BY_NAME.get(model.inputs[value].dtype or ""))
        if x.dtype == dtypes.BFLOAT16 and isinstance(model, Onnx):  # it travels as float32
            x = inputs[value] = x.astype("float32")
        if may_narrow and model.inputs[value].dtype == "float16" and dtypes.is_inexact(x.dtype):
            x = inputs[value] = x.astype("float16")
        if not model.inputs[value].admits(x.dtype.name, x.shape):
            found = f"{x.dtype}{list(x.shape)}"
            raise InputError(f"its input {model.name(value)} is {model.inputs[value]}, and got {found}")
    return inputs


def require_loadable(program: SavedProgram, *outcomes: Outcome) -> None:
    """Raise InputError if a run has failed since its target is too old or too new for the format."""
    model = program.model
    loading.require_readable(model, outcomes)
    one_input = dict(list((program.feed(program.all) or {}).items())[:1])
    if one_input and isinstance(model, Onnx):
        identity = Cut([], one_input, [*one_input], one_input)
        for target in (each.target for each in outcomes if each.status not in ("ok", "skipped")):
            if not (tried := files.run(model, identity, one_input, target, program.bench.timeout)).ok:
                raise InputError(f"{target} cannot read {model.format}: {tried.detail}")


def _require_readable(program: SavedProgram, whole: PartGap) -> None:
    """Raise InputError if a target cannot read the format, so that this is not taken for a place.

    That is so if it fails on a model without any operator, or in the same way on several different ones.
    """
    model = program.model
    failed = [outcome.target for outcome in whole.outcomes if outcome.status not in ("ok", "skipped")]
    require_loadable(program, *whole.outcomes)
    if len(failed) == 2:
        reasons = dict.fromkeys(outcome.detail for outcome in whole.outcomes)
        other = f"; and on {failed[1]}: {whole.outcomes[1].detail}" if len(reasons) > 1 else ""
        raise InputError(f"it runs on neither target; {places.symptom(whole).words()}{other}")
    first_of_kind = {step.kind: position for position, step in reversed(list(enumerate(program.steps)))}
    unlike = sorted(first_of_kind.values())[:_UNLIKE_OPERATORS]
    if not failed or not whole.failed or len(unlike) < _UNLIKE_OPERATORS:
        return
    if all(program.probe((position,)).is_like(whole) for position in unlike):
        raise InputError(f"{failed[0]} cannot read {model.format}: {whole.failed.detail}")


def _other_integers(program: SavedProgram) -> Iterator[FailingSpan]:
    """The last steps that give the user other integers from the same inputs, as a quantiser may.

    Inside a model that counts as rounding, so the search has passed over them.
    """
    for position in program.whole:
        if set(program.steps[position].outputs).isdisjoint(program.results):
            continue
        gap = program.settle((position,))
        if gap.error and not any(dtypes.is_inexact(y.dtype) for y in gap.outcomes[0].outputs.values()):
            yield FailingSpan((position,), PartGap("value", gap.outcomes, gap.error))


def _wrong_products(program: SavedProgram, cause: FailingSpan) -> Iterator[integers.WrongProduct]:
    """A product of integers has one result, so it shows which target is wrong."""
    for position in cause.span:
        if program.steps[position].kind == integers.KIND and not cause.gap.failed:
            for target in program.bench.targets:
                yield from integers.wrong_products(
                    program, [position], program.feed((position,)) or {}, target
                )


def _crashes(program: SavedProgram, cause: FailingSpan) -> Iterator[Fault]:
    """A crash is the project's that ran the file, unless a converter stood between the two."""
    targets = {str(target): target for target in program.bench.targets}
    for fault in places.crashes(cause.gap):
        target = targets[fault.target]
        if export := loading.direct_export(program.model, target):
            yield replace(fault, project=export.runtime.project.name)
        else:
            yield fault if route_of(target).export else replace(fault, project=projects.of(target).name)


def _key(program: SavedProgram, cause: FailingSpan) -> Hashable:
    """A key that is equal for the same cause in several layers."""
    texts = (spelt(program, operator) for operator in _operators(program, cause))
    return *texts, cause.gap.kind


def _operators(program: SavedProgram, cause: FailingSpan) -> list[SavedOperator]:
    """A step has several where no cut can pass between them. Any of those may be the cause."""
    steps = [program.steps[position] for position in cause.span]
    return [each for step in steps for each in step.operators if each is step.main or not each.is_glue]


def spelt(program: SavedProgram, operator: SavedOperator) -> str:
    """The operator as a call, with its attributes and short constant operands, and without its tensors."""
    call = program.calls[operator]
    settings = {key: value for key, value in call.arguments.items() if key not in call.inputs}
    return spelling.call(call.name, settings, lambda value: None)


def _place(program: SavedProgram, group: list[FailingSpan], wrong: Sequence[integers.WrongProduct]) -> Place:
    """The place of one cause that shows in several layers. Its details are those of the first."""
    cause = group[0]
    layer, *also = dict.fromkeys(program.steps[each.span[0]].main.layer for each in group)
    operators = _operators(program, cause)
    symptom, *details = _hints(program, cause, operators)
    inexact: list[Hint] = [product.hint for product in wrong]
    causes = (*(inexact or [symptom]), *details)
    place = Place(
        layer,
        layer,
        function=abridged_run([operator.kind for operator in operators]),
        source=f"{program.model.path.name}, {program.numbers(cause.span)}",
        error=cause.gap.error,
        causes=causes,
        fix=hints.fix_for(causes),
        also=tuple(also),
        tensors=places.worst_tensors(cause.gap),
        files=_smallest_model(program, cause),
    )
    return with_faults(place, [*_crashes(program, cause), *(product.fault for product in wrong)])


def _hints(program: SavedProgram, cause: FailingSpan, operators: list[SavedOperator]) -> Iterator[Hint]:
    yield places.symptom(cause.gap)
    model, failed = program.model, cause.gap.failed
    if isinstance(model, Onnx) and failed and failed.status == "unsupported":
        export = loading.direct_export(model, failed.target)
        if export and export.runtime is runtimes.ONNX and model.opset < onnx_files.OLDEST_OPSET:
            yield onnx_files.OpsetTooOld(model.opset)
    if len(cause.span) > 1:
        layers = tuple(dict.fromkeys(operator.layer for operator in operators if operator.layer))
        yield cause.refusal or hints.OperatorsTogether(len(operators), layers)
        yield from passes.curing(program, cause)
    for operator in operators[:_MOST_OPERATORS_SHOWN]:
        yield hints.Reported(spelt(program, operator))


def _smallest_model(program: SavedProgram, cause: FailingSpan) -> dict[str, bytes]:
    """The files of the cause's steps as a model of their own, with inputs, for `locate` to take again."""
    model, inputs = program.model, program.feed(cause.span) or {}
    ballast = any(loading.needs_ballast(outcome.version) for outcome in cause.gap.outcomes)
    with scratch.folder() as folder:
        model.write(
            program.cut(cause.span, inputs)._replace(ballast=ballast), Path(folder, f"model{model.suffix}")
        )
        model_first = sorted(Path(folder).iterdir(), key=lambda file: file.suffix != model.suffix)
        written = {file.name: file.read_bytes() for file in model_first}
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:  # np.savez takes no input named `file`
        for value, x in inputs.items():
            with members.open(f"{model.name(value)}.npy", "w", force_zip64=True) as member:
                np.save(member, x)
    return written | {"inputs.npz": archive.getvalue()}
