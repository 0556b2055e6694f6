"""The widgets and the state of cells, in a real JupyterLab."""

import json
import os
import re
import secrets
import subprocess
import sys

import pytest
from helpers import NEW, OLD, TORCH, case_file, wait_until, write_notebook
from playwright.sync_api import expect


@pytest.fixture
def lab(tmp_path):
    folders = {
        f"JUPYTER{name}_DIR": str(tmp_path / name)
        for name in ("_RUNTIME", "_CONFIG", "_DATA", "LAB_SETTINGS", "LAB_WORKSPACES")
    }
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    offline = [
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    variables = os.environ | folders | {"JUPYTER_TOKEN": (token := secrets.token_hex())}
    with subprocess.Popen(
        [*command, *offline, "--expose-app-in-browser"],
        cwd=tmp_path,
        env=variables,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            about = wait_until(
                lambda: next((path.read_text() for path in tmp_path.glob("_RUNTIME/jpserver-*.json")), "")
            )
            yield lambda name: f"{json.loads(about)['url']}lab/tree/{name}?token={token}"
        finally:
            server.terminate()


def run_all(page, url):
    page.set_default_timeout(120_000)
    expect.set_options(timeout=120_000)
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


def test_exploring(tmp_path, lab, page):
    source = f"study.check(load({str(case_file('grid_half_pixel'))!r}), {[TORCH, OLD, NEW]}).explore()"
    write_notebook(tmp_path / "explore.ipynb", source)
    run_all(page, lab("explore.ipynb"))

    reading, picture = page.locator(".widget-html .opdiff"), page.locator("img.widget-image")
    expect(reading).to_contain_text(
        re.compile(rf"out\[0, 0, 0, 0\]\s*{TORCH}\s*0\.0\s*{OLD}\s*1\.0.*2 of 4", re.S)
    )
    first = picture.get_attribute("src")

    page.locator(".widget-slider", has_text="column").locator(".noUi-handle").press("ArrowRight")
    expect(reading).to_contain_text(re.compile(rf"out\[0, 0, 0, 1\]\s*{TORCH}\s*2\.0\s*{OLD}\s*2\.0"))

    page.get_by_label("atol").fill("1")
    page.get_by_label("atol").press("Enter")
    expect(reading).to_contain_text("0 of 4")
    expect(picture).not_to_have_attribute("src", first)

    page.get_by_label("target").select_option(NEW)
    expect(reading).to_contain_text(NEW)


@pytest.mark.releases
def test_a_failed_cell_marks_the_widgets_and_an_interrupt_gives_one_line(tmp_path, lab, page):
    experiment = "result = study.check(call(reference='x', x=[1.0]), ['reference'] * 2)"
    write_notebook(tmp_path / "stale.ipynb", experiment, "result.explore()")
    run_all(page, lab("stale.ipynb"))
    expect(page.locator(".widget-html .opdiff")).to_be_visible()
    expect(page.locator(".opdiff-stale")).to_have_count(0)

    page.evaluate(
        """source => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = 2;
            notebook.activeCell.model.sharedModel.setSource(source);
            jupyterapp.commands.execute('notebook:run-cell');
        }""",
        f"import time\ntime.sleep(600)\n{experiment}",
    )
    expect(page.locator(".opdiff-progress")).to_contain_text("step 2 of 3: time.sleep(600)")
    page.evaluate("jupyterapp.commands.execute('notebook:interrupt-kernel')")
    outputs = page.locator(".jp-CodeCell .jp-OutputArea")
    expect(outputs.nth(2)).to_have_text(re.compile(r"^\s*Interrupted[^\n]*\s*$"))
    expect(outputs.nth(3).locator(".opdiff-stale")).to_contain_text("was interrupted")
    expect(outputs.nth(3).locator(".jp-OutputArea-child").last).to_have_css("opacity", "0.35")
