"""What an import says of the case that it has made."""

from dataclasses import dataclass
from typing import Literal

from ..analysis.facts.base import OWN_VOICE, Fact, Voice
from ..core import words
from ..execution.copies import FILE_LIMIT

Strictness = Literal["", "tolerance", "nan"]


@dataclass(frozen=True)
class Note(Fact):
    """A fact about an import."""


@dataclass(frozen=True)
class WhatWasCompared(Note):
    line: int
    first: tuple[str, ...]  # the script's names for the results, or those of the functions that gave them
    second: tuple[str, ...]
    is_printed: bool
    differs: bool
    stricter: Strictness = ""  # why the script finds them unequal, though they don't differ for `check`

    def words(self, voice: Voice = OWN_VOICE) -> str:
        how = "Printed" if self.is_printed else "Compared"
        sides = f"{words.listing(self.first)} against {words.listing(self.second)}"
        sides = f"two values of {words.listing(self.first)}" if self.first == self.second else sides
        outcome = {
            "": f"Their values {'differ' if self.differs else 'agree'}",
            "tolerance": "They differ by more than the script allows, but within opdiff's own tolerance",
            "nan": "They are equal, with NaN in the same places, which the script counts as a difference",
        }
        return f"{how} by line {self.line}: {sides}. {outcome[self.stricter]}."


@dataclass(frozen=True)
class OneOfSeveral(Note):
    line: int
    number: int  # from 1, in the order in which the script makes them
    count: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"It is comparison {self.number} of the {self.count} at line {self.line}."


@dataclass(frozen=True)
class OneWay(Note):
    line: int
    results: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"By line {self.line} the script has only one way to {words.listing(self.results)}."


@dataclass(frozen=True)
class Checked(Note):
    is_exact: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        closeness = "bit for bit" if self.is_exact else "within rounding"
        return f"Checked: the case's code gives the script's own values, {closeness}."


@dataclass(frozen=True)
class FailsToo(Note):
    line: int
    message: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Line {self.line} fails, and so does the case: {self.message}"


@dataclass(frozen=True)
class FailsAside(Note):
    line: int
    message: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Line {self.line} fails, and is in no case, since nothing is held against it: {self.message}"


@dataclass(frozen=True)
class AssertsOtherwise(Note):
    line: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The assert at line {self.line} fails, and no case shows that: it is about something else."


@dataclass(frozen=True)
class GradientsRetaken(Note):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "Its gradients are now taken with a random upstream gradient, and come out as the script's did."
        )


@dataclass(frozen=True)
class MoreLiteral(Note):
    kept: Literal["backward", "route", "everything"]
    obstacle: str  # the refusal of the plainer case

    def words(self, voice: Voice = OWN_VOICE) -> str:
        what = {
            "backward": "The script's backward pass stays in the call, unchecked by finite differences",
            "route": "The script's compiling or exporting stays in a call, so nobody is blamed for differing",
            "everything": "The case follows the script line by line",
        }
        return f"{what[self.kept]}. A plainer case would not tell the same: {self.obstacle.rstrip('.')}."


@dataclass(frozen=True)
class OptionsLeft(Note):
    target: str
    names: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"{self.target} gives the same without the script's {words.listing(self.names)}."


@dataclass(frozen=True)
class OptionIsTheCause(Note):
    line: int
    function: str
    option: str  # as source text
    default: str = ""  # what the function does without it. Empty if it is the script that gives the option

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.default:
            return (
                f"The cause: {self.function} (line {self.line}) {self.default} by default. "
                f"With {self.option} the two sides agree."
            )
        return (
            f"The cause: {self.option} in {self.function} (line {self.line}). Without it the two sides agree."
        )


@dataclass(frozen=True)
class UnlikeInputs(Note):
    names: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The sides start from different arrays, which may be the cause: {words.listing(self.names)}."


@dataclass(frozen=True)
class Recast(Note):
    in_dtype: bool
    in_shape: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        what = words.listing(["dtype"] * self.in_dtype + ["shape"] * self.in_shape)
        return f"The script passes over a difference in {what}, so the case evens it out."


@dataclass(frozen=True)
class ToleranceStated(Note):
    line: int
    holds: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.holds:
            return (
                f"Line {self.line} allows more than opdiff does by default, so the case states a tolerance."
            )
        return f"The values at line {self.line} are too small for the default atol, so the case states one."


@dataclass(frozen=True)
class PlainNumbersLeftOut(Note):
    lines: tuple[int, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        where = words.listing([f"line {each}" for each in self.lines])
        return (
            f"No case holds the plain Python numbers shown at {where}. "
            "If one is the expected result, compare it in the script, as with np.testing.assert_allclose."
        )


@dataclass(frozen=True)
class AgainstConstants(Note):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "One side does not follow the inputs, and holds only for these: do not shrink this case."


@dataclass(frozen=True)
class InATemporaryFolder(Note):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "Its code writes files, so the case runs it in a temporary folder."


@dataclass(frozen=True)
class NamesAGpu(Note):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "The script names a GPU, and was run on the CPU. For a GPU, add :gpu to a target."


@dataclass(frozen=True)
class NoCaseFor(Note):
    refusal: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"Another comparison has no case: {self.refusal}"


@dataclass(frozen=True)
class TooManyComparisons(Note):
    left: int
    differing: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        left = words.count(self.left, "further comparison")
        return f"{left} got no case. In {self.differing or 'none'} of those the values differ."


@dataclass(frozen=True)
class EndsEarly(Note):
    line: int
    message: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"The script stops at line {self.line}: {self.message}"


@dataclass(frozen=True)
class NotCopied(Note):
    paths: tuple[str, ...]
    size_limit: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The script ran without {words.listing(self.paths)}: it works on copies, "
            f"and gets at most {FILE_LIMIT:,} readable files and {self.size_limit:,} bytes (--size-limit)."
        )
