"""The manual is held to the product: its commands are run, and its links and names are looked up."""

import re
import runpy
import shutil
import subprocess

import manual
import opdiff.notebook
import pytest
import typer
from helpers import ROOT
from manual import PAGES, SECTIONS
from opdiff import cli

# The other sections wait for make test-releases.
QUICK = ("start.md#two-arrays", "start.md#two-models", "start.md#a-saved-file")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    return manual.environment(tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="module")
def examples(tmp_path_factory, variables):
    """The folder of examples, with what commands take from the root of the repository."""
    folder = tmp_path_factory.mktemp("examples")
    for name in ("data", "docs/examples"):
        shutil.copytree(ROOT / name, folder / name)
    subprocess.run(["python", "docs/examples/prepare.py", "."], cwd=folder, env=variables, check=True)
    return folder


@pytest.mark.parametrize(
    "section",
    [
        pytest.param(each, id=each.name, marks=() if each.name in QUICK else pytest.mark.releases)
        for each in SECTIONS
        if each.is_run
    ],
)
def test_a_section_runs_and_prints_what_it_shows(section, examples, variables, tmp_path):
    section.run(shutil.copytree(examples, tmp_path / "try"), variables)


def test_the_quick_sections_exist():
    assert set(QUICK) <= {each.name for each in SECTIONS if each.is_run}


def test_no_block_shows_a_command_that_no_test_runs():
    assert {each.name: manual.untested(each) for each in SECTIONS if manual.untested(each)} == {}


@each_page
def test_the_parser_takes_every_command(page):
    """Those that cannot be run here too, and those that a sentence or a table mentions."""
    for _, text in manual.FENCE.findall(read(page)):
        for arguments in manual.commands_in(text, "opdiff"):
            manual.parse(arguments)
        for arguments in manual.commands_in(text, "make"):
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
    for mention in re.findall(r"`(opdiff [a-z]+ [^`]+)`", manual.prose_of(read(page))):
        manual.parse(*manual.commands_in(mention, "opdiff"), is_whole=False)


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ opdiff env list\n```",
        "```\nopdiff env list\n```",
        "```bash\nmake test\n```",
        f"```sh\n{manual.NOT_RUN}it needs a GPU.\nopdiff env list\n```\n```text\nready\n```",
    ],
)
def test_a_block_that_nothing_runs_is_noticed(text):
    (section,) = manual.sections_of("page", text)
    assert len(manual.untested(section)) == 1


@pytest.mark.parametrize(
    ("code", "shown"),
    [("echo a; echo b", "b\na"), ("echo a", "c"), ("false\necho a", "a"), ("opdiff compare no.npy", "")],
)
def test_a_wrong_output_or_a_failed_command_is_noticed(code, shown, tmp_path):
    (section,) = manual.sections_of("page", f"```sh\n{code}\n```\n```text\n{shown}\n```")
    with pytest.raises(AssertionError):
        section.run(tmp_path, None)


@pytest.mark.parametrize("line", ["check a.toml -t torch --jsno", "report --job 2", "env lsit"])
def test_a_misspelt_command_is_noticed(line):
    with pytest.raises(Exception, match=line.split()[-1].replace("2", "--job")):
        manual.parse(line.split())


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    def is_there(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        return anchor in map(manual.anchor, re.findall(r"^#+ (.*)", manual.prose_of(read(target)), re.M))

    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)", read(page)) if not is_there(link)] == []


def test_the_operator_tables_follow_the_catalogue():
    page = read(ROOT / "docs/operators.md")
    assert runpy.run_path(ROOT / "docs/tables.py")["rewritten"](page) == page, "run 'make docs'"


def test_every_public_name_is_documented():
    page = read(ROOT / "docs/python.md")
    names = [*opdiff.__all__, *opdiff.notebook.__all__]
    assert [name for name in names if not re.search(rf"`(opdiff\.)?{name}\b", page)] == []


def test_every_option_is_documented():
    text = "".join(map(read, PAGES))
    commands = typer.main.get_command(cli.app).commands.values()
    options = [x for each in commands for x in each.params if x.opts[0].startswith("-")]
    spellings = [[*x.opts, *x.secondary_opts] for x in options]
    assert [names for names in spellings if not any(re.search(rf"{x}\b", text) for x in names)] == []
