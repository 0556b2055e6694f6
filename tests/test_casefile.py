import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import assert_refused, cli, targets
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from opdiff.core import dtypes
from opdiff.formats import casefile


def write(folder, inputs, head='call = "x"'):
    path = folder / "my case.toml"
    path.write_text(f"{head}\n[inputs]\n{inputs}\n", encoding="utf-8")
    return path


@st.composite
def any_array(draw):
    dtype, shape = (
        draw(st.sampled_from(list(dtypes.BY_NAME.values()))),
        draw(hnp.array_shapes(min_dims=0, min_side=0, max_side=3)),
    )
    if dtype == ml_dtypes.bfloat16:
        return draw(hnp.arrays(np.uint16, shape)).view(dtype)
    return draw(hnp.arrays(dtype, shape))


@given(
    x=any_array(),
    title=st.text(),
    rtol=st.none() | st.floats(0, 1),
    seed=st.integers(0, 99),
    differs=st.booleans(),
)
def test_a_case_survives_being_written_and_read(tmp_path, x, title, rtol, seed, differs):
    grad = ["变量"] * dtypes.is_inexact(x.dtype)
    calls = {"paddle": "y = 变量  # '\"\\\ny", "torch": "变量" if differs else "y = 变量  # '\"\\\ny"}
    case = opdiff.call(**calls, 变量=x, title=title, rtol=rtol, seed=seed, grad=grad)
    (tmp_path / "case.toml").write_text(casefile.dumps(case), encoding="utf-8")
    again = opdiff.load(tmp_path / "case.toml")
    assert (again.calls, again.title, again.rtol, again.seed, list(again.grad)) == (
        calls,
        title,
        rtol,
        seed,
        grad,
    )
    assert (again.inputs["变量"].dtype, again.inputs["变量"].shape) == (x.dtype, x.shape)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(dtypes.widen(again.inputs["变量"]), dtypes.widen(x))


def test_a_file_as_windows_saves_it(tmp_path):
    values = np.arange(6).reshape(2, 3)
    (tmp_path / "我的 data").mkdir()
    np.save(tmp_path / "我的 data/x.npy", np.asfortranarray(values.astype(">f4")))
    np.savez(tmp_path / "both.npz", a=values, b=-values)
    text = """title = "池化"\ncall = '''\nz = x + y\nz\n'''\n[inputs]
x = { file = '我的 data\\x.npy', dtype = "FLOAT32" }
y = { file = "both.npz", key = "b", dtype = "paddle.float32" }\n"""
    (tmp_path / "case.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    case = opdiff.load(tmp_path / "case.toml")
    assert case.title == "池化"
    assert all(x.dtype == np.dtype("float32") and x.flags.c_contiguous for x in case.inputs.values())
    assert (case.inputs["x"].tolist(), case.inputs["y"].tolist()) == (values.tolist(), (-values).tolist())


def test_uniform_is_numpys_own_draw(tmp_path):
    case = opdiff.load(write(tmp_path, "x = { shape = [2, 2], uniform = [-1, 1], seed = 3 }"))
    np.testing.assert_array_equal(
        case.inputs["x"], np.random.default_rng(3).uniform(-1, 1, (2, 2)).astype("float32")
    )


@pytest.mark.parametrize(
    ("head", "inputs", "words"),
    [
        ('call = "x"\ngrads = ["x"]', "x = { data = [1.0] }", ["'grads'", "did you mean 'grad'"]),
        ('call = "x"', 'x = { data = [1], dtpye = "int32" }', ["inputs.x", "did you mean 'dtype'"]),
        ('call = "x"', "x = { data = [[1, 2], [3]] }", ["inputs.x", "ragged"]),
        ('call = "x"', 'x = { data = [300], dtype = "uint8" }', ["inputs.x", "300 overflows uint8"]),
        ('call = "x"', 'x = { data = [1e6], dtype = "float16" }', ["inputs.x", "overflows float16"]),
        ('call = "x"', 'x = { file = "absent.npy" }', ["inputs.x", "absent.npy", "No such file"]),
        ('call = "x"', 'x = { file = "cut.npy" }', ["inputs.x", "cut.npy", "cut off"]),
        ('call = "x"', 'x = { file = "objects.npy" }', ["inputs.x", "pickled"]),
        ('call = "x"', 'x = { file = "pickle.npy" }', ["inputs.x", "pickle"]),
        ('call = "x +"', "x = { data = [1] }", ["call", "syntax error"]),
        ('call = "x"\ngrad = ["x"]', "x = { data = [1] }", ["grad", "int64"]),
        ('op = "avg_pol"', "x = { data = [1] }", ["did you mean 'avg_pool'"]),
        ('call = "x"', "x = { shape = [100000, 100000], uniform = [0, 1] }", ["inputs.x", "--size-limit"]),
    ],
)
def test_bad_files_get_one_line(tmp_path, head, inputs, words):
    np.save(tmp_path / "cut.npy", np.zeros(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:200])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "pickle.npy").write_bytes(pickle.dumps(np.zeros(3)))
    assert_refused(
        cli("check", write(tmp_path, inputs, head), *targets("torch", "paddle")), "my case.toml", *words
    )


def test_the_size_limit_counts_all_inputs_before_any_is_made(tmp_path):
    path = write(
        tmp_path, "\n".join(f"{name} = {{ shape = [150000000], uniform = [0, 1] }}" for name in "xy")
    )
    tracemalloc.start()
    with pytest.raises(opdiff.InputError, match=r"inputs\.y.*size limit"):
        opdiff.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_the_size_limit_has_a_flag(tmp_path):
    path = write(tmp_path, "x = { shape = [1000], uniform = [0, 1] }", 'call.reference = "x"')
    assert_refused(
        cli("check", path, *targets("reference", "reference"), "--size-limit", "3KiB"), "4,000 bytes"
    )
    assert cli("check", path, *targets("reference", "reference"), "--size-limit", "4KiB").returncode == 0


PASTED = 'call = "x + 1"\n[inputs]\nx = { data = [1, -2] }\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"```toml\n{PASTED}```\n", "line 1 is a Markdown fence"),
        (f"\n  ~~~~ TOML\n{PASTED}~~~~", "line 2 is a Markdown fence"),
        (f"{PASTED}```", "line 4 is a Markdown fence"),
        (f"Here is my case:\n\n```\n{PASTED}```\nThanks", "line 3 is a Markdown fence"),
        ("".join(f"> {line}\n" for line in PASTED.splitlines()), "line 1 starts with >"),
        (PASTED.replace("= {", "=\xa0{"), "line 3, column 4 has a non-breaking space"),
        (PASTED.replace("call ", "call\xa0"), "line 1, column 5 has a non-breaking space"),
        (PASTED.replace("[inputs]", "\xa0\n[inputs]"), "line 2, column 1 has a non-breaking space"),
        (PASTED.replace(", ", ",\u3000"), "ideographic space"),
        (PASTED.replace("[inputs]", "[inputs]\u200b"), "zero width space"),
        (PASTED.replace('"x + 1"', "“x + 1”"), "curly quote"),
        (PASTED.replace('1"', "1”"), "curly quote"),
        (PASTED.replace('"', "&quot;"), "&quot;, which is HTML"),
        (PASTED.replace("-", "−"), "minus sign"),
        (PASTED.replace(",", "，"), "replace each with ','"),
        (PASTED.replace("x + 1", "x\xa0+ 1"), "U+00A0"),
    ],
)
def test_a_case_pasted_from_a_thread_is_told_the_cause(tmp_path, text, cause):
    (tmp_path / "case.toml").write_text(text, encoding="utf-8")
    with pytest.raises(opdiff.InputError) as caught:
        opdiff.load(tmp_path / "case.toml")
    assert cause in str(caught.value)


def test_such_characters_are_not_blamed_where_they_are_text(tmp_path):
    head = 'title = """“a\xa0b”\n```\nx\n```"""\ncall = "x"'
    assert opdiff.load(write(tmp_path, "x = { data = 1 }", head)).title == "“a\xa0b”\n```\nx\n```"
    with pytest.raises(opdiff.InputError, match="Invalid value"):
        opdiff.load(write(tmp_path, "x = { data = 1 }", f"seed = one  # “a\xa0b”\n{head}"))
