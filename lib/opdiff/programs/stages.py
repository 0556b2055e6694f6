"""Go through the paired calls of two recordings in order, and judge each stage of each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..analysis.diagnosis import Fault
from ..analysis.facts import Fact
from ..models.result import hints
from ..models.result.located import Located, Place, Step
from ..models.result.survey import Stage, StageCell, Status
from ..worker import measure
from ..worker.measure import limits
from . import examining, facts, given, untraced, variation
from .audit import Audit
from .given import InputGap
from .inputs.facts import Habit, InputChange, OtherLayout, OtherPadding
from .pairing import CallPair, ModelPair, error_between, is_close, laid_out_as
from .recording import Call
from .replays import NotReplayed, Replays, is_saved

INFERENCE: tuple[Stage, ...] = ("input", "weights", "mode", "model", "state")
_WORST_FIRST: tuple[Status, ...] = ("differs", "follows", "rounding")
_MOST_SEARCHES = 3  # of one model


@dataclass
class _History:
    """What the earlier calls of one model have shown."""

    name: str
    first: CallPair
    codes: set[tuple[int, int]] = field(default_factory=set)  # whose two sides were held against each other
    searches: int = 0
    explained: float = 0.0  # the largest error of its outputs that was shown to be rounding
    stages: set[Stage] = field(default_factory=set)  # in which it has a place, other than its inputs
    has_input_place: bool = False


@dataclass
class Comparison:
    replays: Replays
    is_training: bool
    places: list[Place] = field(default_factory=list)
    cells: list[StageCell] = field(default_factory=list)
    remarks: list[Fact] = field(default_factory=list)
    omissions: list[Fact] = field(default_factory=list)
    searched: list[Located] = field(default_factory=list)
    error: float | None = None  # the largest of any output

    def __post_init__(self) -> None:
        self.audit = Audit(self.replays)
        self._histories: dict[ModelPair, _History] = {}
        self._outputs: set[str] = set()  # the files of all outputs so far
        self._carried = 0.0  # the largest error of those that are only rounding
        self._has_parted = False  # an output has differed by more
        self._varies = False

    @property
    def faults(self) -> list[Fault]:
        return [*(fault for each in self.searched for fault in each.at_fault), *self.audit.faults]

    @property
    def steps(self) -> list[Step]:
        return list(
            next(
                (each.steps for each in self.searched if each.places),
                self.searched[0].steps if self.searched else (),
            )
        )

    def add(self, models: ModelPair, pair: CallPair, name: str) -> None:
        history = self._histories.setdefault(models, _History(name, pair))
        known = len(self.places), len(self.audit.places)
        gaps = given.gaps(pair)
        if not (pair.baseline.has_returned and pair.other.has_returned):
            status, error = self._without_a_result(pair, history), None
        elif gaps and (pair.baseline.about.began_late or pair.other.about.began_late):
            reason = "its forward is called directly, and changes its arguments first; call the model itself"
            self.omissions.append(facts.CallNotCompared(name, pair.index, reason))
            status, error, gaps = "not compared", None, []
        else:
            outputs = _paired_outputs(pair, gaps, self.is_training)
            errors = [error_between(*each) for each in outputs.values()]
            error = max((math.inf if each is None else each for each in errors), default=math.inf)
            status = self._judge_outputs(pair, history, gaps, outputs, error)
            self.error = max(self.error or 0.0, error)
        self.places += list(self.audit.places.values())[known[1] :]
        history.stages |= {place.stage for place in self.places[known[0] :] if place.stage}
        of_inputs = self._judge_inputs(pair, history, gaps, status, known[0])
        self.places[known[0] :] = [replace(place, model=name) for place in self.places[known[0] :]]
        self._add_cells(pair, history, of_inputs, gaps, status, error)
        self._outputs |= {y.file for call in (pair.baseline, pair.other) for y in call.about.outputs.values()}
        if status in ("agree", "rounding"):
            self._carried = max(self._carried, error or 0.0)
        else:
            self._has_parted = True

    def _without_a_result(self, pair: CallPair, history: _History) -> Status:
        calls = pair.baseline, pair.other
        stopped = [call for call in calls if not call.has_returned]
        if len(stopped) == 1 and (hint := _how_it_stops(stopped[0])):
            if "model" not in history.stages:
                source = stopped[0].origin.source or None
                self.places.append(
                    Place("", "", source=source, causes=(hint,), stage="model", call=pair.index)
                )
            return "differs"
        reason = stopped[0].about.failure and f"it raises on both sides: {stopped[0].about.failure}"
        reason = reason or f"{stopped[0].recording.label} ends before it has returned"
        self.omissions.append(facts.CallNotCompared(history.name, pair.index, reason))
        return "not compared"

    def _judge_outputs(
        self, pair: CallPair, history: _History, gaps: Sequence[InputGap], outputs: Mapping, error: float
    ) -> Status:
        """Whether the recorded outputs agree. If they may not, the places inside the model are added."""
        calls, code = (pair.baseline, pair.other), (pair.baseline.code, pair.other.code)
        self._note_variation(pair)
        is_new = code not in history.codes
        is_equal = bool(outputs) and all(
            measure.agree(a, b, measure.Tolerance.of(a.dtype, atol=0)) for a, b in outputs.values()
        )
        states = [[x.file for x in call.state.values()] for call in calls]
        if is_equal and not (is_new and states[0] != states[1]):
            history.codes.add(code)
            return "agree"
        precision = limits.narrowest(call.precision for call in calls)
        is_slight = bool(outputs) and all(is_close(a, b, precision) for a, b in outputs.values())
        has_learnt = self.is_training and _has_other_weights(pair, history.first)
        if not is_new:
            if is_slight or error <= limits.JUMP * history.explained:
                return "rounding"
            if (
                history.stages
                or has_learnt
                or gaps
                or (self.is_training and any(call.draws for call in calls))
            ):
                return "follows"
        if history.searches >= _MOST_SEARCHES:
            if not (is_slight or history.stages or gaps):
                reason = f"its outputs differ, and only {_MOST_SEARCHES} calls of one model are searched"
                self.omissions.append(facts.CallNotCompared(history.name, pair.index, reason))
            return "rounding" if is_slight else "follows" if history.stages or gaps else "not compared"
        history.codes.add(code)
        history.searches += 1
        try:
            found, doubt = examining.examine(pair, self.replays, copies_weights=has_learnt)
        except NotReplayed as reason:
            return (
                "rounding"
                if is_slight
                else self._without_a_search(pair, history, gaps, outputs, str(reason), has_learnt)
            )
        self._take(found, doubt, history, is_slight and bool(gaps))
        status = self._beyond_the_search(pair, history, gaps, found, is_slight, error, has_learnt)
        if status == "rounding":
            history.explained = max(history.explained, error)
            if limits.is_short(precision):
                self.remarks.append(facts.NarrowSide(history.name, precision, error))
        return status

    def _take(self, found: Located, doubt: str, history: _History, is_harmless: bool) -> None:
        """Where the recorded outputs agree on other inputs, each model is made for its own input."""
        if is_harmless:
            return
        told = {(place.model, place.stage, place.layer, place.causes) for place in self.places}
        self.places += [x for x in found.places if (history.name, x.stage, x.layer, x.causes) not in told]
        self.searched.append(found)
        versions = (
            f"{x} {version}" for x, version in zip(found.targets, found.versions, strict=True) if version
        )
        if ran := tuple(dict.fromkeys(versions)):
            self.remarks += [facts.Replayed(history.name, ran), *found.remarks]
        self.omissions += [
            *found.omissions,
            *([facts.LayersNotSearched(history.name, doubt)] if doubt else []),
        ]

    def _beyond_the_search(
        self,
        pair: CallPair,
        history: _History,
        gaps: Sequence[InputGap],
        found: Located,
        is_slight: bool,
        error: float,
        has_learnt: bool,
    ) -> Status:
        """A replay shows neither a device's kernels, nor another release's, nor a run's own draws."""
        calls = pair.baseline, pair.other
        in_outputs = [place for place in found.places if place.stage != "state"]
        if is_slight and (gaps or not in_outputs):
            return "rounding"
        if not in_outputs and error <= limits.JUMP * (found.error or 0.0):
            return "rounding"
        draws = any(call.draws for call in calls)
        is_explained = bool(in_outputs or gaps or has_learnt or draws)
        is_off = [
            self.audit.add(call, pair.index)
            for call, version in zip(calls, found.versions, strict=True)
            if not is_explained or _ran_elsewhere(call, version)
        ]
        if in_outputs or any(is_off):
            return "differs"
        if draws and self.is_training:
            self.remarks.append(facts.OtherDraws(history.name))
        elif draws and (pair.has_equal_inputs or all(call.draws for call in calls)):
            self.places.append(_of_draws(pair, error))
            return "differs"
        if is_explained:
            return "follows"
        return self._as_a_whole(pair, history, {}, facts.ReplaysAgree(), error)

    def _without_a_search(
        self,
        pair: CallPair,
        history: _History,
        gaps: Sequence[InputGap],
        outputs: Mapping,
        reason: str,
        has_learnt: bool,
    ) -> Status:
        told = {(place.model, place.stage, place.layer) for place in self.places}
        recorded = untraced.places(pair, with_weights=not has_learnt)
        self.places += [x for x in recorded if (history.name, x.stage, x.layer) not in told]
        if recorded or has_learnt or gaps or any(call.draws for call in (pair.baseline, pair.other)):
            self.omissions.append(facts.LayersNotSearched(history.name, reason))
            return "differs" if recorded else "follows"
        error = max((error_between(*each) or math.inf for each in outputs.values()), default=math.inf)
        return self._as_a_whole(pair, history, outputs, facts.NotLookedInto(reason), error)

    def _as_a_whole(
        self, pair: CallPair, history: _History, outputs: Mapping, why: hints.Hint, error: float
    ) -> Status:
        """Equal inputs give other outputs. That is a place, unless a nudge moves one side's as far."""
        outputs = outputs or _paired_outputs(pair, (), False)
        precision = limits.narrowest(call.precision for call in (pair.baseline, pair.other))
        for call, keys in (
            (pair.baseline, list(outputs)),
            (pair.other, [pair.outputs[key] for key in outputs]),
        ):
            sides = [dict(zip(keys, arrays, strict=True)) for arrays in zip(*outputs.values(), strict=True)]
            try:
                if sides and self.replays.is_rounding(call, {}, sides[0], sides[1], precision):
                    history.explained = max(history.explained, error)
                    return "rounding"
                break
            except NotReplayed:
                continue
        worst = max(outputs.values(), key=lambda each: error_between(*each) or 0, default=())
        labels = given.side_labels([call.recording.label for call in (pair.baseline, pair.other)])
        begins = variation.first_step(pair)
        self.places.append(
            Place(
                begins.layer if begins else "",
                begins.layer if begins else "",
                function=begins.function if begins else None,
                source=(begins.source if begins else pair.other.origin.source) or None,
                error=error,
                causes=(facts.OutputsDiffer(pair.has_equal_inputs), begins or why),
                tensors=dict(zip(labels, worst, strict=False)),
                stage="model",
                call=pair.index,
            )
        )
        return "differs"

    def _note_variation(self, pair: CallPair) -> None:
        files = [[y.file for y in call.about.outputs.values()] for call in (pair.baseline, pair.other)]
        if not self._varies and files[0] != files[1] and (begins := variation.first_step(pair)):
            self._varies = True
            self.remarks.append(begins)

    def _judge_inputs(
        self, pair: CallPair, history: _History, gaps: Sequence[InputGap], of_outputs: Status, position: int
    ) -> Status:
        """An input's places go in at that position, before those inside its model."""
        statuses: list[Status] = []
        is_for_one_layout = any(isinstance(each, facts.MadeForOneLayout) for each in self.remarks)
        for gap in gaps:
            has_layout = any(isinstance(each, OtherLayout) for each in gap.changes)
            is_meant = gap.may_be_meant and bool(history.stages) and not (has_layout and is_for_one_layout)
            if gap.error is not None and gap.error <= limits.JUMP * self._carried:
                statuses.append("rounding")
            elif (of_outputs in ("agree", "rounding") and not self.is_training) or is_meant:
                statuses.append("rounding")
                if pair is history.first and gap.files:
                    self.remarks.append(facts.HarmlessInput(history.name, gap.key, gap.causes))
            elif gap.files and not self._outputs.isdisjoint(gap.files):
                statuses.append("follows")
            else:
                found = self._new_input_places(pair, history, gap)
                self.places[position:position] = found
                position += len(found)
                history.has_input_place |= bool(found)
                statuses.append("differs" if history.has_input_place or self._is_told(gap) else "follows")
                if statuses[-1] == "follows":
                    self.remarks.append(facts.InputFollows(history.name))
        return next((each for each in _WORST_FIRST if each in statuses), "agree")

    def _is_told(self, gap: InputGap) -> bool:
        told = {type(cause) for place in self.places for cause in place.causes}
        return any(type(change) in told for change in gap.changes if isinstance(change, Habit))

    def _new_input_places(self, pair: CallPair, history: _History, gap: InputGap) -> list[Place]:
        """Once an output has differed, later data may have been made from it. Then only such changes count
        as no other data could explain, and each kind of change is told once.
        """
        is_fresh = pair is history.first or not history.has_input_place
        is_fresh = is_fresh and (self.is_training or not self._has_parted)
        told = {type(cause) for place in self.places if place.stage == "input" for cause in place.causes}
        found = []
        for place in given.places(pair, gap):
            main = next(cause for cause in place.causes if not isinstance(cause, facts.InInput))
            is_sure = isinstance(main, facts.InputOnOneSide | Habit)
            is_needless = isinstance(main, InputChange) and main.may_be_meant and not gap.may_be_meant
            if not is_needless and (is_fresh or (is_sure and type(main) not in told)):
                found.append(place)
        return found

    def _add_cells(
        self,
        pair: CallPair,
        history: _History,
        of_inputs: Status,
        gaps: Sequence[InputGap],
        of_outputs: Status,
        error: float | None,
    ) -> None:
        input_error = max((gap.error for gap in gaps if gap.error is not None), default=None)
        self.cells.append(StageCell(history.name, pair.index, "input", of_inputs, input_error))
        is_searched = (
            bool(history.codes)
            and of_outputs != "not compared"
            and not any(
                isinstance(each, facts.LayersNotSearched) and each.model == history.name
                for each in self.omissions
            )
        )
        has_learnt = self.is_training and _has_other_weights(pair, history.first)
        for stage in INFERENCE[1:]:
            status: Status = (
                "differs" if stage in history.stages else "agree" if is_searched else "not compared"
            )
            if stage == "model" and status != "differs":
                status = "follows" if of_outputs == "differs" else of_outputs
            if has_learnt and stage in ("weights", "state"):
                status = "follows"
            if stage != "state" or any(call.state for call in (pair.baseline, pair.other)):
                self.cells.append(
                    StageCell(history.name, pair.index, stage, status, error if stage == "model" else None)
                )


def _paired_outputs(
    pair: CallPair, gaps: Sequence[InputGap], is_training: bool
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """In the baseline's layout. If only padding or the batch differs, the part that both sides have."""
    expected, actual = pair.baseline.outputs(), pair.other.outputs()
    outputs = {
        key: (expected[key], laid_out_as(expected[key], actual[other])) for key, other in pair.outputs.items()
    }
    if is_training or not gaps or not all(gap.may_be_meant for gap in gaps if gap.files):
        return outputs
    paddings = [
        x
        for gap in gaps
        for each in gap.changes
        if isinstance(each, OtherPadding)
        for x in (each.actual, each.expected)
    ]
    is_from_the_end = any(each.end == "start" for each in paddings)

    def common(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = map(min, zip(a.shape, b.shape, strict=False))
        part = tuple(
            slice(-size, None) if is_from_the_end and axis else slice(size) for axis, size in enumerate(sizes)
        )
        return (a[part], b[part]) if a.ndim == b.ndim else (a, b)

    return {key: common(*each) for key, each in outputs.items()}


def _has_other_weights(pair: CallPair, first: CallPair) -> bool:
    """Than at the first call, on either side."""
    files = [
        [x.file for call in (each.baseline, each.other) for x in call.weights.values()]
        for each in (pair, first)
    ]
    return files[0] != files[1]


def _how_it_stops(call: Call) -> hints.SideStops | None:
    if call.about.failure:
        return hints.SideStops("raises", call.about.failure, call.recording.label)
    if name := call.recording.crash:
        return hints.SideStops("crashes", f"killed by {name}", call.recording.label)
    return None


def _ran_elsewhere(call: Call, version: str | None) -> bool:
    """Than its replay did: on another device, or in another release."""
    is_other_release = (
        bool(version)
        and not is_saved(call)
        and call.origin.version.partition("+")[0] != str(version).partition("+")[0]
    )
    return call.origin.device != "cpu" or is_other_release


def _of_draws(pair: CallPair, error: float) -> Place:
    """The two models agree on shared random numbers, and each run drew its own."""
    call = pair.baseline if pair.baseline.draws else pair.other
    step, layer = call.first_draw()
    place = Place(layer.path, layer.path, error=error, call=pair.index, is_users=True)
    if layer.training and (
        not step or "dropout" in step.name or step.layer is not None or "attention" in step.name
    ):
        return replace(place, causes=(hints.BothDropOut(),), fix=hints.BothDropOut().fix(), stage="mode")
    hint = facts.DrawsOtherNumbers()
    assert step
    return replace(
        place, function=step.name, source=step.source or None, causes=(hint,), fix=hint.fix(), stage="model"
    )
