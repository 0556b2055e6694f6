"""A model that is rebuilt from one recorded call, so that `locate` can search it like any other.

It has the recorded layers, under their paths and with their weights. Each layer makes the calls that its
original made. None of the program's own code is in it.
"""

from __future__ import annotations

import importlib
from collections import defaultdict
from typing import Any, Iterable

from .. import nested
from ..adapters.base import Adapter
from ..failures import Unsupported
from ..models.search.layouts import Layout
from ..tracing import layers, spelling
from ..tracing.trace import FunctionCall, Layer, Tensor, Trace, Values
from .dropouts import without_dropout
from .player import Player
from .reading import RecordingFile


def model(
    path: str, position: int, inputs: dict, outputs: dict, layouts: dict | None = None, drops: bool = True
) -> Any:
    """The builder, for the call at that position of the recording.

    `inputs` and `outputs` have the call's own keys, by the names that the model is to have for them. An input
    that is not among them keeps its recorded values. `layouts` turn an input into the call's own layout.
    Unless it `drops`, its dropouts are off.
    """
    file = RecordingFile(path)
    framework = file.call(position).origin.framework
    adapter = importlib.import_module(f"..adapters.{framework}", __package__).ADAPTER()
    return RebuiltModel(adapter, file, position, inputs, outputs, layouts or {}, drops=drops).layers[""]


class RebuiltModel:
    def __init__(
        self,
        adapter: Adapter,
        file: RecordingFile,
        position: int,
        inputs: dict,
        outputs: dict,
        layouts: dict,
        values: Values | None = None,
        drops: bool = True,
    ) -> None:
        """`values` take the place of the recorded ones."""
        self.adapter, self.call = adapter, file.call(position)
        self.inputs, self.outputs, self.layouts = inputs, outputs, layouts
        assert self.call.trace
        self.trace = trace = self.call.trace if drops else without_dropout(self.call.trace)
        self.player = Player(adapter, trace, values or file)
        # Autocast is not among a call's arguments, so it is undone, with the casts that followed from it.
        self._least_dtype = self.player.least_dtype = (
            "float32" if "autocast" in self.call.origin.settings else ""
        )
        self.tensors: dict[int, Any] = {}  # of the current run, by their recorded numbers
        self.keeps_draws = False  # take the recorded draws, and make no new ones
        self._weights: dict[int, Any] = {}
        self._children = defaultdict(list)
        for child, call in enumerate(trace.layer_calls):
            self._children[call.parent].append(child)
        self._position, self._line = 0, ""  # the layer call and the recorded line that are running
        self._lives = _lives(trace, self.call.outputs.values())
        self._whole = {call.layer for call in trace.function_calls if call.layer is not None}
        self.layers: dict[str, Any] = {}
        for layer in trace.layers.values():
            self._add(layer)
        vars(self.layers[""])[layers.RECORDED_LINE] = lambda: self._line

    def _add(self, recorded: Layer) -> None:
        adapter, path = self.adapter, recorded.path
        if path in self._whole:
            layer = self.player.built(recorded)
            held = adapter.weights(layer)
            self._weights.update(
                {x.number: held[name] for name, x in recorded.weights.items() if name in held}
            )
            if not path:
                self._kernel = layer.forward
                vars(layer)["forward"] = self._forward
        else:
            forward = self._forward_of_layer if path else self._forward
            layer = type(recorded.kind, (adapter.layer_class,), {"forward": staticmethod(forward)})()
            layer.training = recorded.training
            vars(layer)[layers.RECORDED] = recorded
            for name, weight in recorded.weights.items():
                is_parameter = name in recorded.parameters
                if weight.number not in self._weights:
                    tensor = self.player.constant(weight)
                    self._weights[weight.number] = (
                        adapter.as_parameter(tensor, weight.needs_gradient) if is_parameter else tensor
                    )
                (layer._parameters if is_parameter else layer._buffers)[name] = self._weights[weight.number]
        self.layers[path] = layer
        if path:
            parent, _, name = path.rpartition(".")
            adapter.add_layer(self.layers[parent], name, layer)

    def _forward(self, **given: Any) -> dict:
        is_wide = str(self.adapter.package.get_default_dtype()).endswith("64")
        self.player.least_dtype = "float64" if is_wide else self._least_dtype
        self.tensors, self._position = dict(self._weights), 0
        for name, key in self.inputs.items():
            recorded, x = self.call.inputs[key], given[name]
            if name in self.layouts:
                layout = Layout(*self.layouts[name])
                x = self.adapter.permuted(x.reshape(layout.split), list(layout.axes)).reshape(layout.shape)
            self.tensors[recorded.number] = self.adapter.cast(x, self.player.widened(recorded.dtype))
        self._play(0)
        for path, after in self.trace.state.items():  # a buffer that was assigned to, and not written into
            owner, _, name = path.rpartition(".")
            if after.number in self.tensors and name in self.layers[owner]._buffers:
                self.layers[owner]._buffers[name] = self.tensors[after.number]
        outputs = {name: self._tensor(self.call.outputs[key]) for name, key in self.outputs.items()}
        self.tensors = {}
        return outputs

    def _forward_of_layer(self, *args: Any, **kwargs: Any) -> Any:
        """A search may hand a layer other tensors than its caller did. Those count only inside it."""
        call = self.trace.layer_calls[self._position]
        given = nested.find(spelling.numbered(args, kwargs), self.adapter.is_tensor)
        taken = {x.number: given[key] for key, x in call.inputs.items() if key in given}
        before = {number: self.tensors[number] for number in taken if number in self.tensors}
        self.tensors.update(taken)
        self._play(self._position)
        made = {key: self._tensor(y) for key, y in call.outputs.items()}
        self.tensors.update(before)
        slots = nested.find(call.result, lambda each: isinstance(each, spelling.Slot))
        return self.player.filled(call.result, made.__getitem__) if slots.keys() == made.keys() else made

    def _play(self, position: int) -> None:
        call = self.trace.layer_calls[position]
        step, layer = call.start, self.layers[call.path]
        is_switched = self.trace.layers[call.path].training and not layer.training
        for child in [*self._children[position], None]:
            stop = call.stop if child is None else self.trace.layer_calls[child].start
            for function in self.trace.function_calls[step:stop]:
                self._run(function.for_inference() if is_switched else function)
            if child is not None:
                self._call_layer(child)
                step = self.trace.layer_calls[child].stop
            self._free(call.start, call.stop if child is None else step)
        self._position = position

    def _free(self, start: int, stop: int) -> None:
        """Let go of what was made and last used between these steps. A search may run a layer twice, so
        what the layer reads from outside must stay.
        """
        for number in [each for each in self.tensors if each in self._lives]:
            made, last_used = self._lives[number]
            if start <= made and last_used < stop:
                del self.tensors[number]

    def _call_layer(self, position: int) -> None:
        call = self.trace.layer_calls[position]
        if call.stop < call.start:
            raise Unsupported(f"the layer {call.path} raised, and the program went on")
        arguments = self.player.filled(call.arguments, lambda key: self._tensor(call.inputs[key]))
        args, kwargs = spelling.unnumbered(arguments)
        self._position, self._line = position, call.source
        made = nested.find(self.layers[call.path](*args, **kwargs), self.adapter.is_tensor)
        self.tensors.update({y.number: made[key] for key, y in call.outputs.items() if key in made})

    def _run(self, call: FunctionCall) -> None:
        self._line = call.source
        if self.keeps_draws and spelling.draws(call.name):
            made = self._as_drawn(call)
        elif self.player.can_run(call) or not all(y.file for y in call.outputs):
            made = self.player.run(call, self._tensor, self._kernel if call.layer == "" else None)
        else:
            made = [self.player.constant(y) for y in call.outputs]
        self.tensors.update({y.number: x for y, x in zip(call.outputs, made)})

    def _as_drawn(self, call: FunctionCall) -> list:
        """A dropout multiplies by its recorded mask, so that a gradient passes it."""
        if "dropout" not in call.name or "alpha" in call.name:
            return [self.player.constant(y) for y in call.outputs]
        x, values = next(iter(call.inputs.values())), self.player.values
        before, after = values[x].astype(float), values[call.outputs[0]].astype(float)
        is_kept = after != 0
        scale = (after[is_kept] / before[is_kept]).mean() if is_kept.any() else 1.0
        tensor = self._tensor(x)
        return [
            tensor * self.adapter.tensor_of(scale * (is_kept | (before == 0)), self.adapter.dtype(tensor))
        ]

    def _tensor(self, recorded: Tensor) -> Any:
        if recorded.number not in self.tensors:
            if recorded.number < 0:  # it was no tensor, but a number or an array
                return self.player.constant(recorded)
            self.tensors[recorded.number] = self.player.constant(recorded)
        return self.tensors[recorded.number]


def _lives(trace: Trace, results: Iterable[Tensor]) -> dict[int, tuple[int, int]]:
    """For each tensor that a function makes, the positions of that call and of the last one that needs it."""
    calls = list(enumerate(trace.function_calls))
    lives = {y.number: (position, position) for position, call in calls for y in call.outputs}
    uses = [(x, position) for position, call in calls for x in call.inputs.values()]
    uses += [(x, call.start) for call in trace.layer_calls for x in call.inputs.values()]
    uses += [(y, call.stop) for call in trace.layer_calls for y in call.outputs.values()]
    uses += [(y, len(calls)) for y in (*results, *trace.state.values())]
    for tensor, position in uses:
        if tensor.number in lives:
            made, last_used = lives[tensor.number]
            lives[tensor.number] = made, max(last_used, position)
    return lives
