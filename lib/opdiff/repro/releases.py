"""Whether a report is about the newest release."""

from collections.abc import Iterator
from functools import cache

from .. import backends
from ..backends.context import release_numbers
from ..core import words
from ..core.outcome import Outcome
from ..core.target import Target
from ..execution import index
from .markdown import prose
from .report import Report


def remarks(report: Report) -> Iterator[str]:
    """Says whether a newer release of the subject's framework or runtime exists, or behaves otherwise.

    A development build counts as the newest.
    """
    target = report.subject.target
    framework, export = backends.framework(target.framework), backends.route_of(target).export
    kin = [side.outcome for side in report.sides if side.outcome.target.framework == target.framework]
    is_the_runtimes = bool(export and report.faults and report.project.name == export.runtime.project.name)
    if framework.wheels and not is_the_runtimes:
        yield from _untried(framework.title, _newest(framework.name), [each.version for each in kin])
    if export and (target.runtime_release or is_the_runtimes):
        newest = (is_the_runtimes and export.runtime.witness_release) or export.runtime.default_release
        tried = [each.runtime_version for each in kin if each.target.route == target.route]
        yield from _untried(export.runtime.module, newest, tried)
    yield from _unaffected(report)


def _untried(project: str, newest: str, tried: list[str | None]) -> Iterator[str]:
    if all(release_numbers(each) < release_numbers(newest) for each in tried if each):
        yield f"**A newer release exists:** {project} {newest} was not tried, and may behave differently."


def _unaffected(report: Report) -> Iterator[str]:
    """Names the other releases that ran in the same way, and agree with a sound side."""
    subject = report.subject
    sound = [
        run.outcome
        for run in report.diagnosis.runs
        if _way(run.outcome.target) == _way(subject.target)
        if run.outcome.ok and not run.diverges and run.name not in report.accused
    ]
    affected = [_numbers(side.outcome) for side in report.subjects]
    if newer := [report.name(each) for each in sound if _numbers(each) > max(affected)]:
        lead = "It may be fixed already" if report.faults else "It has changed since"
        yield f"**{lead}:** it does not show in {prose(words.listing(newer))}."
    if older := [report.name(each) for each in sound if report.faults and _numbers(each) < min(affected)]:
        yield f"**It is a regression:** it does not show in {prose(words.listing(older))}."


def _way(target: Target) -> tuple[str, ...]:
    return target.framework, target.route, target.device, target.call


def _numbers(outcome: Outcome) -> tuple[int, ...]:
    return release_numbers(outcome.version or "")


@cache
def _newest(framework: str) -> str:
    return index.releases(framework)[-1]
