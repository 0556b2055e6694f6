"""The command, its bad input, live models, the tutorial and the notebook."""

import re

import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, assert_refused, cli, findings_of, targets, with_both_frameworks

MODELS = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(3, 2)

    def forward(self, x):
        return self.fc(x)

def broken():
    return open("weights.bin")

def number():
    return 3
"""

LIVE = """
import numpy as np, opdiff, paddle, torch

ours = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.LeakyReLU(0.1))
theirs = paddle.nn.Sequential(paddle.nn.Linear(3, 3), paddle.nn.BatchNorm1D(3), paddle.nn.LeakyReLU())
theirs[0].weight.set_value(ours[0].weight.detach().numpy().T.copy())
theirs[0].bias.set_value(ours[0].bias.detach().numpy())
ours[0].register_forward_hook(lambda *_: None)

def state():
    layers = [*ours.modules(), *theirs.sublayers(True)]
    tensors = [*ours.state_dict().values(), *theirs.state_dict().values()]
    return (
        [(x.numpy().tolist(), str(x.dtype)) for x in tensors],
        [(x.training, sorted(vars(x))) for x in layers],
        [x.grad for x in (*ours.parameters(), *theirs.parameters())],
        (len(ours[0]._forward_hooks), torch.get_default_dtype(), paddle.get_default_dtype()),
        (torch.get_rng_state().tolist(), torch.add, paddle.add),
    )

before = state()
located = opdiff.locate(ours, theirs, inputs={"x": torch.arange(12.0).reshape(4, 3).sin()}, grad=True)
assert state() == before
print([(place.layer, place.hints) for place in located.places])
"""


@pytest.mark.parametrize(
    ("model", "inputs", "words"),
    [
        ("absent.py:Net", {"x": np.ones(3, "f")}, "absent.py is not a file"),
        ("models.py", {"x": np.ones(3, "f")}, "FILE.py:NAME"),
        ("models.py:Net(open('x'))", {"x": np.ones(3, "f")}, "must be literals"),
        ("models.py:Net", {}, "give the model's inputs"),
        ("models.py:Nett", {"x": np.ones(3, "f")}, "no 'Nett' in it (it has Net, broken, number)"),
        ("models.py:broken", {"x": np.ones(3, "f")}, "models.py:12: FileNotFoundError"),
        ("models.py:number", {"x": np.ones(3, "f")}, "expected a torch.nn.Module, and got a int"),
        (
            "models.py:Net",
            {"x": np.ones(3, "f"), "y": np.ones(3)},
            "models.py:8: the inputs (x, y) do not fit",
        ),
        ("models:Net", {"x": np.ones(4, "f")}, "models.py:9: RuntimeError"),
    ],
)
def test_bad_input_names_the_users_own_line(tmp_path, monkeypatch, model, inputs, words):
    (tmp_path / "models.py").write_text(MODELS)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(opdiff.InputError, match=re.escape(words)):
        opdiff.locate(model, inputs=inputs, targets=[TORCH, TORCH])


def test_the_command_refuses_a_missing_input_file_and_writes_nothing(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    done = cli("locate", "models.py:Net", "-i", "x=x.npy", *targets(TORCH, NEW), "--out", "out", cwd=tmp_path)
    assert_refused(done, "x.npy")
    assert not (tmp_path / "out").exists()


def test_live_models_of_two_frameworks_are_compared_and_come_back_unchanged(tmp_path):
    (tmp_path / "live.py").write_text(LIVE)
    done = with_both_frameworks(tmp_path / "live.py")
    hint = "negative_slope=0.01, where the baseline has negative_slope=0.1"
    assert done.stdout.strip() == repr([("2", (hint,))]), done.stderr


@pytest.mark.releases
def test_the_notebook_finds_the_three_mistakes_of_its_example(tmp_path):
    done = cli("report", "port_model", "-p", "targets", f"{TORCH},{NEW}", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    owners = {id: finding["whose"] for id, finding in findings_of(tmp_path).items()}
    assert owners == dict.fromkeys(["blocks-0-norm1", "blocks-2-attn-proj", "blocks-3-attn"], "user")
