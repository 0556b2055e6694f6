"""The hints, fixes and notes on a model in lower precision. A `dtype` is the narrow one, such as float16."""

from dataclasses import dataclass

from ...analysis.facts import OWN_VOICE, Fact, Voice
from ...core.words import number
from .fixes import Fix
from .hints import SIDE_NAMES, Hint
from .survey import abridged, title


@dataclass(frozen=True)
class KeepInFloat32(Fix):
    layers: tuple[str, ...] = ()  # empty for the place's own

    def clause(self, voice: Voice = OWN_VOICE) -> str:
        if not self.layers:
            return "compute it in float32"
        return f"keep {abridged([title(layer) for layer in self.layers])} in float32"


@dataclass(frozen=True)
class Narrowed(Hint):
    """A layer that goes wrong only for its narrow dtype."""

    dtype: str

    def fix(self) -> Fix:
        return KeepInFloat32()


@dataclass(frozen=True)
class Overflows(Narrowed):
    what: str = "its output"  # or a weight, such as `its bias`
    largest: float | None = None  # of the values that it should have

    def words(self, voice: Voice = OWN_VOICE) -> str:
        reach = f": it should reach {number(self.largest, 2)}" if self.largest else ""
        return f"{self.what} overflows {self.dtype}{reach}"


@dataclass(frozen=True)
class Underflows(Narrowed):
    what: str = "its output"
    largest: float | None = None  # of the values that are lost

    def words(self, voice: Voice = OWN_VOICE) -> str:
        lost = (
            f": values up to {number(self.largest, 2)} lose their digits or become 0" if self.largest else ""
        )
        return f"{self.what} underflows {self.dtype}{lost}"


@dataclass(frozen=True)
class RoundsBadly(Narrowed):
    """Its own error, and its cost at the output, are both more than that dtype's rounding usually gives."""

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"in {self.dtype} it is further off than healthy rounding, and that reaches the model's output"


@dataclass(frozen=True)
class RoundingAddsUp(Hint):
    """No layer is broken, and yet the model's output is further off than is healthy."""

    dtype: str
    keep: tuple[str, ...] = ()

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return f"no layer is broken, but their rounding in {self.dtype} adds up or is amplified"

    def fix(self) -> Fix | None:
        return KeepInFloat32(self.keep) if self.keep else None


@dataclass(frozen=True)
class HealthyRounding(Fact):
    """What a narrow model was held to."""

    dtype: str
    limit: float  # relative
    is_exact: bool = False  # both ran in float64 too, with the same unrounded weights

    def words(self, voice: Voice = OWN_VOICE) -> str:
        limit = number(self.limit, 2)
        start = f"The other side computes in {self.dtype}, where an error up to {limit} is healthy."
        if self.is_exact:
            return f"{start} Mistakes were looked for in float64, with the weights unrounded."
        return f"{start} A mistake in a narrow layer that is smaller than this would not show."


@dataclass(frozen=True)
class WeightsUnread(Fact):
    """Quantised layers whose packing is not known, or that hold other matrices than their pairs."""

    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The quantised weights of {abridged([title(x) for x in self.layers])} could not be held against "
            "the baseline's, so a wrong one would look like rounding."
        )


@dataclass(frozen=True)
class WeightsRewritten(Fact):
    """Quantised layers with other weights than the baseline's, which were not shown to do harm."""

    layers: tuple[str, ...]

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The weights of {abridged([title(x) for x in self.layers])} differ from the baseline's by more "
            "than their rounding. That was not shown to harm the output: a scale or a norm may be folded in."
        )


@dataclass(frozen=True)
class InputsNarrowed(Fact):
    dtype: str
    is_baseline: bool = False

    def words(self, voice: Voice = OWN_VOICE) -> str:
        side = SIDE_NAMES["baseline" if self.is_baseline else "other"].capitalize()
        return f"{side} raises on the inputs as they are, so it got their floats as {self.dtype}."


@dataclass(frozen=True)
class BaselineIsNarrower(Fact):
    dtype: str

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return (
            f"The baseline is the one in {self.dtype}. Give the wider model first, to get each layer's cost."
        )


@dataclass(frozen=True)
class CostsLost(Fact):
    detail: str
    layers: tuple[str, ...] = ()  # empty for all

    def words(self, voice: Voice = OWN_VOICE) -> str:
        which = abridged([title(layer) for layer in self.layers]) if self.layers else "the layers"
        return f"The cost of {which} was not measured: {self.detail}"
