"""Where a finding stands: its headline, its badge, and its place among the others."""

from collections.abc import Iterable
from typing import NamedTuple

from ..core.vocabulary import Whose
from ..formats.findings import FindingEntry


class Standing(NamedTuple):
    """How findings of one kind are shown."""

    heading: str  # of such findings, in the index
    badge: str
    tone: str


# The most urgent first.
_YOURS = Standing("In your own code", "yours to fix", "bad")
_LIVE = Standing("Still in the newest release that was run", "still in {release}", "bad")
_SEEN = Standing("Reproduced", "reproduced", "bad")
_BLAMELESS = Standing("Differences that are nobody's fault", "nobody's fault", "idle")
_MODELLED = Standing("Modelled, not run", "modelled", "warn")
_GONE = Standing("Only in older releases", "not in {release}", "good")
_NOT_RUN = Standing("Not run", "not run", "idle")
_NOT_SEEN = Standing("Not reproduced", "not reproduced", "good")
_ORDER = (_YOURS, _LIVE, _SEEN, _BLAMELESS, _MODELLED, _GONE, _NOT_RUN, _NOT_SEEN)


def headline(finding: FindingEntry) -> str:
    """States the result. A claim stands alone only if it was reproduced, since a reader takes it as true."""
    if finding["status"] == "reproduced":
        return finding["claim"]
    if finding["status"] == "not_run":
        return f"Not tested: “{finding['claim']}”"
    return finding.get("denial") or f"Not so here: “{finding['claim']}”"


def whose(finding: FindingEntry) -> Whose:
    """Says who has to act. An entry of an earlier release tells that only by its targets at fault."""
    return "framework" if finding.get("at_fault") else finding.get("whose", "undecided")


def of(finding: FindingEntry) -> Standing:
    """Gives the finding's badge. It is red only if a framework or the user is shown to be wrong."""
    kind = _kind(finding)
    badge = kind.badge.format(release=finding.get("release") or "the newest release")
    if kind is _NOT_SEEN and finding.get("denial"):  # "not reproduced" would seem to deny the denial
        badge = "nothing found"
    if kind is _NOT_SEEN and finding.get("basis") == "modelled":
        badge = f"{badge}, modelled"
    is_unproven = kind.tone == "bad" and whose(finding) == "undecided"
    return kind._replace(badge=badge, tone="warn" if is_unproven else kind.tone)


def urgent_first(findings: Iterable[FindingEntry]) -> list[FindingEntry]:
    """Sorts findings by their standing. Among equals, those with somebody at fault lead."""
    return sorted(findings, key=lambda finding: (_ORDER.index(_kind(finding)), whose(finding) != "framework"))


def _kind(finding: FindingEntry) -> Standing:
    if finding["status"] != "reproduced":
        return _NOT_RUN if finding["status"] == "not_run" else _NOT_SEEN
    if finding.get("basis") == "modelled":
        return _MODELLED
    if finding.get("live") is False:
        return _GONE
    if whose(finding) == "user":
        return _YOURS
    if whose(finding) == "nobody":
        return _BLAMELESS
    return _LIVE if finding.get("live") else _SEEN
