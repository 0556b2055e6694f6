"""The command line: one module per command, and here the exit codes that they share.

Every start declares all the commands. So a command's module imports at its top only what its options need,
and the command imports the library when it runs.
"""

import difflib
import os
import signal
import sys
import traceback
from typing import Annotated

import typer

from ..core.errors import InputError, OwnFailure, Unavailable
from . import check, compare, env, history, importing, locate, new, record, report, shrink, streams, sweep

_FOR_GIT_BISECT = {2: 128, 3: 125, 4: 128}  # git takes anything else from 1 to 127 for a bad commit
_CLOSED_PIPE = 128 + signal.SIGPIPE  # as a shell reports it
_MISSPELT = 0.75  # how alike, by difflib's ratio, a misspelt flag is to the one that was meant

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(context_settings=report.SETTINGS)(report.report)
app.command(context_settings=record.SETTINGS)(record.record)
for command in (
    check.check,
    locate.locate,
    compare.compare,
    history.history,
    shrink.shrink,
    new.new,
    sweep.sweep,
):
    app.command()(command)
app.command("import")(importing.import_script)
app.add_typer(env.app, name="env")


@app.callback(invoke_without_command=True)
def opdiff(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Find out where, why and since when a deep-learning operator gives different numbers."""
    if show_version:
        from importlib.metadata import version

        print(f"opdiff {version('opdiff')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    # Where JupyterLab brought it, jsonschema imports it for seconds, to check IRIs that no notebook has.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    output = streams.install()
    try:
        code = _exit_code()
    except record.CommandEnded as ending:
        ending.repeat()
    sys.stdout.flush()
    if output.failure and code in (0, 1, 3):  # a verdict that nobody could read
        if isinstance(output.failure, BrokenPipeError):
            code = _CLOSED_PIPE
        else:
            code = _fail(f"the output cannot be written: {output.failure.strerror}", 2)
    sys.exit(_FOR_GIT_BISECT.get(code, code) if _is_bisecting(sys.argv[1:]) else code)


def _is_bisecting(arguments: list[str]) -> bool:
    """Whether `--bisect-run` was meant. Typer cannot tell on a line that it refuses, as for a typo."""
    options = [word for word in arguments if word.startswith("-")]
    cutoff = 1 if "history" in arguments else _MISSPELT  # that command has a `--bisect` of its own
    return bool(difflib.get_close_matches("--bisect-run", options, cutoff=cutoff))


def _exit_code() -> int:
    try:
        return app(standalone_mode=False) or 0
    except InputError as error:
        return _fail(str(error), error.exit_code)
    except OwnFailure as failure:
        return _fail(str(failure), 4)
    except Unavailable as reason:
        return _fail(str(reason), 3)
    except (KeyboardInterrupt, typer.Abort):
        return _fail("interrupted", 130)
    except (Exception, SystemExit) as error:  # Typer exits with 1 on any broken pipe, a worker's too
        if hasattr(error, "format_message"):  # Typer's complaint about the command line
            return _fail(" ".join(error.format_message().split()), 2)
        if os.environ.get("OPDIFF_DEBUG"):
            traceback.print_exc()
        cause = (error.__context__ or error) if isinstance(error, SystemExit) else error
        return _fail(f"opdiff itself failed: {type(cause).__name__}: {cause} (OPDIFF_DEBUG=1 shows where)", 4)


def _fail(message: str, code: int) -> int:
    from ..execution.index import redact

    print(f"error: {redact(message)}", file=sys.stderr)
    return code
