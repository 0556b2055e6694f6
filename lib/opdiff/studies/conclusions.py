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
from ..render.blocks import Block
from ..result import Result, Shrunk
from . import any_case, by_hand
from .common import is_close, off_eager

_SMALL = 100  # elements of input; a larger case is shrunk before it becomes a script
_SHRINKING_SECONDS = 10


def settle(
    study: Study, finding: Finding, result: Result, others: Sequence[Run], rule: str = ""
) -> list[Finding | Block | Shrunk]:
    """Completes the finding, and gives what follows its script: a finding and a script for `others`.

    `others` are the runs that differ for a cause which the claim does not name. `rule` is the operator's
    rule that the claim is about, and the finding says so if the case cannot show that.
    """
    if rule:
        cannot_tell(finding, by_hand.doubt(result.case, rule))
    suggest_upgrade(finding, result.on("paddle"))
    if not others:
        return []
    names = words.listing(run.name for run in others)
    if (
        rule
        and not by_hand.doubt(result.case, rule)
        and (unknown := [x.name for x in others if x.unexplained])
    ):
        cannot_tell(finding, f"No known variant of the operator reproduces {words.listing(unknown)}.")
    claim = f"{result.case.title or 'The experiment'}: another difference, in {names}"
    other = any_case.finding(study, f"{finding.id}-other", claim, narrowed(result, others), others)
    if set(others) <= set(result.blamed("export")):  # how they stand to the baseline is beside the point
        other.figure = off_eager(result, others)
        other.summary = " ".join(wording.blame(narrowed(result, others).at_fault))
    if finding.status != "reproduced":
        finding.summary += f" There is another difference, in {names}, which has a finding of its own."
    return [other, _script(study, result, others)]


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
    return next((_script(study, result, seen) for result, seen in examples if seen), None)


def _script(study: Study, result: Result, seen: Sequence[Run]) -> Block | Shrunk:
    if sum(x.size for x in result.case.inputs.values()) > _SMALL:
        return api.shrink(narrowed(result, seen[-1:]), budget=_SHRINKING_SECONDS, timeout=study.timeout)
    snippet = study.snippet(result.case, seen)
    assert snippet
    return snippet
