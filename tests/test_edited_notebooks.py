"""A reader edits a literal in an investigation, and what it then says is held against the tensors.

Expected values come from the brute force in this file. The cells run in this process, on its warm workers.
"""

import ast
import itertools
import re

import nbformat
import numpy as np
import pytest
from helpers import NEW, OLD, ROOT, TORCH
from opdiff.core import syntax
from opdiff.notebook.finding import Finding
from opdiff.notebook.freshness import names_in
from opdiff.render.blocks import Block
from opdiff.render.style import Picture
from opdiff.result import Shrunk

POOL, CTC, GRID = "poolop_export", "warpctc_grad", "grid_sample_border"
SEEN, UNSEEN, NOT_RUN = "reproduced", "not_reproduced", "not_run"
slow = pytest.mark.releases


def rows(*quick, more=()):
    return [*quick, *(pytest.param(*each, marks=slow) for each in more)]


class Section:
    """The section of a notebook that has one finding, after the cells that it needs, with some edits."""

    def __init__(self, notebook, id, *edits, **parameters):
        cells = nbformat.read(ROOT / f"notebooks/{notebook}.ipynb", 4).cells
        for old, new in edits:
            (cell,) = [each for each in cells if each.cell_type == "code" and old in each.source]
            cell.source = cell.source.replace(old, new)
        self.shown = []
        self.names = {
            "In": [],
            "display": lambda *shown: self.shown.extend(x for x in shown if x is not None),
        }
        for cell in _needed(cells, id):
            self._run(cell.source)
            if "parameters" in cell.metadata.get("tags", ()):
                self.names |= {"gpu": "never", **parameters}
        self.findings = {each.id: each for each in self.shown if isinstance(each, Finding)}
        self.finding, self.other = self.findings[id], self.findings.get(f"{id}-other")
        self.said = f"{self.finding.headline} {self.finding.figure} {self.finding.summary}"
        self.text = "\n".join(repr(each) for each in self.shown if isinstance(each, Block | Shrunk))
        blocks = [each._table() if isinstance(each, Shrunk) else each for each in self.shown]
        self.printed = " ".join(
            text for each in blocks if isinstance(each, Block) for _, text in each.printed
        )
        assert "Not confirmed" not in self.text
        assert not re.search(r"-0\b(?!\.)|\bnone\b", f"{self.finding.figure} {self.finding.summary}")

    def __getitem__(self, name):
        return self.names[name]

    def _run(self, source):
        self.names["In"].append(source)
        tree = syntax.parse(source)
        if isinstance(last := tree.body[-1], ast.Expr):
            tree.body[-1] = ast.Expr(ast.Call(ast.Name("display", ast.Load()), [last.value], []))
        exec(compile(ast.fix_missing_locations(tree), "<cell>", "exec"), self.names)


def _needed(cells, id):
    """The code of the finding's section, and the earlier cells whose variables that reads."""
    home = next(n for n, cell in enumerate(cells) if f'"{id}"' in cell.source)
    starts = [n for n, cell in enumerate(cells) if cell.source.startswith("## ")]
    first, end = max(n for n in starts if n < home), min(n for n in starts if n > home)
    kept, wanted = [], set()
    for number, cell in reversed(list(enumerate(cells[:end]))):
        names = names_in(cell.source) if cell.cell_type == "code" else None
        is_opening = {"parameters", "inputs"} & set(cell.metadata.get("tags", ()))
        if names and (number > first or is_opening or names.assigned & wanted):
            kept.insert(0, cell)
            wanted = wanted - names.assigned | names.read
    return kept


def numbers(text):
    return [float(each) for each in re.findall(r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|inf)", text)]


def row_of(section, lead):
    (row,) = [row for each in section.shown for row in getattr(each, "rows", ()) if lead in str(row[0])]
    return row[1:]


# Pooling


@pytest.mark.parametrize(
    ("size", "kernel", "stride"),
    rows((8, 2, 3), (9, 2, 3), more=[(5, 2, 3), (7, 2, 3), (12, 2, 3), (6, 1, 4), (7, 1, 2), (8, 2, 4)]),
)
def test_empty_windows(size, kernel, stride):
    edits = (
        ("pool(6,", f"pool({size},"),
        ("kernel_size=2, stride=3", f"kernel_size={kernel}, stride={stride}"),
    )
    section = Section(POOL, "empty-window", *edits, targets=[TORCH, NEW])
    starts = stride * np.arange(-(-(size - kernel) // stride) + 1)
    kept, held, out = len(starts), sum(starts < size), section["empty"][NEW]["out"]
    assert (out.shape[-1], section["empty"][TORCH]["out"].shape[-1]) == (kept, held)
    assert section.finding.status == (SEEN if kept > held else UNSEEN)
    assert f"{size}×{size} input with kernel_size = {kernel}, stride = {stride}" in section.text
    if kept > held:
        count = f"{np.isnan(out).sum()} NaN" if np.isnan(out).any() else f"{kept**2 - held**2} empty windows"
        assert section.finding.figure == f"{count} in {kept**2} outputs"
        assert (
            f"{size}×{size} input gives {kept}×{kept} in {NEW}" in section.said
            and f"returns {held}×{held}" in section.said
        )
        assert f"to {held}×{held}" in section.finding.fix and section.printed
    else:
        assert ("can't tell" in section.finding.headline, section.finding.live) == (True, None)
        # A last window that overhangs shows the predictor's divisor instead.
        overhangs = starts[-1] + kernel > size
        assert (bool(section.other), bool(section.printed)) == (overhangs, overhangs)
    if kept == held and overhangs:
        assert (section.other.at_fault, section.other.project) == ((f"{NEW}:predictor",), "Paddle")
        assert "by the whole kernel" in section.other.summary


@slow
@pytest.mark.parametrize(("size", "kernel"), [(5, 3), (6, 3), (5, 4), (3, 2)])
def test_the_divisor_by_hand(size, kernel):
    edit = "x=counting(4), kernel_size=3", f"x=counting({size}), kernel_size={kernel}"
    section = Section(POOL, "predictor-divisor", edit, targets=[TORCH, NEW], runtimes=[])
    x, starts = np.arange(size**2).reshape(size, size), range(0, size, kernel)
    windows = [x[row : row + kernel, column : column + kernel] for row in starts for column in starts]
    by_kernel = [each.sum() / kernel**2 for each in windows]
    assert numbers(row_of(section, "(clipped)")[0]) == pytest.approx([each.mean() for each in windows], 1e-5)
    assert numbers(row_of(section, "(kernel)")[0]) == pytest.approx(by_kernel, 1e-5)
    assert ("can't tell" in section.text) == (size % kernel == 0)
    # The script shows the finding, so it comes from the main case where the example has no overhang.
    assert section.finding.status == SEEN and section.printed
    assert ("To reproduce: The small example" in section.text) == bool(size % kernel)


@slow
@pytest.mark.parametrize(
    ("parameters", "status", "other"),
    [
        ({"shape": [1, 2, 7, 5]}, SEEN, None),
        ({"padding": [0, 1, 2, 0]}, SEEN, None),  # no known rule gives the eager divisors
        ({"shape": [1, 1, 6, 6]}, UNSEEN, None),
        ({"ceil_mode": False}, UNSEEN, None),
        ({"kernel_size": 2, "exclusive": True}, NOT_RUN, "RuntimeError"),
        ({"kernel_size": 2, "shape": [1, 1, 6, 6]}, UNSEEN, "off by NaN or infinity"),
    ],
    ids=str,
)
def test_the_main_pooling(parameters, status, other):
    section = Section(POOL, "predictor-divisor", targets=[TORCH, NEW], runtimes=[], **parameters)
    assert (section.finding.status, section.other and section.other.figure) == (status, other)
    if status == SEEN:
        gap = abs(section["exported"][f"{NEW}:predictor"]["out"] - section["exported"][NEW]["out"]).max()
        assert section.finding.figure == f"off by {gap:.3g}"
    if "padding" in parameters:
        assert f"divided by 9 in {NEW}:predictor, and by 3 in eager" in section.said
    if other == "RuntimeError":
        assert section.other.blame == "Paddle Inference, in 3.3.1" and "disable_mkldnn" in section.other.fix


@slow
def test_a_runtime_that_leaves_eager_gets_a_script_of_both():
    section = Section(POOL, "predictor-divisor", targets=[TORCH, NEW], padding=[0, 1, 2, 0])
    assert (section.other.at_fault, section.other.project) == ((f"{NEW}:openvino",), "Paddle")
    assert f"{NEW}:\nout =" in section.text and f"{NEW}:openvino:\nout =" in section.text


@slow
def test_a_main_pooling_that_differs_before_any_export():
    section = Section(POOL, "reload-differs", targets=[TORCH, NEW], kernel_size=2, shape=[1, 1, 6, 6])
    assert (section.finding.status, section.other.status) == (NOT_RUN, SEEN)
    assert "keeps a last window" in section.other.summary and section.printed


@slow
@pytest.mark.parametrize("arguments", ["5, exclusive=True", "4, exclusive=False", "7, exclusive=True"])
def test_a_pooling_that_may_raise(arguments):
    section = Section(POOL, "predictor-raises", ("4, exclusive=True", arguments), targets=[TORCH, NEW])
    outcome = section["attempts"][f"{NEW}:predictor"].outcome
    assert section.finding.status == (UNSEEN if outcome.ok else SEEN)
    if outcome.ok:
        assert bool(section.other) != np.allclose(outcome["out"], section["attempts"][NEW]["out"])
    else:
        assert f"{arguments[0]}×{arguments[0]} input" in section.text and outcome.detail in section.said


# CTC and RNN-T


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def transducer_loss(scores, label, t=0, u=0):
    """Over every path: a blank, class 0, moves on in time, and the last one ends the path."""
    if t == len(scores):
        return 0.0 if u == len(label) else np.inf
    ways = [scores[t, u, 0] - transducer_loss(scores, label, t + 1, u)]
    if u < len(label):
        ways.append(scores[t, u, label[u]] - transducer_loss(scores, label, t, u + 1))
    return -np.logaddexp.reduce(ways)


def ctc_loss(logits, label):
    """Over every sequence of classes that spells the label."""
    log_probs, total = log_softmax(np.array(logits, float)), -np.inf
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        if [each for each, _ in itertools.groupby(path) if each] == label:
            total = np.logaddexp(total, log_probs[range(len(path)), path].sum())
    return -total


@pytest.mark.parametrize(
    ("maker", "label"),
    rows(
        ("np.ones((1, 2, 2, 3)", 1),
        more=[("np.zeros((1, 2, 2, 5)", 4), ("np.full((1, 2, 2, 3), -np.log(3)", 1)],
    ),
)
def test_rnnt_scores(maker, label):
    edits = ("np.zeros((1, 2, 2, 3)", maker), ("label=np.int32([[1]])", f"label=np.int32([[{label}]])")
    section = Section(CTC, "rnnt-normalisation", *edits, targets=[TORCH, NEW])
    scores = section["scores"].inputs["input"][0].astype(float)
    given, normalised = (transducer_loss(each, [label]) for each in (scores, log_softmax(scores)))
    assert numbers(row_of(section, "(none)")[0]) == pytest.approx([given], 1e-5)
    assert numbers(row_of(section, "(log_softmax)")[0]) == pytest.approx([normalised], 1e-5)
    if np.isclose(given, normalised):
        assert (section.finding.status, "can't tell" in section.said, section.printed) == (UNSEEN, True, "")
    else:
        assert section.finding.figure == f"{given:.4f}; normalised, {normalised:.4f}"
        assert numbers(section.printed) == pytest.approx([given], 1e-5)


@pytest.mark.parametrize(
    ("logits", "label"),
    rows(
        ([[0, 0], [0, 0]], [1]),
        more=[
            ([[0, 0], [0, 0], [0, 0]], [1, 1]),
            ([[0, 1, 2]], [1, 2]),
            ([[-5, 5]], [1]),
            ([[0, -200]], [1]),
        ],
    ),
    ids=str,
)
def test_a_label_that_may_fit(logits, label):
    edit = "[[0, 0], [0, 0]], [1, 1]", f"{logits}, {label}"
    section, exact = Section(CTC, "infeasible-label", edit, targets=[TORCH, NEW]), ctc_loss(logits, label)
    assert numbers(row_of(section, "By hand")[0]) == pytest.approx([exact], 1e-5, 1e-6)
    assert section.finding.status == (SEEN if np.isinf(exact) else UNSEEN)
    assert section.finding.figure == ("0 instead of inf" if np.isinf(exact) else "")
    assert bool(section.other) == (88 < exact < np.inf)  # past float32's smallest normal number


@slow
def test_an_infinite_loss_that_is_asked_to_be_zero():
    edit = 'grad="log_probs",', 'grad="log_probs", zero_infinity=True,'
    section = Section(CTC, "infeasible-label", edit, targets=[TORCH, NEW])
    assert section["impossible"][TORCH]["out"].item() == 0
    assert (section.finding.status, "can't tell" in section.said, section.printed) == (UNSEEN, True, "")


LOW = ("np.arange(0, 201, 2,", "np.arange(0, 51, 2,"), ("np.arange(0, 1501, 15,", "np.arange(0, 601, 15,")
MILD = "[[0, -100], [0, -200]]", "[[0, -1], [0, -2]]"


@slow
@pytest.mark.parametrize(
    ("edits", "figure", "ceilings", "gradient"),
    [
        ([("0, 201, 2,", "0, 151, 5,")], "87.3365 instead of 150", [87.3365, 708.396], True),
        ([LOW[0], MILD], "708.396 instead of 1500", [708.396], False),
        ([LOW[1]], "87.3365 instead of 200", [87.3365], True),
        ([("0 * gaps, -gaps", "gaps, -gaps")], "87.3365 instead of 400", [87.3365, 708.396], True),
        ([*LOW, MILD], "", [], False),
    ],
)
def test_the_probability_floor(edits, figure, ceilings, gradient):
    section = Section(CTC, "probability-floor", *edits, targets=[TORCH, NEW])
    assert (section.finding.figure, section.other) == (figure, None)
    assert [float(each) for each in re.findall(r"([\d.]+) in float", section.said)] == ceilings
    assert ("gradient goes wrong" in section.said, "can't tell" in section.said) == (gradient, not figure)
    assert numbers(section.printed) == pytest.approx(numbers(figure)[:1], 1e-5)


@slow
@pytest.mark.parametrize(
    ("options", "status"), [("blank=0, reduction='none'", SEEN), ("reduction='?'", NOT_RUN)]
)
def test_another_call_with_lod(options, status):
    edit = "blank={blank}, reduction='none'", options
    section = Section(CTC, "lod-input", edit, targets=[TORCH, NEW])
    assert (section.finding.status, "matches the padded form" in section.said) == (status, False)
    assert (options in section.text, "ValueError" in section.printed) == (status == SEEN,) * 2
    assert ("legacy executor raises too" in section.said) == (status == NOT_RUN)


@slow
@pytest.mark.parametrize("allowed", [0.5, 3, 100])
def test_the_flaky_tests_tolerance(allowed):
    section = Section(CTC, "flaky-reference", ("ALLOWED = 1 ", f"ALLOWED = {allowed} "), draws=500)
    failures = np.sum(abs(section["sums"] - section["by_column"]) > allowed)
    assert section.finding.status == (SEEN if failures else UNSEEN)
    assert ("can't tell" in section.said) == (not failures)
    rate = f"{failures / 500:.0%} of 500" if failures >= 5 else f"{failures} of 500"
    assert f"more than {allowed:g} in {rate} draws" in section.said
    (picture,) = [each for each in section.shown if isinstance(each, Picture)]
    assert f"atol = {allowed:g}: {rate.split()[0]} of" in picture.description()


@slow
def test_logits_that_differ_on_every_executor(tmp_path):
    np.save(tmp_path / "logits.npy", np.broadcast_to(np.r_[[-150.0] * 33, 0], (4, 4, 34)))
    section = Section(CTC, "pir-gradient", targets=[TORCH, NEW], logits_file=str(tmp_path / "logits.npy"))
    assert (section.finding.status, section.other.status, NEW in section.other.at_fault) == (
        UNSEEN,
        SEEN,
        True,
    )


# grid_sample


@slow
@pytest.mark.parametrize("pixels", [[1.5, 3.5], [0.5], [0.25, 2.0, 2.5], [1.0]], ids=str)
def test_other_pixels(pixels):
    edit = "np.array([0.5, 1.5, 2.5, 3.5])", str(pixels)
    section = Section(GRID, "tie-rounding", edit, shape=[1, 1, 9, 9])
    away, even = np.floor(np.add(pixels, 0.5)).tolist(), np.round(pixels).tolist()
    assert (numbers(row_of(section, "(half_away)")[0]), numbers(row_of(section, "(half_even)")[0])) == (
        away,
        even,
    )
    table = next(each for each in section.shown if getattr(each, "title", "").startswith("The row at"))
    labels = {row[0]: re.findall(r"half_\w+", row[1]) for row in table.rows}
    assert (labels[TORCH], labels[OLD]) == ((["half_even"], ["half_away"]) if away != even else ([], []))
    assert ("can't tell the rules apart" in section.text) == (away == even)
    assert (section.finding.status, "To reproduce" in section.text) == (SEEN, away != even)
    assert section.printed


@slow
@pytest.mark.parametrize(
    "parameters",
    [
        {"padding_mode": "reflection", "align_corners": False},
        {"padding_mode": "reflection", "align_corners": False, "dtype": "float64"},
        {"padding_mode": "reflection", "align_corners": False, "flow_step": 1.5, "shape": [2, 1, 7, 11]},
        {"padding_mode": "zeros", "flow_step": 0.1},
        {"mode": "bilinear"},
        {"flow_step": 1},
        {"atol": 100},
    ],
    ids=str,
)
def test_another_warp(parameters):
    section = Section(GRID, "tie-rounding", **parameters)
    result, atol = section["result"], parameters.get("atol", 1e-3)
    differs = {name: (abs(result[name]["out"] - result[TORCH]["out"]) > atol).any(1) for name in (OLD, NEW)}
    counts = {name: each.sum() for name, each in differs.items() if each.any()}
    assert section.finding.status == (SEEN if counts else UNSEEN)
    for name, count in list(counts.items())[:1]:
        assert f"{count:,} of {differs[name].size:,} points differ in {name}" in section.said
    assert all(any(name in each.summary for each in section.findings.values()) for name in counts)
    assert bool(section.printed) == bool(counts)


@slow
def test_a_warp_that_differs_without_any_tie(tmp_path):
    np.save(
        tmp_path / "grid.npy", np.float32([[[[0.1, 0.1], [np.nan, 0.3], [3e9, -np.inf], [np.inf, np.nan]]]])
    )
    options = {"grid_file": str(tmp_path / "grid.npy"), "mode": "bilinear", "shape": [1, 1, 5, 5]}
    section = Section(GRID, "tie-rounding", targets=[TORCH, NEW], **options)
    result = section["result"]
    assert not np.allclose(result[NEW]["out"], result[TORCH]["out"], equal_nan=True)
    assert (section.finding.status, "half pixels" in section.said) == (SEEN, False)
    assert NEW in section.finding.summary and section.finding.blame and section.printed


@slow
@pytest.mark.parametrize(
    "edits", [[], [("np.array([0.5, 1.5, 2.5, 3.5])", "[1.5]")]], ids=["ties", "no ties"]
)
def test_the_export_of_another_warp(edits):
    section = Section(GRID, "openvino-mismatch", *edits, shape=[1, 1, 9, 17], padding_mode="zeros")
    (export,) = [each for each in section["exports"].values() if each.baseline.name == OLD]
    share = np.mean(export[OLD]["out"] != export[f"{OLD}:openvino"]["out"])
    assert (section.finding.figure, bool(section.printed)) == (f"{share:.0%} of pixels", True)
    assert ("To reproduce" in section.text) == (not edits)


@slow
@pytest.mark.parametrize("builds", [[NEW], [OLD, NEW]], ids=len)
def test_an_export_that_differs_whether_or_not_anybody_is_at_fault(builds):
    options = {"padding_mode": "reflection", "align_corners": False, "shape": [1, 3, 8, 12]}
    section = Section(GRID, "openvino-mismatch", targets=[TORCH, *builds], **options)
    for result in section["exports"].values():
        eager, exported = result.runs
        differs = (eager["out"] != exported["out"]).any(1)
        assert f"{differs.sum()} of {differs.size} points differ in {exported.name}" in section.said
    faults = tuple(fault.target for each in section["exports"].values() for fault in each.at_fault)
    assert (section.finding.status, section.finding.at_fault) == (SEEN, faults)
    assert section.finding.fix == ("Report it to Paddle, with its script." if faults else "")
    assert section.finding.whose == ("framework" if faults else "nobody") and section.printed


@pytest.mark.parametrize(
    ("row", "pixel", "padding", "slopes"),
    rows(
        ([1, 3, 7], 2, "zeros", None),
        more=[
            ([1, 3, 7], 2, "reflection", (4, -4)),
            ([1, 3, 7], 0, "border", None),
            ([1, 3, 7], 1.5, "border", None),
            ([2, 5, 9], 2, "border", (4, 0)),
            ([1, 3, 0], 2, "border", None),
            ([1, 2, 4, 5, 8], 4, "border", (6, 0)),  # a unit of the grid is two pixels
        ],
    ),
    ids=str,
)
def test_the_gradient_at_another_point(row, pixel, padding, slopes):
    edits = ("ROW = [1, 3, 7]", f"ROW = {row}"), ('sample(2, "border"', f'sample({pixel}, "{padding}"')
    section = Section(GRID, "border-gradient", *edits, targets=[TORCH, NEW])
    gradient = section["at_border"][NEW]["grad.grid"].flat[0]
    assert (section.finding.status, section.other) == (SEEN if slopes else UNSEEN, None)
    assert ("the last pixel" in section.finding.claim) == (pixel == len(row) - 1)
    if slopes:
        assert not min(slopes) <= gradient <= max(slopes)
        assert section.finding.figure == f"gradient {gradient:g}"
        assert f"{padding} padding, on the row {row}" in section.said
        assert "slopes by the grid's x are {} and {},".format(*slopes) in section.said
    assert bool(section.printed) == bool(slopes)


@slow
def test_a_wrong_gradient_needs_no_second_framework():
    assert Section(GRID, "border-gradient", targets=[NEW]).finding.figure == "gradient -7"


@slow
@pytest.mark.parametrize(
    ("arguments", "status", "has_other"),
    [
        ('0.4, "zeros", grad="grid"', SEEN, False),
        ('1.3, "border", grad=["x", "grid"]', UNSEEN, False),
        ('1.3, "border", grad="x"', UNSEEN, False),
        ('2, "border", grad=["x", "grid"]', UNSEEN, True),
    ],
)
def test_another_backward_pass(arguments, status, has_other):
    section = Section(
        GRID, "grid-only-crash", ('1.3, "border", grad="grid"', arguments), targets=[TORCH, NEW]
    )
    assert (section["grid_only"][NEW].outcome.status == "crash") == (status == SEEN)
    assert (section.finding.status, bool(section.other)) == (status, has_other)
    assert ("can't tell" in section.said, "SIGSEGV" in section.printed) == (status == UNSEEN, status == SEEN)


@pytest.mark.parametrize(
    ("x", "headline"),
    rows(("[2.0, 3.0, 5.0]", f"{TORCH} and {NEW} agree"), more=[("[0.0, 4.0]", f"{NEW} is wrong")]),
)
def test_the_templates_example(x, headline):
    section = Section("template", "divergence", ("[2.0, 0.0, 5.0]", x), targets=[TORCH, NEW])
    assert section["study"].title == f"An example: {headline}"
