"""A live model's eager run, and the cases that can be made of it."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.case import Case
from ...core.errors import InputError, OwnFailure, Unavailable
from ...execution import runner, scratch
from ...worker.measure import can_nudge, limits
from ...worker.models import deployed_recording, values
from ...worker.models.deployed_records import Held, LayerCall, Statement, Transcript
from ...worker.models.results import is_left_out
from .. import hosting, pairs
from ..request import InputsRejected, Request
from . import draws
from .probes import Arrays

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
        return limits.narrowest([self.transcript.dtypes[value] for value in values])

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
        drawn = self.draws(call)
        setup = [*imports, f"net = {model}{root.access}", *mode, *self._loading(weights), *_giving(drawn)]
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
        held = [*weights.values(), *(statement.outputs[0] for statement in drawn)]
        return self._case(setup, text, inputs, held, trainable)

    def draws(self, call: LayerCall) -> list[Statement]:
        """The statements of that call which draw random numbers."""
        return [
            each for each in self.transcript.statements[call.start : call.stop] if draws.is_drawn(each.kind)
        ]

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
        moving = [name for name, x in inputs.items() if can_nudge(x)]
        if self.grad and _WORKS_IN_PLACE.search("\n".join([*setup, call])):  # which a leaf doesn't allow
            call = "".join(f"{name} = {name}.clone()\n" for name in moving) + call
        return Case(
            {**inputs, **self.arrays(weights)},
            {self.framework: call},
            grad=(*moving, *trainable) if self.grad else (),
            setups={self.framework: "\n".join(setup)} if setup else {},
        )


def _giving(drawn: Sequence[Statement]) -> Iterator[str]:
    """Statements that make each of these functions return what it drew in the recorded run, in turn."""
    for number, function in enumerate(dict.fromkeys(statement.kind for statement in drawn)):
        variables = [statement.outputs[0] for statement in drawn if statement.kind == function]
        yield from (f"net.register_buffer('drawn_{each}', {each})" for each in variables)
        yield f"turns_{number} = {[f'drawn_{each}' for each in variables]!r}"
        yield f"def draw_{number}(*args, **kwargs):"
        yield f"    turns_{number}.append(turns_{number}.pop(0))"
        yield f"    drawn = getattr(net, turns_{number}[-1])"
        yield "    return args[0].copy_(drawn)" if function.endswith("_") else "    return drawn.clone()"
        yield f"{function} = draw_{number}"


def record(request: Request, folder: Path, in_full: bool, evaluate: bool = False) -> Recording:
    """On the baseline's build. With `evaluate`, the model is put into eval mode first."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    model, target = request.baseline, request.targets[0].via("eager")
    arguments: dict[str, Any] = {
        "inputs": values.packed(dict(request.inputs)),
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
        answer = reply.value or {"bad": f"it does not run on {target}: {reply.detail}"}
    else:
        hosting.require_host(model, target)
        with hosting.borrowed(model, target) as kit:
            answer = deployed_recording.on_model(kit, model.live, **arguments)
    if "bad" in answer:
        raise InputsRejected(f"{model.label}: {answer['bad']}")
    if "full" in answer:
        raise scratch.full(answer["full"])
    if "failed" in answer:
        raise OwnFailure(f"while it ran {model.label}, in {folder}: {answer['failed']}")
    layers, calls, statements, *rest = answer["transcript"]  # records leave a worker as lists
    records = [Held(*x) for x in layers], [LayerCall(*x) for x in calls], [Statement(*x) for x in statements]
    transcript = _without_left_out(Transcript(*records, *rest), request.pairs)
    return Recording(transcript, folder, target.framework, request.grad, evaluate)


def _without_left_out(transcript: Transcript, given: Mapping[str, str]) -> Transcript:
    names = pairs.Names((), transcript.outputs, transcript.changed)
    chosen = pairs.sorted_out(given, names, names)
    outputs = {key: x for key, x in transcript.outputs.items() if not is_left_out(key, chosen.outputs)}
    root, *others = transcript.calls
    root = root._replace(
        results={access: x for access, x in root.results.items() if access in outputs.values()}
    )
    if not root.results:
        raise InputError("the model returns no tensor that could be compared")
    changed = [path for path in transcript.changed if path not in chosen.left_out]
    return transcript._replace(calls=[root, *others], outputs=outputs, changed=changed)
