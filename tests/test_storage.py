import json
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, case_file
from opdiff.analysis.diagnosis import Fault
from opdiff.analysis.facts.reasons import Crashed
from opdiff.formats import encoding

FORMAT_1 = ROOT / "tests/fixtures/5a02fa7/other_machine.opdiff"


def test_a_result_comes_back_whole(tmp_path):
    targets = [TORCH, NEW, f"{NEW}:reload", "torch:gpu99"]
    result = opdiff.check(case_file("prod_gradient_at_zero"), targets)
    result.save(tmp_path / "my result")
    again = opdiff.load(tmp_path / "my result")
    assert (again.to_json(), repr(again)) == (result.to_json(), repr(result))
    assert repr((again.at_fault, again.remarks)) == repr((result.at_fault, result.remarks))  # they hold NaN
    assert again.runs[2].outcome.artifacts == result.runs[2].outcome.artifacts
    assert again.heatmap()._repr_png_() == result.heatmap()._repr_png_()


def test_bfloat16_and_empty_arrays_are_kept(tmp_path):
    x, y = np.array([1.5, np.nan], ml_dtypes.bfloat16), np.zeros((0, 2), "int8")
    opdiff.check(opdiff.call(reference="x, y", x=x, y=y), ["reference"] * 2).save(tmp_path / "saved")
    tensors = opdiff.load(tmp_path / "saved").runs[1].outcome.tensors.values()
    assert [(each.dtype, each.shape, each.tobytes()) for each in tensors] == [
        (each.dtype, each.shape, each.tobytes()) for each in (x, y)
    ]


def test_format_1_opens():
    """It holds grid_border_gradient, on PyTorch, on an interpreter that is not here, and on a missing GPU."""
    result = opdiff.load(FORMAT_1)
    assert [run.verdict for run in result.runs[1:]] == ["value", "skipped"]
    assert [(fault.target, fault.kind) for fault in result.at_fault] == [
        ("paddle@build/bin/python", "gradient")
    ]
    assert result.runs[1]["out"].tolist() == [[[[7]]]]
    assert (result.case.grad, result.runs[0].gradcheck["grid"]) == (("x", "grid"), "kink")
    assert result.runs[1].tensors["grad.grid"].difference.worst_index == (0, 0, 0, 0)


def test_opening_and_drawing_needs_no_framework(tmp_path):
    script = "import sys, opdiff; opdiff.load(sys.argv[1]).heatmap().savefig('map.png')"
    script += "; print({'torch', 'paddle'} & set(sys.modules))"
    variables = {"OPDIFF_CACHE": str(tmp_path / "cache"), "MPLCONFIGDIR": str(tmp_path / "fonts")}
    assert (
        subprocess.check_output(
            [sys.executable, "-c", script, FORMAT_1], cwd=tmp_path, env=variables, text=True
        )
        == "set()\n"
    )
    assert ((tmp_path / "map.png").exists(), (tmp_path / "cache").exists()) == (True, False)


@pytest.mark.parametrize("kept", [0, 10, 0.5, 0.99])
def test_a_cut_off_file_says_so(tmp_path, kept):
    whole = FORMAT_1.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: int(kept * len(whole)) if kept < 1 else kept])
    with pytest.raises(opdiff.InputError, match="cut: is cut off"):
        opdiff.load(tmp_path / "cut")


def test_a_newer_file_says_so(tmp_path):
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("result.json", json.dumps({"format": 2}))
    with pytest.raises(opdiff.InputError, match="format 2, newer"):
        opdiff.load(tmp_path / "newer")


def test_a_fact_of_a_later_release_keeps_its_words():
    entry = encoding.encode_fault(Fault(NEW, "crash", Crashed("killed by SIGBUS"), part="head"))
    fault = encoding.decode_fault({**entry, "why": {"$fact": "NotYetInvented"}})
    assert (fault.reason, fault.expected) == (
        "head: the process was killed by SIGBUS",
        "a result, or an exception",
    )
