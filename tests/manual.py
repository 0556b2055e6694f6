"""The pages of the manual as sections that can be run. The end of docs/start.md states the rules."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import typer
from helpers import ROOT, framework_folders
from opdiff import cli
from opdiff.cli.report import _split

NOT_RUN = "# Not run by the tests: "
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)
COMMAND = re.compile(r"^\s*(\$ |(opdiff|make|python3?|pip|git|dask|micromamba) [^=])", re.M)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)(:|$)", re.M)
END_OF_BLOCK = "-- the end of a block --"

# A comparison exits with 1 when it finds a difference. Any other failure ends the section.
STOP_AT_FAILURE = """
trap 'code=$?; [[ "$code $BASH_COMMAND" =~ ^1\\ opdiff\\ (check|compare|locate|sweep) ]] ||
  { echo "exit code $code: $BASH_COMMAND" >&2; exit $code; }' ERR
"""


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def is_code(self):
        return self.language in ("sh", "python")

    @property
    def is_run(self):
        """Make targets install opdiff and run the tests, so no test runs them in turn."""
        is_make = all(line.startswith("make ") for line in self.text.splitlines())
        return self.is_code and not (self.text.startswith(NOT_RUN) or is_make)

    def as_shell(self):
        if self.language == "sh":
            return self.text if self.is_run else ""
        if self.is_run:
            return f"cat > block.py <<'END_OF_FILE'\n{self.text}END_OF_FILE\npython block.py\n"
        named = FILE_NAME.match(self.text)
        return f"cat > {named[1]} <<'END_OF_FILE'\n{self.text}END_OF_FILE\n" if named else ""


@dataclass(frozen=True)
class Section:
    """What stands under one `##` heading. It runs by itself, since readers come to it by a link."""

    name: str
    blocks: tuple[Block, ...]

    @property
    def is_run(self):
        return any(block.is_run for block in self.blocks)

    def run(self, folder, variables):
        """Runs the code in one shell, and finds each text block in what the code before it printed."""
        script = STOP_AT_FAILURE + "".join(f"{x.as_shell()}echo '{END_OF_BLOCK}'\n" for x in self.blocks)
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, text=True, timeout=3600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        printed = None
        for block, output in zip(self.blocks, done.stdout.split(END_OF_BLOCK)[:-1], strict=True):
            if block.is_code:
                printed = output
            elif block.language == "text" and printed is not None:
                assert_shown(block.text, printed)


def assert_shown(quoted, printed):
    """Each quoted line was printed, in this order. Spacing may differ, and `…` stands for any text."""
    rest = " ".join(printed.split())
    for part in (" ".join(part.split()) for part in re.split("[\n…]", quoted)):
        assert part in rest, f"{part!r} is missing from, or out of order in:\n{printed}"
        rest = rest[rest.index(part) + len(part) :]


def prose_of(text):
    return FENCE.sub("", text)


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def sections_of(name, text):
    blocks = {name: []}
    current = blocks[name]
    for found in re.finditer(f"{FENCE.pattern}|^## ([^\n]*)", text, FENCE.flags):
        if found[3]:
            current = blocks.setdefault(f"{name}#{anchor(found[3])}", [])
        else:
            current.append(Block(found[1], found[2]))
    return [Section(key, tuple(each)) for key, each in blocks.items()]


def untested(section):
    """The blocks that show a command which nothing would run, or output which nothing would print."""
    found, code = [], None
    for block in section.blocks:
        if block.is_code:
            code = block
        elif COMMAND.search(block.text) or (block.language == "text" and code and not code.is_run):
            found.append(block.text)
    return found


def commands_in(text, program):
    """The arguments of each call of a program, also of one inside a quoted script."""
    for line in re.findall(rf"^\s*{program} (.*)", text.replace("\\\n", " "), re.M):
        closed = line if line.count("'") % 2 == 0 else line.rpartition("'")[0]
        yield shlex.split(closed, comments=True)


def parse(arguments, is_whole=True):
    """Gives arguments to opdiff's real parser, which raises on what it does not know. Nothing is run."""
    command, arguments = typer.main.get_command(cli.app), list(arguments)
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        command = command.commands[arguments.pop(0)]
    if not is_whole:
        for parameter in command.params:
            parameter.required = False
    context = command.make_context("opdiff", arguments)
    _split(list(context.params.get("subjects") or ()))


def environment(folder):
    """The variables of a shell in which `opdiff` is this one, and `python` has both frameworks as well."""
    packages = shlex.quote(os.pathsep.join(map(str, framework_folders())))
    python = folder / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{packages} exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}


PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SECTIONS = [each for page in PAGES for each in sections_of(page.name, page.read_text(encoding="utf-8"))]
