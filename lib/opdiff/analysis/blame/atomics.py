"""A GPU's result that changes from run to run. Neither framework promises otherwise."""

from collections.abc import Iterator

from ...core.outcome import Outcome
from ...core.tensors import Name
from .. import noise
from ..evidence import Evidence, once
from ..facts.base import rounded
from ..facts.remarks import GpuNoise
from .common import Rulings, diverging


def weigh(evidence: Evidence, rulings: Rulings) -> Iterator[GpuNoise]:
    """Yields a remark for each divergence that is no larger than a GPU's own noise."""
    for name, ruling in diverging(rulings):
        for side, other in (ruling.sides, ruling.sides[::-1]):
            change = _spread(evidence, side).get(name) if name in other.tensors else None
            if change and noise.gap(side[name], other[name]) <= noise.MARGIN * change:
                yield GpuNoise(str(side.target), name, rounded(change, 2), noise.RERUNS + 1)


@once
def _spread(evidence: Evidence, outcome: Outcome) -> dict[Name, float]:
    return noise.spread(evidence.case, outcome, evidence.timeout)
