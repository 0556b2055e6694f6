"""From each layer's cost to the layers that stay in float32."""

import math

import opdiff
import pytest
from opdiff.models.result.costs import Cost, errors_left, to_keep
from opdiff.models.result.located import Located


def costs(*sizes):
    return [Cost(f"l{n}", 0.01, size) for n, size in enumerate(sizes)]


def test_costs_add_up_as_squares():
    assert errors_left(costs(12, 4, 3)) == pytest.approx([13, 5, 3, 0])


@pytest.mark.parametrize(
    ("sizes", "precision", "broken", "kept"),
    [
        ((1e-3, 1e-3, 2e-3), "float16", (), []),
        ((0.01, 0.4, 0.02), "int8", (), ["l1"]),
        ((0.3, 1.0, 1e-3), "float16", (), ["l1", "l0"]),
        ((1e-3, math.inf), "float16", (), ["l1"]),
        ((1e-3, 2e-3), "float16", ("l0",), ["l0"]),
        ((0.5, 0.4, *[0.05] * 30), "int8", (), ["l0", "l1"]),  # half of the rest would take 23 more
    ],
)
def test_the_fewest_layers_are_kept(sizes, precision, broken, kept):
    assert to_keep(costs(*sizes), precision, broken) == kept


def test_costs_are_shown_saved_and_given_as_json(tmp_path):
    sides = ["a", "b"], ["torch", "torch"]
    located = Located(*sides, error=0.5, costs=costs(math.inf, 0.25), keep=["l0"], error_if_kept=0.25)
    assert located.to_json()["costs"][0] == {"layer": "l0", "local": 0.01, "cost": None}
    assert 'Keep in float32: ["l0"]' in repr(located) and "from 0.5 to 0.25" in repr(located)
    located.save(tmp_path / "a.opdiff")
    again = opdiff.load(tmp_path / "a.opdiff")
    assert (again.to_json(), again.costs[0].cost) == (located.to_json(), math.inf)
    assert "costs" not in Located(*sides).to_json()
