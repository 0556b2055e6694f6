"""What can have happened to an input. In the words, "it" is the other program's input."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from ...analysis.facts import OWN_VOICE, Voice
from ...core.words import count, listing, number
from ...models.result.fixes import Fix
from ...models.result.hints import Hint

End = Literal["start", "end"]
Numbers = tuple[float, ...]


def _numbers(values: Numbers) -> str:
    spelt = [number(value, 4) for value in values]
    return spelt[0] if len(set(spelt)) == 1 else f"[{', '.join(spelt)}]"


def _by(size: tuple[int, ...]) -> str:
    return " × ".join(map(str, size))


@dataclass(frozen=True)
class InputChange(Hint):
    """One step from the baseline's input to the other's."""

    @property
    def may_be_meant(self) -> bool:
        """Whether a correct program may do this, since its model is made for it."""
        return False

    def advice(self) -> str:
        """What to change, as an imperative in lower case."""
        return ""

    def fix(self) -> Fix | None:
        return UndoChange(self) if self.advice() else None


@dataclass(frozen=True)
class Habit(InputChange):
    """A change that only the program's own code makes. No earlier model's wrong output imitates it."""


@dataclass(frozen=True)
class UndoChange(Fix):
    change: InputChange

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return self.change.advice()


# Colours


@dataclass(frozen=True)
class SwappedChannels(Habit):
    order: tuple[int, ...]  # the baseline's channel that each of the other's holds
    before_normalising: bool = False

    @property
    def _is_reversal(self) -> bool:
        return self.order[:3] == (2, 1, 0)

    def words(self, voice: Voice = OWN_VOICE) -> str:
        when = " before they were normalised" if self.before_normalising else ""
        if self._is_reversal:
            return f"its channels were reversed{when}, as BGR is for RGB"
        return f"its channels were put in the order {list(self.order)}{when}"

    def advice(self) -> str:
        when = " before you normalise them" if self.before_normalising else ""
        return f"reverse the channels{when}" if self._is_reversal else f"put the channels back in order{when}"


@dataclass(frozen=True)
class OtherScale(Habit):
    factor: float
    before_normalising: bool = False

    @property
    def _times(self) -> str:
        return number(max(self.factor, 1 / self.factor), 6)

    def words(self, voice: Voice = OWN_VOICE) -> str:
        when = " before it is normalised" if self.before_normalising else ""
        return f"it is {self._times} times too {'large' if self.factor > 1 else 'small'}{when}"

    def advice(self) -> str:
        when = " before you normalise it" if self.before_normalising else ""
        return f"{'divide' if self.factor > 1 else 'multiply'} it by {self._times}{when}"


@dataclass(frozen=True)
class Normalisation(InputChange):
    """A usual `(pixel / 255 - mean) / std`, or none."""

    mean: Numbers
    std: Numbers
    divides: bool = True  # by 255

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if set(self.mean) == {0} and set(self.std) == {1}:
            return "pixel / 255" if self.divides else "the pixel itself"
        return (
            f"({'pixel / 255' if self.divides else 'pixel'} - {_numbers(self.mean)}) / {_numbers(self.std)}"
        )


@dataclass(frozen=True)
class OtherNormalisation(Habit):
    actual: Normalisation
    expected: Normalisation

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = self.actual.words(), self.expected.words()
        return f"its scale and offset fit {actual}, where the baseline's fit {expected}"

    def advice(self) -> str:
        return f"normalise it as {self.expected.words()}"


@dataclass(frozen=True)
class ScaleAndOffset(Habit):
    """Each channel is the baseline's, times its scale, plus its offset."""

    scales: Numbers
    offsets: Numbers
    part: Literal["channel", "feature"] = "channel"
    is_rough: bool = False  # it was fitted to pictures that differ in their detail too

    def words(self, voice: Voice = OWN_VOICE) -> str:
        each = f", for each {self.part}" if len({*self.scales}) + len({*self.offsets}) > 2 else ""
        scale = "" if set(self.scales) == {1} else f" times a scale of {_numbers(self.scales)}"
        offset = "" if set(self.offsets) == {0} else f" plus an offset of {_numbers(self.offsets)}"
        return f"it is {'roughly ' if self.is_rough else ''}the baseline's{scale}{offset}{each}"

    def advice(self) -> str:
        return "normalise it with the baseline's mean and standard deviation"


@dataclass(frozen=True)
class OtherColours(InputChange):
    grey: Literal["baseline", "other", ""]  # the side whose channels all show the same

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if self.grey == "other":
            return "it is the same picture in grey, where the baseline's has colours"
        if self.grey:
            return "it is the same picture in colour, where the baseline's is grey"
        return (
            "it is the same picture, with colours that no scale and offset give, as after a gamma or clipping"
        )

    def advice(self) -> str:
        return "decode it into the baseline's colour mode" if self.grey else ""


@dataclass(frozen=True)
class EachFeatureScaled(Habit):
    """As `ScaleAndOffset`, with too many numbers to show."""

    features: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"each of its {self.features} features is the baseline's, with a scale and an offset of its own"
        )

    def advice(self) -> str:
        return "normalise it with the baseline's mean and standard deviation"


@dataclass(frozen=True)
class EachSampleScaled(Habit):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "each of its pictures is the baseline's, with a scale and an offset of its own for each channel"
        )

    def advice(self) -> str:
        return "normalise each picture by the same statistics as the baseline does"


# Geometry


@dataclass(frozen=True)
class OtherLayout(Habit):
    actual: tuple[int, ...]
    expected: tuple[int, ...]
    axes: tuple[int, ...]
    moves_channels: bool

    @property
    def may_be_meant(self) -> bool:
        return self.actual != self.expected

    def words(self, voice: Voice = OWN_VOICE) -> str:
        shapes = f"{list(self.actual)}, where the baseline's is {list(self.expected)}"
        if self.moves_channels:
            end = "last" if self.axes[-1] == 1 else "first"
            return f"its layout has the channels {end}: {shapes}"
        if list(self.axes) == sorted(self.axes):
            return f"its layout is {shapes}"
        order = f"its layout has the baseline's axes in the order {list(self.axes)}"
        return f"{order}: {shapes}" if self.may_be_meant else order

    def advice(self) -> str:
        return "give it the baseline's shape and order of axes"


@dataclass(frozen=True)
class ReshapedForTransposed(Habit):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "its layout is scrambled: the channels were moved by a reshape, where a transpose is needed"

    def advice(self) -> str:
        return "move the channels with a transpose, and not with a reshape"


@dataclass(frozen=True)
class Turned(Habit):
    """The flips are those of the other side's picture, once its height and width are swapped back."""

    is_transposed: bool
    flips_rows: bool
    flips_columns: bool

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.is_transposed:
            ways = ["top to bottom"] * self.flips_rows + ["left to right"] * self.flips_columns
            return f"it is flipped {listing(ways)}"
        if self.flips_rows != self.flips_columns:
            return f"it is turned by 90° {'clockwise' if self.flips_rows else 'anticlockwise'}"
        return "its layout has height and width transposed" + (
            ", and it is flipped" if self.flips_rows else ""
        )

    def advice(self) -> str:
        if not self.is_transposed:
            return "flip it as the baseline does, and in no other way"
        return "turn it back" if self.flips_rows != self.flips_columns else "swap height and width back"


@dataclass(frozen=True)
class OtherCrop(InputChange):
    actual: tuple[int, int]  # the height and the width
    expected: tuple[int, int]
    corner: tuple[int, int]  # the row and the column of the baseline's picture at which it begins

    def words(self, voice: Voice = OWN_VOICE) -> str:
        rows, columns = self.corner
        moves = [f"{count(abs(rows), 'pixel')} {'lower' if rows > 0 else 'higher'}"] * bool(rows)
        moves += [f"{count(abs(columns), 'pixel')} further {'right' if columns > 0 else 'left'}"] * bool(
            columns
        )
        where = f"begins {listing(moves)}" if moves else "begins at the same corner"
        if self.actual == self.expected:
            return f"it is another crop of the same picture, which {where}"
        return (
            f"it is a crop of {_by(self.actual)} pixels, for the baseline's {_by(self.expected)}, and {where}"
        )

    def advice(self) -> str:
        return "crop it where the baseline does"


@dataclass(frozen=True)
class OtherBorders(InputChange):
    """The constant borders of each side: top, bottom, left, right."""

    actual: tuple[int, ...]
    expected: tuple[int, ...]
    values: tuple[Numbers, Numbers]  # of the other's border and of the baseline's, by channel

    def words(self, voice: Voice = OWN_VOICE) -> str:
        def padding(borders: tuple[int, ...], value: Numbers) -> str:
            sides = zip(borders, ("at the top", "at the bottom", "on the left", "on the right"), strict=True)
            where = [f"{size} {side}" for size, side in sides if size]
            return f"padding of {_numbers(value)} ({listing(where)})" if where else "no padding"

        ours, theirs = padding(self.actual, self.values[0]), padding(self.expected, self.values[1])
        return f"it has {ours}, where the baseline's has {theirs}"

    def advice(self) -> str:
        return "pad it as the baseline does"


@dataclass(frozen=True)
class OtherSize(InputChange):
    actual: tuple[int, int]
    expected: tuple[int, int]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"the picture is resized to {_by(self.actual)}, where the baseline's is {_by(self.expected)}"

    def advice(self) -> str:
        return f"resize it to {_by(self.expected)}"


@dataclass(frozen=True)
class OtherZoom(InputChange):
    shares: tuple[float, float]  # of the wider view's height and width, which the narrower one shows
    is_cropped: bool  # the other side has the narrower view

    def words(self, voice: Voice = OWN_VOICE) -> str:
        middle = f"the middle {self.shares[0]:.0%} of the height and {self.shares[1]:.0%} of the width"
        if self.is_cropped:
            return f"it is a resized crop of the baseline's picture: about {middle}"
        return f"the baseline's is a resized crop of it: about {middle}"

    def advice(self) -> str:
        return "resize and crop it as the baseline does"


@dataclass(frozen=True)
class OtherDetail(InputChange):
    look: Literal["sharper", "smoother", ""]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        look = f", and is {self.look}" if self.look else ""
        return f"it is the same picture, but differs in its fine detail{look}, as after another resize filter"

    def advice(self) -> str:
        return "decode and resize it with the baseline's library, filter and antialiasing"


# Sequences


@dataclass(frozen=True)
class OtherBatch(InputChange):
    actual: int
    expected: int

    @property
    def may_be_meant(self) -> bool:
        return True

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"its first axis is {self.actual} long, and the baseline's {self.expected}"


@dataclass(frozen=True)
class Inverted(Habit):
    def words(self, voice: Voice = OWN_VOICE) -> str:
        return "it is the baseline's inverted, with 0 for 1 and 1 for 0"

    def advice(self) -> str:
        return "invert it, or check which of the two values this model takes for masked"


@dataclass(frozen=True)
class OtherColumns(Habit):
    order: tuple[int, ...]  # the baseline's column that each of the other's holds

    def words(self, voice: Voice = OWN_VOICE) -> str:
        column, source = next(each for each in enumerate(self.order) if each[0] != each[1])
        return f"its features are in another order: its column {column} is the baseline's column {source}"

    def advice(self) -> str:
        return "put the features in the baseline's order"


@dataclass(frozen=True)
class Reversed(Habit):
    axis: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"it is flipped along axis {self.axis}"

    def advice(self) -> str:
        return "flip it back"


@dataclass(frozen=True)
class Padding(InputChange):
    length: int  # of the whole sequence
    end: End | None = None  # None if there is no padding
    value: float = 0

    def words(self, voice: Voice = OWN_VOICE) -> str:
        if not self.end:
            return f"not padded, at a length of {self.length}"
        side = "left" if self.end == "start" else "right"
        return f"padded on the {side} with {number(self.value, 6)} to a length of {self.length}"


@dataclass(frozen=True)
class OtherPadding(InputChange):
    actual: Padding
    expected: Padding

    @property
    def may_be_meant(self) -> bool:
        """A mask may hide it."""
        return True

    def words(self, voice: Voice = OWN_VOICE) -> str:
        actual, expected = self.actual.words(), self.expected.words()
        return f"it has other padding: it is {actual}, where the baseline's is {expected}"

    def advice(self) -> str:
        return "pad it as the baseline does, or give the model a mask that hides the padding"


@dataclass(frozen=True)
class Truncated(InputChange):
    actual: int  # the lengths
    expected: int
    end: End = "end"  # that the shorter one lacks
    axis: int | None = None  # None for tokens

    def words(self, voice: Voice = OWN_VOICE) -> str:
        what = "tokens" if self.axis is None else f"values along axis {self.axis}"
        kept = "first" if self.end == "end" else "last"
        if self.actual < self.expected:
            return f"it is truncated to the {kept} {self.actual} of the baseline's {self.expected} {what}"
        return f"the baseline's is truncated to the {kept} {self.expected} of its {self.actual} {what}"

    def advice(self) -> str:
        return "give both the same maximum length"


@dataclass(frozen=True)
class OtherEnds(InputChange):
    """The tokens in the middle are the same."""

    missing: tuple[tuple[int, ...], tuple[int, ...]]  # the baseline's ids before them, and after them
    extra: tuple[tuple[int, ...], tuple[int, ...]]  # the other's

    def words(self, voice: Voice = OWN_VOICE) -> str:
        parts = []
        for end, missing, extra in zip(("start", "end"), self.missing, self.extra, strict=True):
            if missing and extra:
                parts.append(f"has {list(extra)} for {list(missing)} at the {end}")
            elif missing or extra:
                parts.append(
                    f"{'lacks' if missing else 'has an extra'} {list(missing or extra)} at the {end}"
                )
        shift = len(self.extra[0]) - len(self.missing[0])
        way = "right" if shift > 0 else "left"
        moved = f"its token ids are shifted {way} by {count(abs(shift), 'position')}: "
        return f"{moved if shift else ''}it {listing(parts)}"

    def advice(self) -> str:
        return "add the same special tokens as the baseline, at the same positions"


@dataclass(frozen=True)
class OtherIds(Habit):
    offset: int

    def words(self, voice: Voice = OWN_VOICE) -> str:
        sign = "plus" if self.offset > 0 else "minus"
        return f"its token ids are shifted: each is the baseline's {sign} {abs(self.offset)}"

    def advice(self) -> str:
        return "number the vocabulary as the baseline does"


@dataclass(frozen=True)
class OtherTokens(InputChange):
    """Most tokens are the same."""

    position: int  # of the first that is not, in the baseline's
    actual: tuple[int, ...]
    expected: tuple[int, ...]

    MOST_SHOWN: ClassVar[int] = 6

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"most of its token ids are the baseline's, but at position {self.position} it has "
            f"{list(self.actual)} for {list(self.expected)}: is it the same tokenizer?"
        )
