"""The pictures of the CTC and RNN-T investigation."""

from collections.abc import Sequence

import numpy as np

from .. import operators
from ..core import tensors
from ..notebook import remark
from ..render import heatmap, style, tables
from ..render.blocks import Block
from ..render.style import Picture
from ..result import Result
from ..worker.measure import Tolerance
from ..worker.upstream import upstream
from .common import share
from .ctc import exact

_BINS = 100


def gradients(result: Result) -> Picture:
    """Time by class, one sample below the other. Targets share a panel only if they agree bit for bit."""
    case, name = result.case, tensors.gradient("log_probs")
    measured = {
        run.name: run[name] for run in result.runs if name in run.outcome.tensors and run.name != "reference"
    }
    sides = {"exact, by forward-backward": operators.evaluate(case.widened())[name]} | heatmap.distinct(
        measured, Tolerance(0, 0)
    )
    frames, _, classes = case.inputs["log_probs"].shape
    padding = (np.arange(frames) >= case.inputs["input_lengths"][:, None]).reshape(-1, 1)
    stacked = {label: side.swapaxes(0, 1).reshape(-1, classes) for label, side in sides.items()}
    tolerance = Tolerance.of(case.inputs["log_probs"].dtype, case.rtol, case.atol)
    axes = (f"time ({frames} per sample)", "class")
    return heatmap.draw(
        stacked,
        tolerance,
        "The CTC gradient, and its error",
        axes,
        padding=padding,
        note=tables.upstream_note(result, name),
    )


def lattice(result: Result) -> Picture:
    """Without a softmax, a node's gradients add up to minus the share of the paths that pass through it."""
    case, name = result.case, "grad.input"
    flow = upstream(case.seed, 0, (len(case.inputs["input"]),))[0]
    sides = {
        run.name: -run[name][0].astype(float).sum(-1) / flow
        for run in result.runs
        if name in run.outcome.tensors
    }
    tolerance = Tolerance.of(case.inputs["input"].dtype, case.rtol, case.atol)
    title = "The RNN-T lattice of sample 0: the share of paths through each node, read off the gradient"
    return heatmap.draw(
        heatmap.distinct(sides, tolerance, least=2), tolerance, title, ("time", "label position")
    )


def loss_against_gap(results: Sequence[Result]) -> Picture | Block:
    """Each result has a loss for each sample, and the gap is read off that sample's first frame."""
    if any(exact(each.case).shape != each.case.inputs["labels"].shape[:1] for each in results):
        return remark("The losses are not drawn, since they are reduced over the samples.")
    with style.picture(10.4, 2.3, "The CTC loss as the label gets less probable") as figure:
        for axis, result in zip(figure.subplots(1, len(results), squeeze=False)[0], results, strict=True):
            logits, labels = result.case.inputs["log_probs"][0], result.case.inputs["labels"][:, 0]
            blank = operators.settings(result.case)["blank"]
            gaps = logits[:, blank] - logits[np.arange(len(labels)), labels]
            expected = exact(result.case)
            axis.plot(gaps, expected, color=style.GREY, linewidth=7, alpha=0.35, label="exact, by hand")
            losses = {run.name: run["out"].reshape(-1) for run in result.runs if run.outcome.ok}
            for position, (label, values) in enumerate(
                heatmap.distinct(losses, Tolerance(1e-5, 1e-5)).items()
            ):
                axis.plot(gaps, values, ("-", "--", ":")[position % 3], label=label)
                if values[-1] < 0.9 * expected[-1]:
                    axis.annotate(
                        f"{values[-1]:.6g}",
                        (gaps[-1], values[-1]),
                        (-4, -12),
                        textcoords="offset points",
                        ha="right",
                    )
            axis.set(title=str(gaps.dtype), xlabel="the blank's logit − the label's", ylabel="loss")
            axis.legend(loc="upper left", fontsize=8)
    return figure


def flaky_gaps(gaps: np.ndarray, logged: float, target: str, allowed: float = 1) -> Picture:
    """For each draw of the flaky test, the target's sum minus that of the test's reference."""
    low, high = np.quantile(gaps[np.isfinite(gaps)], (0.002, 0.998)) if np.isfinite(gaps).any() else (0, 0)
    edges = np.linspace(min(low, logged, -2), max(high, logged, 2), _BINS + 1)
    fails = ~(abs(gaps) <= allowed)
    title = f"{len(gaps):,} draws of the test: {target} minus the test's reference (modelled)"
    with style.picture(10.4, 2.9, title) as figure:
        axis = figure.subplots()
        failing = f"fails at atol = {allowed:g}: {share(int(fails.sum()), fails.size, 'draws')}"
        axis.stairs(np.histogram(gaps, edges)[0], edges, fill=True, color=style.RED, label=failing)
        axis.stairs(np.histogram(gaps[~fails], edges)[0], edges, fill=True, color=style.SKY, label="passes")
        axis.axvline(logged, color=style.INK, linestyle="--", label=f"the logged failure: {logged:.2f}")
        axis.set(
            xlabel="difference of the two sums (the outermost 0.4% of draws may be cut off)", ylabel="draws"
        )
        axis.legend()
    return figure
