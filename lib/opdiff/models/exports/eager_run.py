"""A live model's eager run, and the cases that are cut out of its trace."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ... import backends
from ...core.case import Case
from ...core.errors import InputError, OwnFailure, Unavailable
from ...execution import runner, scratch
from ...traces import slices
from ...traces.inputs import array_of
from ...traces.slices import Slice
from ...worker import nested
from ...worker.measure import can_nudge, limits
from ...worker.models.exports import eager_run as in_framework
from ...worker.models.running.results import is_left_out
from ...worker.packing import packed
from ...worker.tracing.spelling import Slot
from ...worker.tracing.store import Store
from ...worker.tracing.trace import FunctionCall, LayerCall, Tensor, Trace
from ..request import pairs
from ..request.given import InputsRejected, Request
from ..verdict import hosting
from . import draws
from .probes import Arrays


@dataclass(frozen=True, eq=False)
class EagerRun:
    """Each tensor of its trace is a variable, named by its number."""

    trace: Trace
    store: Store
    grad: bool
    evaluated: bool  # the model was put into eval mode once it was built
    other_results: Sequence[str]  # the keys of what the model returns beside tensors
    traced: "EagerRun | None" = (
        None  # the run on the inputs that the model is exported at, if those are others
    )

    @cached_property
    def weights(self) -> set[str]:
        return set(self.variables(self.trace.weights_within("").values()))

    @cached_property
    def precision(self) -> str:
        tensors = [*self.trace.weights_within("").values(), *self.trace.layer_calls[0].inputs.values()]
        return limits.narrowest([tensor.dtype for tensor in tensors])

    def variable(self, tensor: Tensor) -> str:
        return f"{'w' if tensor.number in self._weight_numbers else 'x'}{tensor.number + 1}"

    def variables(self, tensors: Iterable[Tensor]) -> list[str]:
        """Each once."""
        return list(dict.fromkeys(map(self.variable, tensors)))

    def arrays(self, variables: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: array_of(self.store, self._tensors[name]) for name in variables}

    def calls_of(self, call: LayerCall) -> dict[int, FunctionCall]:
        """Its function calls, with its children's, by position.

        One that cannot be written down is left out, so what it returns counts as an input of the later ones.
        """
        return {n: self._writable[n] for n in range(call.start, call.stop) if n in self._writable}

    def traced_call(self, position: int) -> LayerCall | None:
        """That layer call in the run that is exported, if only its tensors' sizes and values differ."""
        call = self.trace.layer_calls[position]
        twin = self.traced and self.traced._calls_by_key.get(call.key)
        if not twin or twin.arguments != call.arguments:
            return None
        kinds = ([(x.dtype, len(x.shape)) for x in each.inputs.values()] for each in (call, twin))
        return twin if next(kinds) == next(kinds) else None

    def kind(self, call: FunctionCall) -> str:
        """A function's name, or a layer's class."""
        return call.name if call.layer is None else self.trace.layers[call.layer].kind

    def layer_case(self, position: int, inputs: Arrays) -> Case:
        """It builds the user's model, and makes that one call of a layer, with the weights of this run."""
        call, whole = self.trace.layer_calls[position], self.trace.as_one_call(position)
        drawn = [each for each in self.calls_of(call).values() if draws.is_drawn(each.name)]
        # A list or a tuple is returned as it is, so that an export that makes it longer is seen to.
        results = () if _is_only_its_outputs(call) else whole.outputs
        setup = [*(["net.eval()"] if self.evaluated else []), *self._giving(drawn)]
        part = Slice(self.trace, [whole], self._given, self._weight, results, from_model=True, setup=setup)
        case = self._case(part, inputs, [each.outputs[0] for each in drawn])
        if not self.traced or not (twin := self.traced_call(position)):
            return case
        pairs = ((x, twin.inputs[key]) for key, x in call.inputs.items() if x.file != twin.inputs[key].file)
        traced = {self.variable(x): array_of(self.traced.store, other) for x, other in pairs}
        return replace(case, trace_inputs=traced)

    def replay_case(self, calls: Sequence[FunctionCall], inputs: Arrays, outputs: Sequence[str]) -> Case:
        """It needs only the framework: it builds the layers anew, and holds the other weights itself."""
        loose = {self.variable(x): x for call in calls for x in call.inputs.values()}
        loose = {name: x for name, x in loose.items() if name in self.weights}
        setup = [f"held.register_buffer({name!r}, {name})" for name in sorted(loose)]
        if loose:
            setup.insert(0, f"held = {backends.framework(self.trace.framework).idioms.layer_class}()")

        def given(call: FunctionCall, key: str) -> str:
            name = self._given(call, key)
            return f"held.{name}" if name in loose else name

        results = [self._tensors[name] for name in outputs]
        return self._case(
            Slice(self.trace, calls, given, self._weight, results, setup=setup), inputs, loose.values()
        )

    def _case(self, part: Slice, inputs: Arrays, held: Iterable[Tensor]) -> Case:
        """`held` are the tensors that its setup reads, beside the weights of its layers."""
        weights = {
            f"{variable}.{name}": weight
            for path, variable in slices.layer_variables(part.calls).items()
            for name, weight in self.trace.weights_within(path).items()
        }
        case = slices.case_of([part], {**inputs, **self.arrays(self.variables([*weights.values(), *held]))})
        if not self.grad:
            return case
        moving = [name for name, x in inputs.items() if can_nudge(x)]
        return replace(case, grad=(*moving, *(name for name, x in weights.items() if x.needs_gradient)))

    def _given(self, call: FunctionCall, key: str) -> str:
        return self.variable(call.inputs[key])

    def _weight(self, weight: Tensor, name: str) -> str:
        return self.variable(weight)

    def _giving(self, drawn: Sequence[FunctionCall]) -> Iterator[str]:
        """Statements that make each of these functions return what it drew in this run, in turn."""
        for number, function in enumerate(dict.fromkeys(call.name for call in drawn)):
            calls = [call for call in drawn if call.name == function]
            variables = [self.variable(call.outputs[0]) for call in calls]
            yield from (f"net.register_buffer('drawn_{each}', {each})" for each in variables)
            yield f"turns_{number} = {[f'drawn_{each}' for each in variables]!r}"
            yield f"def draw_{number}(*args, **kwargs):"
            yield f"    turns_{number}.append(turns_{number}.pop(0))"
            yield f"    drawn = getattr(net, turns_{number}[-1])"
            yield "    return args[0].copy_(drawn)" if calls[0].in_place else "    return drawn.clone()"
            yield f"{function} = draw_{number}"

    @cached_property
    def _calls_by_key(self) -> dict[tuple[str, int], LayerCall]:
        return {call.key: call for call in self.trace.layer_calls}

    @cached_property
    def _weight_numbers(self) -> set[int]:
        return {weight.number for weight in self.trace.weights_within("").values()}

    @cached_property
    def _writable(self) -> dict[int, FunctionCall]:
        return {
            n: call for n, call in enumerate(self.trace.function_calls) if not slices.obstacle(call.arguments)
        }

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        trace = self.trace
        found = [x for call in trace.function_calls for x in (*call.inputs.values(), *call.outputs)]
        found += [x for call in trace.layer_calls for x in (*call.inputs.values(), *call.outputs.values())]
        return {self.variable(x): x for x in (*found, *trace.weights_within("").values())}


def _is_only_its_outputs(call: LayerCall) -> bool:
    """Whether it returned lists and tuples of tensors, none of which the user has left out."""

    def items(value: Any) -> nested.Parts:
        return list(enumerate(value)) if type(value) in (list, tuple) else None

    return [leaf for _, leaf in nested.walk(call.result, items)] == [Slot(key) for key in call.outputs]


def run(request: Request, folder: Path, in_full: bool, evaluate: bool = False) -> EagerRun:
    """On the baseline's build. With `evaluate`, the model is put into eval mode first."""
    if request.trace_inputs:
        eager = run(replace(request, trace_inputs={}), folder, in_full, evaluate)
        at_export = replace(request, inputs={**request.inputs, **request.trace_inputs}, trace_inputs={})
        try:
            return replace(eager, traced=run(at_export, folder, in_full, evaluate))
        except InputsRejected as rejection:
            raise InputError(f"trace inputs: {rejection}") from None
    store = Store(tempfile.mkdtemp(dir=folder))
    model, target = request.baseline, request.targets[0].via("eager")
    arguments: dict[str, Any] = {
        "inputs": packed(dict(request.inputs)),
        "folder": store.folder,
        "in_full": in_full,
        "evaluate": evaluate,
    }
    if model.builder:
        task = "models.exports.eager_run.in_worker"
        reply = runner.ask(target, task, request.timeout, builder=model.builder, **arguments)
        if reply.status == "skipped":
            raise Unavailable(reply.detail)
        answer = reply.value or {"bad": f"it does not run on {target}: {reply.detail}"}
    else:
        hosting.require_host(model, target)
        with hosting.borrowed(model, target) as adapter:
            answer = in_framework.on_model(adapter, model.live, **arguments)
    if "bad" in answer:
        raise InputsRejected(f"{model.label}: {answer['bad']}")
    if "full" in answer:
        raise scratch.full(answer["full"])
    if "failed" in answer:
        raise OwnFailure(f"while it ran {model.label}, in {store.folder}: {answer['failed']}")
    trace, keys = _without_left_out(store.read("trace"), answer["keys"], request.pairs)
    others = [key for key in keys if key not in trace.layer_calls[0].outputs]
    return EagerRun(trace, store, request.grad, evaluate, others)


def _without_left_out(trace: Trace, keys: Sequence[str], given: Mapping[str, str]) -> tuple[Trace, list[str]]:
    """The trace and the keys of the model's results, without those that the user's pairs leave out."""
    names = pairs.Names((), keys, trace.state)
    chosen = pairs.sorted_out(given, names, names)
    kept = [key for key in keys if not is_left_out(key, chosen.outputs)]
    root, *others = trace.layer_calls
    accesses = [access for key, access in zip(root.outputs, root.accesses, strict=True) if key in kept]
    root = root._replace(
        outputs={key: x for key, x in root.outputs.items() if key in kept}, accesses=accesses
    )
    if not root.outputs:
        raise InputError("the model returns no tensor that could be compared")
    state = {path: x for path, x in trace.state.items() if path not in chosen.left_out}
    return trace._replace(layer_calls=[root, *others], state=state), kept
