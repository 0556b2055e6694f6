"""Record the baseline at every layer, and replay the other model against that record.

Where the models diverge, the replays look for the places. Where they agree, one replay measures each layer's
error for the figure. Nothing here can change the verdict, so a step that fails is only noted.
"""

from collections.abc import Sequence
from typing import Any

from ...execution.process import Reply
from ...worker.packing import packed
from ..verdict import hosting
from ..verdict.judging import Verdict
from .measurements import Measurements

_MOST_CRASHES = 4


class LayerSearch:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.sides = verdict, verdict.runs.sides
        self.searches = verdict.directions_that_diverge
        self.lost = ""  # why the layers could not be compared
        self.lost_backward = ""  # the same of the backward pass alone
        self.why_not_wide = ""  # of the baseline
        self.untraced = ""  # why the baseline's functions could not be seen
        self.forward: Measurements | None = None
        self.backward: Measurements | None = None
        self.patches: dict[tuple[str, int], Sequence[Any]] = {}  # of each call's output, by path and count

        self.lost = self._record(backward=False)
        if not self.lost and verdict.has_backward:
            self.lost_backward = self._record(backward=True)
        if not self.lost:
            self._replay()

    def _record(self, backward: bool) -> str:
        """Why it could not."""
        searches = self.searches[backward]
        for wide in (False, True) if searches else (False,):
            if wide and self.verdict.runs.has_made(True, backward):
                self.why_not_wide = self.why_not_wide or self.verdict.runs.of(True, backward)[0].failure
            if wide and self.why_not_wide:
                break
            reply = self._recorded(wide, backward)
            if reply.status != "ok" and not wide:
                return f"{self.sides[0]}: {reply.detail}"
            if reply.status != "ok":
                self.why_not_wide = reply.detail
            else:
                self.untraced = self.untraced or reply.value.get("untraced", "")
        return ""

    def _recorded(self, wide: bool, backward: bool) -> Reply:
        flows = self.verdict.runs.flows[0]
        return self.sides[0].ask(
            "trace", wide=wide, backward=backward, traced=self.searches[backward], flows=flows
        )

    def _replay(self) -> None:
        """After a crash it starts again, and steps over the layer that died."""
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
            if not hosting.has_died(reply) or where in crashes or len(crashes) >= 2 * _MOST_CRASHES:
                break
            crashes[where] = reply.detail
            phase, path = where
            crashes[phase.replace("plain", "wide"), path] = reply.detail
        if reply.status != "ok":
            self.lost = f"{side}: {reply.detail}"
            return
        self.patches = {(path, nth): each for path, nth, each in reply.value["patches"]}
        self.forward, self.backward = (
            Measurements.read(side.store, each, self.untraced) for each in ("forward", "backward")
        )
