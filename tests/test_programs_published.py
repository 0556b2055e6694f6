"""Recordings of programs that nobody here wrote. Each library is installed into an environment of its own."""

import os
import sys
from contextlib import ExitStack

import opdiff
import pytest
from helpers import ROOT, cli, framework_folders
from opdiff.backends.recipe import Recipe
from opdiff.execution import environments

pytestmark = pytest.mark.releases
PYTHON = ("{}.{}".format(*sys.version_info),)
LIBRARIES = {
    "embed.py": Recipe("transformers", ("transformers==4.57.6",), 0.3, PYTHON),
    "read.py": Recipe("rapidocr", ("rapidocr==3.10.0", "opencv-python-headless"), 0.4, PYTHON),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with ExitStack() as leases:

        def record(program, *words):
            if not (out := folder / f"{program}-{'-'.join(words)}.opdiff").exists():
                environment, lease = environments.acquire(LIBRARIES[program])
                leases.enter_context(lease)
                path = [os.environ.get("PYTHONPATH"), *framework_folders(with_runtimes=True)]
                variables = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
                command = environment.python, ROOT / "tests/programs" / program, *words
                path = os.pathsep.join(map(str, filter(None, path)))
                done = cli("record", "--out", out, "--", *command, PYTHONPATH=path, **variables)
                assert done.returncode == 0, done.stderr
            return out

        yield record


@pytest.mark.parametrize(
    ("mistakes", "hint"),
    [((), None), (("padded",), None), (("bare",), "lacks [101] at the start"), (("short",), "the first 8")],
)
def test_a_transformers_pipeline_against_its_onnx_file(recorded, mistakes, hint):
    located = opdiff.locate(recorded("embed.py", "pipeline"), recorded("embed.py", "onnx", *mistakes))
    assert located.verdict == ("diverge" if hint else "agree"), located
    assert [(place.stage, hint in place.hints[-1]) for place in located.places] == [("input", True)] * bool(
        hint
    )


def test_the_audit_of_a_pipeline_names_nothing(recorded):
    assert opdiff.locate(recorded("embed.py", "pipeline")).verdict == "agree"


def test_rapidocr_on_two_engines(recorded):
    """Its detector's probabilities are 2e-4 apart, which only a nudge of its weights shows to be rounding."""
    baseline = recorded("read.py", "onnxruntime")
    located = opdiff.locate(baseline, recorded("read.py", "openvino"))
    assert located.verdict == "agree" and len({cell.model for cell in located.stages}) == 3, located
    located = opdiff.locate(baseline, recorded("read.py", "openvino", "rgb"))
    assert [(place.stage, place.causes[0].order) for place in located.places] == [("input", (2, 1, 0))], (
        located
    )
