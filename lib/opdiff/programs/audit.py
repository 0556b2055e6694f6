"""Hold what one recording computed against a CPU: each step in float64, or a saved model as a whole."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..analysis.diagnosis import Fault
from ..analysis.facts import Fact
from ..core.case import Case
from ..core.errors import InputError
from ..execution import runner
from ..models.exports import saved as one_file
from ..models.request.given import Request
from ..models.result import hints
from ..models.result.located import Place, Step
from ..models.result.survey import title
from ..traces import slices
from ..traces.inputs import SharedInputs
from ..worker import measure
from ..worker.measure import limits
from ..worker.recording import allowed
from ..worker.tracing.spelling import Unspellable
from ..worker.tracing.trace import NOWHERE, FunctionCall, Trace
from . import facts
from .pairing import is_close
from .recording import Call, is_a_draw
from .replays import NotReplayed, Replays, is_saved


@dataclass
class Audit:
    """It gathers over any number of calls. A step that it has seen with the same values is not run again."""

    replays: Replays
    places: dict[Hashable, Place] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    omissions: list[Fact] = field(default_factory=list)
    steps: dict[str, Step] = field(default_factory=dict)  # by layer, with its largest error
    calls: int = 0
    _notes: list[Fact] = field(default_factory=list)
    _errors: list[float] = field(default_factory=list)  # of each step that ran. 0 for one that is a place
    _draws: int = 0
    _is_off: dict[Hashable, bool] = field(default_factory=dict)  # by what a step was given, and gave
    _audited: set[tuple[str, str]] = field(default_factory=set)  # each layer's functions
    _not_kept: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    @property
    def rounding(self) -> float:
        return max(self._errors, default=0.0)

    @property
    def notes(self) -> list[Fact]:
        ran = (
            [facts.Audited(len(self._errors), self.calls, self.rounding, self._draws)] if self._errors else []
        )
        return [*ran, *(facts.StepsNotKept(*each) for each in self._not_kept.items()), *self._notes]

    def add(self, call: Call, index: int) -> bool | None:
        """Whether something in the call is further off than rounding. None if it could not be audited."""
        try:
            return self._of_saved(call, index) if is_saved(call) else self._of_steps(call, index)
        except NotReplayed as reason:
            self.omissions.append(facts.LayersNotSearched(call.about.name, str(reason)))
            return None

    def _of_steps(self, call: Call, index: int) -> bool:
        trace, name = call.trace, call.about.name
        if not trace or call.about.untraced:
            raise NotReplayed(facts.why_untraced(call.about.untraced))
        keys = {n: _content(trace, trace.function_calls[n]) for n in self._runnable(trace, name)}
        wanted = [n for n, key in keys.items() if key not in self._is_off]
        target = self.replays.target(call)
        if wanted:
            arguments = {"path": str(call.recording.path), "position": call.position, "wanted": wanted}
            reply = runner.ask(target, "recording.audit.each_step", self.replays.timeout, **arguments)
            if reply.status != "ok":
                raise NotReplayed(f"they do not run again on {target}: {reply.detail}")
            off = {each["position"]: each for each in reply.value["off"]}
            for position, error in reply.value["errors"]:
                step = trace.function_calls[position]
                self._is_off[keys[position]] = position in off
                self._errors.append(0.0 if position in off else error)
                self._note_error(trace, step, error)
            for position, reason in reply.value["failed"]:
                function = trace.function_calls[position].name
                self.omissions.append(facts.StepsNotAudited(name, (function,), reason))
            for position, found in off.items():
                version = f"{target.framework} {reply.value['version']}"
                self._add_place(_place(call, trace, trace.function_calls[position], found, version), index)
        self.calls += 1
        return any(self._is_off.get(key) for key in keys.values())

    def _runnable(self, trace: Trace, name: str) -> list[int]:
        """The positions of the steps that can be run again. The others are noted."""
        runnable, unlisted, unkept = [], [], []
        for position, step in enumerate(trace.function_calls):
            key = trace.layer_calls[step.layer_call].path, step.name
            if is_a_draw(step):
                self._draws += 1
            elif not allowed.may_call(trace, step):
                unlisted.append(step.name)
            elif not all(x.file for x in (*step.inputs.values(), *step.outputs)):
                unkept.append(key)
            else:
                runnable.append(position)
                self._audited.add(key)
        if unseen := _untraced_layers(trace):
            reason = "they give tensors that no traced function made, as a custom operator does"
            self.omissions.append(facts.StepsNotAudited(name, tuple(map(title, unseen)), reason))
        if unlisted:
            reason = "a replay calls only the tensor functions of a fixed list"
            self.omissions.append(facts.StepsNotAudited(name, tuple(dict.fromkeys(unlisted)), reason))
        if never := [function for layer, function in unkept if (layer, function) not in self._audited]:
            reason = "the recording had no room for their values; record a smaller batch"
            self.omissions.append(facts.StepsNotAudited(name, tuple(dict.fromkeys(never)), reason))
        elif unkept:
            self._not_kept[name] += 1
        return runnable

    def _note_error(self, trace: Trace, step: FunctionCall, error: float) -> None:
        layer = trace.layers[trace.layer_calls[step.layer_call].path]
        if layer.path not in self.steps or error > (self.steps[layer.path].local or 0):
            self.steps[layer.path] = Step(layer.path, layer.path, layer.kind, "name", local=error)

    def _add_place(self, place: Place, index: int) -> None:
        """One kernel that is off in many layers is one place."""
        key = place.model, place.function, place.causes
        first = self.places.setdefault(key, replace(place, stage="model", call=index))
        layers = dict.fromkeys([*first.layers, *place.layers])
        self.places[key] = replace(first, also=tuple(layers)[1:])

    def _of_saved(self, call: Call, index: int) -> bool:
        replays, recorded = self.replays, call.outputs()
        plain, usual = replays.target(call), replays.target(call, is_plain=False)
        again = replays.outputs(call)
        self._notes.append(facts.RunAsAWhole(call.about.name, str(plain)))
        self.calls += 1
        is_slight = all(is_close(y, recorded[key], call.precision) for key, y in again.items())
        if is_slight or replays.is_rounding(
            call, {key: (y, recorded[key]) for key, y in again.items()}, call.precision
        ):
            return False
        found: Sequence[Place] = ()
        if plain != usual:  # the runtime's own optimisations may do it here too
            model = replays.model(call, {}, {}, {})
            with suppress(InputError):
                located = one_file.compare(
                    Request(model, model, call.inputs(), [plain, usual], timeout=replays.timeout)
                )
                found, self.faults = located.places, [*self.faults, *located.at_fault]
        key = max(again, key=lambda each: _error(again[each], recorded[each]))
        hint = facts.FileRunsOtherwise(call.recording.label, call.origin.device, str(plain))
        tensors = {"a CPU here": again[key], call.recording.label: recorded[key]}
        whole = Place(
            "",
            "",
            source=call.origin.source,
            error=_error(*tensors.values()),
            causes=(hint,),
            tensors=tensors,
        )
        for place in found or [whole]:
            self._add_place(replace(place, model=call.about.name), index)
        return True


def _untraced_layers(trace: Trace) -> list[str]:
    """The innermost layers that return a tensor of fractions which they neither were given, nor hold."""
    known = {x.number for x in trace.weights_within("").values()}
    known |= {x.number for call in trace.layer_calls for x in call.inputs.values() if call.parent == NOWHERE}
    found: dict[int, str] = {}
    for call in trace.layer_calls:
        given = {x.number for x in call.inputs.values()}
        strangers = (
            y for y in call.outputs.values() if y.made_by == NOWHERE and limits.precision_of(y.dtype)
        )
        found |= {y.number: call.path for y in strangers if call.inputs and y.number not in known | given}
    return list(dict.fromkeys(found.values()))


def _error(expected: Any, actual: Any) -> float:
    if expected.size != actual.size:
        return float("inf")
    return measure.relative_error(expected.astype(float), actual.astype(float).reshape(expected.shape))


def _content(trace: Trace, step: FunctionCall) -> Hashable:
    weights = trace.layers[step.layer].weights.values() if step.layer is not None else ()
    tensors = (*step.inputs.values(), *weights, *step.outputs)
    return step.name, repr((step.arguments, step.settings)), *(x.file for x in tensors)


def _place(call: Call, trace: Trace, step: FunctionCall, found: dict[str, Any], version: str) -> Place:
    causes: list[hints.Hint] = [facts.StepIsOff(call.recording.label, call.origin.device)]
    if found["rounded_to"]:
        is_convolution = "conv" in step.name.lower()
        causes.append(facts.OperandsRounded(found["rounded_to"], trace.framework, is_convolution))
    else:
        causes.append(facts.OnACpuHere(version, found["is_so_on_a_cpu"]))
    layer = trace.layer_calls[step.layer_call].path if step.layer_call != NOWHERE else ""
    return Place(
        layer,
        layer,
        function=step.name,
        source=step.source or None,
        error=found["error"],
        causes=tuple(causes),
        fix=hints.fix_for(causes),
        case=_case(call, trace, step),
        tensors={"a CPU in float64": found["expected"], call.recording.label: found["actual"]},
        model=call.about.name,
    )


def _case(call: Call, trace: Trace, step: FunctionCall) -> Case | None:
    """That one step, to be checked on the machine where it went wrong."""
    inputs = SharedInputs(call.recording)
    part = slices.Slice(trace, [step], lambda each, key: inputs.tensor(each.inputs[key], "x"), inputs.weight)
    try:
        return slices.case_of([part], inputs.arrays)
    except Unspellable:
        return None
