"""The data that `locate` returns: the places where the models part, and the error at every layer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ...analysis.diagnosis import Fault
from ...analysis.facts import Fact
from ...core import words
from ...core.case import Case
from ...core.errors import unknown
from ...core.vocabulary import EXIT_CODES, Overall
from .costs import Cost
from .weight_map import WeightMap

Direction = Literal["forward", "backward"]
# The part of a recorded program in which a place lies.
Stage = Literal["input", "weights", "mode", "model", "loss", "gradient", "update", "state"]
# How one such stage compares. `follows` is a difference that an earlier one accounts for.
Status = Literal["agree", "rounding", "differs", "follows", "not compared"]

_MOST_NAMED = 6
_MOST_KINDS_NAMED, _KINDS_AT_EACH_END = 8, 3  # of a longer run, `function` names only the ends


@dataclass(frozen=True, eq=False)
class Place:
    """One independent cause of a difference between the two sides."""

    layer: str  # the baseline's name for the innermost paired layer that holds it; "" is the model
    other: str  # the other model's name for it
    direction: Direction = "forward"
    function: str | None = None  # where the cause is in the layer's own code
    source: str | None = None
    error: float | None = None  # relative, on the baseline's inputs. None if there is nothing to subtract
    causes: tuple[Fact, ...] = ()  # see `hints.py`
    fix: Fact | None = None  # what to change, if that is known; see `fixes.py`
    also: tuple[str, ...] = ()  # further layers with the same cause
    case: Case | None = None
    case_file: str | None = None  # under the folder that was written
    tensors: Mapping[str, np.ndarray] = field(default_factory=dict)  # what each side gave, baseline first
    files: Mapping[str, bytes] = field(default_factory=dict)  # to be written beside the case, by name
    blamed: tuple[str, ...] = ()  # the targets that its case shows to be at fault
    project: str | None = None  # whose step goes wrong in them, if that is known
    is_users: bool = False  # something in the user's own code or data accounts for it
    operator: str = ""  # what a bug report would call it, such as `Conv2D + LeakyReLU`
    stage: Stage | None = None  # only where two recorded programs are compared
    call: int | None = None  # there, the index of the model call or training step where it first shows
    model: str = ""  # there, the baseline's name for the model

    @property
    def hints(self) -> tuple[str, ...]:
        """The causes, in words."""
        return tuple(cause.words() for cause in self.causes)

    @property
    def is_in_model(self) -> bool:
        """Whether it lies in a layer or in the model's own code, unlike a program's input or its loss."""
        return bool(self.layer) or self.stage in (None, "model", "weights", "mode", "state")

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.layer, *self.also)

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer,
            "other": self.other,
            "pass": self.direction,
            "function": self.function,
            "source": self.source,
            "error": _finite(self.error),
            "hints": list(self.hints),
            "fix": self.fix.words() if self.fix else None,
            "case": self.case_file,
            "layers": list(self.layers),
            **({"stage": self.stage, "call": self.call, "model": self.model} if self.stage else {}),
        }


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a paired layer. Its errors are relative to the baseline's output."""

    layer: str
    other: str
    kind: str = ""
    paired_by: str = ""
    local: float | None = None  # on the baseline's inputs
    exact: float | None = None  # the same in float64
    accumulated: float | None = None  # on the model's own
    patches: Sequence[np.ndarray] = ()  # each side's output around the worst element

    def to_json(self) -> dict[str, Any]:
        errors = {"local": self.local, "float64": self.exact, "accumulated": self.accumulated}
        names = {"layer": self.layer, "other": self.other, "kind": self.kind, "paired_by": self.paired_by}
        return names | {key: _finite(error) for key, error in errors.items()}


@dataclass(frozen=True)
class StageCell:
    """How one stage of one recorded call compares."""

    model: str
    call: int
    stage: Stage
    status: Status
    error: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "error": _finite(self.error)}


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """All that a comparison has found. `Located` adds the methods that write, draw and show it."""

    models: Sequence[str]  # the baseline comes first here, and in the next two
    targets: Sequence[str]
    versions: Sequence[str | None] = (None, None)
    places: Sequence[Place] = ()  # in the order of execution
    steps: Sequence[Step] = ()
    unpaired: Sequence[str] = ()  # the layers of both sides that ran, and have no pair
    at_fault: Sequence[Fault] = ()
    remarks: Sequence[Fact] = ()  # see `notes.py`
    omissions: Sequence[Fact] = ()  # what could not be compared, and why; see `omissions.py`
    error: float | None = None  # of the model's output, left to itself
    unpaired_by_side: Sequence[Sequence[str]] = ((), ())
    rounding: float | None = None  # the largest local error that is only rounding
    costs: Sequence[Cost] = ()  # where the sides differ in precision, the costliest first
    keep: Sequence[str] = ()  # the layers to leave in float32, as the user's converter names them
    error_if_kept: float | None = None  # of the model's output, in a run that left them so
    weights: WeightMap | None = None  # if the baseline's were copied
    files: Mapping[str, bytes] = field(default_factory=dict)  # to be written beside the result, and not in it
    stages: Sequence[StageCell] = ()  # of recordings
    curves: Mapping[str, Any] = field(default_factory=dict)  # of recorded training: arrays and names to draw

    @property
    def verdict(self) -> Overall:
        if self.places:
            return "diverge"
        return "incomplete" if self.omissions else "agree"

    @property
    def notes(self) -> list[str]:
        """The remarks, in words."""
        return [remark.words() for remark in self.remarks]

    @property
    def not_run(self) -> list[str]:
        """The omissions, in words."""
        return [omission.words() for omission in self.omissions]

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def label(self, layer: str) -> str:
        """A layer's path for a reader. One that is only a number, as in a Sequential, gets its class."""
        kind = next((step.kind for step in self.steps if step.layer == layer), "")
        if not layer.replace(".", "").isdigit():
            return title(layer)
        return f"layer {layer} ({kind})" if kind else f"layer {layer}"

    def __getitem__(self, layer: str | int) -> Place:
        """A place, by its position or by a layer's name."""
        if isinstance(layer, int):
            return self.places[layer]
        for place in self.places:
            if layer in (*place.layers, place.other):
                return place
        raise unknown("place", layer, [place.layer for place in self.places])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "verdict": self.verdict,
            "places": [place.to_json() for place in self.places],
            "unpaired": list(self.unpaired),
            "at_fault": [fault.to_json() for fault in self.at_fault],
            "models": list(self.models),
            "targets": list(self.targets),
            "versions": list(self.versions),
            "error": _finite(self.error),
            "rounding": _finite(self.rounding),
            "notes": self.notes,
            "not_run": self.not_run,
            "layers": [step.to_json() for step in self.steps],
            **({"stages": [cell.to_json() for cell in self.stages]} if self.stages else {}),
            **(self._costs_to_json() if self.costs else {}),
            **({"weights": self.weights.to_json()} if self.weights else {}),
        }

    def _costs_to_json(self) -> dict[str, Any]:
        costs = [{"layer": x.layer, "local": _finite(x.local), "cost": _finite(x.cost)} for x in self.costs]
        return {"costs": costs, "keep": list(self.keep), "error_if_kept": _finite(self.error_if_kept)}


def abridged(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """The names as a list in a sentence. One with over `most` items ends in a count of the rest."""
    if len(names) <= most:
        return words.listing(names)
    shown = names[: most - 1]
    return words.listing([*shown, f"{len(names) - len(shown)} more"])


def abridged_run(kinds: Sequence[str]) -> str:
    """The operators of a run, joined by plus signs. Of a long run only both ends are named."""
    if len(kinds) > _MOST_KINDS_NAMED:
        kinds = [*kinds[:_KINDS_AT_EACH_END], "…", *kinds[-_KINDS_AT_EACH_END:]]
    return " + ".join(kinds)


def with_faults(place: Place, faults: Sequence[Fault]) -> Place:
    """The place, knowing who is at fault there. It names a project only if all these faults name the same."""
    projects = {fault.project for fault in faults}
    blamed = tuple(dict.fromkeys(fault.target for fault in faults))
    return replace(place, blamed=blamed, project=projects.pop() if len(projects) == 1 else None)


def side_names(targets: Sequence[object]) -> tuple[str, str]:
    """What to call the two sides in a figure: their targets, unless those are the same."""
    baseline, other = map(str, targets)
    return (baseline, other) if baseline != other else ("baseline", "other")


def title(layer: str) -> str:
    """A layer's path for a reader. That of the model itself is empty."""
    return layer or "(the model)"


def _finite(error: float | None) -> float | None:
    return error if error is not None and math.isfinite(error) else None
