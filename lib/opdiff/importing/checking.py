"""Whether a case gives the values that the script gave."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..backends import idioms
from ..core import dtypes
from ..core.case import Case
from ..core.errors import Unavailable
from ..core.outcome import Outcome
from ..core.target import Target
from ..execution import runner, scratch
from ..execution.copies import Copies
from ..worker.measure import Tolerance, agree
from ..worker.scripts.record import Failure
from . import trees
from .drafts import Output, expected
from .lineage import Lineage, operands, positions


class Checker:
    """Runs the drafts of one case, on copies of the user's files, and holds them against the script."""

    def __init__(self, lineage: Lineage, script: Path, timeout: float) -> None:
        self.origins = [Path.cwd(), script.absolute().parent]  # of the files that are copied
        self.lineage, self.timeout = lineage, timeout
        self.start()

    def start(self) -> None:
        """Forgets what the runs of another draft have shown."""
        self.is_exact = True  # every value has had the script's own bits
        self.has_written_files = False  # by a relative path
        self._has_copies = False
        self._folders: set[str] = set()  # the user's that it wrote into

    def require(
        self, case: Case, target: Target, outputs: Sequence[Output], failure: Failure | None = None
    ) -> Outcome:
        """Raises InputError unless the run gives the script's values, or fails as the script did."""
        wanted = [expected(self.lineage, each) for each in outputs]
        outcome, line = self.run(case, target), outputs[0].line
        if failure := failure or next((each for each in wanted if isinstance(each, Failure)), None):
            if not _fails_alike(outcome, failure):
                reason = f"it fails ({failure.message}), and on {target} the case {_ending(outcome)}"
                raise trees.refusal(failure.line, reason)
            return outcome
        apart = f"set apart from the script, on {target} its code"
        if not outcome.ok:
            raise trees.refusal(line, f"{apart} {_ending(outcome)}")
        if len(given := in_order(outcome)) != len(wanted):
            raise trees.refusal(line, f"{apart} gives other outputs")
        for y, output, array in zip(given, outputs, wanted, strict=True):
            assert isinstance(array, np.ndarray)
            if not self._is_as(y, array, case):
                raise self._drawing(output) or trees.refusal(output.line, f"{apart} gives other values")
        return outcome

    def run(self, case: Case, target: Target) -> Outcome:
        """Runs the case on copies of the user's files, as the script was run."""
        code = "\n".join([*case.setups.values(), *case.calls.values()])
        with scratch.folder() as root:
            folder = Copies(code, self.origins, root, self.lineage.size_limit).folder
            before = _times_of_change(root)
            outcome = runner.run(replace(case, working_folder=folder), target, self.timeout)
            changed = {path for path, _ in _times_of_change(root).items() ^ before.items()}
            holders = {x.parent for x in changed if x.parent in before and folder in x.parents[1:]}
        if outcome.status == "skipped":
            raise Unavailable(f"{target}: {outcome.detail}")
        self.has_written_files |= bool(changed)
        self._has_copies |= any(folder in path.parents for path in before)
        self._folders |= {str(path.relative_to(folder)) for path in holders}
        return outcome

    def in_a_folder_of_its_own(self, case: Case, targets: Sequence[Target], line: int) -> Case:
        """Has the setup move to a temporary folder, so that the case's files replace none of the user's."""
        lines = ["import os, tempfile", "os.chdir(tempfile.mkdtemp())"]
        lines += [f"os.makedirs({folder!r})" for folder in sorted(self._folders)]
        setups = {side: "\n".join([*lines, case.setups.get(side, "")]).strip() for side in case.calls}
        moved = replace(case, setups=setups)
        for target in targets if self._has_copies else ():
            if self.run(moved, target).status != self.run(case, target).status:
                raise trees.refusal(
                    line, "its results come from code that both reads your files and writes new ones"
                )
        return moved

    def _is_as(self, y: np.ndarray, wanted: np.ndarray, case: Case) -> bool:
        """Tiny values get an absolute allowance of their own size, which a stated one only tightens."""
        a, b = dtypes.widen(y), dtypes.widen(wanted)
        if y.dtype != wanted.dtype:
            return False
        rtol, atol = Tolerance.of(y.dtype)
        largest = float(np.abs(b[np.isfinite(b)]).max(initial=0)) if dtypes.is_inexact(y.dtype) else 0
        if not agree(
            a, b, Tolerance(rtol, min(atol, rtol * largest * 10, atol if case.atol is None else case.atol))
        ):
            return False
        self.is_exact &= np.array_equal(a, b, equal_nan=True)
        return True

    def _drawing(self, output: Output) -> Exception | None:
        calls = (self.lineage.calls[each] for each in positions(self.lineage.behind([output.use])))
        for call in calls:
            if call.draws and operands(call) and not idioms.DRAWS.fullmatch(call.name):
                advice = "call eval(), or build layers and noise beforehand"
                return trees.refusal(call.line, f"it draws random numbers as it computes; {advice}")
        return None


def in_order(outcome: Outcome) -> list[np.ndarray]:
    return [y for _, y in sorted(outcome.outputs.items(), key=lambda entry: entry[0].position)]


def _ending(outcome: Outcome) -> str:
    return "runs" if outcome.ok else f"fails: {outcome.detail}"


def _fails_alike(outcome: Outcome, failure: Failure) -> bool:
    if failure.is_a_crash:
        return outcome.status == "crash"
    return outcome.status in ("error", "unsupported") and outcome.exception == failure.exception


def _times_of_change(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}
