"""A pasted script as a case. docs/import.md tells what it takes, and how.

source → steps → running → trace → results and leaves → sides and inputs → drafts → checking
"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import arrays, defaults, files, progress, words
from ..core.case import Case
from ..core.errors import InputError, within
from ..core.target import Target
from ..execution import scratch
from ..execution.copies import FILE_LIMIT
from ..formats import casefile
from . import running, source
from .checking import Checker
from .separation import Separation
from .steps import Flattener
from .trace import ScriptLog


@dataclass(frozen=True)
class Imported:
    case: Case
    targets: list[str]  # that stand for the script's two sides
    notes: list[str]

    def command(self, path: Path) -> str:
        return shlex.join(["opdiff", "check", str(path), *(x for each in self.targets for x in ("-t", each))])

    def save(self, path: Path) -> None:
        casefile.write(self.case, path, [*self.notes, self.command(Path(path.name))])


def import_script(
    path: Path,
    builds: Sequence[Target] = (),
    timeout: float = defaults.SCRIPT_TIMEOUT,
    size_limit: int = arrays.SIZE_LIMIT,
) -> Imported:
    """Runs the script, on these builds or the default ones. Raises InputError if no case gives its values."""
    chosen = {each.framework: each for each in builds}
    if len(chosen) < len(builds) or any(each != each.via("eager").on("cpu") for each in builds):
        raise InputError("a script runs on one build of each framework: give no route and no device")
    with within(path), scratch.folder() as folder:
        script = source.read(files.read_text(path))
        steps = Flattener(script.body).steps
        wanted = [chosen.get(each, Target(each)) for each in script.frameworks]
        progress.say(f"Running {path}: its code runs with your rights")
        used, borrowed = running.in_one_process(wanted, timeout)
        answers, left_out = running.run(steps, path, used[-1], borrowed, folder, timeout, size_limit)
        uncopied = [_uncopied(left_out, size_limit)] if left_out else []
        checker = Checker(ScriptLog(steps, answers, folder, size_limit), path, timeout, size_limit)
        separation = Separation(checker, used, script.on_gpu)
        try:
            case, targets = separation.case_and_targets()
        except InputError as refusal:
            raise InputError(". ".join([str(refusal), *uncopied])) from None
        if checker.has_written_files:
            case = checker.in_a_folder_of_its_own(case, used)
            separation.notes.append("Its code writes files, so the case runs it in a temporary folder.")
    closeness = "bit for bit" if checker.is_exact else "within rounding"
    checked = f"Checked: the case's code gives the script's own values, {closeness}."
    notes = [checked, *separation.notes, *uncopied]
    if case.grad:
        notes.append("Its gradients are now taken with a random upstream gradient, in place of the script's.")
    if script.on_gpu:
        notes.append("The script names a GPU, and was run on the CPU. For a GPU, add :gpu to a target.")
    return Imported(replace(case, title=path.name), [*map(str, targets)], notes)


def _uncopied(paths: Sequence[Path], size_limit: int) -> str:
    return (
        f"The script ran without {words.listing(os.path.relpath(path) for path in paths)}: it works on "
        f"copies, and gets at most {FILE_LIMIT:,} readable files and {size_limit:,} bytes (--size-limit)."
    )
