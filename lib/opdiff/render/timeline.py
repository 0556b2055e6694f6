"""Releases along one axis, cases along the other."""

import textwrap
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.patches import Patch, Rectangle

from ..analysis.history import ReleaseGroup, Timeline
from ..core import words
from . import style
from .style import Picture

_LOOKS = {  # the face and the hatch of a group
    "agrees": ("#cfe6f5", ""),
    "diverges": ("#f6bd9b", ""),
    "crashes, hangs or raises": ("#b5431a", ""),
    "lacks the call": ("#e3e6ea", ""),
    "could not run here": ("white", "///"),
}


def draw(timelines: Sequence[Timeline]) -> Picture:
    """Draws a row for each timeline, and a box for each run of releases that behave alike."""
    releases = timelines[0].releases
    title = f"{timelines[0].of} against {timelines[0].against}"
    width = min(10.4, 4.5 + 0.9 * len(releases))
    with style.picture(width, 1.25 + 0.72 * len(timelines), title) as figure:
        axis = figure.subplots()
        used: dict[str, Artist] = {}
        letters = (width - 2.3) / len(releases) * 15  # that fit across one release
        for row, timeline in enumerate(timelines):
            for group in timeline.groups:
                look, start, span = _look(group), releases.index(group.releases[0]), len(group.releases)
                face, hatch = _LOOKS[look]
                used[look] = Patch(facecolor=face, hatch=hatch, edgecolor=style.GREY, label=look)
                axis.add_patch(
                    Rectangle(
                        (start - 0.47, row - 0.42),
                        span - 0.06,
                        0.84,
                        facecolor=face,
                        hatch=hatch,
                        edgecolor=style.GREY,
                    )
                )
                caption = "\n".join(
                    textwrap.wrap(_caption(group), max(7, int(letters * span)), max_lines=3, placeholder="…")
                )
                box = {"facecolor": "white", "edgecolor": "none", "pad": 1} if hatch else None
                axis.text(
                    start + (span - 1) / 2,
                    row,
                    caption,
                    size=7.5,
                    ha="center",
                    va="center",
                    bbox=box,
                    color="white" if look.startswith("crash") else style.INK,
                )
                for release in group.assumed:
                    (used["assumed"],) = axis.plot(
                        releases.index(release),
                        row + 0.31,
                        "o",
                        markersize=4,
                        markerfacecolor="white",
                        color=style.INK,
                        label="not run: assumed by bisection",
                    )
        names = [
            textwrap.fill(each.case.title or each.case.op or "the case", 30, max_lines=3, placeholder="…")
            for each in timelines
        ]
        axis.set_xticks(range(len(releases)), releases, rotation=45 if len(releases) > 16 else 0, size=8)
        axis.set_yticks(range(len(timelines)), names)
        axis.set(xlim=(-0.55, len(releases) - 0.45), ylim=(len(timelines) - 0.5, -0.5), frame_on=False)
        axis.tick_params(length=0)
        figure.legend(handles=list(used.values()), loc="outside lower center", ncols=len(used))
    return figure


def _look(group: ReleaseGroup) -> str:
    status = group.run.outcome.status
    if status == "ok":
        return {"agree": "agrees", "diverge": "diverges"}.get(group.verdict, "lacks the call")
    return {"skipped": "could not run here", "unsupported": "lacks the call"}.get(
        status, "crashes, hangs or raises"
    )


def _caption(group: ReleaseGroup) -> str:
    run = group.run
    differing = run.rules_unlike(group.diagnosis.runs[0])
    if not run.outcome.ok:
        return {"skipped": "not run", "unsupported": "absent"}.get(run.verdict, run.verdict)
    return (
        f"{run.verdict}: {words.settings(differing)}"
        if differing and len(group.releases) > 1
        else run.verdict
    )
