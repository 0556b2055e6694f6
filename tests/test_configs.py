"""Config lines: the grammar, what may be called, and sweeps over a file of them."""

import math

import opdiff
import pytest
from helpers import NEW, OLD, TORCH
from hypothesis import given, settings
from hypothesis import strategies as st
from opdiff.sweeps import grammar
from opdiff.sweeps.subjects import SkippedLine, SweepSubject, read_configs

X = 'Tensor([2, 3],"float32")'
IMAGE = 'Tensor([1, 2, 6, 6],"float32")'


@pytest.fixture
def read(tmp_path):
    def one_line(line, paddle_alone=True, size_limit=2**20):
        (tmp_path / "lines.txt").write_text(line, encoding="utf-8")
        (result,) = read_configs(tmp_path / "lines.txt", size_limit, paddle_alone)
        return result

    return one_line


@pytest.mark.parametrize(
    "written, source",
    [
        ("list[1,-2,]", "[1, -2]"),
        ("list[3,]", "[3]"),
        ("list[]", "[]"),
        ("list[list[],tuple(1,),tuple(),]", "[[], (1,), ()]"),
        ("tuple(slice(None,-1,2),Ellipsis,None,)", "(slice(None, -1, 2), ..., None)"),
        ("Dtype(float16)", "paddle.float16"),
        ("VarType(bool)", "paddle.bool"),
        ("type(int)", "int"),
        ("type(numpy.float64)", "np.dtype('float64').type"),
        ("Place(gpu:0)", "paddle.get_device()"),
        ("Place(cpu)", "paddle.get_device()"),
        ("complex(0.0,-2.0)", "complex(0.0, -2.0)"),
        ('"list[] Place(gpu:0)"', "'list[] Place(gpu:0)'"),
        ("-math.inf", "float('-inf')"),
        ("nan", "float('nan')"),
        ("1e-05", "1e-05"),
        ("False", "False"),
        ('Tensor(paddle.Size([4]),"int64", place=Place(cpu))', "x1"),
    ],
)
def test_every_value_of_the_grammar(read, written, source):
    case = read(f"paddle.abs({X}, value={written}, )").case(0, 0)
    assert case.calls == {"paddle": f"paddle.abs(x0, value={source})"}
    assert (case.inputs["x0"].shape, case.inputs["x0"].dtype.name) == ((2, 3), "float32")


def test_a_method_takes_its_tensor_first(read):
    assert read(f"paddle.Tensor.__add__({X}, 2, )").case(0, 0).calls["paddle"] == "x0.__add__(2)"
    assert read("paddle.Tensor.abs(2, )").kind == "malformed"


@pytest.mark.parametrize(
    "line, op, attrs",
    [
        (
            f'paddle.nn.functional.avg_pool2d({IMAGE}, list[2,2,], None, "same", False, False, name=None, )',
            "avg_pool",
            {"kernel_size": [2, 2], "padding": "SAME", "exclusive": False},
        ),
        (
            'paddle.nn.functional.avg_pool1d(Tensor([1, 1, 6],"float64"), 2, 3, 0, False, True, None, )',
            "avg_pool",
            {"kernel_size": 2, "stride": 3, "exclusive": False, "ceil_mode": True},
        ),
        (
            f"paddle.Tensor.prod({X}, axis=tuple(0,1,), dtype=Dtype(float64), )",
            "prod",
            {"axis": [0, 1], "dtype": "float64"},
        ),
        (f"paddle.mod(x={X}, y={X}, )", "remainder", {}),
        (f"paddle.clip({X}, -math.inf, 1, )", "clip", {"min": -math.inf, "max": 1}),
        (
            f'paddle.nn.functional.cross_entropy({X}, Tensor([2],"int64"), None, 255, )',
            "cross_entropy",
            {"ignore_index": 255},
        ),
    ],
)
def test_a_catalogued_operator_is_translated(read, line, op, attrs):
    subject = read(line, paddle_alone=False)
    for case in (subject.case(0, turn) for turn in range(20)):
        assert (case.op, case.attrs, set(case.calls)) == (op, attrs, {"paddle", "torch"})


@pytest.mark.parametrize(
    "line",
    [
        f'paddle.reshape({X}, Tensor([2],"int64"), )',
        f"paddle.clip({X}, min={X}, )",
        f"paddle.nn.functional.avg_pool1d({IMAGE}, 2, )",
        f"paddle.nn.functional.avg_pool2d({IMAGE}, 2, padding=list[0,1,0,1,], )",
        f"paddle.nn.functional.ctc_loss({X}, {X}, {X}, {X}, )",
        f"paddle.nn.functional.grid_sample({X}, )",
    ],
)
def test_a_line_without_a_translation_needs_two_paddle_targets(read, line):
    assert read(line, paddle_alone=False).kind == "untranslatable"
    assert "torch" not in read(line).case(0, 0).calls


@pytest.mark.parametrize(
    "function",
    [
        *("paddle.save", "paddle.load", "paddle.jit.save", "paddle.hub.load", "paddle.distributed.spawn"),
        *(
            "paddle.utils.download.get_weights_path_from_url",
            "paddle.vision.ops.read_file",
            "paddle.set_flags",
        ),
        *(
            "paddle.os.system",
            "paddle.nn.functional.common.os.system",
            "paddle.linalg.__loader__",
            "os.system",
        ),
        *("paddle.Tensor.__reduce__", "paddle.Tensor.numpy", "paddle.empty", "paddle.rand", "eval", "abs"),
    ],
)
def test_only_tensor_operators_are_called(read, function):
    assert read(f'{function}({X}, "text", )').kind == "refused"


@pytest.mark.parametrize(
    "line",
    [
        *(
            "paddle.abs(",
            "just words",
            "paddle.abs",
            "paddle.abs(x)",
            "paddle.abs(1 + 1)",
            "paddle.abs(*list[1,])",
        ),
        *('paddle.abs(open("file"))', "paddle.abs(lambda: 0)", 'paddle.abs(f"{1}")', "paddle.abs(1).numpy()"),
        *(
            "paddle.abs(1); paddle.abs(2)",
            "paddle.abs(a=1, a=2)",
            "paddle.abs(type(open))",
            "paddle.abs(1\0)",
        ),
        *(
            'paddle.abs(Tensor([-1],"float32"))',
            'paddle.abs(Tensor([1],"float33"))',
            "paddle.abs(Tensor([1]))",
        ),
        pytest.param("paddle.abs(" + "list[" * 5000 + "1," + "]" * 5000 + ")", id="deep"),
    ],
)
def test_a_malformed_line_is_reported(read, line):
    assert read(line)[:2] == (1, "malformed")


@pytest.mark.parametrize(
    "line",
    [
        'paddle.abs(Tensor([4294967296, 4294967296],"float32"), )',
        'paddle.abs(Tensor([262145],"float32"), )',
        "paddle.zeros(list[100000,100000,], )",
        "paddle.eye(100000, )",
        f"paddle.tile({X}, list[1000,1000,], )",
        f"paddle.nn.functional.interpolate({IMAGE}, size=list[100000,100000,], )",
        f"paddle.nn.functional.interpolate({IMAGE}, scale_factor=100, )",
        f"paddle.nn.functional.upsample({IMAGE}, None, list[100.0,100.0,], )",
        f"paddle.nn.functional.adaptive_max_pool2d({IMAGE}, 400, )",
        f"paddle.nn.functional.pad({IMAGE}, list[0,400,0,400,], )",
        f"paddle.nn.functional.conv2d({IMAGE}, {IMAGE}, padding=400, )",
        f"paddle.nn.functional.conv2d_transpose({IMAGE}, {IMAGE}, stride=100, )",
        "paddle.arange(0, 1, 1e-09, )",
        'paddle.add(Tensor([1000, 1],"float32"), Tensor([1000],"float32"), )',
        'paddle.matmul(Tensor([1000, 1],"float32"), Tensor([1, 1000],"float32"), )',
        'paddle.einsum("i,j->ij", Tensor([1000],"float32"), Tensor([1000],"float32"), )',
        'paddle.diag(Tensor([1000],"float32"), )',
    ],
)
def test_a_large_line_is_skipped_before_anything_is_allocated(read, line):
    assert read(line).kind == "too large"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [X, "list[", "tuple(", "Tensor(", "slice(", "]", ")", ",", "-", "1", "a=", '"', "nan"]
        )
    )
)
def test_any_line_is_read_or_refused_in_one_sentence(pieces):
    try:
        assert grammar.parse(f"paddle.abs({''.join(pieces)})").function == "paddle.abs"
    except opdiff.InputError as error:
        assert len(str(error).splitlines()) == 1


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_files_as_people_save_them_keep_their_line_numbers(tmp_path, encoding, newline):
    lines = ["# 池化", f"  paddle.prod({X}, )\t", "", "paddle.prod(", ""]
    (tmp_path / "my lines.txt").write_bytes(newline.join(lines).encode(encoding))
    subject, skipped = read_configs(tmp_path / "my lines.txt", 2**20, False)
    assert isinstance(subject, SweepSubject) and subject.op == "prod"
    assert isinstance(skipped, SkippedLine) and skipped.line == 4


def test_a_sweep_runs_what_it_can_and_lists_the_rest(tmp_path):
    written = tmp_path / "written"
    lines = [
        f"paddle.nn.functional.max_pool2d({IMAGE}, kernel_size=2, stride=3, ceil_mode=True, )",
        f'paddle.reshape({X}, Tensor([2],"int64"), )',
        f'paddle.save({X}, "{written}", )',
        "paddle.abs(Tensor(",
        'paddle.abs(Tensor([100000, 100000],"float32"), )',
    ]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    found = opdiff.sweep([TORCH, NEW], tmp_path / "out", configs=tmp_path / "lines.txt", shrink=False)
    assert [(group.op, group.verdict, group.count) for group in found.groups] == [
        ("max_pool", "shape", found.cases)
    ]
    listed = [(each["line"], each["kind"]) for each in found.to_json()["skipped_lines"]]
    assert listed == [(2, "untranslatable"), (3, "refused"), (4, "malformed"), (5, "too large")]
    assert "1 untranslatable, 1 refused, 1 malformed, 1 too large" in repr(found) and not written.exists()


def test_a_line_outside_the_catalogue_runs_between_releases_and_routes(tmp_path):
    """Paddle 2.5.0 rounds a half away from zero, and 3.3.1 to even."""
    lines = [
        f"paddle.Tensor.round_({X}, )",
        f"paddle.Tensor.__getitem__({X}, slice(0,1,None), )",
    ]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    found = opdiff.sweep([OLD, NEW], tmp_path / "releases", configs=tmp_path / "lines.txt", cases=60)
    (group,) = found.groups
    assert (group.op, group.verdict, group.confirmed) == ("paddle.Tensor.round_", "value", True)
    assert opdiff.load(found.folder / group.case).inputs["x0"].item() % 1 == 0.5
    assert found.tally["paddle.Tensor.__getitem__", NEW] == {"agree": 30}

    (tmp_path / "lines.txt").write_text(f'paddle.concat(list[{X},Tensor([1, 3],"float32"),], axis=0, )')
    found = opdiff.sweep([NEW, f"{NEW}:static"], tmp_path / "routes", configs=tmp_path / "lines.txt", cases=3)
    assert (found.counts["agree"], found.exit_code) == (3, 0)


@pytest.mark.parametrize(
    "text, message", [(None, "cannot be read"), ("", "no config line"), ("a,b", "line 1")]
)
def test_a_file_without_config_lines_is_bad_input(tmp_path, text, message):
    if text is not None:
        (tmp_path / "lines.txt").write_text(text)
    with pytest.raises(opdiff.InputError, match=message):
        opdiff.sweep([TORCH, NEW], tmp_path / "out", configs=tmp_path / "lines.txt")
    assert not (tmp_path / "out").exists()
