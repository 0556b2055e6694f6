"""What the grid_sample investigation measured, in sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import operators
from ..analysis import wording
from ..analysis.diagnosis import Run
from ..core.case import Case
from ..core.tensors import OUT
from ..core.words import listing, number
from ..notebook import Study
from ..operators.grid_sample import pixel_coordinates
from ..result import Result
from . import by_hand, warp
from .common import share

_ROUNDINGS = {"half_away": "away from zero", "half_even": "to even"}
_JUST_INSIDE = 0.9999  # of the grid, which runs from -1 to 1


def rounding(run: Run) -> str:
    """How a run rounds ties, or nothing if its result does not tell."""
    return _ROUNDINGS.get(run.explained_by.get("tie", ""), "")


def rounding_otherwise(result: Result) -> list[Run]:
    """The runs that diverge, and that the other way of rounding than the baseline's reproduces."""
    return [run for run in result.runs if run.diverges and "tie" in run.rules_unlike(result.baseline)]


def roundings(result: Result) -> str:
    """Such as "Away from zero in A; to even in B and C."."""
    ways = {way: [run.name for run in result.runs if rounding(run) == way] for way in _ROUNDINGS.values()}
    said = "; ".join(f"{way} in {listing(names)}" for way, names in ways.items() if names)
    return f"{said[0].upper()}{said[1:]}." if said else ""


def share_differing(result: Result, run: Run) -> str:
    differs = warp.mismatching(result, run)
    return share(int(differs.sum()), differs.size, "pixels")


def at_ties(result: Result, run: Run) -> str:
    """How many of a run's points differ from the baseline's, and how near to a tie those are."""
    differs, distance = warp.mismatching(result, run), warp.distances(result.case)[0]
    total, exact = differs.sum(), (differs & (distance == 0)).sum()
    near = (differs & (distance <= warp.few_ulps(result.case))).sum() - exact
    lead = f"{total:,} of {differs.size:,} points differ in {run.name}"
    if exact == total:
        return f"{lead}, and each is an exact tie."
    return (
        f"{lead}: {exact:,} at an exact tie, {near:,} within a few ulps of one, where two correct kernels "
        f"may part, and {total - exact - near:,} elsewhere."
    )


def exported(result: Result, run: Run) -> str:
    """How a runtime's run departs from the baseline, which is its own build run eagerly."""
    if not run.outcome.ok:
        return f"{run.name}: {run.outcome.status}: {run.outcome.detail.rstrip('.')}."
    if run in rounding_otherwise(result):
        eagerly = f"{rounding(result.baseline)} in the same build run eagerly"
        return f"Ties round {rounding(run)} in {run.name}, and {eagerly}."
    if result.case.attrs.get("mode") == "nearest" and warp.is_compared(result, run.name):
        said = at_ties(result, run)
    else:
        said = f"{run.name}: {wording.judgement(run.tensors[OUT])}."
    if any(fault.target == run.name for fault in result.at_fault):
        return said
    return f"{said} {'Nobody is' if result.is_blameless else 'Nobody is shown to be'} at fault there."


def sampled(case: Case) -> str:
    """Where a case's points lie. Their height is given unless it is that of the first row."""
    x, align_corners = case.inputs["x"], operators.settings(case)["align_corners"]
    rows = np.unique(pixel_coordinates(case.inputs["grid"][..., 1], x.shape[-2], align_corners))
    height = f", and the height {by_hand.shown(rows)}" if rows.any() else ""
    return f"The row at the pixels {by_hand.shown(warp.columns_sampled(case))}{height}"


def point(case: Case) -> str:
    """Where a case of one point samples its row, such as "the last pixel"."""
    pixels, last = warp.columns_sampled(case), case.inputs["x"].shape[-1] - 1
    if pixels.size != 1:
        return "these points"
    edges = {0: "the first pixel", last: "the last pixel"}
    height = case.inputs["grid"].flat[1]
    row = f", at y = {number(height)}" if height else ""
    return edges.get(pixels.item(), f"pixel {number(pixels.item())}") + row


def setting(case: Case) -> str:
    attrs, row = operators.settings(case), case.inputs["x"].reshape(-1, case.inputs["x"].shape[-1])[0]
    values = ", ".join(map(number, row.astype(float)))
    return f"{attrs['mode']} with {attrs['padding_mode']} padding, on the row [{values}]"


def wrong_gradient(study: Study, case: Case, runs: Sequence[Run]) -> tuple[str, str, str]:
    """The figure, the summary and the fix of that finding. The other paddings are tried at the same point."""

    def both(found: warp.Misfit) -> str:
        return " and ".join(number(slope) for slope in found.slopes)

    def misfit_with(**changes: Any) -> warp.Misfit | None:
        return warp.misfit(study, operators.edited(case, changes), runs[0].outcome.target)

    misfits = {run.name: warp.misfit(study, case, run.outcome.target) for run in runs}
    found = misfits[runs[0].name]
    assert found
    alike = [
        name for name, each in misfits.items() if each and number(each.gradient) == number(found.gradient)
    ]
    summary = (
        f"For {setting(case)}, the one-sided slopes by the grid's {'xyz'[found.axis]} are {both(found)}, "
        f"and the gradient is {number(found.gradient)} in {listing(alike)}."
    )
    for padding in (each for each in warp.PADDINGS if each != operators.settings(case)["padding_mode"]):
        if again := misfit_with(attrs={**case.attrs, "padding_mode": padding}):
            summary += f" It is wrong with {padding} too, where they are {both(again)}."
    grid = case.inputs["grid"]
    inside = np.clip(grid, -_JUST_INSIDE, _JUST_INSIDE).astype(grid.dtype)
    is_cured = abs(grid).max() == 1 and not misfit_with(inputs={**case.inputs, "grid": inside})
    fix = f"Keep the grid off ±1: at ±{_JUST_INSIDE} the gradient is right." if is_cured else ""
    return f"gradient {number(found.gradient)}", summary, fix
