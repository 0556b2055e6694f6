"""Whether a case gives the values that the script gave."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..backends import idioms
from ..core import dtypes, syntax
from ..core.case import Case, call_key, framework_of
from ..core.errors import InputError, Unavailable
from ..core.outcome import Outcome
from ..core.target import Target
from ..execution import runner, scratch
from ..execution.copies import Copies
from ..worker.measure import Tolerance, agree
from . import trees
from .drafts import CaseDraft
from .trace import CRASH, Event, Part, ScriptLog


class Complaint(NamedTuple):
    """A way in which a case departs from its script, at one step."""

    event: Event
    kind: Literal["other_ending", "fails", "other_outputs", "other_values"]
    outcome: Outcome

    def words(self) -> str:
        if self.kind == "other_ending":
            ending = self.outcome.detail or "runs"
            return f"it fails ({self.event.failure}), and the case does not in that way: {ending}"
        target = self.outcome.target
        if self.kind == "fails":
            return f"set apart from the script, its code fails on {target}: {self.outcome.detail}"
        what = "outputs" if self.kind == "other_outputs" else "values"
        return f"set apart from the script, its code gives other {what} on {target}"


class Checker:
    """Runs drafts of a case, on copies of the user's files, and holds them against the script."""

    def __init__(self, trace: ScriptLog, script: Path, timeout: float, size_limit: int) -> None:
        self.origins = [Path.cwd(), script.absolute().parent]  # of the files that are copied
        self.trace, self.timeout, self.size_limit = trace, timeout, size_limit
        self.has_written_files = False  # some case has, by a relative path
        self._folders: set[str] = set()  # the user's that it wrote into
        self.is_exact = True  # so far, every value has had the script's own bits

    def require(self, draft: CaseDraft, targets: Sequence[Target], failure: Event | None = None) -> None:
        """Raises InputError unless each side gives the script's values on one of its targets.

        `failure` is a backward pass of the script that the case must fail at too.
        """
        for side, results in draft.results.items():
            first, *others = [each for each in targets if call_key(each) == side]
            is_own = failure and framework_of(side) in failure.frameworks(failure.expression)
            failed = failure if is_own else None
            complaint = self.complaint(draft.case, first, results, failed)
            if complaint and all(self.complaint(draft.case, each, results, failed) for each in others):
                raise self._refusal(complaint, draft.events[side])

    def complaint(
        self, case: Case, target: Target, results: Sequence[Part], failure: Event | None = None
    ) -> Complaint | None:
        outcome = self._run(case, target)
        if outcome.status == "skipped":
            raise Unavailable(f"{target}: {outcome.detail}")
        if failure := failure or next((x.event for x in results if x.has_failed), None):
            return None if _fails_alike(outcome, failure) else Complaint(failure, "other_ending", outcome)
        if not outcome.ok:
            return Complaint(results[0].event, "fails", outcome)
        wanted = [(part, array) for part in results for array in self._arrays(part)]
        outputs = [y for _, y in sorted(outcome.outputs.items(), key=lambda entry: entry[0].position)]
        if len(outputs) != len(wanted):
            return Complaint(results[0].event, "other_outputs", outcome)
        for y, (part, expected) in zip(outputs, wanted, strict=True):
            a, b = dtypes.widen(y), dtypes.widen(expected)
            if not agree(a, b.astype(a.dtype), Tolerance.of(y.dtype)):
                return Complaint(part.event, "other_values", outcome)
            self.is_exact &= np.array_equal(a, b, equal_nan=True)
        return None

    def in_a_folder_of_its_own(self, case: Case, builds: Sequence[Target]) -> Case:
        """Has the setup move to a temporary folder, so that the case's files replace none of the user's."""
        lines = ["import os, tempfile", "os.chdir(tempfile.mkdtemp())"]
        lines += [f"os.makedirs({folder!r})" for folder in sorted(self._folders)]
        setups = {side: "\n".join([*lines, case.setups.get(side, "")]).strip() for side in case.calls}
        moved = replace(case, setups=setups)
        for build in case.runs_on(builds):
            if self._run(moved, build).status != self._run(case, build).status:
                raise InputError("its results come from code that both reads your files and writes new ones")
        return moved

    def _run(self, case: Case, target: Target) -> Outcome:
        """Runs the case on copies of the user's files, as the script was run."""
        code = "\n".join([*case.setups.values(), *case.calls.values()])
        with scratch.folder() as root:
            folder = Copies(code, self.origins, root, self.size_limit).folder
            before = _times_of_change(root)
            outcome = runner.run(replace(case, working_folder=folder), target, self.timeout)
            changed = {path for path, _ in _times_of_change(root).items() ^ before.items()}
            holders = {
                path.parent for path in changed if path.parent in before and folder in path.parents[1:]
            }
        self.has_written_files |= bool(changed)
        self._folders |= {str(path.relative_to(folder)) for path in holders}
        return outcome

    def _arrays(self, part: Part) -> list[np.ndarray]:
        values = [each for each in part.value.within() if each.digest or each.is_number]
        return [self.trace.array(x) if x.digest else np.asarray(_number(x.literal)) for x in values]

    def _refusal(self, complaint: Complaint, kept: set[Event]) -> Exception:
        drawing = (x for x in kept if x.draws and any(each.has_tensors for each in x.probes.values()))
        running = [
            x for x in drawing if not any(idioms.DRAWS.fullmatch(trees.called(node)) for node in x.probes)
        ]
        if running and complaint.kind == "other_values":
            reason = (
                "it draws random numbers as it computes; call eval(), or build layers and noise beforehand"
            )
            return trees.refusal(min(each.line for each in running), reason)
        return trees.refusal(complaint.event.line, complaint.words())


def _fails_alike(outcome: Outcome, event: Event) -> bool:
    if event.exception == CRASH:
        return outcome.status == "crash"
    return not outcome.ok and outcome.status != "crash" and outcome.exception == event.exception


def _times_of_change(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def _number(literal: str) -> complex:
    if literal.lstrip("-") in ("nan", "inf"):
        return float(literal)
    return complex(literal) if "j" in literal else syntax.literal(literal)
