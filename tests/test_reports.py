"""The three investigations on the real releases, against independently measured results."""

import re
import subprocess
import sys

import nbformat
import numpy as np
import pytest
from helpers import NEW, OLD, ROOT, TORCH, assert_refused, cli, findings_of, strict_json
from opdiff.backends.targets import parse_target
from opdiff.execution import scripts
from pages import Report

NOTEBOOKS = ("poolop_export", "warpctc_grad", "grid_sample_border")
# The status, who is at fault, and what the key figure and the summary must say.
EXPECTED = {
    "dropped-attribute": ("reproduced", [], ["In Paddle 2.5.0, use_cudnn is True", "False after loading"]),
    "reload-differs": ("not_run", [], ["GPU", "passes in Paddle 2.5.0 and 3.3.1"]),
    "predictor-divisor": ("reproduced", [f"{NEW}:predictor"], ["8.59", "whole kernel", "oneDNN"]),
    "empty-window": ("reproduced", [], [f"3×3 in {OLD} and {NEW}", "NaN", f"0 in {NEW}:predictor", "2×2"]),
    "predictor-raises": (
        "reproduced",
        [],
        ["RuntimeError", f"in {NEW}:predictor", "10 of 192", "oneDNN off"],
    ),
    "pir-gradient": ("not_reproduced", [], ["CTC and RNN-T", "exactly"]),
    "rnnt-normalisation": ("reproduced", [], ["-0.6931", "2.6027", "inferred", "On a CPU"]),
    "lod-input": ("reproduced", [], ["ValueError", "underneath accepts", f"{OLD}:legacy and {NEW}:legacy"]),
    "flaky-reference": ("reproduced", [], ["18% of 20,000", "Modelled"]),
    "probability-floor": ("reproduced", [OLD, NEW], ["87.3365", "708.396", "gradient goes wrong"]),
    "infeasible-label": ("reproduced", [NEW], [f"{OLD} and {NEW}", "0 instead of inf"]),
    "tie-rounding": (
        "reproduced",
        [],
        ["32%", f"Away from zero in {OLD};", "chosen to hit ties", "each is an exact tie"],
    ),
    "torch-upgrade": ("not_run", [], ["1.12.1"]),
    "openvino-mismatch": ("reproduced", [f"{OLD}:openvino"], ["Ties round to even"]),
    "border-gradient": ("reproduced", [OLD, NEW], ["is -7", "4 and 0", "4 and -4"]),
    "grid-only-crash": ("reproduced", [OLD, NEW], ["SIGSEGV"]),
}

FIXED = {"dropped-attribute", "tie-rounding", "openvino-mismatch"}
UNKNOWN = {"reload-differs", "torch-upgrade", "flaky-reference"}
WIDTHS = (1280, 390)


def report(folder, *arguments):
    done = cli("report", *arguments, "--out", folder, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return report(tmp_path_factory.mktemp("reports"))


@pytest.mark.parametrize("id", EXPECTED)
def test_a_finding(reports, id):
    finding, (status, at_fault, phrases) = findings_of(reports)[id], EXPECTED[id]
    assert (finding["status"], finding["at_fault"]) == (status, at_fault)
    for phrase in phrases:
        assert phrase in f"{finding['figure']} {finding['summary']}"
    assert finding["live"] is (None if id in UNKNOWN else status == "reproduced" and id not in FIXED)
    assert finding["basis"] == ("modelled" if id == "flaky-reference" else "measured")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("poolop_export", ["2.3333333", "loaded use_cudnn = False", "nan]", "RuntimeError"]),
        ("warpctc_grad", ["[-0.6931472]", "ValueError: input_length", "87.3365"]),
        ("grid_sample_border", ["[1. 2. 3. 4.]", "[0. 2. 2. 4.]", "-7.", "killed by SIGSEGV"]),
    ],
)
def test_each_report_is_small_and_its_snippets_ran(reports, name, printed):
    html = (reports / f"{name}.html").read_text()
    assert len(html.encode()) < 3_000_000
    assert "Not confirmed" not in html
    assert len(set(re.findall(r"data:image/png[^\"]*", html))) == html.count("data:image/png") >= 4
    outputs = " ".join(re.findall(r"Printed by .*?</pre>", html, re.S))
    assert [text for text in printed if text not in outputs] == []


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_first_screen_gives_the_answer_offline(reports, page, name):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((reports / f"{name}.html").as_uri())
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
    own = [each for each in findings_of(reports).values() if each["notebook"] == name]
    assert page.locator(".answer tr").count() == 1 + len(own)
    picture = page.locator(".key img").bounding_box()
    assert picture["y"] + picture["height"] <= 800
    assert page.locator("details.code[open]").count() == 0 < page.locator("details.code").count()


def open_at(page, path, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("width", WIDTHS)
def test_the_index_puts_live_bugs_first(reports, page, width):
    open_at(page, reports / "index.html", width)
    badges = page.locator(".answer .badge").all_inner_texts()
    assert badges[:13] == ["still in 3.3.1"] * 8 + ["nobody's fault", "modelled"] + ["not in 3.3.1"] * 3
    assert page.evaluate("document.documentElement.scrollHeight") < 5500
    for cell in page.locator(".answer td:not(:empty):not(.status):not(.number)").all():
        box = cell.bounding_box()
        assert box["width"] > 150 and box["x"] + box["width"] <= width


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_link_lands_on_the_answer_and_the_evidence_follows(reports, page, name, width):
    open_at(page, reports / f"{name}.html", width)
    for link in page.locator(".answer a").all():
        link.click()
        assert 0 <= page.locator(link.get_attribute("href")).bounding_box()["y"] < 200
    parts = {"H": "h2", "F": ".finding", "E": "img, .scrolls", "S": ".script", "B": "a[href='#findings']"}
    order = page.evaluate(
        """parts => [...document.querySelectorAll(Object.values(parts).join())]
            .map(element => Object.keys(parts).find(key => element.matches(parts[key]))).join("")""",
        parts,
    )
    sections = [section for section in order.split("H") if "F" in section]
    assert len(sections) == page.locator(".answer a").count()
    assert [section for section in sections if not re.fullmatch("FE*S?B", section)] == []


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_first_screen_says_what_to_change(reports, page, name, width):
    open_at(page, reports / f"{name}.html", width)
    live = [each for each in findings_of(reports).values() if each["notebook"] == name and each["live"]]
    for finding in live:
        row = page.locator(".answer tr", has=page.locator(f"a[href='#{finding['id']}']"))
        box = row.bounding_box()
        assert (row.locator(".fix").inner_text(), box["y"] + box["height"] <= 800) == (finding["fix"], True)
        is_red = "bad" in row.locator(".badge").get_attribute("class").split()
        assert is_red == (finding["id"] not in ("empty-window", "rnnt-normalisation", "lod-input"))
    assert live


@pytest.mark.releases
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_each_script_runs_as_copied_in_a_new_process(reports, page, name):
    """A report runs them in forks of its workers."""
    page.goto((reports / f"{name}.html").as_uri())
    blocks = page.locator(".script").all()
    for block in blocks:
        target = parse_target(re.search(r"Printed by (\S+?):?\s", block.inner_text())[1])
        transcript = scripts.run(block.locator(".source pre").text_content(), target)
        assert transcript.text.endswith(block.locator("pre.printed").text_content().strip())
    assert len(blocks) >= 3


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_report_is_sound_on_a_phone(reports, page, name):
    Report(page, reports, name, min(WIDTHS)).assert_sound()


def test_each_title_counts_its_results(reports):
    titles = [each["title"] for each in strict_json((reports / "findings.json").read_text())["reports"]]
    counts = [re.search(r": (\d) findings, (\d) still in release 3.3.1$", each).groups() for each in titles]
    assert counts == [("4", "3"), ("5", "3"), ("4", "2")]


def test_figures_enlarge_and_are_described(reports, page):
    open_at(page, reports / "grid_sample_border.html", 390)
    (picture := page.locator(".key img")).click()
    assert picture.bounding_box()["width"] > 1000
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert "6,804 of 21,504 differ" in picture.get_attribute("alt")  # 2,268 points in three channels
    assert min(len(image.get_attribute("alt")) for image in page.locator("img").all()) > 60


def test_a_script_is_copied(reports, page):
    page.context.grant_permissions(["clipboard-read"])
    page.goto((reports / "poolop_export.html").as_uri())
    source = page.locator(".source").first
    source.get_by_role("button").click()
    assert page.evaluate("navigator.clipboard.readText()") == source.locator("pre").text_content()


def test_a_maintainer_gets_the_frames_and_each_environment(reports, page):
    page.goto((reports / "grid_sample_border.html").as_uri())
    assert re.search(rf"C\+\+ frames of {NEW}.*?GridSampleGrad", page.inner_text("body"), re.S)
    row = page.locator("table", has_text="Wheel").locator("tr", has_text=OLD).first.inner_text()
    assert re.search(r"3\.10\.\d+\s+1\.\d+\.\d+\s+paddlepaddle\S*==2\.5\.0", row)
    blamed = page.locator("tr", has_text=f"{OLD}:openvino", has=page.locator(".badge")).last
    assert blamed.locator(".badge").inner_text() == "value"


@pytest.mark.releases
def test_findings_follow_the_parameters(tmp_path):
    chosen = [
        "-p",
        "targets",
        NEW,
        "-p",
        "runtimes",
        "[]",
        "-p",
        "ceil_mode",
        "false",
        "-p",
        "releases",
        "2.5.0,3.3.1",
    ]
    found = findings_of(report(tmp_path, "grid_sample_border", "poolop_export", *chosen))
    statuses = {
        id: found[id]["status"]
        for id in ("tie-rounding", "predictor-divisor", "dropped-attribute", "openvino-mismatch")
    }
    assert list(statuses.values()) == ["not_reproduced"] * 3 + ["not_run"]
    assert f"The fixed example does show it, in {NEW}:predictor" in found["predictor-divisor"]["summary"]
    assert "paddle against reference" in (tmp_path / "grid_sample_border.html").read_text()


@pytest.mark.releases
@pytest.mark.parametrize("width", WIDTHS)
def test_a_second_difference_stands_apart_with_its_own_script(edited, page, width):
    assert findings_of(edited)["empty-window-other"]["at_fault"] == [f"{NEW}:predictor"]
    open_at(page, edited / "seven.html", width)
    tops = [page.locator(each).first.bounding_box()["y"] for each in ("#empty-window", "#empty-window-other")]
    evidence = page.locator(".opdiff", has_text="Pooling a 7×7 input").bounding_box()["y"]
    script = page.locator(".script", has_text="The script was run").bounding_box()["y"]
    assert tops[0] < evidence < tops[0] + 600 and evidence < tops[1] < script < tops[1] + 600


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    source = tmp_path_factory.mktemp("edited") / "seven.ipynb"
    source.write_text((ROOT / "notebooks/poolop_export.ipynb").read_text().replace("pool(6,", "pool(7,"))
    return report(source.parent / "out", source, "-p", "targets", f"{TORCH},{NEW}", "-p", "runtimes", "[]")


@pytest.mark.releases
def test_plain_papermill_with_the_users_own_arrays(tmp_path):
    np.save(tmp_path / "input.npy", np.arange(10.0).reshape(1, 1, 2, 5) * 13)
    np.save(tmp_path / "vgrid.npy", np.array([[[[-0.75, -1], [0, -1]]]]))
    given = {
        "x_file": "input.npy",
        "grid_file": "vgrid.npy",
        "targets": f"[{TORCH}, {OLD}]",
        "runtimes": "[]",
        "align_corners": "true",
        "atol": "1e-5",
        "gpu": "never",
    }
    options = [word for pair in given.items() for word in ("-r", *pair)]
    command = [
        sys.executable,
        "-m",
        "papermill",
        ROOT / "notebooks/grid_sample_border.ipynb",
        "out.ipynb",
        *options,
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "1 of 2 differ, by up to 13" in (tmp_path / "out.ipynb").read_text()


@pytest.mark.releases
def test_a_wrong_shaped_array_leaves_earlier_reports_untouched(reports, tmp_path):
    np.save(tmp_path / "grid.npy", np.zeros((1, 2, 8, 8), "float32"))
    before = {path: path.read_bytes() for path in reports.iterdir()}
    assert_refused(
        cli("report", "-p", "grid_file", tmp_path / "grid.npy", "--out", reports), "grid_file", "[1, H, W, 2]"
    )
    assert {path: path.read_bytes() for path in reports.iterdir()} == before


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_committed_bare_with_one_parameters_cell(path):
    cells = nbformat.read(path, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert sum("parameters" in cell.metadata.get("tags", ()) for cell in cells) == 1


@pytest.mark.releases
def test_the_history_profile(tmp_path, page):
    found = findings_of(report(tmp_path, "--profile", "history"))
    assert (found["torch-upgrade"]["status"], found["torch-upgrade"]["live"]) == ("not_reproduced", None)
    assert "1.12.1 rounds ties away from zero, and 2.1.0 to even" in found["torch-upgrade"]["summary"]
    assert "paddle==2.5.2" in found["tie-rounding"]["summary"]
    assert {id for id, each in found.items() if each["status"] == "reproduced" and not each["live"]} == {
        *FIXED,
        "flaky-reference",
    }
    assert "3.2.0, 3.2.1, 3.2.2, 3.3.0, 3.3.1" in (tmp_path / "grid_sample_border.html").read_text()
    for name in NOTEBOOKS:
        assert (tmp_path / f"{name}.html").stat().st_size < 3_000_000
        for width in WIDTHS:
            open_at(page, tmp_path / f"{name}.html", width)
        assert not re.search("History was not run|Not confirmed", page.inner_text("body"))
