"""Trace the baseline at every layer, and replay the other model against that trace.

Where the models diverge, the replays look for the places. Where they agree, one replay measures each layer's
error for the figure. Nothing here can change the verdict, so a step that fails is only noted.
"""

from collections.abc import Sequence

import numpy as np

from ...execution.process import Reply
from ...worker.models.search.gaps import CallKey, Problem
from ...worker.packing import packed
from ..result.notes import LayersLost
from ..verdict import hosting
from ..verdict.judging import Verdict
from .measurements import Measurements

_MOST_CRASHES = 4  # layers that are stepped over, before the search gives up


class LayerSearch:
    """Makes the runs when it is created. What they measured is then in `forward` and `backward`."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.sides = verdict, verdict.runs.sides
        self.searches = verdict.directions_that_diverge
        self.why_not_wide = ""  # the baseline's error in float64
        self.forward: Measurements | None = None
        self.backward: Measurements | None = None
        self.patches: dict[CallKey, Sequence[np.ndarray]] = {}  # a small part of each call's output
        self._untraced: Problem | None = None  # what kept the baseline's functions from being seen

        self.lost = self._trace_baseline(backward=False)  # why no layer could be compared
        self.lost_backward: LayersLost | None = None  # the same for the gradients alone
        if not self.lost and verdict.has_backward:
            self.lost_backward = self._trace_baseline(backward=True)
        if not self.lost:
            self._replay()

    def _trace_baseline(self, backward: bool) -> LayersLost | None:
        """Trace it in its own dtypes, and for a search in float64 too. Returns a note if the first fails."""
        reply = self._trace(wide=False, backward=backward)
        if reply.status != "ok":
            return LayersLost("backward" if backward else "forward", str(self.sides[0]), reply.detail)
        if not self.searches[backward]:
            return None
        runs = self.verdict.runs
        if not self.why_not_wide and runs.has_made(True, backward):
            self.why_not_wide = runs.of(True, backward)[0].failure
        if not self.why_not_wide and (reply := self._trace(wide=True, backward=backward)).status != "ok":
            self.why_not_wide = reply.detail
        return None

    def _trace(self, wide: bool, backward: bool) -> Reply:
        flows, traced = self.verdict.runs.flows[0], self.searches[backward]
        reply = self.sides[0].ask("trace", wide=wide, backward=backward, traced=traced, flows=flows)
        if reply.status == "ok" and "untraced" in reply.value and not self._untraced:
            self._untraced = Problem("raises", reply.value["untraced"])
        return reply

    def _replay(self) -> None:
        """Run the search in the other side's worker. After a crash it starts again, and skips that layer."""
        verdict, side = self.verdict, self.sides[1]
        crashes: dict[tuple[str, str], str] = {}
        has_failed = [bool(verdict.failure(backward)) for backward in (False, True)]
        plan = {
            "crashes": crashes,
            "given": verdict.pairs.outputs,
            "outputs": None if has_failed[0] else list(verdict.outputs.items()),
            "buffers": [x.keys for x in verdict.forward if x.role == "state" and x.kind != "convention"],
            "flows": verdict.runs.flows[1],
        }
        while True:
            reply = side.ask(
                "compare",
                plan=packed(plan),
                given=verdict.pairs.layers,
                searches=self.searches,
                has_failed=has_failed,
            )
            where = side.store.whereabouts()
            # Each crash has two entries, since the layer is skipped in float64 too.
            if not hosting.has_died(reply) or where in crashes or len(crashes) >= 2 * _MOST_CRASHES:
                break
            crashes[where] = reply.detail
            phase, path = where
            crashes[phase.replace("plain", "wide"), path] = reply.detail
        if reply.status != "ok":
            self.lost = LayersLost("forward", str(side), reply.detail)
            return
        self.patches = {(path, nth): each for path, nth, each in reply.value["patches"]}
        self.forward = Measurements.read(side.store, "forward", self._untraced)
        self.backward = Measurements.read(side.store, "backward", self._untraced)
