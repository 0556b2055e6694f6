"""Whatever is done to a file, it opens or raises InputError, and nothing else."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import opdiff
import pytest
from helpers import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from opdiff.formats import arrayfiles, findings
from opdiff.models.result import hints, notes, omissions
from opdiff.models.result.located import Located, Place, Step
from opdiff.render import report
from opdiff.suite import plan
from opdiff.sweeps.subjects import SweepSubject, read_configs

RELEASED = ROOT / "tests/fixtures/5a02fa7"
SAVED = [path.read_bytes() for path in sorted(RELEASED.glob("*.opdiff"))]
OTHER_VALUES = st.sampled_from([None, True, -1, 1e400, 10**30, "", "text", [], [[]], ["a"], {}, {"a": 1}])
PROFILE = """\
targets: [torch, paddle==3.3.1]
seed: [0, 1]
matrix:
  kernel_size: [[2, 2], [3, 3]]
runs:
  wide: &wide {dtype: float64, atol: 1e-5}
  zeros: {<<: *wide, notebook: grid_sample_border, padding_mode: zeros}
"""
YAML_PIECES = [
    *"[]{}:,-&*!|#?'\"\n\t\0 ",
    "*wide",
    "~",
    "010",
    ".nan",
    "2024-13-45",
    "!!int ",
    "!!set ",
    "9" * 5000,
]
X = 'Tensor([2, 3],"float32")'
LINES = [
    'paddle.nn.functional.avg_pool2d(Tensor([1, 2, 6, 6],"float32"), list[2,2,], None, "SAME", )',
    'paddle.nn.functional.interpolate(Tensor([1, 1, 4, 4],"float64"), scale_factor=2.5, mode="bilinear", )',
    f'paddle.nn.functional.cross_entropy({X}, Tensor([2],"int64"), ignore_index=1, )',
    f'paddle.Tensor.__getitem__({X}, tuple(slice(None,1,None),Tensor([2],"int64"),), )',
    f"paddle.Tensor.__setitem__({X}, tuple(Ellipsis,0,), 1.5, )",
    f"paddle.concat(list[{X},{X},], axis=-1, )",
    f'paddle.gather({X}, Tensor([4],"int32"), 1, )',
    f"paddle.Tensor.reshape({X}, list[0,-1,], )",
    f"paddle.sum({X}, axis=list[0,], dtype=Dtype(float64), keepdim=True, )",
    f'paddle.einsum("ij,kj->ik", {X}, {X}, )',
]
LINE_VALUES = [
    *(
        "None",
        "True",
        "-7",
        "0",
        "9" * 30,
        "1e400",
        "nan",
        '"text"',
        "list[]",
        "list[list[1,],2,]",
        "tuple()",
    ),
    *(
        "slice(0,0,0)",
        "Ellipsis",
        "Dtype(bool)",
        "type(int)",
        "Place(cpu)",
        "complex(1,1)",
        "+".join("1" * 9000),
    ),
    *('Tensor([],"int64")', 'Tensor([0],"bool")', 'Tensor([2],"complex64")', f'Tensor({[1] * 40},"int8")'),
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("damage") / "damaged"


@pytest.fixture(scope="module")
def saved(file):
    x = np.ones(2, "float32")
    causes = (
        hints.LaterArgument("f", "net.py:1", hints.OtherArgument("p=1", "p=2", "p=2")),
        hints.OtherMode("other", has_dropout=True),
        hints.ResultShape(hints.ResultName("output", "1"), (2,), (3,)),
    )
    place = Place(
        "a",
        "b",
        error=1.0,
        causes=causes,
        fix=hints.fix_for(causes),
        case=opdiff.call(torch="x", x=x),
        tensors={"torch": x, "paddle": x},
    )
    Located(
        ["m", "m"],
        ["torch", "paddle"],
        places=[place],
        steps=[Step("a", "b", local=1.0)],
        remarks=[notes.Float64Failed("other", hints.Reported("no kernel"), 2e-5)],
        omissions=[omissions.OutputsUnreadable(("out.1",), "baseline", "range")],
    ).save(file)
    return dict(enumerate([*SAVED, file.read_bytes()])).get


def flipped(data, whole):
    """The directory at the end of an archive is small, and no checksum guards it."""
    place = data.draw(st.integers(0, len(whole) - 1) | st.integers(max(0, len(whole) - 200), len(whole) - 1))
    return whole[:place] + bytes([whole[place] ^ 1 << data.draw(st.integers(0, 7))]) + whole[place + 1 :]


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def edited(data, text):
    document = json.loads(text)
    every = list(places(document))
    holder, key = every[data.draw(st.integers(0, len(every) - 1))]
    if data.draw(st.booleans()):
        holder[key] = data.draw(OTHER_VALUES)
    else:
        del holder[key]
    return json.dumps(document)


def with_document(whole, change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(whole)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "result.json" else old.read(name))
    return buffer.getvalue()


def spliced(data, text, pieces):
    start = data.draw(st.integers(0, len(text)))
    piece = data.draw(st.sampled_from(["", *pieces]))
    return text[:start] + piece + text[start + data.draw(st.integers(0, 8)) :]


@settings(max_examples=200)
@given(st.data())
def test_a_saved_result_with_a_flipped_bit_is_the_same_or_refused(file, saved, data):
    file.write_bytes(whole := saved(data.draw(st.integers(0, len(SAVED)))))
    before = opdiff.load(file).to_json()
    file.write_bytes(flipped(data, whole))
    with suppress(opdiff.InputError):
        assert opdiff.load(file).to_json() == before


@settings(max_examples=200)
@given(st.data())
def test_an_edited_result_can_be_shown_or_is_refused(file, saved, data):
    whole = saved(data.draw(st.integers(0, len(SAVED))))
    file.write_bytes(with_document(whole, lambda text: edited(data, text)))
    with suppress(opdiff.InputError):
        result = opdiff.load(file)
        assert result.to_json()["format"] == 1 and repr(result) and result._repr_html_()


def test_a_result_without_runs_says_so(file):
    file.write_bytes(with_document(SAVED[0], lambda text: json.dumps(json.loads(text) | {"runs": []})))
    with pytest.raises(opdiff.InputError, match="holds no runs"):
        opdiff.load(file)


@settings(max_examples=150)
@given(st.data(), st.sampled_from([np.savez, np.savez_compressed]))
def test_an_array_of_an_archive_with_a_flipped_bit_is_the_same_or_refused(file, data, save):
    save(buffer := io.BytesIO(), x=np.arange(9), y=np.ones(3))
    file.write_bytes(flipped(data, buffer.getvalue()))
    with suppress(opdiff.InputError):
        assert arrayfiles.load(file, "x").tolist() == list(range(9))


def test_a_flipped_bit_that_shortens_a_long_array_is_noticed(file):
    np.savez(buffer := io.BytesIO(), x=np.arange(9000))
    file.write_bytes(buffer.getvalue().replace(b"(9000,)", b"(1000,)"))
    with pytest.raises(opdiff.InputError, match="damaged"):
        arrayfiles.load(file)


@settings(max_examples=100)
@given(st.data())
def test_edited_findings_can_be_listed_or_are_refused(file, data):
    file.write_text(edited(data, (RELEASED / "reports/findings.json").read_text()))
    with suppress(opdiff.InputError):
        assert "Findings" in report.index(findings.read(file))


@settings(max_examples=100)
@given(st.data())
def test_a_damaged_profile_gives_runs_or_is_refused(file, data):
    file.write_text(spliced(data, PROFILE, YAML_PIECES))
    with suppress(opdiff.InputError):
        assert json.dumps([run.values for run in plan.make([], str(file), {})])


@settings(max_examples=400)
@given(st.data(), st.sampled_from(LINES), st.booleans())
def test_a_damaged_config_line_gives_cases_or_is_skipped(file, data, line, paddle_alone):
    if data.draw(st.booleans()):
        line = spliced(data, line, [*'[](),="-.\0', "99"])
    else:
        arguments = line.replace("(", "(, ", 1).split(", ")
        arguments[data.draw(st.integers(1, len(arguments) - 2))] = data.draw(st.sampled_from(LINE_VALUES))
        line = ", ".join(arguments).replace("(, ", "(", 1)
    file.write_text(line)
    (read,) = read_configs(file, 2**20, paddle_alone)
    if isinstance(read, SweepSubject):
        assert all("paddle" in read.case(0, turn).calls for turn in range(3))
    else:
        assert len(read.reason.splitlines()) == 1
