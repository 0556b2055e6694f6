"""Run a model eagerly, and write its calls down as source text, so that any run of them can be exported."""

from __future__ import annotations

import inspect
import os
import re
import weakref
from contextlib import suppress
from functools import partial
from typing import Any, Callable

import numpy as np

from .. import failures
from ..adapter import Adapter
from ..job import Job
from . import loading, results, untouched
from .deployed_records import Held, LayerCall, Statement, Transcript
from .deployed_spelling import Speller, Unspellable, is_assignment, member, tensors_in
from .kit import Kit, kit_for
from .record import Store
from .subject import Subject
from .tasks import answered
from .tracing import Tracer

_HAS_TWO_MODES = re.compile(r"Dropout|BatchNorm|RReLU")


def in_worker(adapter: Adapter, job: Job, builder: list, device: str, **arguments: Any) -> dict:
    adapter.begin(job)
    kit, spec = kit_for(adapter, device), loading.Builder(*builder)
    try:
        answer = on_model(kit, loading.build(kit, spec), **arguments)
    except loading.BadModel as error:
        return {"bad": str(error)}
    if "transcript" in answer:
        answer["transcript"] = answer["transcript"]._replace(building=_building(kit, spec))
    return answer


def on_model(kit: Kit, model: Any, inputs: dict, folder: str, in_full: bool, evaluate: bool) -> dict:
    """Unless `in_full`, only the model's own call is written down. Afterwards the model is as it was."""
    store = Store(folder)
    make = partial(Subject, kit, model, inputs, store)
    return answered(make, store, lambda subject: {"transcript": _transcribe(subject, in_full, evaluate)})


def _transcribe(subject: Subject, in_full: bool, evaluate: bool) -> Transcript:
    kit, scribe = subject.kit, _Scribe(subject, in_full)
    declared = set(untouched.inventory(subject).declared)
    try:
        with subject.running(observer=scribe.observe, handler=scribe.handle if in_full else None) as call:
            if evaluate:
                subject.model.eval()
            layers = scribe.list_layers()
            returned = call()
            accesses = {id(tensor): access for access, tensor in tensors_in(kit, returned)}
            outputs = {key: accesses.get(id(x)) for key, x in results.flattened(kit, returned).items()}
            held = subject.held().items()
            changed = [name for name, x in held if name in declared and subject.snapshot.has_other_values(x)]
    except (Exception, SystemExit) as error:
        if failures.is_own(error):
            raise
        raise loading.BadModel(f"it raises on these inputs: {loading.describe(kit, error)}") from None
    if not scribe.calls[0].results:
        raise loading.BadModel("it returns no tensor")
    about = (), kit.base_class, kit.spelling.load
    return Transcript(layers, scribe.calls, scribe.statements, scribe.stored, *about, outputs, changed)


class _Scribe(Tracer):
    def __init__(self, subject: Subject, in_full: bool) -> None:
        self._open: list = []  # the calls that have not returned
        super().__init__(subject, {}, lambda: self._open[-1])
        self.in_full = in_full
        self.calls: list = []
        self.statements: list = []
        self.stored: dict = {}
        self._names: dict = {}  # by a tensor's identity, with a weak reference to it

    def list_layers(self) -> list:
        layers, access, listed = self.subject.layers, {"": ""}, []
        for path, layer in layers.items():
            if path:
                parent, _, name = path.rpartition(".")
                access[path] = access[parent] + member(layers[parent], name)
            described, own = self.subject.described[path], self.kit.weights(layer)
            weights = {member(layer, name): self._known(x, "w") for name, x in own.items()}
            trainable = [name for name, value in described.weights.items() if value.tracked]
            is_training = bool(layer.training and _HAS_TWO_MODES.search(described.kind))
            details = bool(described.constructor), is_training, self._source_of(layer)
            listed.append(Held(path, described.kind, access[path], weights, trainable, *details))
        return listed

    def observe(self, path: str, proceed: Callable[[dict], Any], given: dict) -> Any:
        if self._open and not self.listening:
            return proceed(given)
        args = tuple(x for name, x in given.items() if name.isdigit())
        kwargs = {name: x for name, x in given.items() if not name.isdigit()}
        number, start, parent = len(self.calls), len(self.statements), (self._open or [None])[-1]
        with self.listen(False):
            (speller, inputs), obstacle, twin = self._speller(), "", None
            try:
                arguments = speller.arguments(args, kwargs)
                twin = self._twin(path, args, kwargs) if self.in_full else None
            except Unspellable as error:
                arguments, obstacle = "", str(error)
            self.calls.append(LayerCall(path, parent, arguments, inputs, {}, start, start, "it raises"))
            self._open.append(number)
            try:
                with self.listen(self.in_full and not twin):
                    result = proceed(given)
            finally:
                self._open.pop()
            if twin and self._bytes(twin[1]) == self._bytes(result):
                text, outputs = self._assigning(f"{{layer}}({arguments})", result)
                kind = self.subject.described[path].kind
                self.statements.append(Statement(kind, text, inputs, outputs, number, "", twin[0]))
            elif twin:
                self._forget(result)
            made = {access: self._known(y) for access, y in tensors_in(self.kit, result)}
        obstacle = obstacle or ("" if made and inputs else "it takes or returns no tensor")
        self.calls[number] = self.calls[number]._replace(
            results=made, stop=len(self.statements), obstacle=obstacle
        )
        return result

    def handle(self, call: Any) -> Any:
        if not self.listening:
            return call.run()
        with self.listen(False):
            speller, inputs = self._speller()
            try:
                text = speller.function(call.name, call.args, call.kwargs)
            except Unspellable:  # what it returns then counts as an input of the later calls
                self._forget(result := call.run())
                return result
            result = call.run()
            if is_assignment(call.name):
                alias, outputs = self._assigning(inputs[0], call.args[0])
                text = f"{text}\n{alias}"
            else:
                text, outputs = self._assigning(text, result)
            if outputs:
                where = self.subject.caller()
                self.statements.append(Statement(call.name, text, inputs, outputs, self._open[-1], where))
        return result

    def _twin(self, path: str, args: tuple, kwargs: dict) -> tuple[str, Any] | None:
        """The text that builds one of the framework's own layers anew, and what the new one returns."""
        kit, layer, described = self.kit, self.subject.layers[path], self.subject.described[path]
        if not (described.constructor and described.is_leaf):
            return None
        with suppress(Exception):
            given = {key: x for key, x in described.settings.items() if x != described.defaults.get(key, ...)}
            twin, weights = type(layer)(**given), kit.weights(layer)
            kit.place(twin)
            for name, x in kit.weights(twin).items():
                kit.overwrite(x, kit.array(weights.pop(name)))
            text = f"{{layer}} = {described.constructor}({Speller(kit, str).arguments((), given)})"
            if not layer.training:
                twin.eval()
                text += "\n{layer}.eval()"
            copies = [x.clone() if kit.is_tensor(x) else x for x in args]  # it may work in place
            return None if weights else (text, twin(*copies, **kwargs))
        return None

    def _bytes(self, result: Any) -> list:
        return [self.kit.array(y).tobytes() for _, y in tensors_in(self.kit, result)]

    def _assigning(self, expression: str, result: Any) -> tuple[str, list]:
        made = {access: self._new(y) for access, y in tensors_in(self.kit, result)}
        if "" in made:
            return f"{made['']} = {expression}", [made[""]]
        lines = [f"{name} = returned{access}" for access, name in made.items()]
        return "\n".join([f"returned = {expression}", *lines]), [*made.values()]

    def _speller(self) -> tuple[Speller, list]:
        """With the list that it fills with the variables that it spells."""
        read: list = []

        def variable(tensor: Any) -> str:
            if (name := self._known(tensor)) not in read:
                read.append(name)
            return name

        return Speller(self.kit, variable), read

    def _known(self, tensor: Any, prefix: str = "x") -> str:
        reference, name = self._names.get(id(tensor), (lambda: None, ""))
        return name if reference() is tensor else self._new(tensor, prefix)

    def _new(self, tensor: Any, prefix: str = "x") -> str:
        """A tensor that was changed in place gets a new variable too."""
        name = f"{prefix}{len(self.stored) + 1}"
        with self.subject.store.creating(f"{name}.npy") as file:
            np.save(file, self.kit.array(tensor))
        self.stored[name] = self.kit.dtype(tensor)
        self._names[id(tensor)] = weakref.ref(tensor), name
        return name

    def _forget(self, result: Any) -> None:
        for _, tensor in tensors_in(self.kit, result):
            self._names.pop(id(tensor), None)

    def _source_of(self, layer: Any) -> str:
        code = getattr(inspect.unwrap(type(layer).forward), "__code__", None)
        is_users = code and loading.is_outside(self.kit, code.co_filename)
        return loading.source(code.co_filename, code.co_firstlineno) if code and is_users else ""


def _building(kit: Kit, builder: loading.Builder) -> list:
    folder, module = os.path.split(os.path.splitext(builder.file)[0])
    folders = [folder]
    while builder.file and os.path.exists(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        folders, module = [folders[0], folder], f"{package}.{module}"
    lines = ["import importlib, sys", f"sys.path[:0] = {folders!r}"] if builder.file else ["import importlib"]
    found = f"importlib.import_module({builder.module or module!r}).{builder.name}"
    scope: dict = {}
    exec("\n".join(lines), scope)
    return [*lines, found if kit.is_layer(eval(found, scope)) else f"{found}({builder.arguments})"]
