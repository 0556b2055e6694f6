"""Whether a case gives the values that the script gave."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..backends import idioms
from ..core import dtypes, syntax
from ..core.case import Case
from ..core.errors import InputError, Unavailable
from ..core.outcome import Outcome
from ..core.target import Target
from ..execution import runner, scratch
from ..execution.copies import Copies
from ..worker.measure import Tolerance, agree
from . import trees
from .drafts import Draft
from .trace import Event, Part, Trace


class Checker:
    def __init__(self, trace: Trace, timeout: float, size_limit: int) -> None:
        self.trace, self.timeout, self.size_limit = trace, timeout, size_limit
        self.has_written_files = False  # some case has, by a relative path
        self._folders: set[str] = set()  # the user's that it wrote into
        self.is_exact = True  # so far, every value has had the script's own bits

    def require(self, draft: Draft, targets: Sequence[Target], failure: Event | None = None) -> None:
        """Each side, on any of its targets. `failure` is a backward pass that the case must fail at too."""
        for side, results in draft.results.items():
            own = [each for each in targets if each.framework == side]
            failed = failure if failure and side in failure.frameworks(failure.expression) else None
            complaints = [self.complaint(draft.case, own[0], results, failed)]
            if complaints[0] and all(self.complaint(draft.case, each, results, failed) for each in own[1:]):
                raise self._refusal(*complaints[0], draft.events[side])

    def complaint(
        self, case: Case, target: Target, results: Sequence[Part], failure: Event | None = None
    ) -> tuple[Event, str] | None:
        outcome = self._run(case, target)
        if outcome.status == "skipped":
            raise Unavailable(f"{target}: {outcome.detail}")
        if failure := failure or next((x.event for x in results if x.has_failed), None):
            is_alike = not outcome.ok and (outcome.status == "crash") == failure.failure.startswith("crash")
            is_alike = is_alike and (outcome.status == "crash" or outcome.detail[:15] == failure.failure[:15])
            ending = outcome.detail or "runs"
            return (
                None
                if is_alike
                else (failure, f"it fails ({failure.failure}), and the case does not in that way: {ending}")
            )
        if not outcome.ok:
            return results[
                0
            ].event, f"set apart from the script, its code fails on {target}: {outcome.detail}"
        expected = [(part, array) for part in results for array in self._arrays(part)]
        outputs = [y for _, y in sorted(outcome.outputs.items(), key=lambda entry: entry[0].position)]
        if len(outputs) != len(expected):
            return results[0].event, f"set apart from the script, its code gives other outputs on {target}"
        for y, (part, due) in zip(outputs, expected, strict=True):
            a, b = dtypes.widen(y), dtypes.widen(due)
            if not agree(a, b.astype(a.dtype), Tolerance.of(y.dtype)):
                return part.event, f"set apart from the script, its code gives other values on {target}"
            self.is_exact &= np.array_equal(a, b, equal_nan=True)
        return None

    def in_a_folder_of_its_own(self, case: Case, builds: Sequence[Target]) -> Case:
        """A case runs in the user's folder, where the script's files would take the place of the user's."""
        lines = ["import os, tempfile", "os.chdir(tempfile.mkdtemp())"]
        lines += [f"os.makedirs({folder!r})" for folder in sorted(self._folders)]
        setups = {side: "\n".join([*lines, case.setups.get(side, "")]).strip() for side in case.calls}
        moved = replace(case, setups=setups)
        for build in builds:
            if self._run(moved, build).status != self._run(case, build).status:
                raise InputError("its results come from code that both reads your files and writes new ones")
        return moved

    def _run(self, case: Case, target: Target) -> Outcome:
        """On copies of the user's files, as the script ran."""
        code = "\n".join([*case.setups.values(), *case.calls.values()])
        with scratch.folder() as root:
            folder = Copies(code, [Path.cwd()], root, self.size_limit).folder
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

    def _refusal(self, event: Event, complaint: str, kept: set[Event]) -> Exception:
        drawing = (x for x in kept if x.draws and any(each.has_tensors for each in x.probes.values()))
        running = [
            x for x in drawing if not any(idioms.DRAWS.fullmatch(trees.called(node)) for node in x.probes)
        ]
        if running and "other values" in complaint:
            reason = (
                "it draws random numbers as it computes; call eval(), or build layers and noise beforehand"
            )
            return trees.refusal(min(each.line for each in running), reason)
        return trees.refusal(event.line, complaint)


def _times_of_change(folder: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def _number(literal: str) -> complex:
    return (
        float(literal)
        if literal.lstrip("-") in ("nan", "inf")
        else complex(literal)
        if "j" in literal
        else syntax.literal(literal)
    )
