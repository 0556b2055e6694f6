# ruff: noqa: F821  (paddle and torch exist where the function runs)
"""Files that the real frameworks wrote, read with neither."""

import collections
import os
import pickle
import random
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import NEW, OLD, TORCH, assert_refused, cli, strict_json
from opdiff.formats import arrayfiles, dumpfiles

GRID = np.arange(24, dtype="float32").reshape(4, 6)
SAME_IN_BOTH = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float64", "complex64")


def save_with_torch(folder, dtypes):
    nn = torch.nn
    grid = torch.arange(24.0).reshape(4, 6)
    tagged = grid.clone()
    tagged.tag = "mine"
    tensors = {
        "view": grid[1:, 1::2],
        "transposed": grid.t(),
        "expanded": grid[0].expand(3, 6),
        "scalar": grid[2, 3],
        "empty": grid[:0],
        "bfloat16": grid.bfloat16().t(),
        "uint16": grid.to(torch.uint16),
        "conjugate": (grid * 1j).conj(),
        "parameter": nn.Parameter(grid),
        "tagged": tagged,
        **{name: grid.to(getattr(torch, name)) for name in dtypes},
    }
    checkpoint = {"model": tensors, "epoch": 3, "best": np.float32(0.5), "more": [grid, (grid[0], None)]}
    checkpoint["about"] = {"name": "run", "version": torch.__version__, "dtype": torch.float16}
    torch.save(checkpoint, f"{folder}/zip.pt")
    torch.save(checkpoint, f"{folder}/legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(grid, f"{folder}/one.pt")
    torch.save(torch.zeros(1).expand(10**6, 10**6), f"{folder}/vast.pt")
    torch.save(torch.zeros(10**5)[:2], f"{folder}/window.pt")
    torch.save({"w": grid.view(torch.bits8)}, f"{folder}/bits.pt")
    torch.save({"model": {"w": grid}, "net": nn.Linear(2, 2)}, f"{folder}/beside.pt")
    torch.jit.trace(nn.Linear(6, 2), grid).save(f"{folder}/script.pt")
    torch.save(nn.Linear(2, 2), f"{folder}/whole.pt")
    torch.save(nn.Linear(2, 2), f"{folder}/whole_legacy.pt", _use_new_zipfile_serialization=False)

    torch.manual_seed(0)
    net = nn.ModuleDict(
        {
            "table": nn.Embedding(4, 4),
            "conv": nn.Conv2d(3, 3, 3),
            "bn": nn.BatchNorm2d(3),
            "square": nn.Linear(4, 4),
            "bare": nn.Linear(4, 4, bias=False),
            "wide": nn.Linear(4, 6),
            "act": nn.PReLU(),
            "rnn": nn.LSTM(4, 1, bidirectional=True),
            "attn": nn.MultiheadAttention(4, 2),
        }
    )
    for tensor in net.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_()
    torch.save(net.state_dict(), f"{folder}/net.pt")
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    wrapped = {f"module.{name}": tensor for name, tensor in net.state_dict().items()}
    torch.save({"state_dict": wrapped, "optimizer": optimizer.state_dict(), "epoch": 1}, f"{folder}/net.ckpt")
    np.savez(f"{folder}/net.npz", **{name: tensor.numpy() for name, tensor in net.state_dict().items()})


def save_with_paddle(folder, dtypes):
    nn = paddle.nn
    grid = np.arange(24, dtype="float32").reshape(4, 6)
    tensors = {name: paddle.to_tensor(grid.astype(name)) for name in dtypes}
    tensors["bfloat16"] = paddle.to_tensor(grid).astype("bfloat16")
    paddle.save(tensors, f"{folder}/flat.pdparams")
    paddle.save(tensors, f"{folder}/protocol2.bin", protocol=2)
    paddle.save({"model": tensors, "epoch": 3}, f"{folder}/nested.bin")
    owner = paddle.to_tensor(grid)
    paddle.save(owner.value().get_tensor(), f"{folder}/dense.pdtensor")
    np.save(f"{folder}/log.npy", {"logits": grid.T, "step": {"loss": np.array(0.5)}})  # as reprod_log does

    net = nn.LayerDict(
        {
            "table": nn.Embedding(4, 4),
            "conv": nn.Conv2D(3, 3, 3),
            "bn": nn.BatchNorm2D(3),
            "square": nn.Linear(4, 4),
            "bare": nn.Linear(4, 4, bias_attr=False),
            "wide": nn.Linear(4, 6),
            "act": nn.PReLU(),
            "rnn": nn.LSTM(4, 1, direction="bidirect"),
            "attn": nn.MultiHeadAttention(4, 2),
        }
    )
    source = dict(np.load(f"{folder}/../net.npz"))
    for kind in ("weight", "bias"):
        for letter, part in zip("qkv", np.split(source[f"attn.in_proj_{kind}"], 3)):  # noqa: B905
            source[f"attn.{letter}_proj.{kind}"] = part
    source["bn._mean"], source["bn._variance"] = source["bn.running_mean"], source["bn.running_var"]
    source["act._weight"] = source["act.weight"]
    state = net.state_dict()
    linears = [f"{name}.weight" for name, layer in net.named_sublayers() if isinstance(layer, nn.Linear)]
    for name in state.keys() & source.keys():
        state[name].set_value(source[name].T.copy() if name in linears else source[name])
    paddle.save(state, f"{folder}/port.pdparams")
    paddle.save({name: tensor.numpy() for name, tensor in state.items()}, f"{folder}/converted.pdparams")
    lazy = {name: source[name] if name in linears else tensor.numpy() for name, tensor in state.items()}
    paddle.save(lazy, f"{folder}/nothing_transposed.pdparams")
    for name in ("square.weight", "bare.weight", "table.weight"):
        state[name].set_value(state[name].numpy().T.copy())
    paddle.save(state, f"{folder}/wrong.pdparams")


def save_safetensors(folder):
    from safetensors.numpy import save_file
    from safetensors.paddle import save_file as save_tensors

    grid = np.arange(24, dtype="float32").reshape(4, 6)
    arrays = {"l.10": grid, "l.2": grid.astype("int64"), "l.1": grid > 3, "none": grid[:0]}
    save_file(arrays, f"{folder}/arrays.safetensors", {"format": "np"})
    save_tensors({"w": paddle.to_tensor(grid).astype("bfloat16")}, f"{folder}/bfloat16.safetensors")


def run(target, function, **arguments):
    outcome = opdiff.inside(target, function, **arguments)
    assert outcome.status == "ok", outcome.detail


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dumps")
    run(TORCH, save_with_torch, folder=str(folder), dtypes=SAME_IN_BOTH)
    for target in (OLD, NEW):
        (folder / target).mkdir()
        run(target, save_with_paddle, folder=str(folder / target), dtypes=SAME_IN_BOTH)
    run(NEW, save_safetensors, folder=str(folder))
    return folder


def assert_holds(source, expected):
    found = dumpfiles.of(source).arrays
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], np.asarray(array), name, strict=True)


def refusal(source, **options):
    with pytest.raises(opdiff.InputError) as caught:
        opdiff.compare(source, source, **options)
    return str(caught.value)


def diverging(comparison):
    return {name: pair.judgement for name, pair in comparison.pairs.items() if pair.judgement.diverges}


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_a_torch_checkpoint(saved, name):
    model = {
        "view": GRID[1:, 1::2],
        "transposed": GRID.T,
        "expanded": np.tile(GRID[0], (3, 1)),
        "scalar": GRID[2, 3],
        "empty": GRID[:0],
        "bfloat16": GRID.T.astype(ml_dtypes.bfloat16),
        "uint16": GRID.astype("uint16"),
        "conjugate": (GRID * -1j).astype("complex64"),
        "parameter": GRID,
        "tagged": GRID,
        **{dtype: GRID.astype(dtype) for dtype in SAME_IN_BOTH},
    }
    assert_holds(f"{saved / name}:model", model)
    rest = {"epoch": 3, "best": np.float32(0.5), "more.0": GRID, "more.1.0": GRID[0]}
    assert_holds(saved / name, {f"model.{key}": array for key, array in model.items()} | rest)
    assert "about.name, about.version and about.dtype" in opdiff.compare(saved / name, saved / name).notes[0]


@pytest.mark.parametrize("target", [OLD, NEW])
def test_what_paddle_saves(saved, target):
    tensors = {dtype: GRID.astype(dtype) for dtype in (*SAME_IN_BOTH, "bfloat16")}
    for name in ("flat.pdparams", "protocol2.bin", "nested.bin:model"):
        assert_holds(saved / target / name, tensors)
    assert_holds(saved / target / "log.npy", {"logits": GRID.T, "step.loss": 0.5})
    assert opdiff.compare(saved / target / "dense.pdtensor", saved / "one.pt").verdict == "agree"


def test_safetensors(saved):
    expected = {"l.1": GRID > 3, "l.2": GRID.astype("int64"), "l.10": GRID, "none": GRID[:0]}
    assert_holds(saved / "arrays.safetensors", expected)
    assert list(dumpfiles.of(saved / "arrays.safetensors").arrays) == list(expected)
    assert_holds(saved / "bfloat16.safetensors", {"w": GRID.astype(ml_dtypes.bfloat16)})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol(tmp_path, protocol):
    held = {
        "fortran": np.asfortranarray(GRID),
        "permuted": GRID.reshape(2, 3, 4).transpose(1, 0, 2),
        "none": GRID[:0],
        "bfloat16": GRID.astype(ml_dtypes.bfloat16),
        "uint16": GRID.astype("uint16"),
        "z": 1 + 2j,
    }
    nested = collections.defaultdict(list, {np.int64(7): [1.5, 2]})
    data = collections.OrderedDict(held, big=GRID.astype(">f4"), nested=nested)
    (tmp_path / "x.pkl").write_bytes(pickle.dumps(data, protocol))
    assert_holds(tmp_path / "x.pkl", held | {"big": GRID, "nested.7": [1.5, 2]})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("whole.pt", ["torch.nn.modules.linear.Linear", "state_dict()"]),
        ("whole_legacy.pt", ["torch.nn.modules.linear.Linear"]),
        ("beside.pt", ["net:", "Linear"]),
        ("script.pt", ["__torch__", "state_dict()"]),
        ("bits.pt", ["w:", "bits8"]),
        ("vast.pt", ["4,000,000,000,000 bytes", "--size-limit"]),
        ("zip.pt:modle", ["did you mean 'model'"]),
        ("one.pt:w", ["single array"]),
        ("absent.pt:w", ["absent.pt: cannot be read"]),
    ],
)
def test_refusals_name_their_cause(saved, name, words):
    message = refusal(saved / name)
    assert [word for word in words if word not in message] == [], message


def test_the_arrays_beside_a_refused_object_can_be_picked(saved):
    assert_holds(f"{saved}/beside.pt:model", {"w": GRID})


@pytest.mark.parametrize(
    ("name", "limit"), [("window.pt", 10_000), ("arrays.safetensors", 200), (f"{NEW}/log.npy", 90)]
)
def test_the_size_limit_holds(saved, name, limit):
    assert "past the size limit" in refusal(saved / name, size_limit=limit)


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("name", ["x.pdparams", "x.pt", "x.npy", "x.npz", "unused.pkl"])
@pytest.mark.parametrize("function", [os.mkdir, eval, subprocess.Popen])
def test_a_pickle_is_never_executed(tmp_path, name, function):
    marker, path = tmp_path / "ran", tmp_path / name
    arguments = {eval: f"open({str(marker)!r}, 'w')", subprocess.Popen: ["touch", str(marker)]}
    call = Calls(function, arguments.get(function, str(marker)))
    data = {"w": GRID, "extra": call}
    if name == "x.pt":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("x/data.pkl", pickle.dumps(data, 2))
    elif name == "x.npy":
        np.save(path, data)
    elif name == "x.npz":
        np.savez(path, **data)
    elif name == "unused.pkl":
        path.write_bytes(pickle.dumps(call, 2)[:-1] + pickle.POP + pickle.dumps([1.0], 2)[2:])
    else:
        path.write_bytes(pickle.dumps(data))
    assert f".{function.__name__}, which is never loaded" in refusal(path)
    assert not marker.exists()


def test_a_small_pickle_cannot_unfold_without_end(tmp_path):
    numbers, circle = [1.0], []
    for _ in range(60):
        numbers = [numbers, numbers]
    circle.append(circle)
    for data, words in ((numbers, "size limit"), (circle, "holds itself")):
        (tmp_path / "x.pkl").write_bytes(pickle.dumps(data))
        assert words in refusal(tmp_path / "x.pkl")


@pytest.mark.parametrize(
    "name", ["zip.pt", "legacy.pt", "arrays.safetensors", f"{NEW}/flat.pdparams", f"{NEW}/log.npy", "net.npz"]
)
def test_damage_gives_an_input_error(saved, tmp_path, name):
    whole, path = (saved / name).read_bytes(), tmp_path / os.path.basename(name)
    chance = random.Random(0)
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert path.name in refusal(path)
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            assert dumpfiles.of(path).arrays  # the byte was data
        except opdiff.InputError as error:
            assert path.name in str(error)


def test_an_archive_is_opened_once(tmp_path, monkeypatch):
    np.savez(tmp_path / "many.npz", **{f"k{n}": GRID for n in range(50)})
    opened, original = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda file: opened.append(file) or original(file))
    assert (len(dumpfiles.of(tmp_path / "many.npz").arrays), len(opened)) == (50, 1)


def test_an_entry_without_numbers_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", x=GRID, y=GRID, labels=["cat"], meta={"step": 1})
    comparison = opdiff.compare(tmp_path / "a.npz", tmp_path / "a.npz")
    assert (list(comparison.pairs), comparison.verdict) == (["x", "y", "meta.step"], "agree")
    assert "labels" in comparison.to_json()["notes"][0]
    with pytest.raises(opdiff.InputError, match="labels: expected numbers"):
        arrayfiles.load(tmp_path / "a.npz", "labels")
    np.savez(tmp_path / "b.npz", x=GRID, table=np.zeros(2, np.longdouble))
    assert "table:" in refusal(tmp_path / "b.npz")
    assert_holds(f"{tmp_path}/b.npz:x", {"x": GRID})


@pytest.mark.parametrize("target", [OLD, NEW])
@pytest.mark.parametrize("original", ["net.pt", "net.ckpt", "net.npz"])
@pytest.mark.parametrize("port", ["port.pdparams", "converted.pdparams"])
def test_a_correct_port_of_the_weights_agrees(saved, target, original, port):
    for sides in ((saved / original, saved / target / port), (saved / target / port, saved / original)):
        assert diverging(opdiff.compare(*sides, weights=True)) == {}


@pytest.mark.parametrize("target", [OLD, NEW])
def test_a_square_matrix_in_the_wrong_layout_shows(saved, target):
    comparison = opdiff.compare(saved / "net.pt", saved / target / "wrong.pdparams", weights=True)
    found = diverging(comparison)
    assert {name: "must be transposed" in each.note for name, each in found.items()} == {
        "table.weight": False,
        "square.weight": True,
        "bare.weight": True,
    }
    assert comparison.pairs["table.weight"].patterns[0].kind == "swapped_axes"


@pytest.mark.parametrize("original", ["net.pt", "net.npz"])
def test_a_port_that_transposed_nothing(saved, original):
    comparison = opdiff.compare(saved / original, saved / NEW / "nothing_transposed.pdparams", weights=True)
    layers = ["square", "wide", *(f"attn.{name}_proj" for name in ("q", "k", "v", "out"))]
    assert list(diverging(comparison)) == [f"{layer}.weight" for layer in layers]
    assert any("bare.weight (as stored)" in note for note in comparison.notes)  # nothing says what it is


def test_weights_of_one_framework_are_not_transposed(saved):
    assert diverging(opdiff.compare(saved / "net.pt", saved / "net.ckpt", weights=True)) == {}
    found = opdiff.compare(saved / OLD / "port.pdparams", saved / NEW / "wrong.pdparams", weights=True)
    assert list(diverging(found)) == ["table.weight", "square.weight", "bare.weight"]


def test_renamed_missing_and_swapped_weights(saved):
    port = dumpfiles.of(saved / NEW / "port.pdparams").arrays
    port = {name.replace("wide", "head"): array for name, array in port.items() if name != "conv.bias"}
    port["bn._mean"], port["bn._variance"] = port["bn._variance"], port["bn._mean"]
    comparison = opdiff.compare(saved / "net.pt", port, weights=True)
    assert list(diverging(comparison)) == ["conv.bias", "bn.running_mean", "bn.running_var"]
    assert diverging(comparison)["bn.running_mean"].note == "the second holds the values of bn.running_var"
    entry = comparison.to_json()["tensors"]["wide.weight"]
    assert (entry["other"], entry["transposed"]) == ("head.weight", True)


def test_state_dicts_compared_plainly_point_to_the_option(saved):
    assert "--weights" in opdiff.compare(saved / "net.pt", saved / NEW / "port.pdparams").notes[0]
    assert opdiff.compare(saved / "net.pt", saved / "net.pt").notes == []


def test_the_command_on_weights(saved):
    assert cli("compare", "net.pt", f"{NEW}/port.pdparams", "--weights", cwd=saved).returncode == 0
    done = cli("compare", "net.pt", f"{NEW}/wrong.pdparams", "--weights", cwd=saved)
    assert (done.returncode, "square.weight" in done.stdout, "conv.bias" in done.stdout) == (1, True, False)
    assert "conv.bias" in cli("compare", "net.pt", "net.npz", "--all", cwd=saved).stdout
    done = cli("compare", "net.pt", f"{NEW}/port.pdparams", "--weights", "--json", cwd=saved)
    assert strict_json(done.stdout)["tensors"]["bn.running_var"]["other"] == "bn._variance"
    assert_refused(cli("compare", "whole.pt", "net.pt", cwd=saved), "whole.pt", "Linear")
