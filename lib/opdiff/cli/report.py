from pathlib import Path
from typing import Annotated

import typer

from ..core.errors import InputError, unknown

# Typer has no repeated option of two values, so -p is taken from the arguments that it leaves.
SETTINGS = {"ignore_unknown_options": True}


def report(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NOTEBOOK, CASE or SCRIPT]... [-p NAME VALUE]...",
            help="By default, the three investigations.",
            show_default=False,
        ),
    ] = None,
    profile: Annotated[
        str, typer.Option(help="default, history, gpu, or the path of a parameter file.")
    ] = "default",
    out: Annotated[Path, typer.Option(help="The folder of the reports.")] = Path("reports"),
    jobs: Annotated[int, typer.Option(min=1, help="How many notebooks run side by side.")] = 3,
    since: Annotated[
        Path | None, typer.Option(help="Earlier reports; list the findings that differ from them.")
    ] = None,
    fail_on_change: Annotated[
        bool, typer.Option("--fail-on-change", help="With --since, exit with 1 if any does.")
    ] = False,
) -> None:
    """Run notebooks headless, and write their HTML reports, index.html and findings.json.

    -p NAME VALUE sets a parameter, in each notebook that has it.
    A SCRIPT.py is imported first, which runs its code with your rights.
    """
    from .. import suite
    from ..formats import findings
    from ..render.report import tally
    from ..suite.scripts import plan_with_scripts

    if fail_on_change and not since:
        raise InputError("--fail-on-change needs --since")
    names, overrides = _split(subjects or [])
    earlier = findings.read(since) if since else None
    planned = plan_with_scripts(names, profile, overrides, out)
    document = suite.publish(planned, out, jobs, earlier, whole=not names)

    ran = {run.name for run in planned}
    for finding in document["findings"]:
        if finding["run"] in ran:
            print(f"{finding['status']:15} {finding['run']}: {finding['id']}")
    if since:
        lines = ["{change}: {run}: {id}: {detail}".format(**change) for change in document["changes"]]
        print(f"Since {since}:", *lines or ["no finding differs"], sep="\n  ")
    print(f"{tally(document)} Open {out / 'index.html'}")
    failed = any(each["error"] for each in document["reports"] if each["name"] in ran)
    if failed:
        raise typer.Exit(4)
    raise typer.Exit(int(fail_on_change and bool(document["changes"])))


def _split(arguments: list[str]) -> tuple[list[str], dict[str, str]]:
    """The subjects, and the parameters that `-p` sets."""
    names, overrides, rest = [], {}, list(arguments)
    while rest:
        word = rest.pop(0)
        if word in ("-p", "--parameter"):
            if len(rest) < 2:
                raise InputError("-p needs a name and a value, as in -p seed 1")
            name = rest.pop(0)
            overrides[name] = rest.pop(0)
        elif word.startswith("-"):
            raise unknown(
                "option", word, ("-p", "--profile", "--out", "--jobs", "--since", "--fail-on-change")
            )
        else:
            names.append(word)
    return names, overrides
