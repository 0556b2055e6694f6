"""Reports as their readers see them, in Chromium, on a desk and on a phone."""

import json
import re
from collections import namedtuple
from dataclasses import replace

import nbformat
import numpy as np
import opdiff
import pytest
from helpers import NEW, ROOT, TORCH, case_file, cli
from IPython.core.formatters import DisplayFormatter
from opdiff.backends.targets import parse_target
from opdiff.execution import scripts
from opdiff.formats.findings import MIME_TYPE
from opdiff.models.result import fixes, hints, narrowing
from opdiff.models.result.located import Located, Place, Step
from opdiff.notebook import Study, table
from opdiff.notebook.finding import Finding
from opdiff.render import report
from opdiff.render.blocks import Block, Link
from opdiff.studies import causes, export, port
from pages import WIDTHS, Report

MODELS = ROOT / "notebooks/models"


# The mechanisms, on results that are made here


def located(target, *places):
    return Located(["net.py:build"] * 2, ["paddle", target], places=places)


def leaky(target):
    why = (hints.OtherValues(target), hints.OtherAnswerEachExport())
    return Place(
        "act", "act", error=3e9, causes=why, blamed=(target,), project="Paddle2ONNX", operator="LeakyReLU"
    )


def published(folder, *cells):
    """Writes the report of a notebook whose cells showed these things. A string is a Markdown cell."""

    def output(thing):
        data, metadata = DisplayFormatter().format(thing)
        return nbformat.v4.new_output("display_data", data=json.loads(json.dumps(data)), metadata=metadata)

    made = [
        nbformat.v4.new_markdown_cell(cell)
        if isinstance(cell, str)
        else nbformat.v4.new_code_cell("pass", outputs=[output(each) for each in cell])
        for cell in cells
    ]
    shown = (each.data.get(MIME_TYPE, {}) for cell in made for each in cell.get("outputs", ()))
    findings = [{"notebook": "n", "run": "n", **each["finding"]} for each in shown if "finding" in each]
    entry = {"name": "n", "notebook": "n", "title": "T", "date": "", "parameters": {}, "error": ""}
    (folder / "n.html").write_text(report.page(nbformat.v4.new_notebook(cells=made), entry, findings))
    (folder / "findings.json").write_text(json.dumps({"findings": findings}))
    return folder


def test_one_converter_bug_is_one_finding_that_says_that_it_varies():
    routes = [located(name, leaky(name)) for name in ("paddle:onnx", "paddle:openvino")]
    results = {each.targets[1]: each for each in [*routes, located("paddle:reload")]}
    finding, evidence = export.findings(Study({"targets": ["paddle"]}), results)
    assert finding.headline == "Paddle2ONNX: LeakyReLU gives another result"
    assert finding.at_fault == ("paddle:onnx", "paddle:openvino")
    assert (finding.figure, "3e+09" in repr(evidence)) == ("changes from run to run", False)
    assert (
        finding.fix == "Use paddle.jit.save and load (paddle:reload), which agrees. Report it to Paddle2ONNX."
    )
    assert export.headline(results) == "2 of 3 routes do not give the results of paddle: 1 cause"


def test_a_port_that_stops_names_its_side_and_is_laid_on_no_release():
    study, stop = Study({"targets": ["paddle"]}), hints.SideStops("crashes", "killed", "a.py:x on torch")
    result = Located(["a.py:x", "b.py:y"], ["torch", "paddle"], places=[Place("", "", causes=(stop,))])
    finding, _ = port.findings(study, result)
    assert (finding.headline, finding.whose, finding.live) == (
        "The model crashes on torch",
        "undecided",
        None,
    )
    panels = {axis.get_title(): axis.texts[0].get_text() for axis in port.key_picture(result).axes}
    assert ("crashes" in panels["torch"], "crashes" in panels["paddle"]) == (True, False)


def test_a_route_that_raises_is_said_not_to_run_and_gets_a_line_to_type():
    place = Place("2", "2", causes=(hints.SideStops("raises", "NotImplementedError", "paddle:predictor"),))
    stopped = replace(located("paddle:predictor", place), steps=[Step("2", "2", "Upsample")])
    results = {each.targets[1]: each for each in (stopped, located("paddle:predictor-plain"))}
    finding, _ = export.findings(Study({"targets": ["paddle"]}), results)
    assert export.headline(results) == "1 of 2 routes cannot run the model: 1 cause"
    assert finding.place == "In layer 2 (Upsample), on paddle:predictor"
    assert (finding.figure, finding.blame) == ("does not run", "Paddle: a bug or a limit of paddle:predictor")
    assert "config.disable_mkldnn()" in finding.fix


def test_the_key_figure_is_that_of_the_worst_layer():
    result = located("paddle", Place("a", "a", error=0.04, also=("b",), is_users=True))
    result = replace(result, steps=[Step("a", "a", local=0.04), Step("b", "b", local=0.24)])
    finding, evidence = port.findings(Study({"targets": ["paddle"]}), result)
    assert (finding.figure, "0.04 in a, 0.24 in b" in repr(evidence)) == ("error up to 0.24", True)


def test_two_mistakes_in_one_layer_stay_two_findings():
    mistakes = [Place("a", "a", causes=(hints.Reported(text),), is_users=True) for text in "xy"]
    shown = port.findings(Study({"targets": ["paddle"]}), located("paddle", *mistakes))
    ids = [each.id for each in shown if isinstance(each, Finding)]
    assert len(set(ids)) == len(ids) == 2


@pytest.mark.parametrize(
    ("place", "whose"),
    [
        (Place("a", "a", fix=fixes.TransposeWeight("weight")), "user"),
        (Place("a", "a", causes=(hints.OtherCall("x / 2", "x / 3", "a.py:1"),)), "user"),
        (Place("a", "a", fix=fixes.DeletePass("paddle:predictor", "fuse")), "undecided"),
        (Place("a", "a", causes=(hints.LayerTensorDiffers("output"),)), "undecided"),
        (Place("a", "a", causes=(narrowing.Overflows("float16"),), fix=narrowing.KeepInFloat32()), "nobody"),
        (Place("a", "a", causes=(hints.RoundsDifferently(),)), "nobody"),
        (leaky("paddle:onnx"), "framework"),
    ],
)
def test_whose_a_place_is(place, whose):
    assert (
        causes.findings(Study({"targets": ["paddle"]}), [located("paddle", place)], "You")[0].whose == whose
    )


def test_a_page_of_every_kind_of_finding(tmp_path, page):
    study, reason = Study({"targets": ["paddle"]}), "a reason that is too long for a phone's column " * 3
    eps = hints.OtherArgument("epsilon=1e-05", "eps=1e-06", "epsilon=1e-06")
    mistaken = located(
        "paddle",
        Place("norm", "norm", error=0.5, causes=(eps,), fix=eps.fix(), source="/a/b/port.py:7"),
        Place("half", "half", causes=(narrowing.Overflows("float16"),), fix=narrowing.KeepInFloat32()),
    )
    crash = Finding("crash", "Crashes", "reproduced", "", "2 faults", "paddle", ("paddle",))
    crash.place, crash.fix = "In prod", "Avoid zeros."
    rows = [["prod", f"{reason} https://example.org/doc.html.", Link("prod-1", "script-prod-1")]] * 2
    folder = published(
        tmp_path,
        "## Places",
        port.findings(study, mistaken),
        "## Two findings, each after its experiment",
        [table(["Operator", "Why", "Script"], rows)],
        [crash],
        [table(["n"], [[n] for n in range(60)])],
        [
            Finding(
                "open", "It differs", "reproduced", "Somehow.", blame="Undecided", live=True, release="3.3.1"
            )
        ],
        "## The others",
        [port.finding(study, located("paddle")), Finding("gpu", "A GPU differs", "not_run", "No GPU.")],
        [
            table(["n"], [[n] for n in range(60)]),
            Block("prod-1", code="print(1)", folded=True, anchor="script-prod-1"),
        ],
    )
    for width in WIDTHS:
        shown = Report(page, folder, "n", width)
        for phrase in ("In norm, at port.py:7", "Set epsilon=1e-06.", "Your port", "Avoid zeros."):
            assert phrase in shown.first_screen()
        assert shown.row("port").locator(".headline").inner_text() == "The two models agree"
        assert shown.row("half").locator(".badge").inner_text() == "nobody's fault"
        assert page.locator(".scrolls a[rel]").first.get_attribute("href") == "https://example.org/doc.html"
        page.get_by_role("link", name="prod-1").first.click()
        assert page.get_by_text("print(1)").is_visible()
        shown.assert_sound()


# Every shipped notebook, on the real releases

# `first` are phrases of the first screen at both widths. `bugs` are the ids of all that somebody has to mend.
Example = namedtuple("Example", "notebook parameters first bugs")
BOTH, VIT = {"targets": f"{TORCH},{NEW}"}, MODELS / "tiny_vit.py"
EXAMPLES = {
    "port, wrong": Example(
        "port_model",
        BOTH,
        ["3 places", "Set epsilon=1e-06", "Transpose weight", "tiny_vit.py:74", "x / 2.828", "Your port"],
        {"blocks-0-norm1", "blocks-2-attn-proj", "blocks-3-attn"},
    ),
    "port, correct": Example(
        "port_model",
        BOTH | {"baseline": f"{VIT}:original", "other": f"{VIT}:corrected", "inputs": "x=image.npy"},
        ["The two models agree"],
        set(),
    ),
    "export, wrong": Example(
        "export_model",
        {"targets": NEW},
        [
            "1 of 5 routes cannot run the model, and 2 do not",
            "brightness.average",
            "disable_mkldnn()",
            "delete_pass",
            "Paddle2ONNX: LeakyReLU",
            "from run to run",
        ],
        {"Paddle-AvgPool2D", "Paddle-Conv2D-LeakyReLU", "Paddle2ONNX-LeakyReLU"},
    ),
    "export, correct": Example(
        "export_model",
        {"targets": NEW, "routes": "reload,predictor-plain"},
        ["Every route gives the results", f"{NEW}:reload gives the results"],
        set(),
    ),
    "export, saved": Example(
        "export_model",
        {"model": "fused", "inputs": "small.npy", "targets": f"{NEW}:predictor-plain,{NEW}:predictor"},
        ["Paddle: ", "crashes", "delete_pass"],
        None,
    ),
    "sweep, wrong": Example(
        "sweep",
        BOTH | {"ops": "prod,batch_norm", "cases": 60, "budget": 1},
        ["Wrong gradients", "prod"],
        None,
    ),
    "sweep, chains": Example(
        "sweep",
        {
            "targets": f"{NEW},{NEW}:onnx",
            "ops": "chains,torch.nn.LeakyReLU,torch.nn.Tanh",
            "cases": 12,
            "budget": 1,
        },
        ["Paddle2ONNX", "LeakyReLU"],
        {"export"},
    ),
    "sweep, correct": Example("sweep", BOTH | {"ops": "maximum", "cases": 30}, ["no difference"], set()),
    "template, wrong": Example("template", BOTH, [NEW], {"divergence"}),
    "template, crash": Example(
        "template", BOTH | {"case": case_file("grid_only_gradient")}, ["SIGSEGV"], {"divergence"}
    ),
    "template, convention": Example(
        "template", BOTH | {"case": case_file("batch_norm_running_variance")}, [], set()
    ),
    "template, correct": Example("template", BOTH | {"case": case_file("long_matmul_rounding")}, [], set()),
    "programs, wrong": Example(
        "two_programs", BOTH, ["Reverse the channels", "slope=0.2", "Your program"], None
    ),
    "programs, correct": Example("two_programs", BOTH | {"mistakes": "[]"}, ["agree"], set()),
    "training, wrong": Example("train_parity", BOTH | {"steps": 16}, ["Your training script", "clip"], None),
    "training, correct": Example("train_parity", BOTH | {"steps": 16, "mistakes": "[]"}, ["agree"], set()),
    # As shipped, the investigations show their bugs. These parameters avoid the one that each is named for.
    "pooling, wrong": Example("poolop_export", {}, ["Paddle Inference"], None),
    "pooling, correct": Example(
        "poolop_export", {"targets": NEW, "runtimes": "[]", "ceil_mode": False}, [], None
    ),
    "warp, wrong": Example("grid_sample_border", {}, [], None),
    "warp, correct": Example("grid_sample_border", BOTH | {"runtimes": "[]", "flow_step": 0}, [], None),
    "ctc, wrong": Example("warpctc_grad", {}, [], None),
    "ctc, correct": Example("warpctc_grad", BOTH, [], None),
}


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    """Gives the folder of an example's report, which is made once."""
    work, folders = tmp_path_factory.mktemp("work"), {}
    generator = np.random.default_rng(0)
    np.save(work / "image.npy", generator.normal(size=(2, 3, 32, 32)).astype("float32"))
    np.save(work / "small.npy", generator.normal(size=(1, 2, 10, 10)).astype("float32"))
    saving = f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import deployed_paddle\n"
    assert not scripts.run(
        f"{saving}deployed_paddle.save({str(work)!r}, ['fused'])", parse_target(NEW)
    ).ending

    def folder_of(name):
        if name not in folders:
            example, out = EXAMPLES[name], work / causes.slug(name)
            options = [word for pair in example.parameters.items() for word in ("-p", *pair)]
            done = cli("report", example.notebook, *options, "--out", out, cwd=work, CUDA_VISIBLE_DEVICES="")
            assert done.returncode == 0, done.stderr
            folders[name] = out
        return folders[name]

    return folder_of


@pytest.mark.releases
def test_every_shipped_notebook_has_a_correct_example_and_a_wrong_one():
    shipped = {path.stem for path in ROOT.glob("notebooks/*.ipynb")}
    for kind in ("correct", "wrong"):
        assert {each.notebook for name, each in EXAMPLES.items() if name.endswith(kind)} == shipped


@pytest.mark.releases
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_report_says_what_to_do(report_of, page, name, width):
    example = EXAMPLES[name]
    shown = Report(page, report_of(name), example.notebook, width)
    first = shown.first_screen()
    assert [phrase for phrase in example.first if phrase not in first] == []
    if example.bugs is not None:
        assert {each["id"] for each in shown.to_act_on} == example.bugs
    assert all(shown.is_on_first_screen(shown.row(each["id"])) for each in shown.to_act_on)
    shown.assert_sound()


@pytest.mark.releases
@pytest.mark.parametrize(
    "name",
    [
        "export, wrong",
        "export, saved",
        "template, wrong",
        "template, crash",
        "pooling, wrong",
        "warp, wrong",
        "ctc, wrong",
    ],
)
def test_each_script_runs_as_copied(report_of, page, name):
    Report(page, report_of(name), EXAMPLES[name].notebook, WIDTHS[0])
    page.context.grant_permissions(["clipboard-read"])
    blocks = page.locator(".script", has=page.locator("pre.printed")).all()
    assert blocks
    for block in blocks:
        block.get_by_role("button").click()
        code = page.evaluate("navigator.clipboard.readText()")
        target = block.locator(".label").last.inner_text().removeprefix("Printed by ").removesuffix(":")
        ran = scripts.run(code, parse_target(target))
        expected = block.locator("pre.printed").last.text_content()
        if "from run to run" in block.inner_text():
            assert not ran.ending and re.search(r"^out =", ran.printed, re.M)
        else:
            assert expected.splitlines()[-1] in ran.text.splitlines(), ran.text


@pytest.mark.releases
def test_a_places_error_is_its_layers_and_it_is_one_point():
    x = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype("float32")
    result = opdiff.locate(f"{VIT}:original", f"{VIT}:ported", {"x": x}, [TORCH, NEW])
    local = {step.layer: step.local for step in result.steps}
    assert [local[place.layer] for place in result.places] == pytest.approx(
        [x.error for x in result.places], rel=0.05
    )
    lines = result.depth().axes[0].lines
    assert sum(len(line.get_xdata()) for line in lines if line.get_markerfacecolor() == "#d55e00") == 3
