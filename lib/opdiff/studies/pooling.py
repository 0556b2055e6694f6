"""Average pooling across Paddle's export routes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import api, dumps
from ..analysis import attributes, wording
from ..analysis.diagnosis import Run
from ..core import words
from ..core.case import Case
from ..core.outcome import Outcome
from ..core.target import Target
from ..core.tensors import OUT
from ..execution import pool, runner, scripts
from ..notebook import Study, remark, table
from ..render import charts, heatmap
from ..render.blocks import Block
from ..render.style import Picture
from ..repro import script
from ..result import Result
from ..worker.measure import Tolerance
from . import by_hand
from .common import eager_twin, is_close, require_image_shape, size

_DIVISORS = {"kernel": "the whole kernel", "clipped": "the clipped window"}


def draw(shape: list[int], seed: int) -> np.ndarray:
    """As the thread's test draws its input."""
    require_image_shape(shape)
    return np.random.RandomState(seed).uniform(-10, 10, shape)


def divisors(case: Case, run: Run) -> np.ndarray | None:
    """Each window's sum over what the run returned for it: the median over samples and channels."""
    summing = replace(case.widened(), attrs={**case.attrs, "divisor_override": 1})
    for total in by_hand.outputs(summing, "last_window").values() if run.outcome.ok else ():
        if total.shape == run[OUT].shape:
            with np.errstate(all="ignore"):
                ratios = np.where(total == 0, np.nan, total / run[OUT].astype(float))
            return np.ma.median(np.ma.masked_invalid(ratios), (0, 1)).filled(np.nan)
    return None


def divides_otherwise(result: Result, run: Run) -> bool:
    """Whether a route's output is its build's eager one, but for other whole divisors in some windows."""
    twin = eager_twin(result, run)
    own, eager = divisors(result.case, run), divisors(result.case, twin)
    if own is None or eager is None or own.shape != eager.shape:
        return False
    with np.errstate(all="ignore"):
        factors = eager.round() / own.round()
    is_known = np.broadcast_to(np.isfinite(factors), run[OUT].shape)
    rescaled = (twin[OUT] * factors).astype(run[OUT].dtype)
    is_otherwise = not is_close(twin[OUT][is_known], run[OUT][is_known], result.case)
    return is_otherwise and is_close(rescaled[is_known], run[OUT][is_known])


def describe_divisors(result: Result, runs: Sequence[Run]) -> str:
    own, eager = (each.explained_by.get("divisor", "") for each in (runs[0], eager_twin(result, runs[0])))
    onednn = (
        ", with oneDNN on by default,"
        if all(run.outcome.artifacts.get("onednn", False) for run in runs)
        else ""
    )
    if not (own and eager):
        return _describe_one_window(result, runs)
    is_alike = result.baseline.explained_by.get("divisor") == eager
    names, alike = (
        words.listing(run.name for run in runs),
        f", as does {result.baseline.name}" if is_alike else "",
    )
    return f"In {names}{onednn} the divisor is {_DIVISORS[own]}. Eager Paddle uses {_DIVISORS[eager]}{alike}."


def _describe_one_window(result: Result, runs: Sequence[Run]) -> str:
    """Where a side follows no known rule, the numbers of the window in which they are furthest apart."""
    own, eager = (divisors(result.case, each) for each in (runs[0], eager_twin(result, runs[0])))
    assert own is not None and eager is not None
    window = np.unravel_index(np.nanargmax(abs(own - eager)), own.shape)
    return (
        f"The window {list(map(int, window))} is divided by {own[window]:.0f} in "
        f"{words.listing(run.name for run in runs)}, and by {eager[window]:.0f} in eager Paddle."
    )


def described(case: Case) -> str:
    """Such as "a 6×6 input with kernel_size = 2, stride = 3"."""
    settings = words.settings({name: str(value) for name, value in case.attrs.items()})
    return f"a {size(case.inputs['x'])} input with {settings}"


def in_added_windows(result: Result, run: Run) -> np.ndarray:
    """What a run returns for the windows that start past the input."""
    held = by_hand.outputs(result.case, "last_window")["drop"].shape
    is_added = np.ones(run[OUT].shape, bool)
    is_added[tuple(map(slice, held))] = False
    return run[OUT][is_added]


def empty_figure(result: Result, run: Run) -> str:
    added = in_added_windows(result, run)
    if np.isnan(added).any():
        return f"{np.isnan(added).sum():,} NaN in {run[OUT].size:,} outputs"
    return f"{added.size:,} empty windows in {run[OUT].size:,} outputs"


def describe_empty_windows(result: Result, runs: Sequence[Run]) -> str:
    """`runs` keep the windows that start past the input. `result` may have their predictors too."""

    def filler(run: Run) -> str:
        return words.listing(by_hand.shown(value) for value in np.unique(in_added_windows(result, run)))

    names, shape = words.listing(run.name for run in runs), runs[0][OUT].shape
    predictors = [
        run for run in result.on("paddle", "predictor") if run.outcome.ok and run[OUT].shape == shape
    ]
    fillers: dict[str, list[str]] = {}
    for run in [*runs, *predictors]:
        fillers.setdefault(filler(run), []).append(run.name)
    first, *rest = fillers
    others = "; ".join(f"{each} in {words.listing(fillers[each])}" for each in rest)
    return (
        f"A {size(result.case.inputs['x'])} input gives {size(runs[0][OUT])} in {names}, "
        f"with {first} in the empty windows"
        + (f" ({others})" if others else "")
        + f". {result.baseline.name} returns {size(result.baseline[OUT])}."
    )


def cropping(result: Result, runs: Sequence[Run]) -> str:
    """The fix for windows past the input, if cutting them off leaves the baseline's output."""
    expected = result.baseline[OUT]
    if all(is_close(run[OUT][tuple(map(slice, expected.shape))], expected) for run in runs):
        return f"Cut the output to {size(expected)}, which leaves the result of {result.baseline.name}."
    return ""


def program_attributes(outcome: Outcome) -> list[attributes.Attribute]:
    return attributes.across_stages(outcome.artifacts["attributes"]) if outcome.ok else []


def attribute_table(outcomes: Sequence[Outcome]) -> Block:
    """Each attribute that changes in any build, in every build."""
    found = {outcome: program_attributes(outcome) for outcome in outcomes}
    suspects = dict.fromkeys(each.name for held in found.values() for each in held if each.changed)
    rows: list[list[object]] = []
    for outcome, held in found.items():
        lead = [
            outcome.target,
            f"{sum(each.changed for each in held)} of {len(held)}" if outcome.ok else outcome.status,
        ]
        shown = [
            [f"{each.op}.{each.name}", each.traced, each.saved, each.loaded]
            for each in held
            if each.name in suspects
        ]
        lacking = (f"has no {words.listing(suspects)}" if suspects else "") if outcome.ok else outcome.detail
        rows += [[*lead, *row] for row in shown or [[lacking, "", "", ""]]]
    return table(
        ["Target", "Attributes that change", "Attribute", "Traced", "In the file", "After loading"], rows
    )


def attribute_script(study: Study, case: Case, runs: Sequence[Run]) -> Block | None:
    """Plain code that saves and loads the case on the last of these runs, and prints what that dropped."""
    if not runs:
        return None
    outcome = runs[-1].outcome
    lost = next(each for each in program_attributes(outcome) if each.dropped)
    blank = replace(case, inputs={name: np.zeros_like(x) for name, x in case.inputs.items()})  # is short
    kind, value = ("op.type()", f"op.attr({lost.name!r})")
    held = "map(program.desc.block(0).op, range(program.desc.block(0).op_size()))"
    if outcome.artifacts["model"] == ".json":
        kind, value, held = "op.name()", f"op.attrs()[{lost.name!r}]", "program.global_block().ops"
    lines = [
        script.Section(blank, outcome, [], outcome.outputs, simple=True).plain,
        'programs = {"traced": model.forward.concrete_program.main_program, "loaded": loaded.program()}',
        "for stage, program in programs.items():",
        f"    op = next(op for op in {held} if {kind} == {lost.op!r})",
        f"    print(stage, {lost.name!r}, '=', {value})",
    ]
    printed = scripts.run(code := "\n".join(lines), outcome.target, study.timeout, warm=True).text
    is_confirmed = printed.endswith(f"traced {lost.name} = {lost.traced}\nloaded {lost.name} = {lost.loaded}")
    doubt = [] if is_confirmed else ["Not confirmed: this script did not give what opdiff's run gave."]
    title = f"To reproduce: saving drops {lost.name}"
    return Block(title, remarks=doubt, code=code, printed=[(str(outcome.target), printed)])


def release_outcomes(study: Study, case: Case) -> list[Outcome]:
    """The case saved and loaded by each release of the history."""

    def reloaded(release: str) -> Outcome:
        with runner.stopping_afterwards(target := Target("paddle", release, route="reload")):
            return study.run(case, target)

    return pool.side_by_side(reloaded, study.releases, jobs=2, noun="releases")


def without_cudnn(study: Study, case: Case) -> Block:
    own = replace(
        case, op=None, attrs={}, calls={"paddle": f"x = x._use_gpudnn(False)\n{case.calls['paddle']}"}
    )
    rows = []
    for build in study.paddle:
        usual, switched = study.run(case, build), study.run(own, build)
        if usual.ok and switched.ok:
            judgement = (
                dumps.compare(usual["out"], switched["out"], case.rtol, case.atol).pairs["out"].judgement
            )
            rows.append([build, judgement.verdict, wording.judgement(judgement)])
        else:
            failed = switched if usual.ok else usual
            rows.append([build, failed.status, failed.detail])
    return table(["Target", "With cuDNN off", "Difference"], rows)


def divisor_picture(result: Result) -> Picture | Block:
    found = {run.name: divisors(result.case, run) for run in result.runs}
    panels = {name: each.round(1) for name, each in found.items() if each is not None and each.ndim == 2}
    if not panels:
        return remark("No target returned windows whose divisors could be worked out.")
    title = "The divisor of each window: its sum ÷ the output"
    return charts.matrices(heatmap.distinct(panels, Tolerance(0, 0)), title, "window row", "window column")


def documented_formula(runs: Sequence[Run]) -> Block | None:
    def docstring() -> str:
        return paddle.nn.AvgPool2D.__doc__  # type: ignore[name-defined]  # noqa: F821

    for run in runs[-1:]:
        text = api.inside(run.outcome.target.via("eager"), docstring).artifacts.get("value") or ""
        if "ksize[0] * ksize[1]}" in text:
            return remark(
                f"The formula in the docstring of AvgPool2D in Paddle {run.outcome.version} divides by",
                "ksize[0] * ksize[1], the whole kernel. So the fault is that Paddle's routes disagree,",
                "not that either divisor is wrong.",
            )
    return None
