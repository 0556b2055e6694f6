"""The stages loss, gradient and update, on real runs of PyTorch and Paddle. training_runs.py has the runs."""

import os
import re
import subprocess
from functools import partial
from pathlib import Path

import opdiff
import pytest
from helpers import OPDIFF, TORCH, cli, findings_of, with_both_frameworks
from opdiff.backends.targets import parse_target
from opdiff.execution.launch import Launch
from opdiff.programs import pairing
from opdiff.programs.recording import Recording
from opdiff.programs.training import comparison

RUNS = Path(__file__).with_name("training_runs.py")
RMSPROP = "torch RMSprop(alpha=0.9,eps=1e-6)"

# The same training, spelt in each framework's way.
CORRECT = [
    ("torch", "paddle"),
    ("torch SGD(momentum=0.9,weight_decay=0.01)", "paddle Momentum(momentum=0.9,weight_decay=0.01)"),
    ("torch SGD(momentum=0.9,nesterov=True)", "paddle Momentum(momentum=0.9,use_nesterov=True)"),
    ("torch Adam", "paddle Adam"),
    ("torch Adam(eps=0.001)", "paddle Adam(epsilon=0.001)"),
    ("torch Adam(weight_decay=0.1,amsgrad=True)", "paddle Adam(weight_decay=0.1,amsgrad=True)"),
    ("torch Adamax(eps=1e-15)", "paddle Adamax(epsilon=1e-15)"),
    ("torch Adagrad(eps=1e-6)", "paddle Adagrad"),
    ("torch Adadelta", "paddle Adadelta(rho=0.9)"),
    ("torch spares_vectors warm_up clips", "paddle spares_vectors warm_up clips"),
    ("torch clips", "paddle clips_before"),
    ("torch clips_by_hand", "paddle clips"),
    ("torch clips_values", "paddle clips_values"),
    ("torch groups", "paddle groups"),
    ("torch", "paddle two_optimizers"),
    ("torch by_hand", "paddle"),
    ("torch derives", "paddle derives"),
    ("torch by_hand clips drops", "paddle clips drops"),
    ("torch Adam clips closure", "paddle Adam clips minimizes"),
    ("torch Adam resumes", "paddle Adam resumes"),
    ("torch Adam(fused=True) scales", "paddle Adam"),
    ("torch adversarial", "paddle adversarial"),
    ("torch Adam clips language", "paddle Adam clips language"),
    ("torch language", "paddle sparse language"),
    ("torch by_hand", "paddle by_hand"),
    ("torch accumulates halved", "paddle accumulates halved"),
    ("torch freezes", "paddle freezes"),
    ("torch clips scales", "paddle clips"),
    ("torch sometimes", "paddle sometimes"),
    ("torch sometimes Adam", "paddle sometimes Adam to_none"),
    ("torch freezes", "paddle leaves_out_bias"),
    ("torch penalty_for_decay", "paddle SGD(weight_decay=0.1)"),
    ("torch smoothing", "paddle smoothing_as_a_term"),
    ("torch drops", "paddle drops scales_by_hand"),
    ("torch penalty_later", "paddle penalty_later"),
    ("torch nll", "paddle unreduced"),
    ("torch smoothing", "paddle soft_labels"),
    ("torch smoothing", "paddle smoothing_by_hand"),
    ("torch weighted ignores", "paddle weighted ignores"),
    ("torch bce", "paddle bce_logits"),
    ("torch mse", "paddle mse"),
    ("torch mse", "paddle squared_by_hand"),
    ("torch rmse", "paddle rmse"),
    ("torch penalty", "paddle penalty"),
    ("torch two_terms", "paddle two_terms"),
    ("torch drops", "paddle drops"),
    ("torch", "paddle shuffled"),
]

# Each place: its stage, its step, what it says, and what its fix says.
SMOOTHING = ("loss", 0, "label_smoothing is 0.1, where the baseline's is 0", "label_smoothing=0")
STALE = ("gradient", 1, "not cleared between steps", "clear_grad()")
AHEAD = ("update", 0, "one step ahead", "only after the optimizer")
EACH = "clips each tensor alone to a norm of 0.5, where the baseline clips the global norm to 0.5"
WRONG = [
    ("torch", "paddle smoothing", SMOOTHING),
    ("torch", "paddle soft_labels", SMOOTHING),
    ("torch", "paddle smoothing_by_hand", ("loss", 0, "as if label_smoothing were 0.1", "label_smoothing=0")),
    ("torch", "paddle summed", ("loss", 0, "is a sum, where the baseline's is a mean", "reduction='mean'")),
    ("torch weighted", "paddle", ("loss", 0, "has no class weights", "baseline's weight")),
    (
        "torch ignores",
        "paddle",
        ("loss", 0, "ignore_index is -100, where the baseline's is 1", "ignore_index=1"),
    ),
    ("torch pads", "paddle pads", ("loss", 0, "counts the ignored labels too", "not ignored")),
    ("torch weighted smoothing", "paddle weighted smoothing", ("loss", 0, "each sample's whole loss", None)),
    ("torch", "paddle rolls", ("loss", 0, "label of 1 position later", "labels")),
    ("torch language", "paddle unshifted language", ("loss", 0, "1 position earlier", "labels")),
    ("torch", "paddle softmax_twice", ("loss", 0, "applies a softmax", "without the softmax")),
    ("torch mse", "paddle l1", ("loss", 0, "the loss is l1_loss", "mse_loss")),
    ("torch two_terms", "paddle two_equal_terms", ("loss", 0, "term mse_loss is 2 times", "by 0.5")),
    ("torch", "paddle penalty", ("loss", 0, "adds something", None)),
    ("torch loss_by_hand", "paddle squared_by_hand", ("loss", 0, "by no rule that opdiff knows", None)),
    ("torch", "paddle relabels_later", ("loss", 2, "other labels", "labels")),
    ("torch penalty_later", "paddle penalty_sooner", ("loss", 1, "by no rule that opdiff knows", None)),
    ("torch drops", "paddle drops relabels_later", ("loss", 2, "other labels", "labels")),
    ("torch", "paddle never_backward", ("gradient", 0, "never runs a backward pass", "loss.backward()")),
    ("torch", "paddle never_steps", ("update", 0, "never updates a weight", "optimizer.step()")),
    ("torch", "paddle derives fast", ("update", 0, "is 0.2, where the baseline's is 0.02", "by 0.1")),
    ("torch", "paddle stale", STALE),
    ("torch", "paddle clears_late", ("gradient", 0, "before the optimizer has used them", "clear_grad()")),
    ("torch accumulates halved", "paddle accumulates", ("gradient", 0, "2 times the baseline's", "by 0.5")),
    ("torch accumulates", "paddle", ("gradient", 0, "of 1 backward pass,", "every 2 backward passes")),
    ("torch", "paddle freezes", ("gradient", 0, "are frozen", "stop_gradient = False")),
    ("torch", "paddle detaches", ("gradient", 0, "get no gradient", "detach()")),
    ("torch", "paddle hooked", ("gradient", 0, "3 times the baseline's; this concerns extra.weight", None)),
    ("torch warm_up", "paddle warm_up early", AHEAD),
    ("torch cosine", "paddle cosine by_epoch", ("update", 1, "once in 2 steps", "after every update")),
    ("torch cosine", "paddle", ("update", 1, "stays at 0.02", "scheduler")),
    ("torch cosine", "paddle warm_up", ("update", 0, "another schedule", "needs a rate of 0.02")),
    ("torch", "paddle fast", ("update", 0, "is 0.2, where the baseline's is 0.02", "learning_rate by 0.1")),
    ("torch groups", "paddle groups_as_in_torch", ("update", 0, "multiplies the optimizer's", "to 0.25")),
    ("torch Adam", "paddle", ("update", 0, "as under SGD", "Use Adam")),
    ("torch Adam(betas=(0.9,0.9))", "paddle Adam", ("update", 1, "beta2 is 0.999", "beta2 to 0.9.")),
    (
        "torch Adam(eps=0.001)",
        "paddle Adam",
        ("update", 0, "the baseline's eps is 0.001", "epsilon to 0.001"),
    ),
    (
        "torch AdamW(weight_decay=0.1)",
        "paddle Adam(weight_decay=0.1)",
        ("update", 0, "is decoupled", "AdamW"),
    ),
    ("torch spares_vectors", "paddle AdamW(weight_decay=0.1)", ("update", 0, "decayed here", "return False")),
    (
        RMSPROP,
        "paddle RMSProp(rho=0.9)",
        ("update", 0, "is inside the root, where the baseline's of 1e-6 is outside", "1e-12"),
    ),
    (
        "torch RMSprop(eps=1e-15)",
        "paddle RMSProp(epsilon=1e-30)",
        ("update", 0, "rho is 0.95", "rho to 0.99"),
    ),
    (
        "torch RMSprop(eps=1e-15,momentum=0.9) cosine",
        "paddle RMSProp(epsilon=1e-30,rho=0.99,momentum=0.9) cosine",
        ("update", 1, "at its own learning rate", "constant learning rate"),
    ),
    (
        "torch Adamax(eps=0.001)",
        "paddle Adamax(epsilon=0.001)",
        ("update", 0, "remembered maximum", "negligible"),
    ),
    ("torch SGD(momentum=0.9)", "paddle", ("update", 1, "momentum is 0,", "Momentum with momentum=0.9")),
    (
        "torch SGD(momentum=0.9,nesterov=True)",
        "paddle Momentum",
        ("update", 0, "use_nesterov is False", "True"),
    ),
    ("torch SGD(momentum=0.9,dampening=0.5)", "paddle Momentum", ("update", 1, "no such", "dampening to 0")),
    ("torch cycles", "paddle cycles", ("update", 1, "OneCycleLR and CyclicLR", "cycle_momentum=False")),
    ("torch clips", "paddle clips_each", ("update", 0, EACH, "ClipGradByGlobalNorm(0.5)")),
    ("torch clips_by_hand", "paddle clips_each", ("update", 0, EACH, "ClipGradByGlobalNorm(0.5)")),
    ("torch clips_values", "paddle", ("update", 0, "it leaves the gradients", "ClipGradByValue(0.05)")),
    ("torch", "paddle clips", ("update", 0, "the baseline leaves the gradients", "as backward gives them")),
    (
        "torch groups clips",
        "paddle groups clips",
        ("update", 0, "each group of parameters apart", "clip_grad_norm_"),
    ),
    ("torch tiny clips", "paddle tiny clips", ("update", 0, "adds 1e-6", "clip_grad_norm_")),
    ("torch sometimes Adam", "paddle sometimes Adam", ("update", 1, "cleared to zeros", "set_to_zero=False")),
    ("torch", "paddle forgets_norm", ("update", 0, "no optimizer updates them", "to the optimizer")),
    ("torch Adam", "paddle Adam renews", ("update", 3, "starts again with an empty state", "once")),
    ("torch Adam resumes", "paddle Adam", ("update", 0, "resumes from a saved state", "Load")),
    ("torch bounds", "paddle", ("update", 0, "between its optimizer's steps", None)),
    ("torch clips", "torch clips scales_late", ("update", 0, "before the loss scaler", "unscale_")),
    ("torch scales", "torch overflows", ("update", 0, "skips step 0", "1024")),
    ("torch by_hand", "paddle by_hand fast", ("update", 0, "is 0.2, where the baseline's is 0.02", "by 0.1")),
    (
        "torch own_adam",
        "paddle Adam(epsilon=0.001)",
        ("update", 0, "before the bias correction", "negligible"),
    ),
    (
        "torch Adam",
        "paddle Lamb",
        ("update", 0, "no rule that opdiff knows reproduces Lamb; one weight", None),
    ),
    ("torch NAdam", "paddle Lamb", ("update", 0, "reproduces NAdam and Lamb", None)),
    # An earlier mistake neither hides nor fakes a later one.
    ("torch warm_up", "paddle smoothing warm_up early", SMOOTHING, AHEAD),
    ("torch clips", "paddle clips stale smoothing", SMOOTHING, STALE),
    (
        "torch spares_vectors warm_up clips",
        "paddle AdamW(weight_decay=0.1) warm_up early clips_each stale smoothing",
        SMOOTHING,
        STALE,
        AHEAD,
        ("update", 0, "decayed here", "return False"),
        ("update", 1, EACH, "ClipGradByGlobalNorm(0.5)"),
    ),
]

LONG = ("torch spares_vectors cosine clips long", "paddle spares_vectors cosine clips long")
CHAOTIC = ("torch rectifies long Adam fast rmse", "paddle rectifies long Adam fast rmse")
# Through `opdiff.locate`, which rebuilds the models too.
WHOLE = [
    *CHAOTIC,
    *("torch validates", "paddle in_halves", "torch batch_norm validates", "paddle batch_norm stays_in_eval"),
    *("paddle cuts_later", "paddle drops hooked", "paddle clamps_later"),
    *("torch doubles_never", "paddle doubles_later"),
    *("torch bce_logits from_zero", "paddle bce_logits from_zero"),
    *("torch as_translated", "paddle as_translated"),
    *("torch dropping language", "paddle dropping language", "paddle dropping_more language"),
    *("torch draws", "paddle draws", "paddle drops_more", "paddle drops_unscaled", "paddle predicts"),
    *("torch frozen_norm", "paddle frozen_norm smoothing", "torch batch_norm", "paddle batch_norm"),
    *("paddle batch_norm_as_in_torch", "paddle flips", "torch ties", "paddle ties", "paddle copies"),
]
OTHERS = [*LONG, *WHOLE, "paddle short", "torch NAdam", "paddle NAdam", "torch root", "paddle root"]
slow = pytest.mark.releases


def record(folder, names):
    done = with_both_frameworks(RUNS, folder, *dict.fromkeys(names))
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def compare(folder, *names):
    """Only the stages of training, which need no framework."""
    recordings = [Recording(folder / f"{name}.opdiff") for name in names]
    assert not any(each.lacks for each in recordings)
    titles = {model: model.name for model in recordings[0].models}
    return comparison.compare(*recordings, pairing.pair_models(*recordings), [], titles)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = [*(name for row in (*CORRECT, *WRONG) for name in row[:2]), *OTHERS]
    return record(tmp_path_factory.mktemp("runs"), names)


@pytest.fixture
def compared(folder):
    return partial(compare, folder)


@pytest.fixture
def located(folder):
    return lambda *names: opdiff.locate(*(folder / f"{name}.opdiff" for name in names))


def said(training):
    return [(x.stage, x.call, "; ".join(x.hints), x.fix and x.fix.words()) for x in training.places]


@slow
@pytest.mark.parametrize("baseline, other", CORRECT)
def test_the_same_training_agrees_in_both_directions(compared, baseline, other):
    for training in (compared(baseline, other), compared(other, baseline)):
        assert (said(training), [each.words() for each in training.omissions]) == ([], [])


def assert_found(training, expected):
    found = said(training)
    assert [each[:2] for each in found] == [each[:2] for each in expected], found
    for (*_, hints, fix), (*_, words, advice) in zip(found, expected, strict=True):
        assert words in hints
        assert advice in fix if advice else fix is None
    assert not training.omissions


def test_five_mistakes_give_five_places_and_their_mended_port_none(tmp_path):
    baseline, wrong, *expected = WRONG[-1]
    right = baseline.replace("torch", "paddle")
    record(tmp_path, [baseline, wrong, right])
    assert_found(compare(tmp_path, baseline, wrong), expected)
    assert_found(compare(tmp_path, baseline, right), [])


@slow
@pytest.mark.parametrize("row", WRONG, ids=lambda row: " / ".join(row[:2]))
def test_each_mistake_is_one_place_with_its_fix(compared, row):
    assert_found(compared(*row[:2]), row[2:])
    assert [each[0] for each in said(compared(*row[1::-1]))] == [each[0] for each in row[2:]]


@slow
def test_two_hundred_correct_steps_drift_only_by_rounding(compared):
    training = compared(*LONG)
    assert not training.places and not training.omissions
    assert "all 200 steps, so their drift is rounding" in training.remarks[-1].words()
    assert 0 < training.curves["distance"][-1] < 1e-2


@slow
def test_runs_of_unequal_length_are_compared_as_far_as_both_go(compared):
    training = compared("torch", "paddle short")
    assert not training.places
    assert "5 training steps, and the other side 4" in training.remarks[0].words()


@slow
def test_an_unknown_optimizer_is_not_called_right(compared):
    training = compared("torch NAdam", "paddle NAdam")
    assert not training.places
    assert ["the rule of NAdam" in each.words() for each in training.omissions] == [True, True]


@slow
def test_a_nan_names_its_step_and_function(compared):
    [place] = compared("torch", "paddle root").places
    assert (place.stage, place.call) == ("model", 3)
    assert "sqrt in the model makes one" in place.hints[0]
    both = compared("torch root", "paddle root")
    assert not both.places and "On both sides" in both.remarks[0].words()


WATCHED = """
import copy, io, pickle, torch, traceback
from torch import nn

class Loss(nn.Module):
    def forward(self, out, y):
        return nn.functional.cross_entropy(out, y)

torch.manual_seed(0)
net = nn.Linear(4, 3)
optimizer = torch.optim.Adam(net.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
for step in range(6):
    for _ in range(3):
        criterion = torch.jit.script(Loss()) if step == 1 else Loss()
        loss = criterion(net(torch.randn(5, 4)), torch.randint(3, (5,)))
        loss /= 3
        torch.save(loss, io.BytesIO())
        loss.backward()
    print(loss.item(), nn.utils.clip_grad_norm_(net.parameters(), 1.0))
    optimizer.step(), schedule.step(), optimizer.zero_grad()
    pickle.dumps(optimizer), copy.deepcopy(optimizer)
    try:
        nn.functional.mse_loss(1, 2)
    except AttributeError:
        traceback.print_exc()
"""


@slow
@pytest.mark.parametrize("target", [TORCH, "torch==1.12.1"])
def test_the_hooks_only_watch_and_keep_the_calls_of_every_recorded_step(tmp_path, target):
    (tmp_path / "train.py").write_text(WATCHED)
    python, variables, _lease = Launch.of(parse_target(target)).prepare(tmp_path)
    command, out = [python, tmp_path / "train.py"], tmp_path / "a.opdiff"
    plain, recorded = (
        subprocess.run([*start, *command], env=os.environ | variables, capture_output=True, text=True)
        for start in ([], [*OPDIFF, "record", "--out", out, "--calls", "4", "--"])
    )
    assert (recorded.returncode, recorded.stdout) == (0, plain.stdout)
    assert "Warning" not in recorded.stderr
    if target == TORCH:  # before Python 3.11, a function cannot take its own frame out of a traceback
        assert recorded.stderr.splitlines()[:-1] == plain.stderr.splitlines()
    recording = Recording(out)
    assert [kind for _, kind in recording.others] == (["backward"] * 3 + ["step"]) * 4
    assert len(recording.models[0].calls) == 12


@slow
def test_a_correct_port_agrees_as_a_whole_and_its_result_is_kept(located, tmp_path):
    located(*LONG).save(tmp_path / "result.opdiff")
    result = opdiff.load(tmp_path / "result.opdiff")
    assert result.verdict == "agree"
    assert "their drift is rounding" in result.notes[0]
    assert result.drift_map().axes[0].images[0].get_array().shape == (8, 200)


@slow
def test_drift_that_looks_like_a_factor_is_no_place(located):
    """At so high a rate, drift alone leaves one gradient at 0.99 times the baseline's in step 26."""
    result = located(*CHAOTIC)
    assert result.verdict == "agree", str(result)


@slow
def test_initial_weights_are_one_place_with_their_distributions(located):
    [(stage, call, hints, fix)] = said(located("torch draws", "paddle draws"))
    assert (stage, call) == ("weights", 0)
    # PyTorch draws within 1 / sqrt(16), and Paddle within sqrt(6 / 32).
    own, theirs = re.search(
        r"extra.weight is uniform within ±(\S+), for the baseline's \D+([\d.]+)", hints
    ).groups()
    assert (float(own), float(theirs)) == pytest.approx((0.433, 0.25), rel=0.1)
    assert "first.bias is all 0" in hints and "initial weights" in fix


@slow
@pytest.mark.parametrize(
    "baseline, other, stage, words",
    [
        ("torch", "paddle shuffled", "input", "this one is the baseline's call 2"),
        ("torch", "paddle flips", "input", "another random augmentation"),
        ("torch drops", "paddle drops_more", "model", "0.5"),
        ("torch dropping language", "paddle dropping_more language", "model", "0.3"),
        ("torch drops", "paddle drops_unscaled", "model", "does not scale up"),
        ("torch batch_norm", "paddle batch_norm_as_in_torch", "state", "momentum"),
        ("torch ties", "paddle copies", "gradient", "share one parameter"),
        ("torch", "paddle detaches", "gradient", "get no gradient"),
        ("torch drops", "paddle drops hooked", "gradient", "3 times"),
        ("torch", "paddle clamps_later", "gradient", "as a hook"),
        ("torch doubles_never", "paddle doubles_later", "model", ""),
        ("torch", "paddle cuts_later", "gradient", ""),
        ("torch", "paddle hooked", "gradient", "3 times"),
    ],
)
def test_a_difference_is_one_place_of_the_whole_comparison(located, baseline, other, stage, words):
    [found] = said(located(baseline, other))
    assert found[0] == stage and words in found[2]


@slow
@pytest.mark.parametrize("options", ["drops", "dropping language", "batch_norm", "ties", "as_translated"])
def test_dropout_batch_norm_and_shared_weights_agree(located, options):
    result = located(f"torch {options}", f"paddle {options}")
    assert result.verdict == "agree", str(result)


@slow
@pytest.mark.parametrize("names", [("torch validates", "paddle"), ("torch", "paddle in_halves")])
def test_calls_that_change_no_update_are_no_place(located, names):
    result = located(*names)
    assert result.verdict == "agree", str(result)


@slow
def test_a_port_that_stays_in_eval_mode_is_told_to_train(located):
    [(stage, _, _, fix)] = said(located("torch batch_norm validates", "paddle batch_norm stays_in_eval"))
    assert stage == "mode" and "train()" in fix


@slow
def test_a_wrong_backward_kernel_ends_as_a_case_even_behind_another_loss(located):
    """Paddle 3.3.1's layer norm gives its input a wrong gradient if its weight is frozen."""
    result = located("torch frozen_norm", "paddle frozen_norm smoothing")
    assert [(place.stage, place.layer) for place in result.places] == [("loss", ""), ("gradient", "norm")]
    checked = opdiff.check(result["norm"].case, ["torch", "paddle"])
    assert [str(fault.target) for fault in checked.at_fault] == ["paddle"]


@slow
def test_a_wrong_gradient_of_the_loss_ends_as_a_case(located):
    """At a logit of exactly 0, Paddle 3.3.1's gradient is not sigmoid(0) minus the label."""
    [place] = located("torch bce_logits from_zero", "paddle bce_logits from_zero").places
    assert place.stage == "gradient"
    assert [str(fault.target) for fault in opdiff.check(place.case, ["torch", "paddle"]).at_fault] == [
        "paddle"
    ]


@slow
def test_a_run_that_only_predicts_is_compared_in_the_stages_that_both_have(located):
    result = located("torch", "paddle predicts")
    assert not result.places
    assert "Only the baseline trains" in result.notes[0]


@slow
@pytest.mark.parametrize(
    "mistakes, expected", [("[clip, schedule]", ["reproduced"] * 2), ("[]", ["not_reproduced"])]
)
def test_the_notebook_follows_its_example(tmp_path, mistakes, expected):
    done = cli("report", "train_parity", "-p", "mistakes", mistakes, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert [each["status"] for each in findings_of(tmp_path).values()] == expected
    headline = "part in step 14" if len(expected) > 1 else "their drift is rounding"
    assert headline in (tmp_path / "train_parity.html").read_text()
