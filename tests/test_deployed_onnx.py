"""ONNX files as people bring them: with narrow types, outside weights, nodes in any order, maps and text."""

import numpy as np
import opdiff
import pytest
from opdiff.core.errors import InputError
from opdiff.formats.saved import files
from opdiff.formats.saved.protobuf import field

RUNTIMES = ["paddle:onnx", "paddle:openvino"]
FLOAT, UINT16, INT64, TEXT, BOOL, BFLOAT16, FLOAT8, INT4 = 1, 4, 7, 8, 9, 16, 17, 22
X, W, C = np.random.default_rng(0).normal(size=(3, 20, 20)).astype("float32")
STANDARD = field(8, field(2, 19))
WITH_ML = STANDARD + field(8, field(1, "ai.onnx.ml"), field(2, 1))


def node(kind, reads, writes, domain="", **attributes):
    """Each letter of `reads` and `writes` is a value. An attribute is a whole number, or its own fields."""
    ends = [*(field(1, name) for name in reads), *(field(2, name) for name in writes)]
    stored = {k: field(3, x) + field(20, 2) if isinstance(x, int) else x for k, x in attributes.items()}
    settings = (field(5, field(1, name), value) for name, value in stored.items())
    return field(1, *ends, field(4, kind), field(7, domain), *settings)


def tensor(name, array, code=FLOAT, folder=None):
    """With a folder, its bytes go into a file there."""
    data = field(9, array.tobytes())
    if folder:
        (folder / f"{name}.bin").write_bytes(array.tobytes())
        data = field(13, field(1, "location"), field(2, f"{name}.bin")) + field(14, 1)
    return b"".join([*(field(1, size) for size in array.shape), field(2, code), field(8, name), data])


def weight(*arguments, **options):
    return field(5, tensor(*arguments, **options))


def constant(name, array, folder):
    return node("Constant", "", name, value=field(5, tensor(name, array, folder=folder)) + field(20, 4))


def port(name, code=FLOAT, shape=None):
    sizes = b"" if shape is None else field(2, *(field(1, field(1, size)) for size in shape))
    return field(1, name) + field(2, field(1, field(1, code), sizes))


def model(folder, *parts, x=port("x", shape=X.shape), y=port("y"), opsets=STANDARD):  # noqa: B008
    graph = field(7, field(2, "test"), *parts, field(11, x), field(12, y))
    (path := folder / "model.onnx").write_bytes(field(1, 9) + graph + opsets)
    return path


def found(path, x=X, targets=RUNTIMES):
    located = opdiff.locate(path, inputs={"x": x}, targets=targets)
    assert not located.not_run
    return [place.function for place in located.places]


DET = node("Tanh", "b", "t"), node("Det", "t", "y")  # OpenVINO lacks Det
SCALE = weight("s", np.float32(0.1)), weight("z", np.uint8(0), FLOAT8)
LABELS = b"".join(field(8, label) for label in range(20)) + field(20, 7)
MAPS = field(1, "y") + field(
    2, field(4, field(1, field(5, field(1, INT64), field(2, field(1, field(1, 1))))))
)


@pytest.mark.parametrize(
    "before",
    [
        (node("QuantizeLinear", "xsz", "a"), node("DequantizeLinear", "asz", "b"), *SCALE),
        (node("Cast", "x", "a", to=BFLOAT16), node("Cast", "a", "b", to=FLOAT)),
    ],
    ids=["float8", "bfloat16"],
)
def test_a_type_that_numpy_lacks_is_no_place(tmp_path, before):
    assert found(model(tmp_path, *before, *DET)) == ["Det"]


@pytest.mark.parametrize("code", [BFLOAT16, FLOAT8])
def test_such_a_type_travels_as_float32_at_the_files_own_ends(tmp_path, code):
    x = np.float32([[0.5, -1.5, 2], [3, 0, -0.25]])  # which both types hold exactly
    path = model(tmp_path, node("Cast", "x", "y", to=FLOAT), x=port("x", code, x.shape))
    assert found(path, x) == []
    path = model(tmp_path, node("Cast", "x", "y", to=code), x=port("x", FLOAT, x.shape), y=port("y", code))
    assert found(path, x) == []


def test_a_constant_in_another_file_is_read_and_is_cut_with_the_rest(tmp_path):
    c = constant("c", C, tmp_path)
    assert found(model(tmp_path, c, node("Add", "xc", "y"))) == []
    steps = node("MatMul", "xw", "a"), node("Add", "ac", "b"), weight("w", W, folder=tmp_path)
    assert found(model(tmp_path, c, *steps, *DET)) == ["Det"]
    (tmp_path / "c.bin").unlink()
    with pytest.raises(InputError, match=r"c\.bin cannot be read"):
        files.read(tmp_path)


def test_a_second_opset_does_not_keep_a_file_from_being_cut(tmp_path):
    assert found(model(tmp_path, node("Relu", "x", "b"), *DET, opsets=WITH_ML)) == ["Det"]


def test_an_input_that_feeds_a_dropout_reaches_both_runtimes(tmp_path):
    assert found(model(tmp_path, node("Dropout", "x", "a"), node("MatMul", "aw", "y"), weight("w", W))) == []


@pytest.mark.parametrize("is_training", [False, True])
def test_dropout_draws_only_in_training_mode(tmp_path, is_training):
    settings = weight("r", np.float32(0.5)), weight("m", np.bool_(is_training), BOOL)
    (dropout,) = files.read(model(tmp_path, node("Dropout", "xrm", "y"), *settings)).operators
    assert dropout.draws == is_training


def test_nodes_may_come_in_any_order_but_not_in_a_circle(tmp_path):
    assert found(model(tmp_path, node("Relu", "a", "y"), node("Neg", "x", "a"))) == []
    path = model(tmp_path, *reversed(DET), node("Neg", "x", "b"))
    assert [operator.kind for operator in files.read(path).operators] == ["Neg", "Tanh", "Det"]
    with pytest.raises(InputError, match="form a circle"):
        files.read(model(tmp_path, node("Add", "xy", "a"), node("Neg", "a", "y")))
    with pytest.raises(InputError, match="reads 'q', which nothing writes"):
        files.read(model(tmp_path, node("Add", "xq", "y")))


def test_an_output_of_maps_is_compared_and_its_operator_is_searched(tmp_path):
    zipped = node("ZipMap", "a", "y", "ai.onnx.ml", classlabels_int64s=LABELS)
    path = model(tmp_path, node("Tanh", "x", "a"), zipped, y=MAPS, opsets=WITH_ML)
    assert found(path) == ["ZipMap"]  # which OpenVINO lacks


def test_an_output_of_text_is_an_output_like_any_other(tmp_path):
    path = model(tmp_path, node("Tanh", "x", "a"), node("Cast", "a", "y", to=TEXT), y=port("y", TEXT))
    assert found(path) == ["Cast"]  # OpenVINO casts nothing to text


def test_the_zeros_of_a_fourier_transform_may_hold_the_rounding_of_its_largest_result(tmp_path):
    x = np.arange(100, dtype="float32").reshape(1, 10, 10, 1)
    assert found(model(tmp_path, node("DFT", "x", "y", axis=1), x=port("x", shape=x.shape)), x) == []


def test_a_last_operator_that_gives_other_integers_is_named(tmp_path):
    """3 / 2 is a tie. ONNX rounds it to 2 and then adds the zero point, and OpenVINO adds first."""
    settings = weight("s", np.float32(2)), weight("z", np.uint16(32767), UINT16)
    steps = node("Neg", "x", "a"), node("QuantizeLinear", "asz", "y"), *settings
    ends = {"x": port("x", shape=[4]), "y": port("y", UINT16), "opsets": field(8, field(2, 21))}
    assert found(model(tmp_path, *steps, **ends), np.float32([0, -3, 3, 2.9])) == ["QuantizeLinear"]


def test_an_opset_that_is_too_old_is_named_with_its_cure(tmp_path):
    path = model(tmp_path, node("Mul", "xx", "y"), opsets=field(8, field(2, 6)))
    (place,) = opdiff.locate(path, inputs=X, targets=RUNTIMES).places
    assert "the file has opset 6" in place.hints[1] and "version_converter" in place.fix.words()


def test_a_port_that_no_array_can_stand_for_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"its output y holds .* 4-bit"):
        found(model(tmp_path, node("Cast", "x", "y", to=INT4), y=port("y", INT4)))
    with pytest.raises(InputError, match="its input x holds text"):
        found(model(tmp_path, node("Identity", "x", "y"), x=port("x", TEXT)))
