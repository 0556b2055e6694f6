"""Whether the difference between two arrays is rounding. Each element needs evidence of its own."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import Callable, Iterable, Literal, NamedTuple

import numpy as np

from . import limits, sizes
from .elements import CHUNK, gaps_and_scales, mismatching
from .limits import PRECISIONS, Tolerance

Places = np.ndarray  # flat indices
Test = Callable[[Places], np.ndarray]  # which of these elements pass
_NONE = np.zeros(0, np.intp)
_SATURATING = re.compile(r"(?i)sigmoid|tanh|erf|gelu|silu|swish|mish|softplus|elu(?<!relu)|lstm|gru")
_DISTINCT_FACTORS = 65521  # of one nudge, after which they repeat. A prime, so that no two rows get the same
_EARLY_DRAWS = 3  # after so many, most of the elements that any draw will reach have been reached


class Reruns(NamedTuple):
    """The evidence that can be had about two results. Each is asked for only if it is needed."""

    precisions: tuple[str, str]  # the narrowest that each side computes in
    # Each side's result in float64, or None if that does not run.
    in_float64: Callable[[], tuple[np.ndarray, np.ndarray] | None] = lambda: None
    # For a side, and a relative size of nudge: how far each element moves, in one draw after another.
    nudged: Callable[[int, float], Iterable[np.ndarray]] = lambda side, size: ()
    atol: float = 0.0  # an error that needs no evidence
    tails: float = 0.0  # what tanh, erf or their kin may leave in the sides' own dtypes
    terms: float = 0.0  # the size of the inputs, against which a result may have cancelled to nothing
    may_jump: bool = False  # it is a gradient, which jumps wherever rounding moves a value across a kink
    is_all_float64: bool = False  # nothing in the float64 runs asks for a narrower dtype by name
    stays_in_float64: bool = False  # float64 ran and left a slight gap, which may be a table's or a kernel's


class Answer(NamedTuple):
    """`value` is a difference that stays in float64, or that nothing excuses.

    `unstable` is one that vanishes in float64, while a side is further from that result than rounding allows.
    """

    kind: Literal["agree", "rounding", "unstable", "value"]
    # The last evidence that it took. `remainder` is a nudge held against what is left of the gap in float64.
    by: Literal["tolerance", "float64", "remainder", "size", "nudge"] = "tolerance"
    off: tuple[int, ...] = ()  # the sides that make it `unstable`


@np.errstate(all="ignore")
def judge(
    expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance, reruns: Reruns | None = None
) -> Answer:
    """Of two arrays of one size. Without reruns there is only the tolerance."""
    own = expected.reshape(-1), actual.reshape(-1)
    if not any(map(len, mismatching(*own, tolerance))):
        return Answer("agree")
    if not reruns:
        return Answer("value")
    exact = reruns.in_float64()
    comparison = _Comparison(own, exact and (exact[0].reshape(-1), exact[1].reshape(-1)), tolerance, reruns)
    if not all(limits.precision_of(x.dtype) for x in own):
        return comparison.of_whole_numbers()
    return comparison.with_float64() if exact else comparison.without_float64(comparison.differing)


@np.errstate(all="ignore")
def nudge(array: np.ndarray, size: float, generator: np.random.RandomState) -> np.ndarray:
    """Each element times a factor of its own, within `size` of 1, and within 2 ulps at the least.

    An array of whole numbers stays as it is: it is a mask, sizes or indices, which rounding never moves.
    """
    if not can_nudge(array):
        return array
    size = max(size, 2 * PRECISIONS[limits.precision_of(array.dtype)].eps)
    shares = (size * generator.uniform(-1, 1, min(array.size, _DISTINCT_FACTORS))).astype(np.float32)
    moved = np.asarray(array + array * np.resize(shares, array.shape), array.dtype)
    return np.where(np.isfinite(moved), moved, array)


@np.errstate(all="ignore")
def can_nudge(array: np.ndarray) -> bool:
    parts = _in_chunks(array.reshape(-1)) if limits.precision_of(array.dtype) else ()
    return any(np.any(sizes.magnitudes(part) % 1 > 0) for part in parts)


def saturates(function: str) -> bool:
    """Whether a function, layer or operator of this name is exact only against 1, and not in its tails."""
    return bool(_SATURATING.search(function.rpartition(".")[2]))


def saturation_error(expected: np.ndarray, precision: str) -> float:
    """The absolute error that such a function may leave in a result, which it may have been scaled to."""
    return limits.SATURATION_ULPS * PRECISIONS[precision].eps * sizes.largest_ordinary(expected)


def allowance(exact: np.ndarray, precision: str, typical: float | np.ndarray, atol: float) -> np.ndarray:
    """The error at which half of the digits survive."""
    return math.sqrt(PRECISIONS[precision].eps) * (sizes.magnitudes(exact) + typical) + atol


@np.errstate(all="ignore")
def excess(result: np.ndarray, exact: np.ndarray, dtype: np.dtype) -> tuple[float, int]:
    """The largest distance from the exact result, in allowances with the default atol, and its flat place."""
    flat, exact, typical, found = result.reshape(-1), exact.reshape(-1), None, (0.0, 0)
    for start in range(0, flat.size, CHUNK):
        due = exact[start : start + CHUNK]
        errors = errors_against(flat[start : start + CHUNK], due)
        if errors.any():
            typical = sizes.typical_size(exact) if typical is None else typical
            errors /= allowance(due, limits.precision_of(dtype), typical, Tolerance.of(dtype).atol)
            found = max(found, (float(errors.max()), start + int(errors.argmax())))
    return found


def errors_against(result: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The nearest number of its dtype is no error, and neither is an overflow that is due."""
    return np.where(result == exact.astype(result.dtype), 0.0, gaps_and_scales(result, exact)[0])


class _Comparison:
    """Two flat results that are past the tolerance somewhere. Only those elements are looked at."""

    def __init__(self, own: tuple, exact: tuple | None, tolerance: Tolerance, reruns: Reruns) -> None:
        self.own, self.exact, self.reruns = own, exact or own, reruns
        ordinary = sizes.largest_ordinary(own[0])
        self.tolerance = tolerance._replace(atol=max(tolerance.atol, limits.NEGLIGIBLE * min(1.0, ordinary)))
        self.floor = reruns.atol + reruns.tails
        self.has_float64 = exact is not None
        self.precision = limits.narrowest(reruns.precisions)
        # The result is held to more digits than the sides compute with.
        self.is_finer = tolerance.rtol < PRECISIONS[self.precision].rtol and all(
            limits.precision_of(x.dtype) == "float64" for x in own
        )

    @cached_property
    def differing(self) -> Places:
        return np.concatenate([_NONE, *mismatching(self.own[0], self.own[1], self.tolerance)])

    def of_whole_numbers(self) -> Answer:
        """They have no rounding. If float64 makes them equal, a rounded value has tipped over a jump."""
        if self.has_float64 and not len(_failing(self.differing, lambda at: self._exact_gap(at) == 0)):
            return Answer("unstable", "float64")
        return Answer("value", "float64" if self.has_float64 else "tolerance")

    def without_float64(self, places: Places) -> Answer:
        """A nudge of the baseline must move these elements as far, unless they are all but equal."""
        step = PRECISIONS[self.precision].step

        def is_slight(at: Places) -> np.ndarray:
            return self._gap(at) <= step * self._summed_from(at) + self.floor

        places = _failing(places, is_slight)
        if not len(places):
            return Answer("rounding", "size")
        return Answer("rounding" if self._moves_as_far(0, step, places, self._gap) else "value", "nudge")

    def with_float64(self) -> Answer:
        """The gap must vanish in float64, and each side must be within its allowance of that result."""
        # A float64 result has no wider one that would show how much of it is noise.
        for places in (
            mismatching(self.own[0], self.own[1], self.tolerance) if self.precision != "float64" else ()
        ):
            if self._plainly_stays(places).any():
                return Answer("value", "float64")
        staying = _failing(self.differing, self._vanishes)
        staying, shared = self._without_shared(staying) if self._keeps_its_size(staying) else (_NONE, staying)
        # A kernel's constants, or a part that asks for float32 by name, leave some rounding in float64.
        weight = limits.CONSTANTS_ONLY if self.reruns.is_all_float64 else 1
        nudge = PRECISIONS[self.precision].nudge
        if not self._moves_as_far(0, nudge, staying, lambda at: weight * self._exact_gap(at)):
            return Answer("value", "remainder")
        off = []
        for side in (0, 1):
            own, common = self._without_shared(self._past_allowance(side))
            shared = np.union1d(shared, common)
            if not self._has_an_excuse(side, own):
                off.append(side)
        if not off and self.without_float64(shared).kind == "rounding":
            return Answer("rounding", "float64")
        if len(staying) or len(_failing(shared, self._vanishes)):
            return Answer("value", "float64")
        return Answer("unstable", "float64", tuple(x for x in (0, 1) if x in off or not off))

    def _summed_from(self, at: Places) -> np.ndarray:
        """The size of the terms that these elements may have been summed from, as far as the result tells."""
        own, (centre, typical) = self.own[0][at], self._centre_and_typical
        return sizes.magnitudes(own - centre if centre else own) + typical

    @cached_property
    def _centre_and_typical(self) -> tuple[float, float]:
        """With a reason for doubt, an offset that all values share counts for nothing. Then the typical size
        counts only among values of both signs, where a small one may be a difference of large ones.
        """
        values = self.own[0]
        typical = sizes.typical_size(values, least=0)
        if not (self.is_finer or self.reruns.stays_in_float64) or values.dtype.kind == "c":
            return 0.0, typical
        finite = values[np.isfinite(values)].astype(float)
        if not len(finite) or finite.min() < 0 < finite.max():
            return 0.0, typical
        centre, spread = float(np.median(finite)), float(np.ptp(finite))
        return (centre, spread) if spread * 2**limits.FAR_BINADES < abs(centre) else (0.0, 0.0)

    def _gap(self, at: Places) -> np.ndarray:
        return gaps_and_scales(self.own[0][at], self.own[1][at])[0]

    def _exact_gap(self, at: Places) -> np.ndarray:
        return gaps_and_scales(self.exact[0][at], self.exact[1][at])[0]

    def _error(self, side: int, at: Places) -> np.ndarray:
        return errors_against(self.own[side][at], self.exact[side][at])

    def _noise(self, at: Places) -> np.ndarray:
        """The larger of the sides' own rounding errors. An overflow is none."""
        return sizes.magnitudes(np.maximum(self._error(0, at), self._error(1, at)))

    @cached_property
    def _typical(self) -> list[float]:
        return [sizes.typical_size(exact) for exact in self.exact]

    def _vanishes(self, at: Places) -> np.ndarray:
        # A narrower result asks no more than float32's tolerance, since kernels keep constants in that.
        is_wide = self.precision == "float64" or self.is_finer
        rtol = PRECISIONS["float64" if is_wide else "float32"].rtol
        for exact in self.exact:  # a side that casts its result down rounds it in float64 too
            rtol = max(rtol, Tolerance.of(exact.dtype).rtol)
        gaps, scales = gaps_and_scales(self.exact[0][at], self.exact[1][at])
        tails = self.reruns.tails * PRECISIONS["float64"].eps / PRECISIONS[self.precision].eps
        return gaps <= self.reruns.atol + tails + rtol * scales + limits.VANISHED * self._noise(at)

    def _plainly_stays(self, at: Places) -> np.ndarray:
        """It is too large for any nudge to be worth a run."""
        gaps = self._exact_gap(at)
        is_large = gaps > allowance(self.exact[0][at], self.precision, self._typical[0], self.reruns.atol)
        return is_large & (gaps > limits.NOISE_REACH * self._noise(at)) & ~self._is_shared(at)

    def _is_shared(self, at: Places) -> np.ndarray:
        """The sides are far closer to each other than to their float64 results, which then explain nothing.

        That is so where both lose the same digits, or where the code treats float64 differently.
        """
        return limits.SHARED * self._gap(at) < np.maximum(self._error(0, at), self._error(1, at))

    def _keeps_its_size(self, places: Places) -> bool:
        """As a mistake does. A kernel that keeps coordinates in float32 makes a gap in float64 alone."""
        own, exact = (sum(gap(at).sum() for at in _in_chunks(places)) for gap in (self._gap, self._exact_gap))
        return own >= limits.KEEPS_ITS_SIZE * exact

    def _without_shared(self, places: Places) -> tuple[Places, Places]:
        return _failing(places, self._is_shared), _failing(places, lambda at: ~self._is_shared(at))

    def _plain_allowance(self, side: int, at: Places) -> np.ndarray:
        precision, exact = self.reruns.precisions[side], self.exact[side][at]
        if not limits.is_short(precision):
            return allowance(exact, precision, self._typical[side], self.floor)
        share = limits.SHORT_ULPS * PRECISIONS[precision].eps
        return share * (sizes.magnitudes(exact) + self._typical[side]) + self.floor

    def _past_allowance(self, side: int) -> Places:
        return _failing(self.differing, lambda at: self._error(side, at) <= self._plain_allowance(side, at))

    def _has_an_excuse(self, side: int, places: Places) -> bool:
        """These elements are small beside what they were summed from, and a nudge moves them as far."""
        if not len(places):
            return True
        precision, median = self.reruns.precisions[side], sizes.median_size(self.exact[side])

        def is_small(at: Places) -> np.ndarray:
            errors, exact = self._error(side, at), self.exact[side][at]
            has_cancelled = sizes.magnitudes(exact) <= errors
            typical = np.where(has_cancelled, max(median, self.reruns.terms), median)
            return errors <= allowance(exact, precision, typical, self.floor)

        def beyond(at: Places) -> np.ndarray:
            return self._error(side, at) - self._plain_allowance(side, at)

        if not self.reruns.may_jump and len(_failing(places, is_small)):
            return False
        return self._moves_as_far(side, PRECISIONS[precision].nudge, places, beyond)

    def _moves_as_far(self, side: int, size: float, places: Places, distance: Test) -> bool:
        """Whether nudging that side moves each of these elements by its distance."""
        if not len(places):
            return True
        distances = np.concatenate([distance(at) for at in _in_chunks(places)])
        if not np.isfinite(distances).all():
            return False
        values, reach = sizes.magnitudes(self.exact[side][places]), np.zeros(len(places))
        hopeless = max(limits.DRAWS, len(places) // 2)
        for count, moved in enumerate(self.reruns.nudged(side, size), 1):
            reach = np.maximum(reach, sizes.magnitudes(moved.reshape(-1)[places]))
            is_noise = values <= reach
            short = distances > np.where(is_noise, limits.NOISE_REACH, limits.REACH) * reach
            places, distances, values, reach = places[short], distances[short], values[short], reach[short]
            if not len(places):
                return True
            if count >= _EARLY_DRAWS and len(places) > hopeless and not self.reruns.may_jump:
                break
        return False


def _in_chunks(places: Places) -> list[Places]:
    return [places[start : start + CHUNK] for start in range(0, len(places), CHUNK)]


def _failing(places: Places, passes: Test) -> Places:
    return np.concatenate([_NONE, *(at[~passes(at)] for at in _in_chunks(places))])
