"""What the notebook on training shows: the result in words, the drift, and the initial weights."""

from collections.abc import Sequence

from ..core import words
from ..core.errors import InputError, require_known, within
from ..notebook import Study, parameters
from ..programs.result import ComparedPrograms
from ..programs.training import figures, notes
from ..render.blocks import Block, remark, table
from ..render.style import Picture
from . import causes, port, recordings

_SIDES = "The two training runs"
_EXAMPLE = parameters.SHIPPED / "models/train_spirals.py"
_MISTAKES = ("clip", "schedule", "decay", "smoothing")


def compared(
    study: Study, baseline: str, other: str, steps: int, mistakes: Sequence[str]
) -> ComparedPrograms:
    """The two runs that the parameters name. Without any, the example's, whose port has those mistakes."""
    with within("parameter mistakes"):
        require_known("mistake", mistakes, _MISTAKES)
    if steps < 1:
        raise InputError(f"parameter steps: expected 1 or more, and got {steps}")
    frameworks = [target.framework for target in study.targets]
    examples = [
        [str(_EXAMPLE), name, str(steps), *(mistakes if n else ())] for n, name in enumerate(frameworks)
    ]
    return recordings.compared(study, baseline, other, steps, examples)


def headline(located: ComparedPrograms) -> str:
    if first := figures.first_place(located):
        return f"{_SIDES} part in step {first.call or 0}: {causes.counted([located])}"
    if _rounding(located):
        return f"{_SIDES} agree: their drift is rounding"
    return port.headline(located, _SIDES if located.curves else "The two programs")


def findings(study: Study, located: ComparedPrograms) -> list[causes.Shown]:
    return port.findings(study, located, _SIDES, "Your training script", "training")


def loss_curves(located: ComparedPrograms) -> Picture | Block:
    return located.loss_curves() if located.curves else _nothing_to_draw()


def drift_map(located: ComparedPrograms) -> Picture | Block:
    return located.drift_map() if located.curves and located.curves["distances"].size else _nothing_to_draw()


def drift(located: ComparedPrograms) -> Block:
    """Says what the distance between the weights comes from."""
    if rounding := _rounding(located):
        return remark(rounding.words())
    distance = located.curves.get("distance", ())
    if not len(distance):
        return remark("The two programs do not both update their weights, so nothing drifts.")
    last = (
        f"After {words.count(len(distance), 'step')} the weights are {words.number(distance[-1], 2)} apart."
    )
    first = figures.first_place(located)
    if not first:
        return remark(f"{last} {located.notes[0] if located.notes else ''}".strip())
    if not (step := min(first.call or 0, len(distance))):
        return remark(f"{last} The first difference is there from the start.")
    return remark(
        f"{last} Before step {step}, the first that matters, "
        f"they were {words.number(distance[step - 1], 2)} apart."
    )


def initial_weights(located: ComparedPrograms) -> Block | None:
    """Each weight's distribution on both sides, if they draw their own."""
    rows = [[*row[:3], "yes" if row[3] else "no"] for row in located.curves.get("initial", ())]
    return table(["Weight", "Baseline", "Other side", "Alike"], rows, "The initial weights") if rows else None


def _rounding(located: ComparedPrograms) -> notes.DriftIsRounding | None:
    return next((each for each in located.remarks if isinstance(each, notes.DriftIsRounding)), None)


def _nothing_to_draw() -> Block:
    return remark("There is nothing to draw, since the two programs do not both train.")
