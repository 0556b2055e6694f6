"""Find the line at which an export has kept a size or a branch of the inputs that it was traced on.

The model is traced on both inputs. A call whose plain arguments differ is only a suspect, since an exporter
follows most sizes as symbols. It is guilty if the calls, played with that one as it was traced, give what the
export gives.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from ...core.outcome import Outcome
from ...traces import slices
from ...worker import nested
from ...worker.tracing.trace import FunctionCall
from ..result import baked
from ..result.hints import Hint
from . import probes
from .parts import Alone, Playback
from .probes import PartGap

_MOST_TRIED = 24  # suspects, each of which costs one eager run


class Baked(NamedTuple):
    hint: Hint
    call: FunctionCall | None = None  # where it is, if that is known

    @property
    def key(self) -> Hashable:
        """Equal for one line in several layers, whichever numbers it has kept in each."""
        if self.call and self.call.source:
            return type(self.hint), self.call.source
        return self.hint.suspects if isinstance(self.hint, baked.OnlyAtTracedInputs) else self.hint


class _Change(NamedTuple):
    """One place where the two traces differ. A side is None if it makes no call there."""

    running: FunctionCall | None
    traced: FunctionCall | None
    is_same_function: bool


def find(program: Alone, gap: PartGap) -> Baked | None:
    """What a layer that differs has kept of its trace. None if it also differs when traced on its inputs."""
    eager, twin = program.eager, program.eager.traced_call(program.position)
    if not (program.is_traced_elsewhere and eager.traced and twin):
        return None
    case = replace(program.case(program.whole, program.feed(program.whole)), trace_inputs={})
    first, second = (program.run_case(case, target) for target in program.bench.targets)
    if not _are_alike(first, second, program.precision) or not first.ok:
        return None
    running = eager.trace.function_calls[program.call.start : program.call.stop]
    traced = eager.traced.trace.function_calls[twin.start : twin.stop]
    changes = list(_changes(running, traced))
    exported = next(each for each in reversed(gap.outcomes) if each.target.route != "eager")
    suspects = [change for change in changes if change.is_same_function]
    guilty = [x for x in suspects[:_MOST_TRIED] if _explains(program, [x], exported)]
    if exported.ok and guilty:
        return _of_arguments(guilty[0])
    if branch := next((change for change in changes if not change.is_same_function), None):
        return _of_other_calls(branch, running, traced)
    if len(guilty) == 1:  # any size that is frozen by this test can make a call fail, so two prove nothing
        return _of_arguments(guilty[0])
    if exported.ok and (needed := _fewest_together(program, suspects, exported)):
        return _of_arguments(*needed)
    shapes = (tuple(tuple(x.shape) for x in call.inputs.values()) for call in (program.call, twin))
    lines = dict.fromkeys(x.running.source for x in guilty or suspects if x.running and x.running.source)
    return Baked(baked.OnlyAtTracedInputs(next(shapes), next(shapes), tuple(lines)))


def _site(call: FunctionCall) -> Hashable:
    return call.name, call.source, call.layer


def _changes(running: Sequence[FunctionCall], traced: Sequence[FunctionCall]) -> Iterator[_Change]:
    """In the order of execution, with the calls of the layers inside."""
    keys = (list(map(_site, calls)) for calls in (running, traced))
    for how, start, stop, other_start, other_stop in SequenceMatcher(
        None, next(keys), next(keys), False
    ).get_opcodes():
        here, there = running[start:stop], traced[other_start:other_stop]
        if how != "equal":
            yield _Change(next(iter(here), None), next(iter(there), None), False)
            continue
        for ours, other in zip(here, there, strict=True):
            if repr(ours.arguments) != repr(other.arguments):  # NaN is equal to itself here
                yield _Change(ours, other, ours.inputs.keys() == other.inputs.keys())


def _played(program: Alone, changes: Sequence[_Change], exported: Outcome) -> Outcome:
    """The layer's calls, run eagerly, with these taking the arguments that they were traced with."""
    playback = Playback(program.bench, program.eager, program.call)
    frozen = {id(x.running): x.traced.arguments for x in changes if x.traced}
    calls = [x._replace(arguments=frozen.get(id(x), x.arguments)) for x in playback.calls(playback.all)]
    if not calls or any(slices.obstacle(call.arguments) for call in calls):
        return Outcome(exported.target, "skipped", "its calls cannot be played again")
    case = program.eager.replay_case(calls, playback.feed(playback.all), program.outputs(program.whole))
    return program.run_case(replace(case, grad=()), exported.target.via("eager"))


def _explains(program: Alone, changes: Sequence[_Change], exported: Outcome) -> bool:
    played = _played(program, changes, exported)
    return played.status != "skipped" and _are_alike(played, exported, program.precision)


def _fewest_together(program: Alone, suspects: list[_Change], exported: Outcome) -> list[_Change]:
    """The suspects that explain the export only together, as when one size is used twice. Empty if none."""
    if not 1 < len(suspects) <= _MOST_TRIED:
        return []
    # A size that the exporter follows usually spoils the shapes when it is frozen, so those stay free.
    shapes = [y.shape for y in exported.outputs.values()]
    alone = ((each, _played(program, [each], exported)) for each in suspects)
    needed = [each for each, played in alone if [y.shape for y in played.outputs.values()] == shapes]
    if not needed or not _explains(program, needed, exported):
        return []
    for change in list(needed):
        if _explains(program, rest := [each for each in needed if each is not change], exported):
            needed = rest
    return needed


def _are_alike(first: Outcome, second: Outcome, precision: str) -> bool:
    if not (first.ok and second.ok):
        return not first.ok and not second.ok
    return probes.are_close([*first.outputs.values()], [*second.outputs.values()], precision)


def _of_other_calls(
    change: _Change, running: Sequence[FunctionCall], traced: Sequence[FunctionCall]
) -> Baked:
    """A call that both traces make, and one more often, is in a loop. Any other is in a branch."""
    calls = change.running, change.traced
    for call in filter(None, calls):
        due, kept = (list(map(_site, side)).count(_site(call)) for side in (running, traced))
        if due and kept and due != kept:
            return Baked(baked.LoopBaked(_shown(call), due, kept), call)
    sources = (call.source if call else "" for call in calls)
    hint = baked.BranchBaked(_shown(change.running), _shown(change.traced), *sources)
    return Baked(hint, change.running or change.traced)


def _of_arguments(change: _Change, *others: _Change) -> Baked:
    """Arguments of another form, and not only with other numbers, come from another branch."""
    assert change.running and change.traced
    forms = [
        [(keys, type(x)) for keys, x in nested.walk(call.arguments)]
        for call in (change.running, change.traced)
    ]
    texts, source = (_shown(change.running), _shown(change.traced)), change.running.source
    if forms[0] != forms[1]:
        return Baked(baked.BranchBaked(*texts, source, source), change.running)
    lines = dict.fromkeys(
        each.running.source for each in others if each.running and each.running.source != source
    )
    return Baked(baked.NumberBaked(*texts, tuple(lines)), change.running)


def _shown(call: FunctionCall | None) -> str:
    if not call:
        return ""
    return slices.shown(call, lambda key: "x") if call.layer is None else f"{call.layer}(x)"
