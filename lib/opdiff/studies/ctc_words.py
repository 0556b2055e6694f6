"""What the CTC and RNN-T investigation measured, in sentences and tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from .. import api, operators
from ..analysis.diagnosis import Run
from ..analysis.simpler import seed_of_unit_upstream
from ..core import dtypes, words
from ..core.case import Case
from ..core.target import Target
from ..core.tensors import OUT
from ..execution import runner
from ..notebook import Study, counted, listing, remark, table
from ..operators.alignment import log_softmax
from ..render.blocks import Block
from ..result import Result
from ..worker.upstream import upstream
from . import by_hand
from .common import gap_to_eager, is_close, largest_gap
from .ctc import exact, loss, random_transducer

_PROBED = 200  # elements, at most, for finite differences
_BATCH = 1 << 20  # elements of input that go to a worker at once


def lod_table(padded: Case, runs: Mapping[str, Sequence[Run]]) -> Block:
    def said(run: Run) -> str:
        if not run.outcome.ok:
            return run.outcome.detail
        if _lod_loss(run).size != expected.size:
            return f"gives {by_hand.shown(_lod_loss(run))}, for {words.count(expected.size, 'sample')}"
        gap = largest_gap(_lod_loss(run), expected)
        return f"{words.number(gap, 1)} from the exact loss of the padded form, at most"

    expected = exact(padded)
    rows = [[call, run.name, run.outcome.status, said(run)] for call, each in runs.items() for run in each]
    return table(["Call", "Target", "Status", ""], rows)


def refusing_lod(runs: Sequence[Run]) -> list[Run]:
    """The runs under PIR that raise where the same build's legacy executor takes the same call."""
    working = {run.outcome.target for run in runs if run.outcome.ok}
    raising = (run for run in runs if run.outcome.target.route == "pir" and run.verdict == "error")
    return [run for run in raising if run.outcome.target.via("legacy") in working]


def lod(padded: Case, runs: Mapping[str, Sequence[Run]], refusing: Sequence[Run]) -> str:
    expected = exact(padded).astype(padded.inputs["log_probs"].dtype)
    public, direct = (
        [run.name for run in each if run.outcome.ok and is_close(_lod_loss(run), expected)]
        for each in runs.values()
    )
    said = f"It raises in {listing(run.name for run in refusing)}"
    if any(run.name in direct for run in refusing):
        said += ", though the operator underneath accepts them"
    return f"{said}. In {listing(public)} it matches the padded form." if public else f"{said}."


def _lod_loss(run: Run) -> np.ndarray:
    return next(iter(run.outcome.tensors.values())).reshape(-1)


def floor(floored: Sequence[Run], *results: Result) -> str:
    """`floored` raise a probability to the smallest normal number. `results` may show more of that."""
    names = [run.name for run in floored]
    further = [(each, run) for each in results for run in by_hand.following(each, floor="smallest_normal")]
    further = [(each, run) for each, run in further if run.name in names]
    kinds = dict.fromkeys(run[OUT].dtype for run in [*floored, *(run for _, run in further)])
    ceilings = [f"{-np.log(float(dtypes.finfo(kind).tiny)):.6g} in {kind}" for kind in kinds]
    is_off = any(
        name.is_gradient and judgement.diverges
        for _, run in further
        for name, judgement in run.tensors.items()
    )
    return (
        f"In {listing(names)}, probabilities stop at the smallest normal number, "
        f"so a frame costs at most {listing(ceilings)}." + (" The gradient goes wrong too." if is_off else "")
    )


def instead_of_exact(result: Result, run: Run) -> str:
    """The loss of the sample that is furthest from the exact one, beside that."""
    actual, expected = (dtypes.widen(each).reshape(-1) for each in (run[OUT], exact(result.case)))
    worst = np.argmax([largest_gap(a, b) for a, b in zip(actual[:, None], expected[:, None], strict=True)])
    return f"{by_hand.shown(actual[worst])} instead of {by_hand.shown(expected[worst])}"


def exact_gradient(case: Case) -> Block | None:
    for name, gradient in operators.evaluate(case.widened()).items():
        if name.is_gradient:
            frames = ", ".join(by_hand.shown(frame.round(6)) for frame in gradient)
            return remark(f"By hand, the gradient is {frames}, frame by frame.")
    return None


def infeasible_table(study: Study, result: Result) -> Block:
    def row(name: str, run: Run) -> list[str]:
        if not run.outcome.ok:
            return [name, run.outcome.status, run.outcome.detail]
        return [name, *map(by_hand.shown, run.outcome.tensors.values()), ""][:3]

    call = result.case.calls["paddle"].removesuffix(")") + ", zero_infinity=False)"
    explicit = []
    if not operators.settings(result.case)["zero_infinity"]:  # the call leaves a default out
        explicit = study.runs(replace(result.case, op=None, attrs={}, calls={"paddle": call}), study.paddle)
    rows = [["By hand", *map(by_hand.shown, operators.evaluate(result.case).values()), ""][:3]]
    rows += [row(run.name, run) for run in result.runs]
    rows += [row(f"{run.name}, with zero_infinity=False", run) for run in explicit if run.outcome.ok]
    return table(["Target", "Loss", "Gradient"], rows)


def route_table(study: Study, results: Sequence[Result]) -> Block:
    """How far each route is from eager, and each eager float64 gradient from central differences."""
    rows = []
    for result in counted(results, "losses"):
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

    outputs = []
    cases = moved()
    while batch := list(islice(cases, max(1, _BATCH // x.size))):
        outputs += [each[OUT].reshape(-1) for each in runner.run_batch(batch, target, study.timeout)]
    losses = np.array(outputs)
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
