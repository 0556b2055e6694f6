"""Two eager models, of which the other has lower precision: which layers are broken, and what each costs.

Each narrow layer is given the baseline's input. Its error is then put into the baseline, and measured at the
output. Mistakes are left to the usual search, which runs in float64.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..analysis.facts import Fact
from ..analysis.facts.base import rounded
from ..core import dtypes
from ..worker import measure
from ..worker.measure import limits
from ..worker.models import narrow, tasks
from ..worker.models.narrow import NarrowReport, Spill
from ..worker.models.search.gaps import Gap
from ..worker.nested import is_within, joined
from ..worker.packing import packed
from ..worker.tracing.trace import Layer, Trace
from . import quantised
from .request.inputs import arrays_in
from .result import costs, hints, narrowing, notes
from .result.costs import Cost
from .result.located import Located
from .result.survey import Place, side_names
from .search.measurements import Measurements
from .verdict.judging import Verdict
from .verdict.runs import precision_of_weights

_FLOAT32_STEP = limits.PRECISIONS["float32"].step
_SHARE_OF_THE_TIME = 4  # the costs may take the time-out divided by this
_CLEARLY = 3  # one error is clearly larger than another from this factor


@dataclass
class _NarrowLayer:
    """A paired layer, with the errors that its own work leaves in all of its calls."""

    path: str  # the baseline's
    other: str
    gaps: list[Gap] = field(default_factory=list)
    spill: Spill | None = None  # the first in its own code
    is_starved: bool = False  # before it went wrong, it was handed values that do not fit the dtype
    cost: float | None = None

    @property
    def worst(self) -> Gap:
        return max(self.gaps, key=lambda gap: gap.error)


def dtype_of(verdict: Verdict, side: int) -> str:
    """The narrowest dtype that this side computes in, if the other has more digits. Otherwise empty."""
    own, other = (_narrowest(verdict, each) for each in (side, 1 - side))
    return own if own and not other else ""


def _narrowest(verdict: Verdict, side: int) -> str:
    """By its weights, or by an autocast. A model in float32 that casts down by name may do so by mistake."""
    inventory = verdict.inventories[side]
    if inventory.quantised:
        return "int8" if "int8" in inventory.quantised.values() else "float16"
    if limits.is_short(by_weights := precision_of_weights(inventory)):
        return by_weights
    outputs = [y.dtype for y in verdict.runs.of()[side].outputs.values()]
    precision = limits.narrowest([verdict.precision(side), *outputs])
    if not limits.is_short(precision):
        return ""
    is_given = any(limits.is_short(x.dtype.name) for x in arrays_in(verdict.request.inputs))
    return precision if is_given or _is_wide_throughout(verdict, side) else ""


def _is_wide_throughout(verdict: Verdict, side: int) -> bool:
    """Whether that side runs in float64, and then has no tensor of a short dtype."""
    if verdict.runs.of(wide=True)[side].failure:
        return False
    reply = verdict.runs.sides[side].ask("functions", wide=True)
    return reply.status == "ok" and not any(map(limits.is_short, reply.value["dtypes"]))


def remarks(verdict: Verdict) -> Iterator[Fact]:
    for side in verdict.runs.sides:
        if side.manner.feeds:
            yield narrowing.InputsNarrowed(side.manner.feeds, is_baseline=not side.index)
    if dtype := dtype_of(verdict, 0):
        yield narrowing.BaselineIsNarrower(dtype)


class NarrowSearch:
    """Makes its runs when it is created. Its `verdict` takes healthy rounding for what it is."""

    def __init__(self, verdict: Verdict, dtype: str) -> None:
        self.verdict, self.dtype, self.healthy = verdict, dtype, costs.healthy_error(dtype)
        self.sides, self.store = verdict.runs.sides, verdict.runs.store
        self.quantised = verdict.inventories[1].quantised
        self.layers: dict[str, _NarrowLayer] = {}  # by the other's path
        self.weights: dict[str, quantised.QuantisedWeights] = {}  # of those that are quantised, if readable
        self.lost: narrowing.CostsLost | None = None
        self._has_problems = True  # a layer has failed or changed its shape, or none was measured
        self.is_exact = self._is_exact()
        self.sides[1].manner = self.sides[1].manner._replace(is_narrow=True)
        self._measure()
        # In a quantised model the layers that stay in float32 are held to that.
        mistaken = [x for x in self.layers.values() if not self._is_narrow(x.other)]
        self.layers = {path: x for path, x in self.layers.items() if self._is_narrow(path)}
        self._read_weights()
        self.misloaded = self._misloaded()
        if not mistaken:
            healthy = 0.0 if self.misloaded else self.healthy  # a wrong weight's error is no rounding
            known = replace(verdict.circumstances, healthy=healthy, is_narrow_in_float64=not self.is_exact)
            is_in_values = all(x.role == "outputs" and x.kind != "shape" for x in verdict.diverging)
            is_all_measured = bool(self.quantised) and is_in_values and not self._has_problems
            self.verdict = verdict.under(replace(known, needs_no_search=is_all_measured))

    def without_rounding(self, measured: Measurements | None) -> Measurements | None:
        """The usual search's measurements, without the suspects that only the narrow dtype has made."""
        if not measured or (self.is_exact and measured.wide):
            return measured

        def is_a_mistake(gap: Gap) -> bool:
            path = measured.layers(measured.holder(gap))[1].path
            if gap.problem or not (self._is_narrow(path) or gap.is_backward):
                return True
            layer = self.layers.get(path)
            is_explained = path in self.quantised or bool(layer and (layer.is_starved or self._range(layer)))
            return gap.error > self.healthy and not is_explained

        return replace(measured, suspects=list(filter(is_a_mistake, measured.suspects)))

    def places(self, found: Sequence[Place]) -> list[Place]:
        """The places that the usual search has `found`, with the broken layers for those that lose digits."""
        imprecise = [x for x in found if x.direction == "forward" and hints.LosesDigits() in x.causes]
        misloaded = [self._place_of_weights(self.layers.pop(path)) for path in self.misloaded]
        mistakes = [*misloaded, *(x for x in found if x not in imprecise)]
        if not (self.layers or misloaded) or not self.verdict.forward_diverges:
            return [*misloaded, *found]
        mistaken = {path for place in mistakes if place.direction == "forward" for path in place.layers}
        groups: dict[tuple, list[Place]] = {}
        for layer in self.layers.values():
            if layer.path not in mistaken and self._is_broken(layer):
                place, kind = self._place(layer), self.verdict.inventories[1].layers[layer.other].kind
                groups.setdefault((kind, place.function, place.source, type(place.causes[0])), []).append(
                    place
                )
        cases = {place.layer: place.case for place in imprecise}
        broken = [
            replace(first, also=tuple(each.layer for each in others), case=cases.get(first.layer))
            for first, *others in groups.values()
        ]
        self.layers = {path: x for path, x in self.layers.items() if x.path not in mistaken}
        if not broken and not mistaken:
            broken = self._adding_up() or imprecise
        order = {call.path: n for n, call in reversed(list(enumerate(self._baseline.layer_calls)))}
        return sorted([*broken, *mistakes], key=lambda x: (x.direction == "backward", order.get(x.layer, 0)))

    def completed(self, located: Located) -> Located:
        """The result with the costs, the layers to keep, and the error that is left with those kept."""
        keep = self._keep() if self.verdict.forward_diverges else []
        # The usual notes on rounding speak of the baseline's dtype.
        untrue = notes.LocalRounding, notes.Float64Failed, *([] if self.is_exact else [notes.HarmlessInside])
        said = [x for x in located.remarks if not isinstance(x, untrue)]
        said += [
            narrowing.HealthyRounding(self.dtype, self.healthy, self.is_exact),
            *filter(None, [self.lost]),
            *self._on_weights(),
        ]
        return replace(
            located,
            costs=costs.costliest_first(self._costs()),
            keep=[layer.other for layer in keep],
            error_if_kept=self._error_if_kept(keep),
            remarks=said,
        )

    def _is_exact(self) -> bool:
        """Whether the other model's run in float64 has none of its rounding left."""
        runs = self.verdict.runs
        if self.quantised or not runs.unrounded[1].is_complete or runs.of(wide=True)[0].failure:
            return False
        return _is_wide_throughout(self.verdict, 1)

    def _is_narrow(self, path: str) -> bool:
        return not self.quantised or path in self.quantised or limits.is_short(self.verdict.precision(1))

    def _measure(self) -> None:
        name, outputs = tasks.trace_name(False, False), list(self.verdict.outputs.items())
        reply = self.sides[0].ask("trace", wide=False, backward=False, traced=False, flows=[])
        if reply.status == "ok":
            reply = self.sides[1].ask(
                "narrow_replay", trace=name, given=self.verdict.pairs.layers, outputs=outputs
            )
        if reply.status != "ok":
            self.lost = narrowing.CostsLost(reply.detail)
            return
        self._baseline: Trace = self.store.read(name)
        self._gather(self.store.read(narrow.REPORT))
        layers = [x for x in self.layers.values() if self._is_narrow(x.other)]
        layers.sort(key=lambda layer: -layer.worst.error)
        self.store.write(narrow.DIFFERENCES, [list(map(self._difference, layer.gaps)) for layer in layers])
        seconds = self.verdict.request.timeout / _SHARE_OF_THE_TIME
        reply = self.sides[0].ask("costs", outputs=list(self._numbers()), seconds=seconds)
        measured = reply.value["costs"] if reply.status == "ok" else []
        for layer, cost in zip(layers, measured, strict=False):
            layer.cost = cost
        if rest := tuple(layer.path for layer in layers[len(measured) :]):
            self.lost = narrowing.CostsLost(
                reply.detail or "it would have taken too long for the time-out", rest
            )

    def _read_weights(self) -> None:
        paths = [path for path in self.layers if path in self.quantised]
        if not paths or self.sides[1].ask("unpack", paths=paths).status != "ok":
            return
        for path, unpacked in self.store.read(narrow.UNPACKED).items():
            baseline = self._baseline.layers[self.layers[path].path]
            if weights := quantised.compared(self.store, baseline, unpacked):
                self.weights[path] = weights

    def _misloaded(self) -> list[str]:
        """The quantised layers whose weights are wrong. Others may only have a scale or a norm folded in.

        The model is run in float32 with its own weights, and with the baseline's, to tell the two apart.
        """
        differing = [path for path, weights in self.weights.items() if weights.differences]
        if not differing:
            return []
        stand_ins = {path: x.in_float32() for path, x in self.weights.items() if self._has_a_stand_in(path)}
        own = mended = None
        if stand_ins.keys() >= set(differing):
            own = self._error_with(stand_ins, stand_ins)
            right = {path: self.weights[path].mended(self.dtype) for path in differing}
            mended = self._error_with(stand_ins, stand_ins | right)
        if own is None or mended is None:
            return [x for x in differing if self.verdict.forward_diverges and self._is_broken(self.layers[x])]
        is_cured = own > _CLEARLY * max(mended, _FLOAT32_STEP)
        is_one_of_several_mistakes = own > self.healthy and mended < _CLEARLY * own
        return differing if is_cured or is_one_of_several_mistakes else []

    def _place_of_weights(self, layer: _NarrowLayer) -> Place:
        causes = self.weights[layer.other].differences
        return replace(
            self._place(layer), function=None, source=None, causes=causes, fix=hints.fix_for(causes)
        )

    def _on_weights(self) -> Iterator[Fact]:
        if unread := tuple(x.path for path, x in self.layers.items() if self._is_unread(path)):
            yield narrowing.WeightsUnread(unread)
        differing = (x for path, x in self.weights.items() if x.differences and path not in self.misloaded)
        if rewritten := tuple(x.baseline.path for x in differing):
            yield narrowing.WeightsRewritten(rewritten)

    def _is_unread(self, path: str) -> bool:
        """Whether it is a quantised layer whose weights could not be held against the baseline's."""
        if path not in self.quantised or path in self.weights:
            return False
        return any(layer.weights for layer in self._baseline.layers_within(self.layers[path].path))

    def _gather(self, report: NarrowReport) -> None:
        """Give each gap to the innermost paired layer whose own work made it."""

        def paired(index: int) -> int:
            while index > 0 and index not in report.pairs:
                index = report.calls[index].parent
            return max(index, 0)

        self._has_problems = any(gap.problem for gap in report.gaps)
        spills: dict[int, Spill] = {}
        for index, spill in report.spills.items():
            spills.setdefault(paired(index), spill)
        starved: set[int] = set()  # the calls that were handed values which do not fit
        unfit: set[str] = set()  # the files of those values
        for gap in report.gaps:
            if not (gap.expected and gap.actual and gap.actual.file and gap.layout) or gap.is_mask:
                continue
            outer = paired(report.calls[gap.call].parent)
            maker, taker = (outer, gap.call) if gap.role == "input" else (gap.call, outer)
            path = self._baseline.layer_calls[report.pairs[maker][0]].path
            is_passed_on = not self._baseline.layers[path].is_leaf and self._is_only_cast(gap)
            is_news = gap.error > self.healthy and gap.expected.file not in unfit
            if gap.error > _FLOAT32_STEP and (is_news or not is_passed_on):
                other = report.calls[maker].path
                layer = self.layers.setdefault(other, _NarrowLayer(path, other))
                if all(each.error <= self.healthy for each in layer.gaps):
                    layer.is_starved, layer.spill = maker in starved, spills.get(maker) or layer.spill
                layer.gaps.append(gap)
            if gap.error > self.healthy and self._spill_in(gap, self._cast(gap)):
                starved.add(taker)
                unfit.add(gap.expected.file)

    def _arrays(self, gap: Gap) -> tuple[np.ndarray, np.ndarray]:
        """Each side's values, in the baseline's layout."""
        assert gap.expected and gap.actual and gap.layout
        expected = self.store[gap.expected]
        return expected, gap.layout.undo(self.store[gap.actual]).reshape(expected.shape)

    @np.errstate(all="ignore")
    def _cast(self, gap: Gap) -> np.ndarray:
        """The baseline's values, as near as the other side's dtype can hold them."""
        assert gap.expected and gap.actual
        expected = self.store[gap.expected]
        return expected.astype(dtypes.BY_NAME.get(gap.actual.dtype, expected.dtype)).astype(expected.dtype)

    def _is_only_cast(self, gap: Gap) -> bool:
        return np.array_equal(self._cast(gap), self._arrays(gap)[1], equal_nan=True)

    def _spill_in(self, gap: Gap, actual: np.ndarray) -> Spill | None:
        assert gap.expected and gap.actual
        return narrow.spill_of(self.store[gap.expected], actual, gap.actual.dtype)

    def _difference(self, gap: Gap) -> list:
        assert gap.actual and gap.layout
        actual = self.store.keep(self._arrays(gap)[1]) if gap.layout.moves else gap.actual
        return [
            self._baseline.layer_calls[gap.baseline_call].key,
            gap.role,
            gap.baseline_slot,
            gap.expected,
            actual,
        ]

    def _numbers(self) -> dict[str, str]:
        """The pairs of the outputs that are numbers."""
        outputs = self.verdict.runs.of()[0].outputs
        return {key: x for key, x in self.verdict.outputs.items() if outputs[key].dtype in dtypes.BY_NAME}

    def _is_broken(self, layer: _NarrowLayer) -> bool:
        """An overflow in a few elements may be small as a whole, and still ruins those at the output."""
        if layer.is_starved or layer.cost is None:
            return False
        if layer.worst.error > self.healthy and layer.cost > self.healthy:
            return True
        others = math.hypot(*(x.cost or 0 for x in self.layers.values() if x is not layer and not x.spill))
        return bool(layer.spill) and layer.cost > others

    def _range(self, layer: _NarrowLayer) -> tuple[Spill, str] | None:
        """What has left the dtype's range, if anything: a weight, a function's result or the output."""
        held, sources = self.verdict.inventories[1].held, self.verdict.runs.unrounded[1].sources
        for name in self.verdict.inventories[1].layers[layer.other].weights:
            if source := sources.get(path := joined(layer.other, name)):
                whole = (self.store[each].reshape(-1) for each in (source, held[path]))
                if spill := narrow.spill_of(next(whole), next(whole), held[path].dtype):
                    return spill, f"its {name}"
        if layer.spill:
            return layer.spill, "its result"
        spill = self._spill_in(layer.worst, self._arrays(layer.worst)[1])
        return spill and (
            spill,
            "its output" if layer.worst.role == "output" else "a tensor that it hands on",
        )

    def _place(self, layer: _NarrowLayer) -> Place:
        cause: narrowing.Narrowed = narrowing.RoundsBadly(self.dtype)
        function = source = None
        if found := self._range(layer):
            spill, what = found
            if self.verdict.inventories[1].layers[layer.other].constructor:
                what = "its output" if spill.function else what
            else:
                function, source = spill.function or None, spill.source or None
            kind = narrowing.Overflows if spill.is_overflow else narrowing.Underflows
            cause = kind(self.dtype, what, rounded(spill.largest, 2))
        tensors = dict(
            zip(
                side_names(self.verdict.request.targets),
                map(np.array, self._arrays(layer.worst)),
                strict=True,
            )
        )
        error = layer.worst.error
        return Place(
            layer.path,
            layer.other,
            "forward",
            function,
            source,
            error,
            (cause,),
            None if self._is_unread(layer.other) else cause.fix(),
            tensors=tensors,
        )

    def _adding_up(self) -> list[Place]:
        """A place at the model itself, if the layers' costs account for the error of its outputs."""
        outputs = (
            self.verdict.arrays(x)
            for x in self.verdict.diverging
            if x.role == "outputs" and x.kind != "shape"
        )
        error = max((measure.relative_error(*both) for both in outputs if both), default=0.0)
        is_rounding = all(x.kind == "unstable" for x in self.verdict.diverging)
        if error <= self.healthy or not (is_rounding or 2 * costs.errors_left(self._costs())[0] > error):
            return []
        cause = narrowing.RoundingAddsUp(self.dtype, tuple(layer.other for layer in self._keep()))
        return [Place("", "", error=error, causes=(cause,), fix=cause.fix())]

    def _costs(self) -> list[Cost]:
        return [Cost(x.path, x.worst.error, x.cost) for x in self.layers.values() if x.cost is not None]

    def _keep(self) -> list[_NarrowLayer]:
        """A layer that is handed values which do not fit must be kept with the one that makes them."""
        by_path = {layer.path: layer for layer in self.layers.values()}
        broken = [
            path
            for path, x in by_path.items()
            if self._is_broken(x) or (x.is_starved and (x.cost or 0) > self.healthy)
        ]
        chosen = [by_path[path] for path in costs.to_keep(self._costs(), self.dtype, broken)]
        inside = tuple(f"{layer.other}." for layer in chosen)  # a container is kept with all that it holds
        return [layer for layer in chosen if not layer.other.startswith(inside)]

    def _error_if_kept(self, keep: Iterable[_NarrowLayer]) -> float | None:
        """None if there is nothing to keep, or if the model cannot be run so."""
        paths = [layer.other for layer in keep]
        packed_ones = [path for path in self.quantised if any(is_within(path, x) for x in paths)]
        if not paths or "" in paths or not all(map(self._has_a_stand_in, packed_ones)):
            return None
        return self._error_with(paths, {path: self.weights[path].in_float32() for path in packed_ones})

    def _has_a_stand_in(self, path: str) -> bool:
        """Whether the baseline's class can take this quantised layer's place, and its weights."""
        if path not in self.weights or len({side.target.framework for side in self.sides}) > 1:
            return False
        baseline, own = self.weights[path].baseline, self.verdict.inventories[1].layers[path]
        return bool(baseline.constructor) and baseline.is_leaf and baseline.kind == own.kind

    def _error_with(self, paths: Collection[str], stand_ins: Mapping[str, Layer]) -> float | None:
        """The output's error with these layers in float32. None if the model cannot be run so."""
        outputs = self.verdict.runs.of()[0].outputs
        expected = {other: outputs[key] for key, other in self._numbers().items()}
        reply = self.sides[1].ask(
            "cure", keep=list(paths), stand_ins=packed(dict(stand_ins)), expected=packed(expected)
        )
        return reply.value["error"] if reply.status == "ok" else None
