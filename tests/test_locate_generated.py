"""`locate` on drawn pairs. The oracle runs both models plainly, and compares their numbers in float64."""

import runpy

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH

FILE = ROOT / "tests/ports/generated.py"
PAIRS = runpy.run_path(FILE)
TARGETS = {"torch": TORCH, "paddle": NEW}
# Between the first two, of an element's size, a change is too slight to be sure of. Past the third, in a
# model's own dtype, a correct pair has met a tie or lost its digits, and may diverge too.
SAME, DIFFERENT, UNSTABLE = 1e-9, {"bfloat16": 0.2}, {"bfloat16": 0.1}


def gaps(seed):
    """The largest difference between the sides, in float64 and in their own dtype."""

    def run(file, seed, side, dtypes, x, keep):
        plainly = runpy.run_path(file)["plainly"]
        return [plainly(seed, side, dtype, x, keep) for dtype in dtypes]

    plan, (x, keep) = PAIRS["plan"](seed), PAIRS["inputs"](seed).values()
    given = {
        "file": str(FILE),
        "seed": seed,
        "dtypes": ["float64", plan.dtype],
        "x": x.astype(float),
        "keep": keep,
    }
    outcomes = [
        opdiff.inside(TARGETS[name], run, side=side, **given) for side, name in enumerate(plan.frameworks)
    ]
    assert all(outcome.ok for outcome in outcomes), [outcome.detail for outcome in outcomes]
    found = []
    for a, b in zip(*(outcome.artifacts["value"] for outcome in outcomes), strict=True):
        a, b = a[a != b], b[a != b]
        found.append(np.max(np.abs(a - b) / (np.abs(a) + min(1, plan.scales[0]) * plan.scales[1]), initial=0))
    return found


@pytest.mark.parametrize(
    "seed", [*range(100), *(pytest.param(seed, marks=pytest.mark.releases) for seed in range(100, 1000))]
)
def test_no_false_agreement_and_no_false_place(seed):
    plan, (exact, own) = PAIRS["plan"](seed), gaps(seed)
    models = (f"{FILE}:build({seed}, {side})" for side in (0, 1))
    compared = [TARGETS[name] for name in plan.frameworks]
    located = opdiff.locate(*models, PAIRS["inputs"](seed), compared, grad=seed % 4 == 0)
    told = f"{plan}\n{exact=} {own=}\n{located!r}"
    # Paddle keeps a layer norm's epsilon in float32.
    assert plan.planted or exact < 1e-6, f"a rewrite has changed the meaning\n{told}"
    assert not located.not_run, told
    if min(exact, own) > DIFFERENT.get(plan.dtype, 1e-5):
        assert located.verdict == "diverge", told
    if (exact < SAME or not plan.planted) and own < UNSTABLE.get(plan.dtype, 1e-4):
        assert located.verdict == "agree", told
    elif plan.planted and located.places and exact > SAME:
        block = f"blocks.{plan.planted[0]}." if plan.planted[1] != "result" else "."
        layers = [layer for place in located.places for layer in place.layers]
        assert len(located.places) == len(layers) == 1, told
        # A block without weights may have no pair, and is then covered by the model.
        assert f"{layers[0]}.".startswith(block) or (not layers[0] and block[:-1] in located.unpaired), told
