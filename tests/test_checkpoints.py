# ruff: noqa: F821  (paddle and torch exist where the function runs)
"""Checkpoints as training writes them, held against what the frameworks' own loaders read from them."""

import collections
import pickle
import random
import zipfile

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import NEW, TORCH, cli
from opdiff.formats import dumpfiles

GRID = np.arange(24, dtype="float32").reshape(4, 6)
TORCH_FILES = ["zip.pt", "legacy.pt", "protocol5.pt", "unchecked.pt", "plain.pkl", "log.npy", "objects.npz"]
Batch = collections.namedtuple("Batch", ["x", "label"])

CLASSES = """
import collections, dataclasses, enum, torch

Batch = collections.namedtuple("Batch", ["x", "label"])
Mode = enum.Enum("Mode", {"TRAIN": "train"}, module=__name__)

@dataclasses.dataclass
class Settings:
    widths: list
    mean: torch.Tensor

@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float

class Output(collections.OrderedDict):
    pass

class Config(dict):
    pass

class Image(torch.Tensor):
    pass
"""


def save_with_torch(folder, classes):
    """Beside each file goes what its loader reads from it, as a flat archive of plain arrays."""
    import argparse
    import collections
    import dataclasses
    import datetime
    import pathlib
    import pickle
    import random
    import sys
    import types

    own = sys.modules["training"] = types.ModuleType("training")
    exec(classes, vars(own))
    nn, schedulers = torch.nn, torch.optim.lr_scheduler
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 4))
    net[3].weight = net[2].weight
    grid = torch.randn(4, 6)
    optimizer = torch.optim.AdamW(net.parameters())
    plans = [
        schedulers.MultiStepLR(optimizer, [2, 5]),
        schedulers.OneCycleLR(optimizer, 0.1, total_steps=9),
        schedulers.LambdaLR(optimizer, lambda step: 0.5),
        schedulers.ReduceLROnPlateau(optimizer),
    ]
    net(grid).square().sum().backward()
    optimizer.step()
    holes, batched = grid.relu(), torch.stack([grid.relu(), 2 * grid.relu()])
    checkpoint = {
        "model": net.state_dict(),
        "optimizer": optimizer.state_dict(),
        "schedulers": [plan.state_dict() for plan in plans],
        "scaler": torch.amp.GradScaler("cpu").state_dict(),
        "rng": {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()},
        "args": argparse.Namespace(
            lr=0.1, steps=[3, 4], data=pathlib.Path("a"), mode=own.Mode.TRAIN, kind=nn.ReLU
        ),
        "extra": types.SimpleNamespace(
            date=datetime.datetime.now(), losses=collections.deque([0.5, 0.25], 9)
        ),
        "settings": [own.Settings([8, 16], grid[0]), own.Slotted(0.5), own.Config(depth=2), range(2, 9, 3)],
        "outputs": [own.Batch(grid, 3), own.Output(logits=grid[1:].t()), grid.topk(2), grid.max(0)],
        "image": grid.as_subclass(own.Image),
        "float8": grid.to(torch.float8_e4m3fn).t(),
        "meta": torch.empty(2, device="meta"),
        "sparse": {
            "repeated": torch.sparse_coo_tensor([[0, 0, 2], [1, 1, 0]], [1.0, 2.0, 4.0], (3, 2)),
            "rows": holes.to_sparse(1),
            "csr": holes.to_sparse_csr(),
            "csc": batched.to_sparse_csc(),
            "bsr": holes.to_sparse_bsr((2, 3)),
            "bsc": batched.to_sparse_bsc((2, 2)),
            "empty": torch.zeros(2, 3).to_sparse_csr(),
        },
        "quantized": {
            "tensor": torch.quantize_per_tensor(grid, 0.03, 100, torch.quint8).t(),
            "channel": torch.quantize_per_channel(grid, torch.rand(4) / 9, torch.arange(4), 0, torch.qint8),
            "model": torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(6, 4))).state_dict(),
        },
    }

    def leaves(name, x):
        if isinstance(x, torch.Tensor):
            if not x.is_meta:
                x = x.dequantize() if x.is_quantized else x.to_dense()
                yield name, (x.float() if x.dtype == torch.float8_e4m3fn else x).detach().numpy()
        elif isinstance(x, (int, float, np.ndarray)):
            yield name, x
        elif isinstance(x, range):
            yield name, [x.start, x.stop, x.step]
        elif isinstance(x, dict):
            for key, item in x.items():
                yield from leaves(f"{name}.{key}" if name else key, item)
        elif isinstance(x, (list, tuple, collections.deque)):
            is_row = all(isinstance(item, (int, float)) for item in x)
            yield from [(name, list(x))] if is_row else leaves(name, dict(enumerate(x)))
        elif dataclasses.is_dataclass(x):
            yield from leaves(name, dataclasses.asdict(x))
        elif isinstance(x, (argparse.Namespace, types.SimpleNamespace)):
            yield from leaves(name, vars(x))

    def expect(name, loaded):
        np.savez(f"{folder}/{name}.expected.npz", **dict(leaves("", loaded)))

    def save(name, **options):
        torch.save(checkpoint, f"{folder}/{name}", **options)
        expect(name, torch.load(f"{folder}/{name}", weights_only=False))

    save("zip.pt")
    save("protocol5.pt", pickle_protocol=5)
    torch.serialization.set_crc32_options(False)
    save("unchecked.pt")
    torch.serialization.set_crc32_options(True)
    del checkpoint["float8"]  # PyTorch cannot load it from the formats below
    save("legacy.pt", _use_new_zipfile_serialization=False)
    pathlib.Path(folder, "plain.pkl").write_bytes(pickle.dumps(checkpoint, 2))
    expect("plain.pkl", pickle.loads(pathlib.Path(folder, "plain.pkl").read_bytes()))
    np.save(f"{folder}/log.npy", checkpoint)
    expect("log.npy", np.load(f"{folder}/log.npy", allow_pickle=True).item())
    np.savez(f"{folder}/objects.npz", model=checkpoint["model"], rng=checkpoint["rng"])
    expect(
        "objects.npz", {k: x.item() for k, x in np.load(f"{folder}/objects.npz", allow_pickle=True).items()}
    )

    torch.save(net.state_dict(), f"{folder}/weights.pt")
    torch.save({key: checkpoint[key] for key in list(checkpoint)[:6]}, f"{folder}/training.pt")
    torch.save(torch.arange(24.0).reshape(4, 6).topk(2), f"{folder}/topk.pt")
    np.savez(f"{folder}/weights.npz", **{name: x.numpy() for name, x in net.state_dict().items()})

    class InputsFirst(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.weight, self.bias = (
                nn.Parameter(torch.randn(inputs, outputs)),
                nn.Parameter(torch.randn(outputs)),
            )

    block = nn.ModuleDict({"fc": InputsFirst(4, 8), "proj": InputsFirst(4, 4), "head": nn.Linear(4, 3)})
    torch.save(block.state_dict(), f"{folder}/inputs_first.pt")
    np.savez(f"{folder}/inputs_first.npz", **{name: x.numpy() for name, x in block.state_dict().items()})
    gpt2 = {f"c_{name}": x for name, x in block.state_dict().items() if "head" not in name}
    torch.save(gpt2, f"{folder}/gpt2.pt")
    square = nn.ModuleDict({"proj": nn.Linear(4, 4)})
    square.load_state_dict({name: x for name, x in block.state_dict().items() if "proj" in name})
    torch.save(square.state_dict(), f"{folder}/square.pt")


def save_with_paddle(folder):
    import argparse
    import pickle

    from safetensors.numpy import save_file
    from safetensors.paddle import save_file as save_tensors

    nn = paddle.nn
    net = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1D(4), nn.Linear(4, 4), nn.Linear(4, 4))
    plan = paddle.optimizer.lr.CosineAnnealingDecay(0.1, 9)
    optimizer = paddle.optimizer.AdamW(plan, parameters=net.parameters())
    net(paddle.randn([4, 6])).square().sum().backward()
    optimizer.step()
    source = np.load(f"{folder}/weights.npz")
    for name, tensor in net.state_dict().items():
        tensor.set_value(
            source[name.replace("_mean", "running_mean").replace("_variance", "running_var")].T.copy()
        )
    checkpoint = {"net": net.state_dict(), "adam": optimizer.state_dict(), "args": argparse.Namespace(lr=0.1)}
    checkpoint |= {"rng": paddle.get_rng_state(), "amp": paddle.amp.GradScaler().state_dict()}
    paddle.save(checkpoint, f"{folder}/training.pdparams")
    loaded = paddle.load(f"{folder}/training.pdparams")
    tensors = {f"{part}.{k}": x for part in ("net", "adam") for k, x in loaded[part].items()}
    np.savez(
        f"{folder}/paddle.expected.npz", **{k: x.numpy() for k, x in tensors.items() if paddle.is_tensor(x)}
    )
    with open(f"{folder}/paddle.pkl", "wb") as file:
        pickle.dump({"w": paddle.arange(3.0), "p": net[0].bias}, file)

    source = np.load(f"{folder}/inputs_first.npz")
    block = nn.LayerDict({"fc": nn.Linear(4, 8), "proj": nn.Linear(4, 4), "head": nn.Linear(4, 3)})
    for name, tensor in block.state_dict().items():
        tensor.set_value(source[name].T.copy() if "head" in name else source[name])
    paddle.save(block.state_dict(), f"{folder}/inputs_first.pdparams")
    renamed = {f"my_{name}": x for name, x in block.state_dict().items() if "head" not in name}
    paddle.save(renamed, f"{folder}/gpt2.pdparams")

    class OutputsFirst(nn.Layer):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = self.create_parameter([4, 4]), self.create_parameter([4], is_bias=True)

    square = nn.LayerDict({"proj": OutputsFirst()})
    square.set_state_dict({name: source[name] for name in square.state_dict()})
    paddle.save(square.state_dict(), f"{folder}/square.pdparams")

    w = paddle.arange(24.0).reshape([4, 6]).astype("bfloat16")
    save_file({"fc.weight": w.t().numpy().copy()}, f"{folder}/paddlenlp.safetensors", {"format": "np"})
    save_tensors({"fc.weight": w}, f"{folder}/hf.safetensors", {"format": "pt"})
    save_tensors({"w": w[:2].astype("float32").astype("float8_e4m3fn")}, f"{folder}/float8.safetensors")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    for target, save, more in ((TORCH, save_with_torch, {"classes": CLASSES}), (NEW, save_with_paddle, {})):
        outcome = opdiff.inside(target, save, folder=str(folder), **more)
        assert outcome.ok, outcome.detail
    return folder


def diverging(*sides):
    """The names that --weights finds wrong, which must not depend on the order of the sides."""
    found = [opdiff.compare(*each, weights=True) for each in (sides, sides[::-1])]
    names, backwards = ([name for name, x in each.pairs.items() if x.judgement.diverges] for each in found)
    assert len(names) == len(backwards)
    return names


def pickled(tmp_path, data, name="x.pkl", protocol=4):
    (tmp_path / name).write_bytes(pickle.dumps(data, protocol))
    return tmp_path / name


@pytest.mark.parametrize("name", TORCH_FILES)
def test_what_the_loader_reads_is_read(saved, name):
    found, expected = dumpfiles.of(saved / name).arrays, np.load(saved / f"{name}.expected.npz")
    assert found.keys() == set(expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, key, strict=True)


def test_the_command_says_what_it_compared_in_another_form(saved):
    done = cli("compare", "zip.pt", "unchecked.pt", cwd=saved)
    assert done.returncode == 0, done.stderr
    for words in ("compared as dense: sparse.repeated", "stand for: quantized.tensor", "as float32: float8"):
        assert words in " ".join(done.stdout.split())


def test_a_checksum_that_is_there_is_still_checked(saved, tmp_path):
    with zipfile.ZipFile(saved / "topk.pt") as archive:
        values = archive.read("topk/data/0")
    (tmp_path / "x.pt").write_bytes((saved / "topk.pt").read_bytes().replace(values, values[::-1]))
    with pytest.raises(opdiff.InputError, match="damaged"):
        dumpfiles.of(tmp_path / "x.pt")


def test_a_key_reaches_into_a_named_tuple(saved):
    for key in ("0", "out.0"):
        assert opdiff.compare(f"{saved}/topk.pt:{key}", GRID[:, :3:-1]).verdict == "agree"


def test_what_paddle_loads_is_read(saved):
    found, expected = dumpfiles.of(saved / "training.pdparams").arrays, np.load(saved / "paddle.expected.npz")
    assert (len(expected) > 30, found["args.lr"], found["adam.LR_Scheduler.last_lr"]) == (True, 0.1, 0.1)
    for key, array in expected.items():
        np.testing.assert_array_equal(found[key], array, key, strict=True)
    assert dumpfiles.of(saved / "paddle.pkl").arrays["w"].tolist() == [0, 1, 2]


def test_float8_in_safetensors(saved):
    """Whole numbers up to 16 need no more than its 4 bits."""
    assert opdiff.compare(saved / "float8.safetensors", GRID[:2]).verdict == "agree"


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.Philox, np.random.MT19937, np.random.SFC64])
@pytest.mark.parametrize("whole", [False, True])
def test_generators_agree_until_one_of_them_draws(tmp_path, kind, whole):
    generator = np.random.Generator(kind(0))

    def save(name):
        return pickled(
            tmp_path, {"w": GRID, "rng": generator if whole else generator.bit_generator.state}, name
        )

    first, same = save("a.pkl"), save("b.pkl")
    generator.random()
    assert [opdiff.compare(first, x).verdict for x in (same, save("c.pkl"))] == ["agree", "diverge"]


def test_older_generators(tmp_path):
    held = {"numpy": np.random.RandomState(1), "python": random.Random(1)}
    found = [x.tolist() for x in dumpfiles.of(pickled(tmp_path, held)).arrays.values()]
    assert held["numpy"].get_state()[1].tolist() in found
    assert list(held["python"].getstate()[1]) in found


@pytest.mark.parametrize("number", [2**127 + 1, -(2**64), [2**64, 3], [2**63, -1], [[1], [2**63 + 1]]])
def test_long_integers_are_exact(number):
    nearest = (np.array(number, object) + 1).tolist() if isinstance(number, list) else number + 1
    assert [opdiff.compare(number, x).verdict for x in (number, nearest)] == ["agree", "diverge"]


class Node:
    def __init__(self, parent):
        self.parent, self.value = parent, GRID


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_objects_are_read_as_their_data(tmp_path, protocol):
    root = Node(None)
    root.children = {"a": Node(root)}
    found = dumpfiles.of(pickled(tmp_path, {"batch": Batch(GRID, 3), "tree": root}, protocol=protocol)).arrays
    expected = {"batch.0": GRID, "batch.1": 3, "tree.value": GRID, "tree.children.a.value": GRID}
    np.testing.assert_equal(found, expected)


def test_a_table_is_read_by_its_columns(tmp_path):
    np.savez(tmp_path / "x.npz", log=np.array([(1, 0.5, "a"), (2, 0.25, "b")], "i4,>f4,U1"))
    dump = dumpfiles.of(tmp_path / "x.npz")
    assert {name: x.tolist() for name, x in dump.arrays.items()} == {"log.f0": [1, 2], "log.f1": [0.5, 0.25]}
    assert dump.text == ["log.f2"]


def test_bfloat16_that_paddlenlp_saved_as_uint16(saved):
    theirs, port = saved / "hf.safetensors", saved / "paddlenlp.safetensors"
    assert diverging(theirs, port) == []
    assert "Read as bfloat16" in opdiff.compare(theirs, port, weights=True).notes[0]
    assert diverging({"head.weight": GRID.astype(ml_dtypes.bfloat16)}, port) == []
    assert diverging({"fc.weight": (GRID + 1).astype(ml_dtypes.bfloat16)}, port) == ["fc.weight"]
    assert opdiff.compare(port, GRID.T.astype(ml_dtypes.bfloat16)).verdict == "agree"
    wide = opdiff.compare({"fc.weight": GRID}, port, weights=True).pairs["fc.weight"].judgement
    assert (wide.verdict, wide.difference.mismatched) == ("dtype", 0)


def test_other_uint16_stays_whole_numbers():
    counts = np.array([16256, 16257], "uint16")
    assert diverging({"w": counts}, {"w": counts + 1}) == ["w"]
    assert opdiff.compare(counts, counts.astype("float32")).pairs["out"].a.dtype == "uint16"


@pytest.mark.parametrize("name", ["training.pt", "training.pdparams"])
def test_the_state_of_training_is_left_out_of_weights(saved, name):
    assert diverging(saved / "weights.pt", saved / name) == []


def test_two_frameworks_training_checkpoints(saved):
    assert diverging(saved / "training.pt", saved / "training.pdparams") == []
    note = opdiff.compare(saved / "training.pt", saved / "training.pdparams", weights=True).notes[-1]
    assert "optimizer" in note and "adam" in note


@pytest.mark.parametrize("prefix", ["opt.", "optimizer_net.", "scheduler.", "scaler.", ""])
@pytest.mark.parametrize("extra", ["final_norm.weight", "scaler.mean", "opt.weight", "random.weight"])
def test_a_tensor_that_one_side_lacks_is_never_hidden(prefix, extra):
    shared = {"norm.weight": GRID[0], "norm.bias": GRID[1]}
    longer = {prefix + name: x for name, x in (shared | {extra: GRID[2]}).items()}
    assert diverging({f"model.{name}": x for name, x in shared.items()}, longer) == [prefix + extra]


def test_a_tensor_beside_a_counter_of_epochs_is_no_schedulers():
    model = {"model": {"a": GRID[0], "b": GRID[1]}}
    assert diverging(model, model | {"loss": {"last_epoch": 3, "centers": GRID}}) == ["loss.centers"]


def test_a_missing_bias_is_not_paired_with_any_other_that_is_zero():
    weights, zeros = {"a.weight": GRID[0], "b.weight": GRID[1]}, np.zeros(6, "float32")
    assert diverging(weights | {"a.bias": zeros}, weights | {"b.bias": zeros}) == ["a.bias", "b.bias"]
    renamed = {"c.bias": zeros, "c.weight": GRID[0], "b.weight": GRID[1]}
    assert diverging(weights | {"a.bias": zeros}, renamed) == []


def test_a_fused_matrix_does_not_hide_a_projection_beside_it():
    apart = {f"{name}_proj.bias": x for name, x in zip("qkv", GRID, strict=False)}
    assert diverging(apart | {"in_proj_bias": GRID[:3].ravel()}, apart) == ["in_proj_bias"]


@pytest.mark.parametrize("stem", ["gpt2", "inputs_first", "square"])
def test_a_square_matrix_of_a_layer_with_its_own_layout_is_right_as_it_is(saved, stem):
    sides = saved / f"{stem}.pt", saved / f"{stem}.pdparams"
    assert diverging(*sides) == []
    assert any("proj.weight (as stored)" in note for note in opdiff.compare(*sides, weights=True).notes)


@pytest.mark.parametrize("name", ["fc.weight", "head.weight"])
def test_beside_such_a_layer_a_bias_still_shows_the_wrong_layout(saved, tmp_path, name):
    port = dumpfiles.of(saved / "inputs_first.pdparams").arrays
    wrong = pickled(tmp_path, port | {name: port[name].T}, "wrong.pdparams")
    assert diverging(saved / "inputs_first.pt", wrong) == [name]


def test_one_square_that_was_transposed_does_not_put_the_others_in_the_wrong():
    right = {f"fc{n}.weight": GRID[:, :4] + n for n in range(3)}
    assert diverging(right, right | {"fc1.weight": right["fc1.weight"].T}) == ["fc1.weight"]


NET = {"fc.weight": GRID, "fc.bias": GRID[:, 0]}
OPTIMIZER = {"state": {0: {"step": np.float32(1), "exp_avg": GRID}}, "param_groups": [{"lr": 0.1}]}


@pytest.mark.parametrize(
    ("beside", "verdict"),
    [
        ({"train": OPTIMIZER}, "agree"),
        ({"train": OPTIMIZER | {"ema": {"fc.weight": GRID + 1}}}, "diverge"),
        ({"codebook": GRID.tolist()}, "diverge"),
        ({"fc._extra_state": {"scale": 0.5}}, "diverge"),
        ({"np_state": np.random.RandomState(0).get_state()}, "agree"),
    ],
)
def test_only_the_state_of_training_is_left_out(tmp_path, beside, verdict):
    for name, content in (("a.pkl", NET), ("b.pkl", NET | beside)):
        (tmp_path / name).write_bytes(pickle.dumps(content))
    assert opdiff.compare(tmp_path / "a.pkl", tmp_path / "b.pkl", weights=True).verdict == verdict


def test_between_two_sides_in_one_layout_the_transposed_square_is_the_wrong_one():
    first = NET | {"mix.weight": GRID[:, :4], "mix.bias": GRID[:, 1]}
    compared = opdiff.compare(first, first | {"mix.weight": GRID[:, :4].T}, weights=True)
    assert [name for name, pair in compared.pairs.items() if pair.judgement.diverges] == ["mix.weight"]
