"""What the notebook on two programs shows."""

from collections.abc import Sequence

from ..core.errors import InputError, require_known, within
from ..notebook import Study, parameters
from ..programs.result import ComparedPrograms
from ..render.blocks import Block, remark
from ..render.style import Picture
from . import causes, port, recordings

_SIDES = "The two programs"
_EXAMPLE = parameters.SHIPPED / "models/sort_shapes.py"
_MISTAKES = ("bgr", "unscaled", "unloaded", "training", "slope")


def compared(
    study: Study, baseline: str, other: str, calls: int, mistakes: Sequence[str]
) -> ComparedPrograms:
    """The two programs that the parameters name. Without any, the example, whose port has those mistakes."""
    with within("parameter mistakes"):
        require_known("mistake", mistakes, _MISTAKES)
    if calls < 1:
        raise InputError(f"parameter calls: expected 1 or more, and got {calls}")
    examples = [[str(_EXAMPLE), x.framework, *(mistakes if n else ())] for n, x in enumerate(study.targets)]
    return recordings.compared(study, baseline, other, calls, examples)


def headline(located: ComparedPrograms) -> str:
    if located.verdict == "agree":
        return f"{_SIDES} agree in every recorded model call"
    return port.headline(located, _SIDES)


def findings(study: Study, located: ComparedPrograms) -> list[causes.Shown]:
    return port.findings(study, located, _SIDES, "Your program", "programs")


def by_depth(located: ComparedPrograms) -> Picture | Block:
    if any(step.layer for step in located.steps):
        return located.depth()
    return remark("No model was searched layer by layer, so there is no error by depth.")
