"""Hold the weights of quantised layers against the baseline's, within the step that they were rounded to."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..analysis.facts.weights import ExtraWeight, MissingWeight, WeightFact
from ..analysis.weights import WeightPair, diagnose
from ..worker import weight_names
from ..worker.measure import limits
from ..worker.nested import joined
from ..worker.tracing.store import Store
from ..worker.tracing.trace import Layer, Tensor

_FLOAT32_STEP = limits.PRECISIONS["float32"].step
_LEVELS = 127  # of an int8, on either side of zero


@dataclass(frozen=True)
class QuantisedWeights:
    """The weights of one quantised layer, beside those of the baseline's layer."""

    store: Store
    baseline: Layer
    own: Mapping[str, Tensor]  # the values that they stand for
    differences: tuple[WeightFact, ...]  # beyond their rounding

    def in_float32(self) -> Layer:
        """The layer as it was before it was quantised, as far as that can be known."""
        differing = {
            fact.weight: self.own.get(fact.weight) or self._zeros(fact.weight) for fact in self.differences
        }
        has_more = "bias" in differing and "bias" not in self.baseline.weights
        settings = self.baseline.settings | ({"bias": True} if has_more else {})
        return self.baseline._replace(weights=self.baseline.weights | differing, settings=settings)

    def mended(self, dtype: str) -> Layer:
        """The baseline's layer, with as much rounding in its weights as `in_float32` has left."""
        differing = {fact.weight for fact in self.differences}
        rounded = {
            name: self.store.keep(_rounded(self.store[x], dtype))
            for name, x in self.baseline.weights.items()
            if name in differing and len(x.shape) > 1
        }
        return self.baseline._replace(weights=self.baseline.weights | rounded)

    def _zeros(self, name: str) -> Tensor:
        return self.store.keep(np.zeros_like(self.store[self.baseline.weights[name]]))


def compared(store: Store, baseline: Layer, unpacked: Mapping[str, list[Tensor]]) -> QuantisedWeights | None:
    """`unpacked` has each weight and its step. None if the two layers do not hold the same matrices."""
    sources = {common: name for name, common in weight_names.common_names(baseline.weights).items()}
    if not unpacked or not (unpacked.keys() ^ sources.keys()) <= {"bias"}:
        return None
    own = {name: weight for name, (weight, _) in unpacked.items()}
    is_flipped = bool(baseline.inputs_first) if baseline.constructor else None
    pairs = {
        name: WeightPair(
            joined(baseline.path, source), store[baseline.weights[source]], store[own[name]], is_flipped
        )
        for name, source in sources.items()
        if name in own
    }
    steps = {id(pair.actual): store[unpacked[name][1]] for name, pair in pairs.items()}

    def is_within_its_step(expected: np.ndarray, actual: np.ndarray) -> bool:
        return bool((np.abs(expected - actual) <= steps[id(actual)] + _FLOAT32_STEP * np.abs(expected)).all())

    differences = list(diagnose(pairs, is_within_its_step).values())
    # A bias of zeros is as good as none.
    differences += [ExtraWeight(x) for x in own if x not in sources and own[x].fingerprint.norm]
    lacking = (source for name, source in sources.items() if name not in own)
    differences += [MissingWeight(x) for x in lacking if baseline.weights[x].fingerprint.norm]
    return QuantisedWeights(store, baseline, own, tuple(differences))


def _rounded(weight: np.ndarray, dtype: str) -> np.ndarray:
    if dtype != "int8":
        return weight.astype(dtype).astype(weight.dtype)
    step = np.abs(weight).max() / _LEVELS
    return np.round(weight / step) * step if step else weight
