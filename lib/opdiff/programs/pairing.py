"""Which model of one recording stands for which of the other's, and likewise their calls and tensors."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..worker import measure
from ..worker.measure import limits
from ..worker.models.search.layouts import align
from . import inputs, weights
from .inputs.facts import OtherBatch
from .recording import Call, RecordedModel, Recording

Arrays = Mapping[str, np.ndarray]

_UNRELATED = 1.5  # a relative error that two arrays which have nothing in common reach
_LEAST_LIKENESS = 2.0  # of two models that are not the last ones left. Equal shapes in and out give more
_MOST_WARM_UPS = 5
_LEAST_SAMPLES, _NEIGHBOURLY = 64, 0.5  # to tell noise by the correlation of neighbouring values


@dataclass(frozen=True, eq=False)
class CallPair:
    index: int  # counts the paired calls of these two models, from 0
    baseline: Call
    other: Call
    rows: tuple[slice, slice] | None = None  # the samples that both have, if their batches have other sizes

    @property
    def calls(self) -> tuple[Call, Call]:
        return self.baseline, self.other

    def given(self) -> list[dict[str, np.ndarray]]:
        """Each side's inputs."""
        return self._common([call.inputs() for call in self.calls])

    def gave(self) -> list[dict[str, np.ndarray]]:
        return self._common([call.outputs() for call in self.calls])

    def _common(self, sides: list[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
        if not self.rows:
            return sides
        return [
            {key: x[rows] if x.shape[:1] == (batch_size(call),) else x for key, x in arrays.items()}
            for call, rows, arrays in zip(self.calls, self.rows, sides, strict=True)
        ]

    @cached_property
    def inputs(self) -> dict[str, str]:
        """The other's key for each of the baseline's that has one."""
        return paired_arrays(*self.given())

    @cached_property
    def outputs(self) -> dict[str, str]:
        return paired_arrays(*self.gave())

    @cached_property
    def lacks_no_input(self) -> bool:
        """Whether each input that only one side is given is mere filler."""
        sides = (self.baseline, self.inputs.keys()), (self.other, self.inputs.values())
        return all(
            is_filler(x) for call, paired in sides for key, x in call.inputs().items() if key not in paired
        )

    @property
    def trains_with_draws(self) -> bool:
        """Both programs train, and both calls draw random numbers, which differ by right."""
        return all(call.draws and call.recording.others for call in (self.baseline, self.other))

    @cached_property
    def has_equal_inputs(self) -> bool:
        """But for rounding and the order of their axes."""
        expected, actual = self.baseline.inputs(), self.other.inputs()
        return self.lacks_no_input and all(
            is_close(expected[a], laid_out_as(expected[a], actual[b])) for a, b in self.inputs.items()
        )


@dataclass(frozen=True, eq=False)
class ModelPair:
    baseline: RecordedModel
    other: RecordedModel
    calls: Sequence[CallPair]
    skipped: tuple[int, int] = (0, 0)  # the first calls of each side, which only warm its model up

    @cached_property
    def weights(self) -> list[weights.WeightLink]:
        """As the first paired call has them. There are none for a saved model."""
        return weights.link(self.calls[0].baseline, self.calls[0].other)


def pair_models(baseline: Recording, other: Recording) -> list[ModelPair]:
    """In the order in which the baseline first calls them."""
    ranked = sorted(
        (-_likeness(a, b), abs(i - j), i, j)
        for i, a in enumerate(baseline.models)
        for j, b in enumerate(other.models)
    )
    chosen: dict[int, int] = {}
    for unlikeness, _, i, j in ranked:
        is_last = len(chosen) + 1 == len(baseline.models) == len(other.models)
        if i not in chosen and j not in chosen.values() and (-unlikeness >= _LEAST_LIKENESS or is_last):
            chosen[i] = j
    return [_pair_calls(baseline.models[i], other.models[j]) for i, j in sorted(chosen.items())]


def paired_arrays(expected: Arrays, actual: Arrays) -> dict[str, str]:
    """By their names, then by their values and shapes, and then in order."""
    if expected.keys() == actual.keys():
        return {key: key for key in expected}
    chosen = {key: key for key in expected if key in actual and not key.replace(".", "").isdigit()}
    left, right = ([key for key in side if key not in chosen] for side in (expected, actual))
    if len(expected) == len(actual) == 1:
        return {key: chosen.get(key, right[0]) for key in expected}
    ranked = sorted(
        (distance, abs(i - j), i, j)
        for i, a in enumerate(left)
        for j, b in enumerate(right)
        if math.isfinite(distance := _distance(expected[a], actual[b]))
    )
    for _, _, i, j in ranked:
        if left[i] not in chosen and right[j] not in chosen.values():
            chosen[left[i]] = right[j]
    return {key: chosen[key] for key in expected if key in chosen}


def laid_out_as(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """`actual` in the shape of `expected`, if the shapes differ and moving its axes can give that."""
    if expected.shape == actual.shape or expected.size != actual.size:
        return actual
    layout = align(actual.astype(float), expected.astype(float))
    return layout.apply(actual) if layout else actual


def is_close(expected: np.ndarray, actual: np.ndarray, *precisions: str) -> bool:
    """Whether they differ by no more than one step's rounding. Data prepared in float64 does."""
    if expected.shape != actual.shape:
        return False
    if not all(limits.precision_of(x.dtype) for x in (expected, actual)):
        return np.array_equal(expected, actual)
    precision = limits.narrowest([expected.dtype, actual.dtype, *precisions])
    tolerance = measure.Tolerance.of(precision, atol=0)
    return measure.judge(expected, actual, tolerance, measure.Reruns((precision, precision))).kind != "value"


def error_between(expected: np.ndarray, actual: np.ndarray) -> float | None:
    """The relative error. None if there is nothing to subtract."""
    if expected.shape != actual.shape:
        return None
    a, b = (x.astype(float) if x.dtype.kind in "biu" else x for x in (expected, actual))
    return measure.relative_error(a, b)


def is_filler(array: np.ndarray) -> bool:
    """Whether it says nothing that a model would not assume, as a mask of ones or a row of positions."""
    is_counting = array.ndim > 0 and (array == np.arange(array.shape[-1])).all()
    return bool(not array.size or is_counting or (array == array.flat[0]).all())


def _distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """Infinite for two that cannot stand for each other."""
    is_same_kind = bool(limits.precision_of(expected.dtype)) == bool(limits.precision_of(actual.dtype))
    is_whole = (
        expected.dtype.kind in "iu" and actual.dtype.kind in "iu" and min(expected.size, actual.size) > 1
    )
    if (
        is_whole
        and is_filler(expected) != is_filler(actual)
        and max(len(np.unique(x)) for x in (expected, actual)) > 2
    ):
        return math.inf  # a mask of ones may stand for a mask, and never for ids
    if expected.size == actual.size:
        error = measure.relative_error(expected.astype(float), laid_out_as(expected, actual).astype(float))
        # Rounded, so that the order decides between arrays that are all unrelated.
        near = error if error < _UNRELATED / 3 else _UNRELATED
        return (
            near + (expected.shape != actual.shape) / 10 + (not is_same_kind) * (error > 0) * 2 * _UNRELATED
        )
    return 2 * _UNRELATED if is_same_kind and expected.ndim == actual.ndim else math.inf


def _likeness(baseline: RecordedModel, other: RecordedModel) -> float:
    a, b = (next((x for x in model.calls if x.has_returned), model.calls[0]) for model in (baseline, other))

    def contents(call: Call) -> list[str]:
        return [*call.about.files.values(), *call.weight_files]

    def sizes(call: Call) -> list[object]:
        return [x.fingerprint.size for x in call.weights.values()]

    def ports(call: Call, describe: str) -> list[object]:
        ends = [("in", x) for x in call.about.inputs.values()] + [
            ("out", y) for y in call.about.outputs.values()
        ]
        if describe == "values":
            return [(end, x.file) for end, x in ends]
        if describe == "shapes":
            return [(end, *sorted(x.shape[1:])) for end, x in ends]
        return [(end, len(x.shape), bool(limits.precision_of(x.dtype))) for end, x in ends]

    of_ports = (_shared(ports(a, each), ports(b, each)) for each in ("values", "shapes", "ranks"))
    of_weights = _shared(contents(a), contents(b)) + _shared(sizes(a), sizes(b))
    return 2 * of_weights + 2 * sum(of_ports) + (baseline.name == other.name) / 2


def _shared(first: Sequence[object], second: Sequence[object]) -> float:
    """The share of the shorter one's items that the other has too."""
    return (Counter(first) & Counter(second)).total() / max(1, min(len(first), len(second)))


def _pair_calls(baseline: RecordedModel, other: RecordedModel) -> ModelPair:
    """In order, once the calls are left out with which one side warms its model up."""
    if all(any(call.is_learnt_from for call in model.calls) for model in (baseline, other)):
        return ModelPair(
            baseline, other, [CallPair(n, *each) for n, each in enumerate(_by_steps(baseline, other))]
        )
    skipped = 0, 0
    if _is_related(baseline.calls[0], other.calls[0]):
        repeats = [_repeats(model.calls) for model in (baseline, other)]
        skipped = repeats[0] - min(repeats), repeats[1] - min(repeats)
    else:
        shifts = [each for n in range(1, _MOST_WARM_UPS + 1) for each in ((0, n), (n, 0), (n, n))]
        skipped = next((each for each in shifts if _are_warm_ups(baseline, other, each)), skipped)
    left, right = baseline.calls[skipped[0] :], other.calls[skipped[1] :]
    may_be_batched = len(left) != len(right) and not (left[0].recording.others or right[0].recording.others)
    changes = inputs.explain(_largest(left[0]), _largest(right[0])) if may_be_batched else ()
    if any(isinstance(each, OtherBatch) for each in changes):
        return ModelPair(baseline, other, list(_by_samples(left, right)), skipped)
    pairs = [CallPair(n, a, b) for n, (a, b) in enumerate(zip(left, right, strict=False))]
    return ModelPair(baseline, other, pairs, skipped)


def _by_steps(baseline: RecordedModel, other: RecordedModel) -> Iterator[tuple[Call, Call]]:
    """The calls that train pair in order. Each program may validate as often as it likes between them."""
    (ours, our_breaks), (theirs, their_breaks) = map(_with_breaks, (baseline, other))
    for step, (between, others) in enumerate(zip(our_breaks, their_breaks, strict=False)):
        is_last = step == min(len(ours), len(theirs))  # a recording may end anywhere
        for a, b in zip(between, others, strict=False):
            if (len(between) == len(others) and not is_last) or _is_related(a, b):
                yield a, b
        if not is_last:
            yield ours[step], theirs[step]


def _with_breaks(model: RecordedModel) -> tuple[list[Call], list[list[Call]]]:
    """The calls that train, and the other calls before each of them and after the last."""
    training, breaks = list[Call](), [list[Call]()]
    for call in model.calls:
        (training if call.is_learnt_from else breaks[-1]).append(call)
        breaks += [[]] if call.is_learnt_from else []
    return training, breaks


def _repeats(calls: Sequence[Call]) -> int:
    """How often a model is first called on the very same inputs, with the very same weights."""
    contents = [([x.file for x in call.about.inputs.values()], call.weight_files) for call in calls]
    return next((n for n, each in enumerate(contents) if each != contents[0]), len(calls))


def _by_samples(left: Sequence[Call], right: Sequence[Call]) -> Iterator[CallPair]:
    """Where two programs make batches of other sizes, two calls pair for the samples that they share."""
    ours, theirs = ([0, *itertools.accumulate(map(batch_size, calls))] for calls in (left, right))
    cuts = sorted({each for each in (*ours, *theirs) if each <= min(ours[-1], theirs[-1])})
    for index, (start, stop) in enumerate(itertools.pairwise(cuts)):
        i, j = bisect.bisect_right(ours, start) - 1, bisect.bisect_right(theirs, start) - 1
        rows = slice(start - ours[i], stop - ours[i]), slice(start - theirs[j], stop - theirs[j])
        yield CallPair(index, left[i], right[j], rows)


def batch_size(call: Call) -> int:
    shapes: list[list[int]] = [x.shape for x in call.about.inputs.values()]
    return sum(max(shapes, key=math.prod, default=[])[:1])


def _largest(call: Call) -> np.ndarray:
    return max(call.inputs().values(), key=np.size, default=np.zeros(0))


def _are_warm_ups(baseline: RecordedModel, other: RecordedModel, counts: tuple[int, int]) -> bool:
    """The calls after them are on related data, and the other side never sees the data of the first ones."""
    left, right = baseline.calls[counts[0] :], other.calls[counts[1] :]
    if not left or not right or not _is_related(left[0], right[0]):
        return False
    # A model that has trained on those calls was not merely warmed up.
    for model, count in zip((baseline, other), counts, strict=True):
        before, after = (model.calls[n].weight_files for n in (0, count))
        if before != after and model.calls[0].recording.others:
            return False
    if all(counts):  # both may do so, on data of their own
        early = [*baseline.calls[: counts[0]], *other.calls[: counts[1]]]
        return all(looks_made_up(x, beside=left[0]) for x in early)
    early, rest = (baseline.calls[: counts[0]], right) if counts[0] else (other.calls[: counts[1]], left)
    return not any(_is_related(x, y) for x in early for y in rest[: 2 * _MOST_WARM_UPS])


def _is_related(baseline: Call, other: Call) -> bool:
    """Whether their largest inputs are the same data, however it was prepared."""
    a, b = _largest(baseline), _largest(other)
    return is_close(a, b) or bool(inputs.explain(a, b))


def looks_made_up(call: Call, beside: Call | None = None) -> bool:
    """Whether its data is a constant, or is noise where that of the call `beside` it is none."""
    x = _largest(call)
    return is_filler(x) or (_is_noise(x) and not (beside and _is_noise(_largest(beside))))


def _is_noise(array: np.ndarray) -> bool:
    """Neighbouring values of a picture or a sound are alike."""
    flat = np.real(array).astype(float).reshape(-1)
    with np.errstate(all="ignore"):
        return len(flat) < _LEAST_SAMPLES or not np.corrcoef(flat[1:], flat[:-1])[0, 1] > _NEIGHBOURLY
