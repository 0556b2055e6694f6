"""Go through the paired calls of two recordings in order, and judge each stage of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..analysis.facts import Fact
from ..models.result.located import Place
from ..models.result.survey import Stage, StageCell, Status
from ..worker.measure import limits
from ..worker.tracing.trace import Tensor
from . import facts, given, variation
from .given import InputGap
from .inputs.facts import Habit, InputChange, OtherLayout
from .model_stages import ModelStages
from .outputs import PairedOutputs
from .pairing import CallPair
from .replays import Replays

_INSIDE: tuple[Stage, ...] = ("weights", "mode", "model", "state")
_WORST_FIRST: tuple[Status, ...] = ("differs", "follows", "rounding")


class CallComparison:
    """A model's own stages are judged by its `ModelStages`. Its inputs depend on all the calls before."""

    def __init__(self, replays: Replays, is_training: bool) -> None:
        self.replays, self.is_training = replays, is_training
        self.models: dict[str, ModelStages] = {}
        self.cells: list[StageCell] = []
        self.remarks: list[Fact] = []
        self.error: float | None = None  # the largest of any output
        self._input_places: list[Place] = []
        self._parted: list[
            tuple[Tensor, Tensor]
        ] = []  # the pairs of outputs that differ by more than rounding
        self._rounding = 0.0  # the largest error of those that differ by no more
        self._has_parted = False  # also true after a call that was not compared
        self._has_varied = False

    @property
    def places(self) -> list[Place]:
        """In the order of the calls, and within one call by their stages."""
        order = {(cell.model, cell.call): position for position, cell in enumerate(self.cells)}
        places = [*self._input_places, *(place for model in self.models.values() for place in model.places)]
        return sorted(places, key=lambda place: order[place.model, place.call or 0])

    def add(self, pair: CallPair, name: str) -> None:
        if name not in self.models:
            self.models[name] = ModelStages(name, pair, self.replays, self.is_training)
        model, outputs = self.models[name], None
        all_gaps = given.gaps(pair)
        gaps = [gap for gap in all_gaps if not self._is_carried_rounding(gap)]
        if not all(call.has_returned for call in pair.calls):
            of_outputs = model.judge_failure(pair)
        elif gaps and any(call.about.began_late for call in pair.calls):
            reason = "its forward is called directly, and changes its arguments first; call the model itself"
            of_outputs, gaps = model.leave_out(pair, reason), []
        else:
            outputs = PairedOutputs(pair, () if self.is_training else gaps)
            self._note_variation(pair)
            of_outputs = model.judge(pair, outputs, has_other_inputs=bool(gaps))
            self.error = max(self.error or 0.0, outputs.error)

        agreeing = outputs if of_outputs in ("agree", "rounding") else None
        statuses = {self._judge_input(pair, model, gap, agreeing) for gap in gaps}
        of_inputs = next(
            (each for each in _WORST_FIRST if each in statuses), "rounding" if all_gaps else "agree"
        )
        input_error = max((gap.error for gap in all_gaps if gap.error is not None), default=None)
        self.cells.append(StageCell(name, pair.index, "input", of_inputs, input_error))
        self.cells += _cells_inside(pair, model, of_outputs, outputs.error if outputs else None)

        if not agreeing:
            ends = pair.outputs.items() if outputs else ()
            self._parted += [(pair.baseline.about.outputs[a], pair.other.about.outputs[b]) for a, b in ends]
        self._rounding = max(self._rounding, agreeing.error if agreeing else 0.0)
        self._has_parted |= not agreeing

    def _is_carried_rounding(self, gap: InputGap) -> bool:
        """It may have been made from an earlier output, and differs no more than that did."""
        reach = limits.REACH if self._rounding > limits.lost_digits("float32") else limits.JUMP
        is_habit = any(isinstance(change, Habit) for change in gap.changes)
        return gap.error is not None and gap.error <= reach * self._rounding and not is_habit

    def _note_variation(self, pair: CallPair) -> None:
        files = [[y.file for y in call.about.outputs.values()] for call in pair.calls]
        if not self._has_varied and files[0] != files[1] and (begins := variation.first_step(pair)):
            self._has_varied = True
            self.remarks.append(begins)

    def _judge_input(
        self, pair: CallPair, model: ModelStages, gap: InputGap, agreeing: PairedOutputs | None
    ) -> Status:
        """`agreeing` are the call's outputs, if they agree all the same."""
        if self._is_harmless(model, gap, agreeing):
            if pair is model.first and gap.files:
                self.remarks.append(
                    facts.HarmlessInput(model.name, gap.key if len(pair.inputs) > 1 else "", gap.causes)
                )
            return "rounding"
        if any(gap.files == (a.file, b.file) for a, b in self._parted):  # it is such an output itself
            return "follows"
        gap = given.beyond(pair, gap, self._parted)
        self._input_places += [replace(x, model=model.name) for x in self._new_places(pair, model, gap)]
        told = _kinds(self._input_places)
        is_told = any(isinstance(change, Habit) and type(change) in told for change in gap.changes)
        if is_told or any(place.model == model.name for place in self._input_places):
            return "differs"
        self.remarks.append(facts.InputFollows(model.name))
        return "follows"

    def _is_harmless(self, model: ModelStages, gap: InputGap, agreeing: PairedOutputs | None) -> bool:
        if agreeing and not self.is_training:
            return gap.may_be_meant or agreeing.are_telling or agreeing.are_of_last_positions or not gap.files
        if agreeing and not gap.files:  # such as the labels, for a model that computes its own loss
            return True
        # Where the model has a cause of its own, what a correct program may do is taken to be meant.
        is_wrong_layout = model.is_made_for_one_layout and any(
            isinstance(x, OtherLayout) for x in gap.changes
        )
        return gap.may_be_meant and bool(model.places or agreeing) and not is_wrong_layout

    def _new_places(self, pair: CallPair, model: ModelStages, gap: InputGap) -> Iterator[Place]:
        """Once an output has differed, later data may have been made from it. Then only those changes count
        that other data could not imitate, and each kind of them is told once.
        """
        earlier = [x for x in self._input_places if x.model == model.name and x.call != pair.index]
        is_fresh = not earlier and (self.is_training or not self._has_parted)
        told = _kinds(self._input_places)
        for place in given.places(pair, gap):
            main = next(cause for cause in place.causes if not isinstance(cause, facts.InInput))
            if isinstance(main, InputChange) and main.may_be_meant and not gap.may_be_meant:
                continue
            if is_fresh or (isinstance(main, facts.InputOnOneSide | Habit) and type(main) not in told):
                yield place


def _kinds(places: Sequence[Place]) -> set[type]:
    return {type(cause) for place in places for cause in place.causes}


def _cells_inside(
    pair: CallPair, model: ModelStages, of_outputs: Status, error: float | None
) -> Iterator[StageCell]:
    for stage in _INSIDE:
        status: Status
        if stage == "state" and not any(call.state for call in pair.calls):
            continue
        if stage in ("weights", "state") and model.has_learnt(pair):
            status = "follows"
        elif stage in model.stages:
            status = "differs"
        elif stage == "model":
            status = "follows" if of_outputs == "differs" else of_outputs
        else:
            status = "agree" if model.was_looked_into and of_outputs != "not compared" else "not compared"
        yield StageCell(model.name, pair.index, stage, status, error if stage == "model" else None)
