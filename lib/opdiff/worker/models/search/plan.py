"""What one replay is to do: which layers it pairs, which differences it leaves in, and what it keeps."""

from __future__ import annotations

from typing import Collection, NamedTuple, Sequence

from ...measure import limits
from .gaps import Gap


class Plan(NamedTuple):
    counterparts: dict  # from `pairing.propose`
    refused: Sequence[str] = ()  # the baseline's layers that the user wants unpaired
    crashes: dict = {}  # noqa: RUF012 - how each earlier process died, by `Store.whereabouts`
    given: dict = {}  # noqa: RUF012 - the user's own pairs of outputs, as `results.pair` takes them
    outputs: Sequence | None = None  # pairs of keys, the baseline's first, if the untouched runs gave them
    buffers: Sequence = ()  # pairs of paths, likewise
    flows: Sequence[str] = ()  # the keys of the outputs that a backward pass starts from
    let_through: Collection[tuple] = ()  # the gaps, by `Replay.key`, that are measured but not replaced
    ceilings: dict | None = None  # by the same keys. A gap is also let through if its error is over its own
    ceiling: float | None = None  # for the keys that they lack. By default, what rounding may do in one step
    keeps_shapes: bool = False  # let through every tensor that has another size than the baseline's
    masks: bool = False  # replace masks too
    known_pairs: dict = {}  # noqa: RUF012 - by a call's key: the key of its mate, and how that was found
    pairs: dict | None = None  # of calls' keys. With these the model is left to itself, and only measured
    detailed: bool = False  # trace its functions, and keep what differs by more than `limit`
    limit: float = 0.0
    keeps: Collection[int] = ()  # with `detailed`, the calls whose functions' inputs are kept
    patches: bool = False

    @property
    def only_measures(self) -> bool:
        return self.pairs is not None

    def leaves_in(self, gap: Gap, key: tuple, backward: bool) -> bool:
        """`backward` says whether the run is made for its backward pass."""
        if not gap.can_be_left_in:
            return False
        if key in self.let_through or (self.keeps_shapes and not gap.layout and not gap.is_backward):
            return True
        if self.ceilings is None or gap.is_backward != backward:
            return False
        return gap.error > self.ceilings.get(key, step_of(gap) if self.ceiling is None else self.ceiling)


def step_of(gap: Gap) -> float:
    """The error that rounding may cause in one layer, in the dtype of this tensor."""
    return limits.PRECISIONS[limits.narrowest([gap.expected.dtype if gap.expected else ""], "float64")].step
