"""`locate` with only the saved files."""

import io
import os
import zipfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core import arrays, dtypes, words
from ...core.errors import InputError, within
from ...execution import scratch
from ...formats.saved import files as saved_files
from ...formats.saved.graph import Cut, SavedModel, SavedOperator
from ...formats.saved.onnx import Onnx
from ...worker.tracing import spelling
from ..request.given import Request
from ..result.located import Located, Place, abridged
from . import draws, files, loading, passes, places, search
from .cuts import SavedProgram
from .probes import PartGap
from .program import Bench
from .search import FailingSpan


@dataclass(frozen=True, eq=False, repr=False)
class _WithModels(Located):
    originals: Sequence[str] = ()  # the user's files

    def write(self, folder: str | os.PathLike[str]) -> Located:
        by_folder = self._by_folder(Path(folder))
        for file in (Path(folder, name, each) for name, x in by_folder.items() for each in x.files):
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
        program = SavedProgram(bench, model, _bound(model, request.inputs))
        whole = program.verdict()
        _require_readable(program, whole)
        if not loading.direct_export(model, bench.targets[1]):
            whole = places.unless_refused(whole, bench)
        is_searched = whole.diverges or program.may_hide_a_cause(program.whole, whole)
        causes = sorted(search.causes(program) if is_searched else (), key=lambda cause: cause.span)
        real = [cause for cause in causes if cause.gap.diverges and program.matters(cause.span, cause.gap)]
    notes = [draws.NOTE] if program.drawing else []
    notes += [search.excuse(program, cause) for cause in causes if cause not in real]
    firsts = {_key(program, cause): cause for cause in reversed(real)}
    found = places.merged(
        (key, _place(program, cause, in_full=firsts[key] is cause))
        for cause in real
        for key in [_key(program, cause)]
    )
    faults = (fault for cause in real for fault in places.crashes(cause.gap))
    kinds = {step.main.layer: step.kind for step in program.steps}
    located = places.located(request, bench, whole, kinds, found, faults, notes)
    return _WithModels(**vars(located), originals=[os.path.realpath(file) for file in model.files])


def _bound(model: SavedModel, given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """By name where the model has those names, and else in order."""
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
        if not model.inputs[value].admits(x.dtype.name, x.shape):
            found = f"{x.dtype}{list(x.shape)}"
            raise InputError(f"its input {model.name(value)} is {model.inputs[value]}, and got {found}")
    return inputs


def _require_readable(program: SavedProgram, whole: PartGap) -> None:
    """A target cannot read the format if it fails without any operator, or alike on different ones."""
    model, failed = program.model, [each for each in whole.outcomes if each.status not in ("ok", "skipped")]
    loading.require_readable(model, whole.outcomes)
    first = dict(list((program.feed(program.all) or {}).items())[:1])
    for target in (each.target for each in failed if first and isinstance(model, Onnx)):
        tried = files.run(model, Cut([], first, [*first], first), first, target, program.bench.timeout)
        if not tried.ok:
            raise InputError(f"{target} cannot read {model.format}: {tried.detail}")
    by_kind = {step.kind: position for position, step in reversed(list(enumerate(program.steps)))}
    unlike = sorted(by_kind.values())[:3]
    if len(failed) == 1 and len(unlike) == 3 and all(program.probe((x,)).is_like(whole) for x in unlike):
        raise InputError(f"{failed[0].target} cannot read {model.format}: {whole.detail}")
    if len(failed) == 2:
        raise InputError(f"it runs on neither target; {places.symptom(whole)}")


def _key(program: SavedProgram, cause: FailingSpan) -> Hashable:
    spelt = (_spelt(program, program.steps[position].main) for position in cause.span)
    return *spelt, cause.gap.kind


def _spelt(program: SavedProgram, operator: SavedOperator) -> str:
    """With its attributes and its short constant operands, and without its tensors."""
    call = program.calls[operator]
    settings = {key: value for key, value in call.arguments.items() if key not in call.inputs}
    return spelling.call(call.name, settings, lambda value: None)


def _place(program: SavedProgram, cause: FailingSpan, in_full: bool) -> Place:
    operators = [program.steps[position].main for position in cause.span]
    layer = operators[-1].layer if len(operators) == 1 else operators[0].layer
    kinds = [operator.kind for operator in operators]
    if not in_full:
        return Place(layer, layer)
    return Place(
        layer,
        layer,
        function=" + ".join(kinds if len(kinds) < 9 else [*kinds[:3], "…", *kinds[-3:]]),
        source=f"{program.model.path.name}, {program.numbers(cause.span)}",
        error=cause.gap.error,
        hints=tuple(_hints(program, cause, operators)),
        tensors=places.worst_tensors(cause.gap),
        files=_smallest_model(program, cause),
    )


def _hints(program: SavedProgram, cause: FailingSpan, operators: list[SavedOperator]) -> Iterator[str]:
    yield places.symptom(cause.gap)
    if len(operators) > 1:
        layers = abridged([*dict.fromkeys(operator.layer for operator in operators if operator.layer)])
        yield cause.refusal or f"only these {len(operators)} operators together show it, in {layers}"
        yield from passes.curing(program, cause)
    yield from (_spelt(program, operator) for operator in operators[:6])


def _smallest_model(program: SavedProgram, cause: FailingSpan) -> dict[str, bytes]:
    """With its inputs, so that `locate` takes the folder as it is."""
    model, inputs = program.model, program.feed(cause.span) or {}
    ballast = any(loading.needs_ballast(outcome.version) for outcome in cause.gap.outcomes)
    with scratch.folder() as folder:
        model.write(
            program.cut(cause.span, inputs)._replace(ballast=ballast), Path(folder, f"model{model.suffix}")
        )
        written = {
            file.name: file.read_bytes()
            for file in sorted(Path(folder).iterdir(), key=lambda x: x.suffix != model.suffix)
        }
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:  # np.savez takes no input named `file`
        for value, x in inputs.items():
            with members.open(f"{model.name(value)}.npy", "w", force_zip64=True) as member:
                np.save(member, x)
    return written | {"inputs.npz": archive.getvalue()}
