"""Which settings of average pooling diverge."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from .. import api
from ..core.case import Case
from ..core.target import Target
from ..core.tensors import OUT
from ..core.vocabulary import ABSENT
from ..execution import pool, runner
from ..notebook import Study, remark
from ..render import heatmap, style
from ..render.blocks import Block
from ..render.style import Picture
from ..worker.measure import Tolerance, agree

_SIZES, _WINDOWS = (4, 5, 6, 7), ((2, 1), (2, 2), (2, 3), (3, 1), (3, 2), (3, 3))  # kernel and stride
_OPTIONS = list(itertools.product((False, True), (True, False), (0, 1)))  # ceil_mode, exclusive, padding
_OUTCOMES = {
    "the same": style.CALM,
    "other values": style.RED,
    "another shape": style.SKY,
    "fails to run": style.INK,
}
_SAME, _OTHER_VALUES, _OTHER_SHAPE, _FAILS = range(len(_OUTCOMES))


class PoolingMap(NamedTuple):
    """What each target gives, against the baseline, for each setting of average pooling."""

    baseline: str
    kinds: dict[str, np.ndarray]  # by target: each setting's position in _OUTCOMES

    def failures(self, target: str) -> str:
        """How many settings fail to run on this target, in words such as "10 of 192"."""
        kinds = self.kinds.get(target, np.zeros(0))
        return f"{np.count_nonzero(kinds == _FAILS)} of {kinds.size}"

    def picture(self) -> Picture | Block:
        if not self.kinds:
            return remark("The map was not run: it needs a Paddle build.")
        return _draw_map(heatmap.distinct(self.kinds, Tolerance(0, 0)), self.baseline)


def survey(study: Study) -> PoolingMap:
    """Hold eager mode and the predictor against the baseline, over sizes, windows and options."""
    generator = np.random.default_rng(study.parameters["seed"])
    images = [generator.uniform(1, 2, (1, 1, size, size)).astype("float32") for size in _SIZES]
    cases = [
        api.op(
            "avg_pool",
            x=x,
            kernel_size=kernel,
            stride=stride,
            ceil_mode=ceil,
            exclusive=exclusive,
            padding=pad,
        )
        for (ceil, exclusive, pad), x, (kernel, stride) in itertools.product(_OPTIONS, images, _WINDOWS)
    ]
    baseline = study.baseline(cases[0])
    expected = [outcome["out"] for outcome in runner.run_batch(cases, baseline, study.timeout)]
    targets = [
        each for each in study.routes("eager", "predictor") if study.run(cases[0], each).status not in ABSENT
    ]
    panels = {
        str(target): np.reshape(list(map(_kind, expected, outputs)), (len(_OPTIONS), -1))
        for target, outputs in zip(
            targets, pool.side_by_side(partial(_outputs, study, cases), targets, noun="targets"), strict=True
        )
    }
    return PoolingMap(str(baseline), panels)


def _outputs(study: Study, cases: Sequence[Case], target: Target) -> list[np.ndarray | None]:
    """One program holds most cases, since an export is slow. oneDNN rejects some of the others."""
    usual = [
        case
        for case in cases
        if not (case.attrs["exclusive"] and case.attrs["ceil_mode"] and case.attrs["stride"] > 1)
    ]
    found = _in_one_program(study, usual, target)
    found |= _in_one_program(study, [case for case in cases if case not in usual], target)
    return [found[case] if case in found else study.run(case, target).tensors.get(OUT) for case in cases]


def _in_one_program(study: Study, cases: Sequence[Case], target: Target) -> dict[Case, np.ndarray]:
    """Each case's output, or nothing if any of them fails."""
    inputs = {f"x{len(case.inputs['x'][0, 0])}": case.inputs["x"] for case in cases}
    calls = (case.calls["paddle"].replace("(x,", f"(x{len(case.inputs['x'][0, 0])},") for case in cases)
    together = study.run(api.call(paddle=f"[{', '.join(calls)}]", inputs=inputs), target)
    return dict(zip(cases, together.tensors.values(), strict=together.ok))


def _kind(expected: np.ndarray, actual: np.ndarray | None) -> int:
    if actual is None:
        return _FAILS
    if actual.shape != expected.shape:
        return _OTHER_SHAPE
    return _SAME if agree(expected, actual, Tolerance.of(actual.dtype)) else _OTHER_VALUES


def _draw_map(panels: dict[str, np.ndarray], baseline: str) -> Picture:
    with style.picture(10.4, 1.3 + 1.75 * len(panels), f"Which settings diverge from {baseline}") as figure:
        axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axis, (label, kinds) in zip(axes, panels.items(), strict=True):
            axis.pcolormesh(
                kinds, cmap=ListedColormap(list(_OUTCOMES.values())), vmin=0, vmax=3, edgecolors="white"
            )
            axis.vlines(range(0, kinds.shape[1], len(_WINDOWS)), 0, len(kinds), style.GREY)
            names = [
                f"ceil_mode={ceil}, exclusive={exclusive}, padding={pad}" for ceil, exclusive, pad in _OPTIONS
            ]
            axis.set_yticks(np.arange(len(names)) + 0.5, names, size=7.5)
            tally = f"{np.count_nonzero(kinds)} of {kinds.size} diverge"
            if failing := np.count_nonzero(kinds == _FAILS):
                tally += f", and {failing} of those fail to run"
            axis.set(
                title=style.shortened(
                    f"{' '.join(label.splitlines()).replace(' paddle', '; paddle')} — {tally}", 110
                ),
                ylim=(len(kinds), 0),
            )
        names = [f"{size}\n{kernel}\n{stride}" for size in _SIZES for kernel, stride in _WINDOWS]
        axes[-1].set_xticks(np.arange(len(names)) + 0.5, names, size=8)
        axes[-1].annotate(
            "size\nkernel\nstride",
            (0, 0),
            (-6, -7),
            "axes fraction",
            "offset points",
            ha="right",
            va="top",
            size=8,
        )
        entries = [
            Patch(facecolor=colour, edgecolor=style.GREY, label=name) for name, colour in _OUTCOMES.items()
        ]
        figure.legend(handles=entries, loc="outside lower center", ncols=4)
    return figure
