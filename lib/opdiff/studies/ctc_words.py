"""What the CTC and RNN-T investigation measured, in sentences and tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from .. import api
from ..analysis.diagnosis import Run
from ..analysis.simpler import seed_of_unit_upstream
from ..core import tensors, words
from ..core.case import Case
from ..core.target import Target
from ..execution import runner
from ..notebook import Study, listing, table
from ..operators.alignment import log_softmax
from ..render.blocks import Block
from ..result import Result
from ..worker.measure import Tolerance, agree
from ..worker.upstream import upstream
from .common import gap_to_eager, largest_gap
from .ctc import exact, loss, random_transducer

_PROBED = 200  # elements, at most, for finite differences


def lod_table(padded: Case, runs: Mapping[str, Sequence[Run]]) -> Block:
    def said(run: Run) -> str:
        if not run.outcome.ok:
            return run.outcome.detail
        return f"within {largest_gap(_lod_loss(run), exact(padded)):.1g} of the exact loss of the padded form"

    rows = [[call, run.name, run.outcome.status, said(run)] for call, each in runs.items() for run in each]
    return table(["Call", "Target", "Status", ""], rows)


def lod(padded: Case, runs: Mapping[str, Sequence[Run]], refusing: Sequence[Run]) -> str:
    expected = exact(padded).astype(padded.inputs["log_probs"].dtype)
    public, direct = (
        [
            run.name
            for run in each
            if run.outcome.ok and agree(_lod_loss(run), expected, Tolerance.of(expected.dtype))
        ]
        for each in runs.values()
    )
    said = f"It raises in {listing(run.name for run in refusing)}"
    if any(run.name in direct for run in refusing):
        said += ", though the operator underneath accepts them"
    return f"{said}. In {listing(public)} it matches the padded form." if public else f"{said}."


def _lod_loss(run: Run) -> np.ndarray:
    return next(iter(run.outcome.tensors.values())).reshape(-1)


def floor(floored: Sequence[Run], wide: Result, two_frames: Result) -> str:
    name, ceilings = floored[0].name, [f"{floored[0]['out'].max():.6g} in float32"]
    if wide[name].explained_by.get("floor") == "smallest_normal":
        ceilings.append(f"{wide[name]['out'].max():.6g} in float64")
    gradient = two_frames[name].outcome.tensors.get(tensors.gradient("log_probs"))
    is_off = gradient is not None and largest_gap(gradient, np.array([1, -1, 0, 0])) > 1e-3
    return (
        f"In {listing(run.name for run in floored)}, probabilities stop at the smallest normal number, "
        f"so a frame costs at most {listing(ceilings)}." + (" The gradient goes wrong too." if is_off else "")
    )


def infeasible_table(study: Study, result: Result) -> Block:
    def row(name: str, run: Run) -> list[object]:
        if not run.outcome.ok:
            return [name, run.outcome.status, run.outcome.detail]
        return [name, *(each.reshape(-1).tolist() for each in run.outcome.tensors.values())]

    call = result.case.calls["paddle"].removesuffix(")") + ", zero_infinity=False)"
    explicit = study.runs(replace(result.case, op=None, attrs={}, calls={"paddle": call}), study.paddle)
    rows = [row(run.name, run) for run in result.runs]
    rows += [row(f"{run.name}, with zero_infinity=False", run) for run in explicit if run.outcome.ok]
    return table(["Target", "Loss", "Gradient"], rows)


def route_table(study: Study, results: Sequence[Result]) -> Block:
    """How far each route is from eager, and each eager float64 gradient from central differences."""
    rows = []
    for result in results:
        for run in (run for run in result.on("paddle") if run.outcome.ok):
            target = run.outcome.target
            if target.route == "eager":
                rows.append(
                    [
                        result.case.op,
                        target,
                        "finite differences, in float64",
                        _finite_difference_error(study, result.case, target),
                    ]
                )
            elif result[target.via("eager")].outcome.ok:
                gap = gap_to_eager(result, run)
                rows.append(
                    [
                        result.case.op,
                        target,
                        "eager: the loss and every gradient element",
                        words.number(gap) if gap else "identical",
                    ]
                )
    return table(["Loss", "Target", "Held against", "Largest difference"], rows)


def _finite_difference_error(study: Study, case: Case, target: Target, step: float = 1e-5) -> str:
    case, (name,) = case.widened(), case.grad
    x, centre = case.inputs[name], study.run(case, target)
    if not centre.ok:
        return f"not run: {centre.detail}"
    elements = np.random.default_rng(case.seed).permutation(x.size)[:_PROBED]

    def moved() -> Iterator[Case]:
        for element in elements:
            for move in (step, -step):
                shifted = x.copy()
                shifted.flat[element] += move
                yield replace(case, inputs={**case.inputs, name: shifted}, grad=())

    losses = np.array([runner.run(each, target, study.timeout)["out"].reshape(-1) for each in moved()])
    slopes = (losses[::2] - losses[1::2]) @ upstream(case.seed, 0, losses.shape[1:]) / (2 * step)
    return f"{largest_gap(slopes, centre[f'grad.{name}'].flat[elements]):.1g} over {len(elements)} elements"


def by_design(study: Study, case: Case) -> Block:
    """Differences that look like bugs, each measured."""
    rows = []
    plain = random_transducer(study)
    variants = {
        "ctc_loss with norm_by_times": (
            case,
            loss(dict(case.inputs), blank=case.attrs["blank"], norm_by_times=True, seed=case.seed),
        ),
        "rnnt_loss with fastemit_lambda = 0.001, its default": (
            plain,
            random_transducer(study, fastemit_lambda=0.001),
        ),
    }
    for name, pair in variants.items():
        runs = ([study.run(each, build) for each in pair] for build in reversed(study.paddle))
        for usual, varied in [both for both in runs if both[0].ok and both[1].ok][:1]:
            gaps = [words.number(largest_gap(usual[tensor], varied[tensor])) for tensor in usual.tensors]
            rows.append(
                [name, usual.target, "changes the loss by {} and the gradient by up to {}".format(*gaps)]
            )
    return table(["Setting", "Target", "Measured"], [*rows, *_through_log_softmax(study)])


def _through_log_softmax(study: Study) -> Iterator[list[object]]:
    """With one alignment, the derivative by the log-probabilities is -1 at the label and 0 elsewhere."""
    log_probs = log_softmax(np.array([[[0.0, 1.0, 2.0]]]))
    call = "F.ctc_loss(x, torch.tensor([[1]], device=x.device), [1], [1], reduction='sum')"
    case = api.call(torch=call, x=log_probs, grad="x", seed=seed_of_unit_upstream())
    for outcome in [each for each in (study.run(case, build) for build in study.torch) if each.ok][:1]:
        excess = outcome["grad.x"] - [0, -1, 0]
        off, left = words.number(abs(excess).max()), largest_gap(excess, np.exp(log_probs))
        measured = (
            f"is off the derivative by up to {off}; that excess is exp(log_probs), to within {left:.1g}"
        )
        yield ["PyTorch's CTC gradient, not taken through log_softmax", outcome.target, measured]
