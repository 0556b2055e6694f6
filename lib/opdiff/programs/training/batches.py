"""For the stage `input`: the same samples in another order, or under another random augmentation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...analysis.facts import OWN_VOICE, Voice
from ...models.result.fixes import Fix
from ...models.result.hints import Hint
from ...worker.measure import limits
from ..pairing import CallPair, ModelPair, is_close, laid_out_as

_MOST_CALLS = 200  # in which a sample is looked for
_FEWEST_SAMPLES = 8  # for their statistics to say anything


@dataclass(frozen=True)
class FeedSameBatches(Fix):
    def clause(self, voice: Voice = OWN_VOICE) -> str:
        return (
            "to compare, switch shuffling and random augmentation off on both sides, "
            "or draw them with NumPy from one seed"
        )


@dataclass(frozen=True)
class OtherBatches(Hint):
    how: Literal["batches", "samples", "within", "augmented", "unrelated"]
    position: int = 0  # of the baseline's call that has this batch

    def words(self, voice: Voice = OWN_VOICE) -> str:
        return {
            "batches": f"the batches come in another order: this one is the baseline's call {self.position}",
            "samples": (
                "the samples are shuffled otherwise: "
                "some of this side's are in other batches of the baseline's"
            ),
            "within": "the batch has the same samples in another order",
            "augmented": (
                "some samples are the baseline's and some are changed, as by another random augmentation"
            ),
            "unrelated": (
                "these are other samples with the same mean and spread, "
                "as after another shuffle or augmentation"
            ),
        }[self.how]

    def fix(self) -> Fix:
        return FeedSameBatches()


def hint(model: ModelPair, first: CallPair) -> OtherBatches | None:
    """For the first call whose inputs differ. It looks at the samples of the largest input."""
    if not first.inputs:
        return None
    theirs, own = max(
        first.inputs.items(), key=lambda keys: first.baseline.about.inputs[keys[0]].fingerprint.size
    )
    expected, actual = first.baseline.inputs()[theirs], first.other.inputs()[own]
    if (
        expected.ndim < 2
        or not expected.size
        or expected.shape[1:] != laid_out_as(expected, actual).shape[1:]
    ):
        return None
    actual, calls = laid_out_as(expected, actual), model.calls[:_MOST_CALLS]
    marks = _marks(actual)
    matches = _matches(_marks(expected), marks)
    if matches.shape[0] == matches.shape[1] and matches.diagonal().any():
        is_same = [is_close(a, b) for a, b in zip(expected, actual, strict=True)]
        if matches.diagonal().mean() > 1 / 2 or sum(is_same) > matches.any(0).sum() / 2:
            return OtherBatches("augmented") if any(is_same) and not all(is_same) else None
    if matches.any(0).all() and matches.any(1).all():
        return OtherBatches("within")
    seen = []
    for call in calls:
        if (batch := call.baseline.inputs().get(theirs)) is not None and batch.ndim > 1 and batch.size:
            if is_close(batch, actual):
                return OtherBatches("batches", call.index)
            seen.append(_marks(batch))
    if _matches(np.concatenate(seen), marks).any():
        return OtherBatches("samples")
    return OtherBatches("unrelated") if _are_alike(np.concatenate(seen), marks) else None


def _marks(batch: np.ndarray) -> np.ndarray:
    """Three numbers for each sample, which a flip or another layout leaves as they are."""
    rows = batch.reshape(len(batch), -1).astype(float)
    return np.stack(
        [rows.mean(1), rows.std(1), np.cbrt(((rows - rows.mean(1, keepdims=True)) ** 3).mean(1))], 1
    )


def _matches(theirs: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each of the baseline's samples and each of the other side's. A constant one matches nothing."""
    allowed = limits.PRECISIONS["float32"].step * own[:, 1:2]
    return (np.abs(theirs[:, None] - own) < allowed).all(-1)


def _are_alike(theirs: np.ndarray, own: np.ndarray) -> bool:
    if min(len(theirs), len(own)) < _FEWEST_SAMPLES:
        return False
    error = np.hypot(*(each.std(0) / np.sqrt(len(each)) for each in (theirs, own)))
    return bool(np.all(np.abs(theirs.mean(0) - own.mean(0)) <= limits.SAME_DISTRIBUTION * error))
