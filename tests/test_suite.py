"""Batch runs, failures and parameters, with small notebooks that need no framework."""

import nbformat
import opdiff
import pytest
from helpers import (
    HOSTILE,
    NEW,
    TORCH,
    assert_refused,
    case_file,
    cli,
    findings_of,
    strict_json,
    write_notebook,
)
from opdiff.formats import casefile
from opdiff.notebook.parameters import coerce
from opdiff.suite import findings

PARAMETERS = 'targets: list[str] = ["reference"]\nscale: float = 1\nnote: str = ""'
FINDING = """
assert scale >= 0, "a negative scale"
result = study.check(call(reference="x", x=[1.0]), ["reference"] * 2)
seen = result.runs[: scale > 1]
study.finding("large", "The scale is large", seen, result.runs, lambda: f"It is {scale}. {note}")
"""


@pytest.fixture
def project(tmp_path):
    write_notebook(tmp_path / "toy.ipynb", FINDING, "study.finish()", parameters=PARAMETERS)
    return tmp_path


def statuses(folder):
    return {
        each["run"]: each["status"]
        for each in strict_json((folder / "findings.json").read_text())["findings"]
    }


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        ("[3, 3]", "int | list[int]", [3, 3]),
        ("3,3", "list[int]", [3, 3]),
        ("3", "int | list[int]", 3),
        ("SAME", "int | list[int] | str", "SAME"),
        ("true", "bool", True),
        ("False", "bool", False),
        ("1e-5", "float | None", 1e-5),
        ("null", "float | None", None),
        (2, "float", 2.0),
        ("[torch, paddle==2.5.0:reload]", "list[str]", ["torch", "paddle==2.5.0:reload"]),
        ("paddle", "list[str]", ["paddle"]),
        ("[1].npy", "str", "[1].npy"),
        ("true", "str", "true"),
    ],
)
def test_parameters_as_shells_pass_them(value, kind, expected):
    assert repr(coerce("p", value, kind)) == repr(expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-p", "kernal_size", "3"], ["'kernal_size'", "did you mean 'kernel_size'"]),
        (["-p", "targets", "paddle:relod"], ["did you mean 'reload'"]),
        (["-p", "ceil_mode", "maybe"], ["ceil_mode", "expected bool"]),
        (["-p", "x_file", "absent.npy"], ["x_file", "absent.npy"]),
        (["-p", "seed"], ["a name and a value"]),
        (["poolop_exprot"], ["did you mean 'poolop_export'"]),
        (["--profile", "histroy"], ["did you mean 'history'"]),
        (["--since", "nowhere"], ["nowhere"]),
        (["--prfile", "gpu"], ["did you mean '--profile'"]),
    ],
)
def test_mistakes_are_refused_before_anything_runs(tmp_path, arguments, words):
    done = cli("report", *arguments, cwd=tmp_path)
    assert_refused(done, *words)
    assert ("Running" in done.stderr, list(tmp_path.iterdir())) == (False, [])


def test_a_failed_notebook_costs_only_itself(project):
    write_notebook(project / "dies.ipynb", "import os; os._exit(1)")
    (project / "batch.yaml").write_text("runs:\n  big: {scale: 2}\n  bad: {scale: -1}\n  small:\n")
    done = cli("report", "toy", "dies", "--profile", "batch.yaml", "--jobs", "4", cwd=project)
    out = project / "reports"
    assert (done.returncode, statuses(out)) == (4, {"toy-big": "reproduced", "toy-small": "not_reproduced"})
    assert (out / "index.html").read_text().count("This notebook failed") == 2
    for name in ("index.html", "toy-bad.html", "toy-bad.ipynb"):
        assert "a negative scale" in (out / name).read_text()


@pytest.mark.releases
def test_a_cell_for_jupyterlab_alone_is_kept_and_not_run(project):
    notebook = nbformat.read(project / "toy.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["lab-only"]}))
    nbformat.write(notebook, project / "toy.ipynb")
    assert cli("report", "toy", cwd=project).returncode == 0
    assert nbformat.read(project / "reports/toy.ipynb", 4).cells[-1].source == "1 / 0"


def test_a_long_temporary_folder_leaves_room_for_the_kernels_sockets(project):
    (long := project / ("scratch-of-a-cluster-" * 10)).mkdir()
    done = cli("report", "toy", cwd=project, TMPDIR=str(long))
    assert (done.returncode, list(statuses(project / "reports"))) == (0, ["toy"]), done.stderr


def test_what_counts_as_a_change():
    def document(**entries):
        alike = {"run": "toy", "at_fault": [], "figure": ""}
        return {"findings": [alike | {"id": id, "status": s, "summary": x} for id, (s, x) in entries.items()]}

    seen, unseen = ("reproduced", "It is 2."), ("not_reproduced", "")
    old = document(a=unseen, b=seen, c=seen, d=seen, e=seen)
    new = document(a=seen, b=unseen, c=("reproduced", "It is 3."), d=seen, f=unseen)
    changes = {each["id"]: each["change"] for each in findings.changes(old, new, None)}
    assert changes == {"a": "appeared", "b": "vanished", "c": "changed", "e": "vanished", "f": "appeared"}


@pytest.mark.releases
def test_several_values_and_what_changed_since(project):
    (project / "old.yaml").write_text("scale: [0, 2]\nmatrix:\n  note: [a, b]\n")
    assert cli("report", "toy", "--profile", "old.yaml", "--out", "grid", cwd=project).returncode == 0
    assert list(statuses(project / "grid").values()) == ["not_reproduced"] * 2 + ["reproduced"] * 2

    def run(scales, *options):
        (project / "p.yaml").write_text(
            str({"runs": {name: {"scale": scale} for name, scale in zip("abcd", scales, strict=True)}})
        )
        return cli("report", "toy", "--profile", "p.yaml", "--jobs", "4", *options, cwd=project)

    run([0, 2, 2, 2])
    done = run([2, 0, 3, 2], "--since", "reports", "--fail-on-change")
    changes = strict_json((project / "reports/findings.json").read_text())["changes"]
    assert [(each["run"], each["change"]) for each in changes] == [
        ("toy-a", "appeared"),
        ("toy-b", "vanished"),
        ("toy-c", "changed"),
    ]
    assert (done.returncode, "vanished: toy-b: large" in done.stdout) == (1, True)
    assert run([2, 0, 3, 2], "--since", "reports", "--fail-on-change").returncode == 0


@pytest.mark.releases
def test_a_report_that_is_not_run_again_stays_in_the_index(project):
    (project / "other.ipynb").write_bytes((project / "toy.ipynb").read_bytes())
    for name in ("toy", "other"):
        cli("report", name, cwd=project)
    assert list(statuses(project / "reports")) == ["toy", "other"]


def test_a_report_of_noisy_pictures_stays_under_3_mb(tmp_path):
    noise = """import numpy as np, PIL.Image
for pixels in np.random.default_rng(0).integers(0, 255, (5, 500, 500, 3), "uint8"):
    display(PIL.Image.fromarray(pixels))"""
    assert cli("report", write_notebook(tmp_path / "noise.ipynb", noise), cwd=tmp_path).returncode == 0
    html = (tmp_path / "reports/noise.html").read_text()
    assert (len(html) < 3_000_000, html.count("data:image/png")) == (True, 5)


def test_users_text_stays_text(project, page):
    case = opdiff.call(paddle="x * 2", torch="x", x=[1.0, 3.0], title=HOSTILE, source=HOSTILE)
    name = "<img src=x> {a} $b$ #中"
    (project / f"{name}.toml").write_text(casefile.dumps(case), encoding="utf-8")
    options = [
        "-p",
        "note",
        HOSTILE,
        "-p",
        "scale",
        "2",
        "-p",
        "targets",
        f"{TORCH},{NEW}",
        "-p",
        "gpu",
        "never",
    ]
    done = cli("report", "toy", f"{name}.toml", *options, cwd=project)
    assert done.returncode == 0, done.stderr
    for file in ("index", "toy", name):
        page.goto((project / "reports" / f"{file}.html").as_uri())
        assert page.locator("script, img[src=x]").count() == 0
        assert "<script>alert(1)</script> $x$" in page.inner_text("body")
    page.goto((project / "reports/index.html").as_uri())
    page.locator("h2 a").last.click()
    assert "a constant factor" in page.inner_text("body")


def test_a_new_notebook_is_never_overwritten(tmp_path):
    (tmp_path / "notebooks").mkdir()
    assert cli("new", "prod", "--case", case_file("prod_gradient_at_zero"), cwd=tmp_path).returncode == 0
    written = (tmp_path / "notebooks/prod.ipynb").read_bytes()
    assert_refused(cli("new", "prod", cwd=tmp_path), "exists already")
    assert (tmp_path / "notebooks/prod.ipynb").read_bytes() == written


@pytest.mark.releases
def test_a_new_notebook_runs(tmp_path):
    assert cli("new", "prod", "--case", case_file("prod_gradient_at_zero"), cwd=tmp_path).returncode == 0
    assert (
        cli(
            "report", "prod", "-p", "targets", f"{TORCH},{NEW}", "-p", "gpu", "never", cwd=tmp_path
        ).returncode
        == 0
    )
    finding = findings_of(tmp_path / "reports")["divergence"]
    assert (finding["notebook"], finding["status"], finding["at_fault"]) == ("prod", "reproduced", [NEW])
    assert "Shrunk from 3 to 2 elements" in (tmp_path / "reports/prod.html").read_text()
