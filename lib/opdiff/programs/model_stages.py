"""The stages inside one model: its weights, its mode, its code and its state.

The recorded outputs say whether anything differs. A search of the rebuilt models says where, and an audit of
the recorded steps finds what no replay on a CPU shows.
"""

from collections.abc import Iterable
from dataclasses import replace

from ..analysis.facts import Fact
from ..models.result import hints
from ..models.result.located import Located, Place
from ..models.result.survey import Stage, Status
from ..worker.measure import limits
from ..worker.tracing import spelling
from . import examining, facts, given, untraced, variation
from .audit import Audit
from .outputs import PairedOutputs
from .pairing import CallPair
from .recording import Call
from .replays import NotReplayed, Replays, is_saved

_MOST_SEARCHES = 3  # of one model


class ModelStages:
    """It is given the paired calls of one model in order, and gathers what they show."""

    def __init__(self, name: str, first: CallPair, replays: Replays, is_training: bool) -> None:
        self.name, self.first, self.replays, self.is_training = name, first, replays, is_training
        self.places: list[Place] = []
        self.remarks: list[Fact] = []
        self.omissions: list[Fact] = []
        self.searched: list[Located] = []
        self.audit = Audit(replays)
        self.is_made_for_one_layout = False
        self._codes: set[tuple[int, int]] = (
            set()
        )  # the pairs of `Call.code` that were held against each other
        self._searches = 0
        self._rounding = 0.0  # the largest error of its outputs that was shown to be no more

    @property
    def stages(self) -> set[Stage]:
        """Those in which it has a place."""
        return {place.stage for place in self.places if place.stage}

    @property
    def was_looked_into(self) -> bool:
        return bool(self._codes) and not any(isinstance(x, facts.LayersNotSearched) for x in self.omissions)

    def has_learnt(self, pair: CallPair) -> bool:
        """Whether training has changed either side's weights since the first call."""
        calls = zip(pair.calls, self.first.calls, strict=True)
        return self.is_training and any(now.weight_files != first.weight_files for now, first in calls)

    def leave_out(self, pair: CallPair, reason: str) -> Status:
        self.omissions.append(facts.CallNotCompared(self.name, pair.index, reason))
        return "not compared"

    def judge_failure(self, pair: CallPair) -> Status:
        """Of calls of which one or both have not returned."""
        stopped = [call for call in pair.calls if not call.has_returned]
        if len(stopped) == 1 and (hint := _how_it_stops(stopped[0])):
            self._add(
                [Place("", "", source=stopped[0].origin.source or None, causes=(hint,), stage="model")], pair
            )
            return "differs"
        if all(call.about.failure for call in pair.calls):
            return self.leave_out(pair, f"it raises on both sides: {pair.baseline.about.failure}")
        unfinished = next(call for call in stopped if not call.has_ended)
        return self.leave_out(pair, f"{unfinished.recording.label} ends before it has returned")

    def judge(self, pair: CallPair, outputs: PairedOutputs, has_other_inputs: bool) -> Status:
        """How the recorded outputs compare."""
        code = pair.baseline.code, pair.other.code
        is_new = code not in self._codes
        states = [[x.file for x in call.state.values()] for call in pair.calls]
        if outputs.are_equal and not outputs.are_of_last_positions and (not is_new or states[0] == states[1]):
            self._codes.add(code)
            return "agree"
        if outputs.are_of_last_positions:
            self._codes.add(code)
            self.remarks.append(facts.LastPositions(self.name))
            return "rounding"
        if is_new and self._searches < _MOST_SEARCHES:
            return self._search(pair, outputs, has_other_inputs)
        if outputs.are_close or outputs.are_as_close_as(self._rounding):
            return "rounding"
        is_random = self.is_training and any(call.draws for call in pair.calls)
        if self.places or has_other_inputs or is_random or self.has_learnt(pair):
            self._add(untraced.of_modes(pair) if is_new else (), pair)
            return "follows"
        if self._searches < _MOST_SEARCHES:
            return self._search(pair, outputs, has_other_inputs)
        return self.leave_out(
            pair, f"its outputs differ, and only {_MOST_SEARCHES} calls of a model are searched"
        )

    def _search(self, pair: CallPair, outputs: PairedOutputs, has_other_inputs: bool) -> Status:
        self._codes.add((pair.baseline.code, pair.other.code))
        self._searches += 1
        try:
            examined = examining.examine(pair, self.replays, copies_weights=self.has_learnt(pair))
        except NotReplayed as reason:
            status = self._without_a_search(pair, outputs, has_other_inputs, str(reason))
        else:
            status = self._after_a_search(pair, outputs, has_other_inputs, examined)
        if status == "rounding":
            self._rounding = max(self._rounding, outputs.error)
            if limits.is_short(outputs.precision):
                is_int8 = any(call.about.untraced == "quantised" for call in pair.calls)
                narrow = "int8" if is_int8 else outputs.precision
                self.remarks.append(facts.NarrowSide(self.name, narrow, outputs.error))
        return status

    def _after_a_search(
        self, pair: CallPair, outputs: PairedOutputs, has_other_inputs: bool, examined: examining.SearchedCall
    ) -> Status:
        found = examined.located
        if outputs.are_close and outputs.are_telling and has_other_inputs:
            return "rounding"  # each model is made for its own input
        self._take(pair, examined)
        has_a_cause = any(place.stage != "state" for place in found.places)
        if not has_a_cause and (outputs.are_close or outputs.are_as_close_as(found.error or 0.0)):
            return "rounding"
        # A replay shows neither a device's kernels, nor another release's, nor a run's own draws.
        draws = [call.draws for call in pair.calls]
        is_explained = has_a_cause or has_other_inputs or any(draws) or self.has_learnt(pair)
        for call, version in zip(pair.calls, found.versions, strict=True):
            if (not is_explained or _ran_elsewhere(call, version)) and self.audit.add(call, pair.index):
                self._add(self.audit.places.values(), pair)
                has_a_cause = True
        if has_a_cause:
            return "differs"
        if any(draws) and self.is_training:
            self.remarks.append(facts.OtherDraws(self.name))
        elif all(draws) or (any(draws) and not has_other_inputs):
            self._add([_of_draws(pair, outputs.error)], pair)
            return "differs"
        return "follows" if is_explained else self._as_a_whole(pair, outputs, facts.ReplaysAgree())

    def _take(self, pair: CallPair, examined: examining.SearchedCall) -> None:
        found = examined.located
        self._add(found.places, pair)
        self.searched.append(found)
        self.is_made_for_one_layout |= examined.is_made_for_one_layout
        versions = zip(found.targets, found.versions, strict=True)
        if ran := tuple(dict.fromkeys(f"{target} {version}" for target, version in versions if version)):
            self.remarks += [facts.Replayed(self.name, ran)]
            self.remarks += [facts.InTheReplay(self.name, note) for note in found.remarks]
        self.omissions += found.omissions
        if examined.doubt:
            self.omissions.append(facts.LayersNotSearched(self.name, examined.doubt))

    def _without_a_search(
        self, pair: CallPair, outputs: PairedOutputs, has_other_inputs: bool, reason: str
    ) -> Status:
        if outputs.are_close:
            return "rounding"
        recorded = untraced.places(pair, with_weights=not self.has_learnt(pair))
        self._add(recorded, pair)
        if recorded or has_other_inputs or self.has_learnt(pair) or any(call.draws for call in pair.calls):
            self.omissions.append(facts.LayersNotSearched(self.name, reason))
            return "differs" if recorded else "follows"
        return self._as_a_whole(pair, outputs, facts.NotLookedInto(reason))

    def _as_a_whole(self, pair: CallPair, outputs: PairedOutputs, why: hints.Hint) -> Status:
        """Equal inputs give other outputs. That is a place, unless a nudge moves one side's as far."""
        for call, keys in zip(pair.calls, ([*pair.outputs], [*pair.outputs.values()]), strict=True):
            arrays = dict(zip(keys, outputs.arrays.values(), strict=True))
            try:
                if arrays and self.replays.is_rounding(call, arrays, outputs.precision):
                    return "rounding"
                break
            except NotReplayed:
                continue
        labels = given.side_labels([call.recording.label for call in pair.calls])
        place = Place(
            "",
            "",
            source=pair.other.origin.source or None,
            error=outputs.error,
            causes=(facts.OutputsDiffer(), why),
            tensors=dict(zip(labels, outputs.worst, strict=False)),
            stage="model",
        )
        if begins := variation.first_step(pair):
            place = replace(place, layer=begins.layer, other=begins.layer, function=begins.function)
            place = replace(place, source=begins.source or None, causes=(facts.OutputsDiffer(), begins))
        self._add([place], pair)
        return "differs"

    def _add(self, places: Iterable[Place], pair: CallPair) -> None:
        """A place that an earlier call has shown is not told again. One `eval()` mends every mode."""

        def key(place: Place) -> object:
            return place.stage if place.stage == "mode" else (place.stage, place.layer, place.causes)

        told = set(map(key, self.places))
        self.places += [
            _in_training(replace(x, model=self.name, call=pair.index), pair)
            for x in places
            if key(x) not in told
        ]


def _in_training(place: Place, pair: CallPair) -> Place:
    """The advice to call `eval()` on whichever side is training is for programs that predict."""
    mode = next((cause for cause in place.causes if isinstance(cause, hints.OtherMode)), None)
    if not mode or not all(call.is_learnt_from for call in pair.calls):
        return place
    is_training, trace = mode.training == "baseline", pair.other.trace
    is_whole = is_training and trace and not trace.layers[""].training
    return replace(place, fix=facts.SetMode(is_training, () if is_whole else place.layers))


def _how_it_stops(call: Call) -> hints.SideStops | None:
    if call.about.failure:
        return hints.SideStops("raises", call.about.failure, call.recording.label)
    if name := call.recording.crash:
        return hints.SideStops("crashes", f"killed by {name}", call.recording.label)
    return None


def _ran_elsewhere(call: Call, version: str | None) -> bool:
    """Than its replay did: on another device, or in another release."""
    releases = {each.partition("+")[0] for each in (call.origin.version, version) if each}
    return call.origin.device != "cpu" or (len(releases) > 1 and not is_saved(call))


def _of_draws(pair: CallPair, error: float) -> Place:
    """The two models agree on shared random numbers, and each run drew its own."""
    step, layer = next(call for call in pair.calls if call.draws).first_draw()
    place = Place(layer.path, layer.path, error=error, is_users=True)
    if not step or (layer.training and ("dropout" in step.name or not spelling.draws(step.name))):
        return replace(place, causes=(hints.BothDropOut(),), fix=hints.BothDropOut().fix(), stage="mode")
    hint = facts.DrawsOtherNumbers()
    return replace(
        place, function=step.name, source=step.source or None, causes=(hint,), fix=hint.fix(), stage="model"
    )
