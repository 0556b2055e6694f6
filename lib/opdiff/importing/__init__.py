"""A pasted script as cases. docs/import.md tells what it takes, and how.

source, rewriting, running  the script runs once, and leaves a trace of its own calls
lineage, routes, results    what it compared or printed, by which ways, and how that came out
sides, inputs, statements,
layout, drafts              the calls behind each result, as a case
gradients, outcomes,
checking, attempts          the plainest case that tells what the script told
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..analysis.facts.base import Fact
from ..core import arrays, defaults, files, output, progress
from ..core.case import Case
from ..core.errors import InputError, within
from ..core.target import Target
from ..execution import scratch
from ..formats import casefile
from . import endings, gradients, notes, running, source
from .attempts import Attempts, CheckedCase
from .checking import Checker
from .lineage import Lineage
from .results import Finder
from .rewriting import RewrittenScript
from .routes import Routes

CASE_LIMIT = 12


@dataclass(frozen=True)
class Imported:
    case: Case
    targets: list[str]  # that stand for the script's sides
    facts: Sequence[Fact]
    others: Sequence["Imported"] = ()  # the cases of its other comparisons

    @property
    def notes(self) -> list[str]:
        return [each.words() for each in self.facts]

    def command(self, path: Path) -> str:
        """The command to run next. With one target there is nothing to compare but its releases."""
        if len(self.targets) == 1:
            choice = ["--of", self.case.frameworks[0], "--against", self.targets[0]]
            return shlex.join(["opdiff", "history", str(path), *choice])
        return shlex.join(["opdiff", "check", str(path), *(x for each in self.targets for x in ("-t", each))])

    def save(self, path: Path) -> dict[Path, "Imported"]:
        """Writes the case, and the others as STEM-2.toml and so on. Gives each by its file."""
        written = {path: self}
        written |= {path.with_stem(f"{path.stem}-{n}"): each for n, each in enumerate(self.others, 2)}
        with output.together(path.parent, [path.name]) as draft_of:
            for file, each in written.items():
                comments = [*each.notes, each.command(Path(file.name))]
                casefile.write_drafts(each.case, draft_of, file.name, f"{file.stem}.", comments)
        return written


def import_script(
    path: Path,
    builds: Sequence[Target] = (),
    timeout: float = defaults.SCRIPT_TIMEOUT,
    size_limit: int = arrays.SIZE_LIMIT,
) -> Imported:
    """Runs the script, on these builds or the default ones. Gives first a case whose sides differ, if any do.

    Raises InputError if no case tells what the script told.
    """
    chosen = {each.framework: each for each in builds}
    if len(chosen) < len(builds) or any(each != each.via("eager").on("cpu") for each in builds):
        raise InputError("a script runs on one build of each framework: give no route and no device")
    with within(path), scratch.folder() as folder:
        script = source.read(files.read_text(path))
        program = RewrittenScript.of(script.body)
        progress.say(f"Running {path}: its code runs with your rights")
        used = running.in_one_process([chosen.get(each, Target(each)) for each in script.frameworks])
        run = running.run(program, path, used, folder, timeout, size_limit)
        uncopied = [notes.NotCopied(tuple(map(os.path.relpath, run.left_out)), size_limit)] * bool(
            run.left_out
        )
        lineage = Lineage(run.trace, run.store, size_limit)
        versions = {each.framework: running.about(each).version for each in used}
        finder = Finder(lineage, Routes(lineage, program.definitions, versions), script.frameworks)
        try:
            checker = Checker(lineage, path, timeout)
            cases, remarks = _cases(program, finder, checker, {x.framework: x for x in used}, script.on_gpu)
        except InputError as refusal:
            raise InputError(". ".join([str(refusal), *(each.words() for each in uncopied)])) from None
    remarks += [notes.NamesAGpu()] * script.on_gpu + uncopied
    first, *others = (
        Imported(replace(each.case, title=_title(path, each)), [*map(str, each.targets)], each.notes)
        for each in cases
    )
    return replace(first, facts=[*first.facts, *remarks], others=others)


def _title(path: Path, made: CheckedCase) -> str:
    turns = (
        f", line {x.line}, comparison {x.number}" for x in made.notes if isinstance(x, notes.OneOfSeveral)
    )
    return path.name + "".join(turns)


def _numbered(attempt: Attempts, attempts: Sequence[Attempts]) -> CheckedCase:
    """Makes a case, and tells it from the others of its line, such as the other passes of a loop."""
    made, line = attempt.case(), attempt.comparison.line
    alike = [each for each in attempts if each.comparison.line == line]
    if len(alike) == 1:
        return made
    alike.sort(key=lambda each: max(x.use.at for side in each.comparison.sides for x in side))
    turn = notes.OneOfSeveral(line, alike.index(attempt) + 1, len(alike))
    return replace(made, notes=[made.notes[0], turn, *made.notes[1:]])


def _cases(
    program: RewrittenScript, finder: Finder, checker: Checker, builds: Mapping[str, Target], on_gpu: bool
) -> tuple[list[CheckedCase], list[notes.Note]]:
    comparisons = gradients.grouped(finder, finder.comparisons())
    remarks = endings.require_sound(program, finder, comparisons)
    attempts = [Attempts(finder, checker, builds, each, on_gpu) for each in comparisons]
    attempts.sort(key=lambda each: (not each.outcome.differs, each.comparison.holds is not False))
    cases: list[CheckedCase] = []
    refusals: list[InputError] = []
    for each in attempts[:CASE_LIMIT]:
        if refusals and not cases and not each.outcome.differs and attempts[0].outcome.differs:
            break  # cases for only the controls would tell another story
        try:
            cases.append(_numbered(each, attempts))
        except InputError as refusal:
            refusals.append(refusal)
    if not cases:
        raise refusals[0]
    remarks += [notes.NoCaseFor(each) for each in dict.fromkeys(map(str, refusals))]
    is_told = any(each.outcome.differs or each.comparison.holds is False for each in attempts)
    remarks += [] if is_told else map(notes.AssertsOtherwise, dict.fromkeys(finder.lineage.trace.denials))
    if not is_told and (lines := finder.plain_number_lines()):
        remarks.append(notes.PlainNumbersLeftOut(tuple(lines)))
    if left := attempts[CASE_LIMIT:]:
        remarks.append(notes.TooManyComparisons(len(left), sum(each.outcome.differs for each in left)))
    return cases, remarks
