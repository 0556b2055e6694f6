"""What a sweep draws its cases from: catalogued operators, and the lines of a config file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .. import operators
from ..core import files
from ..core.case import Case
from ..core.errors import InputError, within
from ..operators.generators import Draw
from . import forms, grammar, released_lines, sizes, translation

_OLDER_FOLDER = "opdiff 0.1.0 began this folder without it; it runs in a new folder"


class SweepSubject(NamedTuple):
    """A catalogued operator or a config line, from which a sweep draws cases."""

    op: str  # a catalogued operator, or else a Paddle function
    line: str = ""
    size: int = 0  # in bytes, roughly
    has_form: bool = False  # the line is outside the catalogue, and can be written in PyTorch

    def at(self, seed: int, turn: int) -> "SweepSubject":
        """What a task needs in order to draw this turn's case."""
        return self

    def case(self, seed: int, turn: int) -> Case:
        """The same in any process, whatever else is swept."""
        draw = Draw(f"{seed} {turn} {self.line or self.op}")
        if not self.line:
            return operators.hard_case(self.op, draw)
        call = grammar.parse(self.line)
        if self.has_form:
            return translation.translated(call, draw)
        if self.op not in operators.catalogue():
            return translation.for_paddle_alone(call, draw)
        try:
            return translation.catalogued(call, draw)
        except InputError:  # these values don't suit the line's dtypes; those that it was admitted with do
            return translation.catalogued(call, _Blank(self.line))


class _Blank(Draw):
    """Draws only zeros, which cost nothing however large a tensor is, in order to try a line out."""

    def values(self, shape: Sequence[int], dtype: np.dtype | None = None) -> np.ndarray:
        return np.zeros(shape, dtype)


class SkippedLine(NamedTuple):
    line: int
    kind: Literal["malformed", "too large", "refused", "untranslatable"]
    reason: str


def read_configs(
    path: Path, size_limit: int, paddle_alone: bool, as_released: bool = False
) -> Iterator[SweepSubject | SkippedLine]:
    """Reads a config file. With `paddle_alone`, two targets are Paddle, so a line needs no translation."""
    with within(path):
        text = files.read_text(path)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            try:
                yield _subject(line, size_limit, paddle_alone, as_released)
            except _Skip as skip:
                yield SkippedLine(number, *skip.args)


class _Skip(Exception):
    """A line cannot run. The arguments are the kind of obstacle and the reason."""


def _subject(line: str, size_limit: int, paddle_alone: bool, as_released: bool = False) -> SweepSubject:
    try:
        call = grammar.parse(line)
    except InputError as error:
        raise _Skip(
            "untranslatable" if isinstance(error, grammar.Unrepresentable) else "malformed", str(error)
        ) from None
    is_listed = translation.is_tensor_operator(call.function)
    if not (is_listed or forms.name_of(call.function)):
        raise _Skip("refused", f"{call.function:.80} is not one of Paddle's deterministic tensor operators")
    if as_released and (not is_listed or released_lines.SIGNED_IMAGINARY.search(line)):
        raise _Skip("untranslatable", _OLDER_FOLDER)
    if (size := (released_lines if as_released else sizes).needed(call)) > size_limit:
        raise _Skip("too large", f"it needs more than {size_limit:,} bytes; raise that with --size-limit")
    try:
        catalogued = translation.catalogued(call, _Blank(line))
        if "torch" in catalogued.calls or paddle_alone:
            return SweepSubject(catalogued.op or "", line, size)
        reason = f"{catalogued.op} has no torch form for these arguments"
    except InputError as error:
        reason = str(error) if translation.is_catalogued(call.function) else ""
    try:
        Case({}, translation.sources(call, forms.translate(call)))  # which compiles them
        if not as_released:
            return SweepSubject(call.function, line, size, has_form=True)
        reason = _OLDER_FOLDER
    except InputError as error:
        reason = f"{reason or error}; it can run between two Paddle targets"
    if not paddle_alone:
        raise _Skip("untranslatable", reason)
    try:
        translation.for_paddle_alone(call, _Blank(line))
    except InputError as error:
        raise _Skip("malformed", str(error)) from None
    return SweepSubject(call.function, line, size)
