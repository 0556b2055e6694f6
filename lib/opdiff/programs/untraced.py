"""Two calls that cannot both be rebuilt still have the weights and modes that they were recorded with."""

from collections.abc import Iterator

from ..analysis import weights as diagnosis
from ..models.pairing.reasons import acting_as_in_training
from ..models.result import hints
from ..models.result.fixes import SIDES
from ..models.result.located import Place
from ..worker.tracing.trace import Layer
from . import examining, weights
from .pairing import CallPair, is_close
from .recording import Call


def places(pair: CallPair, with_weights: bool) -> list[Place]:
    found = [*(_of_weights(pair) if with_weights else ()), *of_modes(pair)]
    return examining.merged(found)


def of_modes(pair: CallPair) -> Iterator[Place]:
    """Where only one side has layers that drop values out, or use a batch's statistics."""
    active = [_in_training(call) for call in pair.calls]
    for side, own, others in zip(SIDES, active, active[::-1], strict=True):
        if own and not others:
            hint = hints.OtherMode(side, any("drop" in layer.kind.lower() for layer in own))
            first, *rest = (layer.path for layer in own)
            yield Place(
                first, first, causes=(hint,), fix=hint.fix(), also=(*rest,), stage="mode", call=pair.index
            )


def _in_training(call: Call) -> list[Layer]:
    layers = trace.layers.values() if (trace := call.trace) else ()
    return acting_as_in_training(layers)


def _of_weights(pair: CallPair) -> Iterator[Place]:
    """Only if each weight has its pair. A compiler may have packed or renamed them."""
    links = weights.link(*pair.calls)
    is_whole = all(len(links) >= len(call.weights) for call in pair.calls)
    for link in links if is_whole else ():
        expected = link.baseline.cut(pair.baseline.recording[pair.baseline.weights[link.baseline.path]])
        actual = link.other.cut(pair.other.recording[pair.other.weights[link.other.path]])
        (layer, _, source), (other, _, name) = (x.path.rpartition(".") for x in (link.baseline, link.other))
        one = {name: diagnosis.WeightPair(source, expected, actual, link.is_flipped)}
        if causes := tuple(diagnosis.diagnose(one, is_close).values()):
            yield Place(
                layer, other, causes=causes, fix=hints.fix_for(causes), stage="weights", call=pair.index
            )
