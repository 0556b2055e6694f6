"""The errors that users see, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user gave is wrong. The message is one line that names it."""

    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"InputError: {self}"]


class OwnFailure(RuntimeError):
    """opdiff itself could not go on, through no fault of the user's code. The message is one line."""

    def __init__(self, circumstances: str) -> None:
        super().__init__(" ".join(f"opdiff itself failed {circumstances}".splitlines()))

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class Unavailable(Exception):
    """A target cannot run on this machine. The message is the reason."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """An error for a misspelt name, with the nearest valid choice."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(name).lower(), valid, n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" (choices: {', '.join(valid)})" if 1 < len(valid) <= 10 else ""
    return InputError(f"unknown {kind} {name!r}{hint}{listing}")


def require_known(kind: str, names: Iterable[object], choices: Iterable[str]) -> None:
    valid = list(choices)
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put the file or key that was being read in front of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
