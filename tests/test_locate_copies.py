"""`locate --copy-weights`. A mapping is right if the models then agree, since no two weights are alike."""

import json

import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, assert_refused, cli, targets, with_both_frameworks
from opdiff.worker.models.search.layouts import align

FILE = ROOT / "tests/ports/unloaded.py"
X = np.random.RandomState(0).normal(size=(2, 5, 8)).astype("float32")
LOADED = """
import sys; sys.path.append({folder!r})
import unloaded
def ported():
    import paddle
    model = unloaded.ported()
    model.set_state_dict(paddle.load({checkpoint!r}))
    return model
"""
LIVE = """
import sys; sys.path.append({folder!r})
import opdiff, unloaded
for baseline, other in ((unloaded.original(), unloaded.ported()), (unloaded.ported(), unloaded.original())):
    def state():
        return [x.numpy().tobytes() for model in (baseline, other) for x in model.state_dict().values()]
    before = state()
    located = opdiff.locate(baseline, other, unloaded.X, copy_weights=True)
    print(located.verdict, state() == before, opdiff.locate(baseline, other, unloaded.X).verdict)
"""


def locate(baseline, other, compared=(TORCH, TORCH), **options):
    return opdiff.locate(f"{FILE}:{baseline}", f"{FILE}:{other}", X, compared, copy_weights=True, **options)


def test_fused_attention_and_recurrent_layers_are_copied_and_the_checkpoint_loads(tmp_path):
    located = locate("original", "ported", (TORCH, NEW), out=tmp_path)
    assert located.verdict == "agree", located
    mapping = json.loads((tmp_path / "weights.json").read_text())
    assert (
        mapping == located.to_json()["weights"] == opdiff.load(tmp_path / "result.opdiff").weights.to_json()
    )
    assert (mapping["ambiguous"], mapping["missing"], mapping["unused"]) == ([], [], [])
    how = {each["weight"]: (each["from"], each["transposed"], each["part"]) for each in mapping["copied"]}
    assert how["mha.k_proj.weight"] == (["attention.in_proj_weight"], True, [1, 3])
    assert how["first.weight_hh_l1_reverse"] == (["lstm.weight_hh_l1_reverse"], False, None)
    assert how["bn._variance"] == (["stem.1.running_var"], False, None)
    assert how["mlp.2.weight"] == (["mlp.4.weight"], True, None)  # and not its namesake
    source = LOADED.format(folder=str(FILE.parent), checkpoint=str(tmp_path / "weights.pdparams"))
    (tmp_path / "loaded.py").write_text(source)
    assert (
        opdiff.locate(f"{FILE}:original", f"{tmp_path}/loaded.py:ported", X, [TORCH, NEW]).verdict == "agree"
    )


@pytest.mark.releases
def test_a_mistake_in_the_port_is_found_with_the_copied_weights():
    (place,) = locate("original", "ported(epsilon=1e-2)", (TORCH, NEW)).places
    assert (place.layer, place.other) == ("norm", "ln")


@pytest.mark.releases
def test_live_models_get_the_weights_in_both_directions_and_come_back_unchanged(tmp_path):
    (tmp_path / "live.py").write_text(LIVE.format(folder=str(FILE.parent)))
    done = with_both_frameworks(tmp_path / "live.py")
    assert done.stdout.splitlines() == ["agree True diverge"] * 2, done.stderr


@pytest.mark.parametrize(
    ("baseline", "other"),
    [
        ("'q', 'k', 'v'", "'value', 'key', 'query'"),
        ("fused=True", "'k', 'v', 'q'"),
        pytest.param("'v', 'q', 'k'", "fused=True", marks=pytest.mark.releases),
    ],
)
def test_projections_go_by_their_roles_in_whichever_order_they_are_called(baseline, other):
    located = locate(f"branches({baseline})", f"branches({other})")
    assert (located.verdict, located.to_json()["weights"]["ambiguous"]) == ("agree", [])


def test_an_ambiguous_pair_is_listed_and_the_pairs_settle_it():
    models = "branches('b', 'a', 'c')", "branches('x', 'y', 'z')"
    located = locate(*models)
    listed = {f"parts.{layer}.{name}" for layer in "xyz" for name in ("weight", "bias")}
    assert (located.verdict, set(located.to_json()["weights"]["ambiguous"])) == ("diverge", listed)
    assert any(note.startswith("Ambiguous") for note in located.notes)
    assert all(place.hints[-1].endswith("is a guess") for place in located.places)
    assert locate(*models, pairs={"parts.a": "parts.x", "parts.b": "parts.y"}).verdict == "agree"


def test_layers_that_are_called_in_another_order_go_by_their_inputs_and_idle_ones_are_a_guess():
    located = locate("towers('a', 'b', 'head')", "towers('x', 'y', 'pooler', backwards=True)")
    weights = located.to_json()["weights"]
    assert (located.verdict, weights["ambiguous"]) == ("agree", ["pooler.weight", "pooler.bias"])
    how = {each["weight"]: (each["from"], each["paired_by"]) for each in weights["copied"]}
    assert (how["x.0.weight"], how["y.2.weight"]) == ((["a.0.weight"], "input"), (["b.2.weight"], "input"))
    assert any("nothing confirms" in note for note in located.notes)


@pytest.mark.releases
def test_the_factors_of_a_weight_norm_and_the_bias_beside_them_are_copied():
    located = locate("normed('torch')", "normed('paddle')", (TORCH, NEW))
    assert (located.verdict, located.weights.missing, located.weights.unused) == ("agree", (), ())


@pytest.mark.releases
def test_a_layer_that_could_have_several_pairs_gets_none():
    weights = locate("branches('q', 'k', 'v')", "branches('q', 'k', 'v', extra=1)").to_json()["weights"]
    assert weights["missing"] == [f"tail.{n}.{name}" for n in (0, 1) for name in ("weight", "bias")]
    assert weights["unused"] == ["tail.0.weight", "tail.0.bias"]


def test_a_square_matrix_of_the_users_own_layer_is_laid_out_like_its_others():
    located = locate("by_hand('torch')", "by_hand('paddle')", (TORCH, NEW))
    assert (located.verdict, located.to_json()["weights"]["ambiguous"]) == ("agree", [])


def test_models_with_no_weight_in_common_are_refused():
    with pytest.raises(opdiff.InputError, match="no weight can be copied"):
        locate("branches(fused=True)", "by_hand('torch')")


def test_one_model_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    done = cli(
        "locate", f"{FILE}:original", "-i", tmp_path / "x.npy", *targets(TORCH, TORCH), "--copy-weights"
    )
    assert_refused(done, "--copy-weights needs two models")


def test_a_flat_weight_of_ones_is_only_reshaped():
    """Paddle keeps a LayerNorm's weight flat, and a fresh one has no values that would show its layout."""
    layout = align(np.ones(40), np.ones((5, 8)))
    assert np.array_equal(layout.apply(np.arange(40)), np.arange(40).reshape(5, 8))


@pytest.mark.releases
def test_gradients_agree_once_a_fresh_port_is_copied_into_the_original():
    assert locate("ported", "original", (NEW, TORCH), grad=True).verdict == "agree"
