"""A hint pairs the calls that correspond, and follows positions, tables, labels and masks to their source."""

import numpy as np
import opdiff
import pytest
from helpers import ROOT, TORCH

FILE = ROOT / "tests/ports/small.py"
X = np.random.RandomState(0).normal(size=(16, 8)).astype("float32")
LABELS = np.random.RandomState(1).randint(0, 8, 16)


def only_place(baseline, other, setup="", **inputs):
    setups = (setup, setup) if isinstance(setup, str) else setup
    takes = ", ".join(["x", *inputs])
    models = [
        f"{FILE}:net('torch', {code!r}, {own!r}, {takes!r})"
        for code, own in zip((baseline, other), setups, strict=True)
    ]
    located = opdiff.locate(*models, {"x": X, **inputs}, [TORCH, TORCH])
    assert (len(located.places), located.at_fault) == (1, []), located
    return located[0]


@pytest.mark.parametrize(("expected", "actual"), [(0.1, 1e-06), (1e-06, 0.1)])
def test_an_addition_that_changes_next_to_nothing_is_paired_with_its_twin(expected, actual):
    norm = "y * fw.rsqrt(y.pow(2).mean(-1, keepdim=True) * 30 + {})"
    place = only_place(norm.format(expected), norm.format(actual))
    assert place.hints[0].startswith(f"it calls x + {actual}, where the baseline calls x + {expected} ")


def test_wrong_positions_in_a_loop_are_one_place_where_they_are_made():
    block = (
        "class Block(nn.Module):\n    def forward(self, h, where):\n        return h * {}\n"
        "self.rows, self.block = fw.arange(1.0, 41).reshape(5, 8).sqrt(), Block()\nBlock.rows = self.rows"
    )
    loop = "cat([self.block(y[n][None], {}) for n in range(1, 5)])"
    place = only_place(
        loop.format("self.rows[fw.arange(n, n + 1) + 0]"),
        loop.format("fw.arange(n, n + 1) + -1"),
        (block.format("where"), block.format("self.rows[where]")),
    )
    assert (place.layer, place.hints[0].startswith("it calls x + -1, where the baseline calls x + 0")) == (
        "",
        True,
    )


def test_a_line_that_is_wrong_in_every_step_is_one_place():
    loop = "cat([self.fc(y[n : n + 1] * (n + {})) for n in range(1, 5)])"
    assert only_place(loop.format(1), loop.format(2)).function == "torch.Tensor.__mul__"


def test_a_wrong_table_is_named_by_the_layer_that_holds_it():
    table = (
        "class Table(nn.Module):\n    def forward(self):\n        return {}.clone()\n"
        "self.table = Table()\nself.table.angles = fw.arange(1.0, 9) / 7"
    )
    place = only_place("y * (fw.arange(1.0, 9) / 5)", "y * self.table()", ("", table.format("self.angles")))
    assert any("comes from table, at " in hint for hint in place.hints), place.hints


@pytest.mark.parametrize("shifting", [0, 1])
def test_the_side_that_shifts_its_labels_is_named(shifting):
    codes = ["F.cross_entropy(y, labels, reduction='none').mean()"] * 2
    codes[shifting] = "F.cross_entropy(y, F.pad(labels[1:], (0, 1), value=-100))"
    place = only_place(*codes, labels=LABELS)
    assert any(hint.startswith(["the baseline shifts", "it shifts"][shifting]) for hint in place.hints), (
        place.hints
    )
    if not shifting:  # its own mean follows, so that advice would be wrong
        assert place.fix is None


def test_outputs_that_differ_only_where_a_mask_excludes_are_said_to():
    mask, said = np.int64(np.arange(16) > 3), "only at positions that attention_mask excludes"
    assert said in only_place("y", "y * attention_mask[:, None]", attention_mask=mask).hints[0]
    everywhere = only_place("y", "y * 1.001 * attention_mask[:, None]", attention_mask=mask)
    assert said not in " ".join(everywhere.hints)


@pytest.mark.parametrize(("keeps", "is_named"), [("x > 0", False), ("x > 0.5", True)])
def test_a_mask_is_said_to_differ_only_if_it_picks_other_positions(keeps, is_named):
    layer = "class Masked(nn.Module):\n    def forward(self, y, mask):\n        return {}\nself.m = Masked()"
    setups = (
        layer.format("y.masked_fill(~mask, -1e9).softmax(-1)"),
        layer.format("(2 * y + mask).softmax(-1)"),
    )
    place = only_place("self.m(y, x > 0)", f"self.m(y, fw.where({keeps}, 0.0, -1e9).to(y.dtype))", setups)
    assert any("its mask" in hint for hint in place.hints) == is_named, place.hints


def test_the_functions_after_a_vmap_are_still_traced():
    code = "keep = fw.vmap(lambda n: fw.arange(8) <= n)(fw.arange(16))\n(y * keep).{}()"
    assert only_place(code.format("sin"), code.format("cos")).function == "torch.Tensor.cos"


CELL = "fw.manual_seed(0)\nself.cell = nn.GRUCell(8, 8)"
STEPS = "h = y[:4]\nfor n in range(4):\n    h = self.cell({})\nh"


def test_swapped_arguments_of_a_layer_are_the_callers_mistake():
    place = only_place(STEPS.format("y[4 * n : 4 * n + 4], h"), STEPS.format("h, y[4 * n : 4 * n + 4]"), CELL)
    assert "its arguments 0 and 1 swapped" in place.hints[0]


def test_a_loop_that_runs_backwards_is_not_said_to_lack_a_call():
    codes = (STEPS.format(f"y.reshape(4, 4, 8)[{index}], h") for index in ("n", "3 - n"))
    located = opdiff.locate(
        *(f"{FILE}:net('torch', {code!r}, {CELL!r})" for code in codes), {"x": X}, [TORCH] * 2
    )
    said = " ".join(hint for place in located.places for hint in place.hints)
    assert ("another order of calls" in said, "does not" in said) == (True, False), located


def test_the_wrong_half_of_a_split_is_named():
    gate = "(parts := y.chunk(2, 1))[{}] * fw.sigmoid(parts[{}])"
    (hint,) = only_place(gate.format(0, 1), gate.format(1, 0)).hints
    assert "given part 0 of x.chunk(2, 1)" in hint and hint.endswith("given part 1")
