import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ..core import defaults

# Whatever follows the command's first word is the command's own.
SETTINGS = {"allow_interspersed_args": False}


def record(
    out: Annotated[Path, typer.Option(help="The file to write, such as a.opdiff.", show_default=False)],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="Such as: python infer.py photo.jpg")
    ] = None,
    calls: Annotated[
        int, typer.Option(help="Keep so many calls of each model, and steps of training.")
    ] = defaults.RECORDED_CALLS,
    size_limit: Annotated[str, typer.Option(help="Stop recording at this size.")] = defaults.RECORDING_SIZE,
) -> None:
    """Run a program unchanged, and keep what its models were given and gave, for `locate`."""
    from ..core.sizes import parse_size
    from ..programs import command as recorded
    from ..programs import summary

    code = recorded.run(command or [], out, calls, parse_size(size_limit))
    print(*summary.closing_lines(out, str(out)), sep="\n", file=sys.stderr)
    raise CommandEnded(code)


class CommandEnded(BaseException):
    """opdiff ends as the recorded command did, whatever its own exit codes mean."""

    def __init__(self, code: int) -> None:
        self.code = code

    def repeat(self) -> NoReturn:
        if self.code < 0:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
            if -self.code != signal.SIGKILL:
                signal.signal(-self.code, signal.SIG_DFL)
            os.kill(os.getpid(), -self.code)
        sys.exit(self.code)
