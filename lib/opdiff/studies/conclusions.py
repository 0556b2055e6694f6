"""What ends a section of an investigation, whatever its reader has made of the experiment.

A claim names one cause. An edited experiment may be unable to show that cause, or may show another.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import api, backends
from ..analysis import wording
from ..analysis.diagnosis import Run
from ..core import words
from ..core.case import Case
from ..core.tensors import OUT
from ..notebook import Study
from ..notebook.finding import Finding
from ..operators import behaviours
from ..render.blocks import Block
from ..result import Result, Shrunk
from . import any_case, by_hand
from .common import eager_twin, is_close, off_eager

_SMALL = 100  # elements of input; a larger case is shrunk before it becomes a script
_SHRINKING_SECONDS = 10


def settle(
    study: Study, finding: Finding, result: Result, others: Sequence[Run], rule: str = ""
) -> list[Finding | Block | Shrunk]:
    """Completes the finding, and gives what follows its script: a finding and a script for `others`.

    `others` are the runs that differ for a cause which the claim does not name. `rule` is the operator's
    rule that the claim is about, and the finding says so if the case cannot show that.
    """
    doubt = by_hand.doubt(result.case, rule) if rule else ""
    cannot_tell(finding, doubt)
    suggest_upgrade(finding, result.on("paddle"))
    if not others:
        return []
    if rule and not doubt and (unknown := [run.name for run in others if run.unexplained]):
        cannot_tell(finding, f"No known variant of the operator reproduces {words.listing(unknown)}.")
    names = words.listing(run.name for run in others)
    if finding.status == "not_run" and set(others) & set(result.failed):
        finding.summary = f"The call fails in {names} before it can tell. That has a finding of its own."
    elif finding.status != "reproduced":
        finding.summary += f" There is another difference, in {names}, which has a finding of its own."
    smallest = api.shrink(narrowed(result, others), budget=_SHRINKING_SECONDS, timeout=study.timeout)
    return [_another(study, f"{finding.id}-other", result, others), smallest]


def _another(study: Study, id: str, result: Result, others: Sequence[Run]) -> Finding:
    names, routes = words.listing(run.name for run in others), leaving_eager(result)
    claim = f"{result.case.title or 'The experiment'}: another difference, in {names}"
    found = any_case.finding(study, id, claim, narrowed(result, others), others)
    alike: dict[str, list[str]] = {}
    for run in others:
        alike.setdefault(_departure(result, run, run in routes), []).append(run.name)
    reasons = wording.blame(
        [x for x in narrowed(result, others).at_fault if x.kind not in ("export", "crash")]
    )
    found.summary = " ".join([*(f"{words.listing(each)}: {said}." for said, each in alike.items()), *reasons])
    if set(others) <= set(routes):
        blame_routes(found, others)
        found.figure, found.fix = off_eager(result, others), without_onednn(result, others) or found.fix
    return found


def _departure(result: Result, run: Run, leaves_eager: bool) -> str:
    """How a run differs, with the variant of the operator that accounts for it if one does."""
    if not run.outcome.ok:
        return run.outcome.detail.rstrip(".") + (", where eager mode runs" if leaves_eager else "")
    against = eager_twin(result, run) if leaves_eager else result.baseline
    if leaves_eager:
        said = f"{off_eager(result, [run])}, against its eager result"
    else:
        parts = (
            f"{name} ({each.verdict}), {wording.judgement(each)}"
            for name, each in run.tensors.items()
            if each.diverges
        )
        said = "; ".join(parts) or "it is at fault"
    rules = run.explained_by if against.unexplained else run.rules_unlike(against)
    cause = behaviours.of_all(rules)
    return f"{said}. It {cause}" if rules and cause not in said else said


def blame_routes(finding: Finding, runs: Sequence[Run], excused: Sequence[Run] = ()) -> None:
    """Says whose it is that these routes leave their eager result, where that is the framework's own affair.

    A route that follows a known variant of the operator is no more wrong than eager mode is. Nor is one
    that the notebook has `excused`.
    """
    routes = [backends.route_of(run.outcome.target) for run in runs]
    framework = backends.framework(runs[0].outcome.target.framework).title
    if all(run.verdict == "error" for run in runs) and not any(route.project for route in routes):
        titles = words.listing(route.title.replace("`", "") or framework for route in routes)
        finding.blame = f"{titles}, in {words.listing(run.outcome.version for run in runs)}"
    elif finding.at_fault and all(
        run in excused or (run.explained_by and not run.unexplained) for run in runs
    ):
        finding.blame = f"{framework}, since its routes disagree. Neither is shown to be wrong"
    else:
        return
    finding.whose, finding.project = "framework", framework
    finding.fix = "" if finding.live is False else f"Report it to {framework}, with its script."


def without_onednn(result: Result, runs: Sequence[Run]) -> str:
    """The fix for these predictors, if each gives its build's eager result once oneDNN is off."""
    sound = [run for run in result.on("paddle", "predictor-plain") if run.outcome.ok]
    builds = {run.outcome.target.via("predictor") for run in sound if run not in leaving_eager(result)}
    if all(run.outcome.target in builds for run in runs):
        return "Switch oneDNN off, with config.disable_mkldnn()."
    return ""


def headline(study: Study, subject: str) -> str:
    """The title of an investigation's report, which counts what it reproduced."""
    seen = [each for each in study.findings.values() if each.status == "reproduced"]
    live = [each for each in seen if each.live and each.basis == "measured" and each.whose != "nobody"]
    if not seen:
        return f"{subject}: nothing was reproduced"
    still = f", {len(live)} still in release {words.listing(each.release for each in live)}" if live else ""
    return f"{subject}: {words.count(len(seen), 'finding')}{still}"


def suggest_upgrade(finding: Finding, seen: Sequence[Run]) -> None:
    """Makes the newest release of these runs' framework the fix, if that was run and is clear."""
    concerned = [run for run in seen if run.name in finding.at_fault] or seen
    titles = {backends.framework(run.outcome.target.framework).title for run in concerned}
    if finding.status == "reproduced" and finding.live is False and len(titles) == 1 and not finding.fix:
        finding.fix = f"Use {titles.pop()} {finding.release}, which does not show it."


def cannot_tell(finding: Finding, why: str) -> None:
    """An experiment that could not have shown the claim clears no release. `why` is empty if it could."""
    if why and finding.status == "not_reproduced":
        finding.denial = f"These inputs can't tell: “{finding.claim}”"
        finding.summary += f" {why}"
        finding.live, finding.release, finding.untried = None, "", ""


def differing(result: Result, but: Sequence[Run] = ()) -> list[Run]:
    """The runs that diverge, fail or are at fault."""
    return [run for run in any_case.suspects(result) if run not in but]


def leaving_eager(result: Result, but: Sequence[Run] = ()) -> list[Run]:
    """The routes that give another result than their own build does eagerly, or that fail where it runs.

    Nobody need be at fault for that.
    """
    eager = {run.outcome.target: run for run in result.runs if run.outcome.ok}

    def leaves(run: Run) -> bool:
        twin = eager.get(run.outcome.target.via("eager"))
        if run in result.blamed("export") or (twin and run in result.failed):
            return True
        if not twin or not (run.diverges or twin.diverges):
            return False
        shared = run.outcome.tensors.keys() & twin.outcome.tensors.keys()
        return not all(is_close(twin[name], run[name], result.case) for name in shared)

    return [run for run in result.runs if run not in but and leaves(run)]


def gives(study: Study, case: Case, runs: Sequence[Run], expected: np.ndarray) -> bool:
    """Tests a fix: whether this case gives the expected output on the target of each of these runs."""
    outcomes = [study.run(case, run.outcome.target) for run in runs]
    return all(each.ok and is_close(each[OUT], expected) for each in outcomes)


def narrowed(result: Result, runs: Sequence[Run]) -> Result:
    """The result of the baseline and these runs alone."""
    faults = tuple(fault for fault in result.at_fault if fault.target in [run.name for run in runs])
    return replace(result, runs=tuple(dict.fromkeys([result.baseline, *runs])), at_fault=faults)


def script(study: Study, *examples: tuple[Result, Sequence[Run]]) -> Block | Shrunk | None:
    """Plain code for the first of these results in which some runs show the claim."""
    for result, seen in examples:
        if seen and sum(x.size for x in result.case.inputs.values()) <= _SMALL:
            return study.snippet(result.case, seen)
        if seen:
            return api.shrink(narrowed(result, seen[-1:]), budget=_SHRINKING_SECONDS, timeout=study.timeout)
    return None
