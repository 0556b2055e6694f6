"""What one replay is to do: which layers it pairs, which differences it leaves in, and what it keeps."""

from __future__ import annotations

from typing import Collection, Mapping, NamedTuple, Sequence

from ...measure import limits
from .gaps import CallKey, Gap, GapKey
from .pairing import Proposal


class Plan(NamedTuple):
    """The instructions for one replay. A search makes many, each from an earlier one with `_replace`."""

    # What is paired with what.
    proposals: dict[str, list[Proposal]]  # the baseline's likely layers, by the other's path
    refused: Sequence[str] = ()  # the baseline's layers that the user wants unpaired
    given: Mapping[str, str | None] = {}  # the user's own pairs of outputs, as `results.pair` takes them
    outputs: Sequence[tuple[str, str]] | None = None  # the keys that the verdict paired, the baseline's first
    buffers: Sequence[tuple[str, str]] = ()  # the same for the paths of buffers
    known_pairs: Mapping[CallKey, tuple[CallKey, str]] = {}  # an earlier run's, and how each was found
    pairs: Mapping[CallKey, CallKey] | None = (
        None  # with these, the model is left to itself and only measured
    )

    # How the model is run.
    crashes: Mapping[tuple[str, str], str] = {}  # how each earlier process died, by `Store.whereabouts`
    flows: Sequence[str] = ()  # the keys of the outputs that a backward pass starts from

    # Which differences are measured but not replaced.
    let_through: Collection[GapKey] = ()
    ceilings: Mapping[GapKey, float] | None = None  # a gap is also let through if its error is above its own
    ceiling: float | None = None  # for a gap without one. By default, it is what rounding may do in one step
    keeps_shapes: bool = False  # let through every tensor that has another size than the baseline's
    masks: bool = False  # replace masks too

    # What is kept for the explanation.
    detailed: bool = False  # trace the functions, and keep each tensor that differs by more than `limit`
    limit: float = 0.0
    keeps: Collection[int] = ()  # with `detailed`, the calls whose functions' inputs are kept
    patches: bool = False  # keep a small part of each layer's output, for its heatmap

    @property
    def only_measures(self) -> bool:
        return self.pairs is not None

    def leaves_in(self, gap: Gap, key: GapKey, backward: bool) -> bool:
        """Whether this difference stays in the run. `backward` says if the run is made for its gradients."""
        if not gap.can_be_left_in:
            return False
        if key in self.let_through or (self.keeps_shapes and not gap.layout and not gap.is_backward):
            return True
        if self.ceilings is None or gap.is_backward != backward:
            return False
        default = step_of(gap) if self.ceiling is None else self.ceiling
        return gap.error > self.ceilings.get(key, default)


def step_of(gap: Gap) -> float:
    """The error that rounding may cause in one layer, in the dtype of this tensor."""
    dtypes = [gap.expected.dtype] if gap.expected else []
    return limits.PRECISIONS[limits.narrowest(dtypes, "float64")].step
