"""One case on many releases, grouped by behaviour."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from packaging.version import Version

from ..backends.targets import parse_release, parse_target
from ..core import progress
from ..core.case import Case
from ..core.errors import InputError, Unavailable, within
from ..core.target import REFERENCE, Target
from ..core.tensors import Name
from ..core.vocabulary import ABSENT, Overall
from ..execution import index, pool, runner
from ..worker.measure import Tolerance, agree
from .check import diagnose
from .diagnosis import Diagnosis, Run, strict_json

OWN_EAGER = "eager"  # as `against`: each release's own eager result
BISECT_CAVEAT = (
    "Bisection assumes a single change: releases between two that behave alike were not run, "
    "so a bug that came and went there is missed."
)


@dataclass(frozen=True)
class ReleaseGroup:
    releases: tuple[str, ...]
    diagnosis: Diagnosis  # of the first member that was run
    assumed: tuple[str, ...] = ()  # members that bisection did not run

    @property
    def run(self) -> Run:
        return self.diagnosis.runs[1]

    @property
    def verdict(self) -> Overall | Literal["skipped"]:
        return "skipped" if _skipped(self.diagnosis) else self.diagnosis.verdict

    def to_json(self) -> dict[str, Any]:
        run = self.run.to_json()
        return {
            "releases": self.releases,
            "verdict": self.verdict,
            **{key: run[key] for key in ("status", "detail", "explained_by", "tensors")},
            "at_fault": [fault.to_json() for fault in self.diagnosis.at_fault],
            "assumed": self.assumed,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    case: Case
    of: str
    against: str
    releases: tuple[str, ...]
    diagnoses: Mapping[str, Diagnosis]  # of the releases that were run
    bisected: bool = False

    @property
    def groups(self) -> list[ReleaseGroup]:
        groups: list[ReleaseGroup] = []
        latest = None  # a release that bisection passed over is taken to be like the last one that ran
        for release in self.releases:
            diagnosis = self.diagnoses.get(release) or latest
            assert diagnosis
            latest = latest if _skipped(diagnosis) else diagnosis
            assumed = () if release in self.diagnoses else (release,)
            if groups and alike(groups[-1].diagnosis, diagnosis):
                last = groups.pop()
                groups.append(ReleaseGroup((*last.releases, release), last.diagnosis, last.assumed + assumed))
            else:
                groups.append(ReleaseGroup((release,), diagnosis, assumed))
        return groups

    def to_json(self) -> dict[str, Any]:
        groups = [group.to_json() for group in self.groups]
        notes = [BISECT_CAVEAT] if self.bisected else []
        return strict_json(
            {"format": 1, "of": self.of, "against": self.against, "groups": groups, "notes": notes}
        )


def trace(
    cases: Sequence[Case],
    of: str,
    against: str,
    releases: Sequence[str] | None = None,
    bisect: bool = False,
    timeout: float = runner.TIMEOUT,
) -> list[Timeline]:
    """Makes a timeline for each case. A release's worker starts once, takes every case, and stops."""
    subject = parse_target(of)
    if subject.release or subject.python or subject == REFERENCE:
        raise InputError(f"of: expected a framework without a release, such as 'paddle', and got {of!r}")
    baseline = None if against == OWN_EAGER else parse_target(against)
    with within("releases"):
        ordered = sort_releases(index.releases(subject.framework) if releases is None else releases)
    for case in cases:
        first = _pair(case, baseline, subject)[0]
        is_fixed = baseline and first.framework == baseline.framework
        if is_fixed and (outcome := runner.run(case, first, timeout)).status in ABSENT:
            raise Unavailable(
                f"there is nothing to compare with: {baseline} is {outcome.status}: {outcome.detail}"
            )

    def on_release(release: str, chosen: Sequence[Case] = cases) -> list[Diagnosis]:
        target = replace(subject, release=release, typed="")
        with runner.stopping_afterwards(target), runner.stopping_afterwards(target.via("eager")):
            found = [diagnose(case, _pair(case, baseline, target), timeout) for case in chosen]
        progress.say(f"{target}: {', '.join(diagnosis.runs[1].verdict for diagnosis in found)}")
        return found

    def bisected(case: Case) -> dict[str, Diagnosis]:
        return _bisect(ordered, lambda release: on_release(release, [case])[0])

    if bisect:
        columns = list(map(bisected, cases))
    else:
        rows = pool.side_by_side(on_release, ordered, jobs=3, noun="releases")
        columns = [dict(zip(ordered, column, strict=True)) for column in zip(*rows, strict=True)]
    return [
        Timeline(case, of, against, ordered, column, bisect)
        for case, column in zip(cases, columns, strict=True)
    ]


def _pair(case: Case, baseline: Target | None, target: Target) -> list[Target]:
    """Gives the two runs that stand for one release, which runs the second of two named calls.

    Without a baseline, the release is held against its own eager result, of the first call if there are two.
    """
    names = case.call_names(target.framework)
    if names and baseline == REFERENCE and REFERENCE.framework not in case.calls:
        baseline = None
    if baseline is None:
        baseline = replace(target.via("eager"), call="")
    if not baseline.call and (own := case.call_names(baseline.framework)):
        baseline = baseline.calling(own[0])
    return [baseline, target.calling(names[1]) if names and not target.call else target]


def sort_releases(releases: Sequence[str]) -> tuple[str, ...]:
    if not releases:
        raise InputError("give at least one")
    return tuple(sorted({parse_release(str(release).strip()) for release in releases}, key=Version))


def alike(first: Diagnosis, second: Diagnosis) -> bool:
    """Whether two releases behave the same. One that could not run is like no other."""
    a, b = first.runs[1], second.runs[1]
    if _skipped(first) or first.verdict != second.verdict:
        return False
    if (a.outcome.status, a.outcome.tensors.keys()) != (b.outcome.status, b.outcome.tensors.keys()):
        return False

    def same(name: Name) -> bool:
        x, y = a.outcome[name], b.outcome[name]
        verdicts = {run.tensors[name].verdict if name in run.tensors else "uncompared" for run in (a, b)}
        tolerance = Tolerance.of(x.dtype, first.case.rtol, first.case.atol)
        return x.dtype == y.dtype and (
            verdicts <= {"agree", "rounding", "equivalent"} or agree(x, y, tolerance)
        )

    return all(map(same, a.outcome.tensors))


def _skipped(diagnosis: Diagnosis) -> bool:
    return diagnosis.runs[1].outcome.status == "skipped"


def _bisect(releases: Sequence[str], run: Callable[[str], Diagnosis]) -> dict[str, Diagnosis]:
    done: dict[str, Diagnosis] = {}
    while True:
        live = [release for release in releases if release not in done or not _skipped(done[release])]
        known = [position for position, release in enumerate(live) if release in done]
        middles = [
            live[(low + high) // 2]
            for low, high in itertools.pairwise(known)
            if not alike(done[live[low]], done[live[high]])
        ]
        wanted = [release for release in (*live[:1], *live[-1:], *middles) if release not in done]
        if not wanted:
            return done
        done[wanted[0]] = run(wanted[0])
