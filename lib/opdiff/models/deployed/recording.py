"""A live model's eager run, and the cases that can be made of it."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.case import Case
from ...core.errors import InputError, Unavailable
from ...execution import runner
from ...worker.models import deployed_recording
from ...worker.models.deployed_records import Held, LayerCall, Statement, Transcript
from ...worker.models.kit import kit_for
from ...worker.models.loading import BadModel
from ...worker.models.snapshot import Snapshot
from .. import hosting
from ..request import Request
from . import gaps
from .gaps import Arrays

_WORKS_IN_PLACE = re.compile(r"_\(|\] = | \S+= |inplace=True")


@dataclass(frozen=True, eq=False)
class Recording:
    transcript: Transcript
    folder: Path  # of its tensors
    framework: str
    grad: bool
    evaluated: bool  # the model was put into eval mode once it was built

    def held(self, path: str) -> Held:
        return next(layer for layer in self.transcript.layers if layer.path == path)

    def within(self, path: str) -> list[Held]:
        """That layer, and all below it."""
        return [x for x in self.transcript.layers if not path or f"{x.path}.".startswith(f"{path}.")]

    @cached_property
    def weights(self) -> set[str]:
        return {variable for layer in self.transcript.layers for variable in layer.weights.values()}

    @cached_property
    def precision(self) -> str:
        values = [*self.weights, *self.transcript.calls[0].inputs]
        return gaps.narrowest([self.transcript.dtypes[value] for value in values])

    def arrays(self, variables: Iterable[str]) -> dict[str, np.ndarray]:
        """A bfloat16 is stored as float32."""
        wanted = {name: dtypes.parse(self.transcript.dtypes[name]) for name in variables}
        return {x: np.load(self.folder / f"{x}.npy").astype(dtype, copy=False) for x, dtype in wanted.items()}

    def layer_case(self, call: LayerCall, inputs: Arrays) -> Case:
        """It builds the user's model, and calls that one layer, with the weights that were recorded."""
        *imports, model = self.transcript.building
        root, layers = self.held(call.path), self.within(call.path)
        weights = {
            f"net{layer.access.removeprefix(root.access)}{access}": variable
            for layer in layers
            for access, variable in layer.weights.items()
        }
        mode = ["net.eval()"] if self.evaluated else []
        setup = [*imports, f"net = {model}{root.access}", *mode, *self._loading(weights)]
        picked = ", ".join(f"returned{access}" for access in call.results)
        text = (
            f"net({call.arguments})"
            if [*call.results] == [""]
            else f"returned = net({call.arguments})\n{picked}"
        )
        trainable = (
            ".".join(filter(None, ["net", layer.path.removeprefix(root.path).strip("."), name]))
            for layer in layers
            for name in layer.trainable
        )
        return self._case(setup, text, inputs, weights.values(), trainable)

    def replay_case(self, statements: Sequence[Statement], inputs: Arrays, outputs: Sequence[str]) -> Case:
        """It needs only the framework: it builds the layers anew, and holds the other weights itself."""
        setup, lines, names, weights, trainable = [], [], dict[str, str](), dict[str, str](), []
        for statement in statements:
            path = self.transcript.calls[statement.call].path
            if statement.constructor and path not in names:
                names[path] = name = f"layer{len(names) + 1}"
                setup.append(statement.constructor.replace("{layer}", name))
                weights |= {
                    f"{name}{access}": variable for access, variable in self.held(path).weights.items()
                }
                trainable += [f"{name}.{each}" for each in self.held(path).trainable]
            lines.append(statement.text.replace("{layer}", names.get(path, "{layer}")))
        setup += self._loading(weights)
        text = "\n".join([*lines, ", ".join(outputs)])
        if loose := sorted(self.weights.intersection(x for each in statements for x in each.inputs)):
            setup += [
                f"held = {self.transcript.base_class}()",
                *(f"held.register_buffer({x!r}, {x})" for x in loose),
            ]
            text = re.sub(rf"\b({'|'.join(loose)})\b", r"held.\1", text)
        if len(outputs) == 1:  # its last line need not name the result
            text = re.sub(rf"(?m)^{outputs[0]} = (.*)\n{outputs[0]}\Z", r"\1", text)
        return self._case(setup, text, inputs, [*weights.values(), *loose], trainable)

    def _loading(self, weights: dict[str, str]) -> Iterator[str]:
        for weight, variable in weights.items():
            yield self.transcript.load.format(weight, variable)

    def _case(
        self, setup: list[str], call: str, inputs: Arrays, weights: Iterable[str], trainable: Iterable[str]
    ) -> Case:
        moving = [name for name, x in inputs.items() if gaps.can_nudge(x)]
        if self.grad and _WORKS_IN_PLACE.search("\n".join([*setup, call])):  # which a leaf doesn't allow
            call = "".join(f"{name} = {name}.clone()\n" for name in moving) + call
        return Case(
            {**inputs, **self.arrays(weights)},
            {self.framework: call},
            grad=(*moving, *trainable) if self.grad else (),
            setups={self.framework: "\n".join(setup)} if setup else {},
        )


def record(request: Request, folder: Path, in_full: bool, evaluate: bool = False) -> Recording:
    """On the baseline's build. With `evaluate`, the model is put into eval mode first."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    model, target = request.baseline, request.targets[0].via("eager")
    arguments: dict[str, Any] = {
        "inputs": dict(request.inputs),
        "folder": str(folder),
        "in_full": in_full,
        "evaluate": evaluate,
    }
    if model.builder:
        task = "models.deployed_recording.in_worker"
        reply = runner.ask(
            target, task, request.timeout, builder=model.builder, device=target.device[:3], **arguments
        )
        if reply.status == "skipped":
            raise Unavailable(reply.detail)
        plain = reply.value or f"it does not run on {target}: {reply.detail}"
    else:
        hosting.require_host(model, target)
        kit = kit_for(
            import_module(f"...worker.{target.framework}_adapter", __package__).ADAPTER, target.device
        )
        try:
            with kit.on_device(), Snapshot(kit, model.live, with_values=False).restored_afterwards():
                plain = deployed_recording.transcribe(kit, model.live, **arguments)
        except BadModel as error:
            plain = str(error)
    if isinstance(plain, str):
        raise InputError(f"{model.label}: {plain}")
    layers, calls, statements, *rest = plain  # records leave a worker as lists
    records = [Held(*x) for x in layers], [LayerCall(*x) for x in calls], [Statement(*x) for x in statements]
    return Recording(Transcript(*records, *rest), folder, target.framework, request.grad, evaluate)
