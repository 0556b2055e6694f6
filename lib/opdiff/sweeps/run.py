"""A sweep from start to end: screen, group, then shrink each group and write its reproduction."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import operators
from ..backends.context import release_numbers
from ..backends.targets import parse_compared
from ..core import output, progress, words
from ..core.defaults import CASES_PER_LINE, CASES_PER_OPERATOR, CASES_PER_SAMPLED, SWEEP_BUDGET
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from ..formats import encoding
from ..render.blocks import Block
from . import (
    bugs,
    causes,
    changes,
    coverage,
    executors,
    grammar,
    journal,
    opinfo,
    reproductions,
    scripts,
    search,
    tasks,
    views,
)
from .divergences import FAULTS, KINDS, Tally
from .grouping import Cluster
from .reproductions import Written
from .search import Screening
from .subjects import SkippedLine, SweepSubject, read_configs
from .summary import ExampleTranslation, Group, Summary
from .tasks import CaseRecord, Options

if TYPE_CHECKING:
    from ..render.style import Picture

_SUMMARY = "sweep.json"
_MARKS = {_SUMMARY: re.compile(rb'"skipped_targets"')}
SIZE_LIMIT = 2**26
# Raise it when a case that diverges may get another verdict, kind or cause, or its record another form.
RULES_OF_BLAME = 4


class Sweep(Summary):
    """What a sweep found. It shows as a table of its groups."""

    def heatmap(self) -> "Picture":
        """Operators against targets or, where there are many, families against what came of them."""
        return coverage.heatmap(self)

    def reproductions(self) -> list[Block]:
        """Each row's script, with what it printed."""
        return scripts.of(self, bugs.rows(self.shown))

    def coverage(self) -> Block:
        """What came of each operator's cases."""
        return coverage.of_operators(self)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"rows": bugs.to_json(self.groups, self.shown)}

    def _repr_html_(self) -> str:
        return "".join(block._repr_html_() for block in views.of_summary(self))

    def __repr__(self) -> str:
        return views.as_text(views.of_summary(self))


def sweep(
    targets: Sequence[str | Target],
    out: str | os.PathLike[str],
    ops: Sequence[str] = (),
    *,
    configs: str | os.PathLike[str] | None = None,
    cases: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    gradcheck: bool = True,
    shrink: bool | None = None,
    since: str | os.PathLike[str] | None = None,
    budget: float = SWEEP_BUDGET,
    timeout: float = runner.TIMEOUT,
    size_limit: int = SIZE_LIMIT,
) -> Sweep:
    """Hold each target against the first on hard inputs. Called again on the same folder, it resumes."""
    parsed = parse_compared(targets)
    _require_options(cases, seed, jobs, scheduler, budget)
    runner.require_timeout(timeout)
    folder = Path(out)
    output.require_free(folder, _MARKS, _MARKS)
    paddle_alone = sum(target.framework == grammar.FRAMEWORK for target in parsed) > 1
    earlier = changes.read(Path(since)) if since else None
    ops = [ops] if isinstance(ops, str) else ops
    declared, skipped_lines = _subjects(ops, configs, size_limit, paddle_alone)
    chosen = opinfo.choose([name for name in ops if opinfo.is_named(name)])
    options = Options(tuple(parsed), seed, gradcheck, timeout)

    default_cases = sum(CASES_PER_LINE if subject.line else CASES_PER_OPERATOR for subject in declared)
    jobs = jobs or executors.default_jobs(parsed, cases or default_cases + CASES_PER_SAMPLED * len(chosen))

    with executors.started(jobs, scheduler) as executor, journal.opened(folder) as held:
        if configs and (begun := held.recall("config lines")) not in (None, _lines(declared)):
            released = _subjects(ops, configs, size_limit, paddle_alone, as_released=True)
            if begun == _lines(released[0]):
                (declared, skipped_lines), default_cases = released, CASES_PER_LINE * len(released[0])
        held.require_same(_plan(options, declared, chosen))
        options, versions, skipped = _runnable(options, executor)
        held.require_same(
            {"versions": [[target.framework, versions[str(target)]] for target in options.targets]}
        )
        held.forget_verdicts_before(RULES_OF_BLAME)
        sampled = (
            opinfo.plan(chosen, _oldest_paddle(options, versions)) if chosen else opinfo.SamplePlan([], {})
        )
        held.require_same({"samples": sampled.fingerprint} if chosen else {})
        subjects: list[SweepSubject | opinfo.Sampled] = [*declared, *sampled.subjects]
        default_cases += CASES_PER_SAMPLED * len(sampled.subjects)
        total = (cases or default_cases) if subjects and len(options.targets) > 1 else 0
        run = Screening(options, subjects, total, held, executor)
        run.screen(progress.counter("Screened", total, "cases"))
        clusters = run.group(
            lambda count: progress.say(f"Finding the cause of {words.count(count, 'divergence')}")
        )
        groups = [_group(run, cluster, earlier) for cluster in clusters]
        wanted = [_is_shrunk(group, shrink) for group in groups]
        written = reproductions.write_all(run, clusters, wanted, budget)
        groups = [_reproduced(*each) for each in zip(groups, written, strict=True)]
        result = Sweep(
            *(folder, seed, total, versions, skipped, tally := _tally(run)),
            groups=tuple(sorted(groups, key=lambda group: KINDS.index(group.kind))),
            skipped_lines=skipped_lines,
            unreached=max(0, len(subjects) - total),
            families={name: each.family for name, each in chosen.items()},
            left_out=sampled.left_out,
            converter=sampled.converter,
            since=str(since or ""),
            vanished=earlier.vanished(groups, tally) if earlier else (),
        )
        output.write_texts(folder, {_SUMMARY: json.dumps(result.to_json(), indent=2) + "\n"}, _MARKS)
    return result


def _require_options(
    cases: int | None, seed: int, jobs: int | None, scheduler: str | None, budget: float
) -> None:
    for name, value, least in (
        ("cases", 1 if cases is None else cases, 1),
        ("seed", seed, 0),
        ("jobs", 1 if jobs is None else jobs, 1),
    ):
        if type(value) is not int or not least <= value < 2**63:
            raise InputError(f"{name}: expected a whole number of {least} or more, and got {value!r}")
    if type(budget) not in (int, float) or not budget >= 0:
        raise InputError(f"budget: expected a number of seconds, and got {budget!r}")
    if scheduler and jobs and jobs > 1:
        raise InputError("give either jobs or a scheduler: a cluster has its own workers")


def _subjects(
    ops: Sequence[str],
    configs: str | os.PathLike[str] | None,
    size_limit: int,
    paddle_alone: bool,
    as_released: bool = False,
) -> tuple[list[SweepSubject], tuple[SkippedLine, ...]]:
    """Gives what cases are drawn from, and the lines that cannot run. `ops` chooses among a file's lines."""
    chosen = {operators.find(name).name for name in ops if not opinfo.is_named(name)}
    if configs is None:
        return [SweepSubject(name) for name in sorted(chosen if ops else operators.catalogue())], ()
    if named := next(filter(opinfo.is_named, ops), None):
        raise InputError(f"{named}: PyTorch's names take their samples from OpInfo, so leave out --configs")
    lines = list(read_configs(Path(configs), size_limit, paddle_alone, as_released))
    skipped = tuple(line for line in lines if isinstance(line, SkippedLine))
    if all(isinstance(line, SkippedLine) and line.kind == "malformed" for line in lines):
        first = f" (line {skipped[0].line}: {skipped[0].reason})" if skipped else ""
        raise InputError(f"{configs}: holds no config line{first}")
    subjects = dict.fromkeys(line for line in lines if isinstance(line, SweepSubject))
    return [subject for subject in subjects if not chosen or subject.op in chosen], skipped


def _plan(options: Options, subjects: Sequence[SweepSubject], named: Iterable[str]) -> dict[str, Any]:
    """All that decides which cases are drawn, and what is made of them."""
    return {
        "seed": options.seed,
        "targets": [str(replace(target, typed="")) for target in options.targets],
        "operators": [*(subject.op for subject in subjects if not subject.line), *named],
        "config lines": _lines(subjects),
        "gradcheck setting": options.gradcheck,
        "generators": search.fingerprint(subjects),
    }


def _lines(subjects: Sequence[SweepSubject]) -> str:
    lines = (subject for subject in subjects if subject.line)
    return search.digest(f"{each.op} {each.line}{' in both' if each.has_form else ''}" for each in lines)


def _runnable(
    options: Options, executor: executors.InProcess
) -> tuple[Options, dict[str, str | None], dict[str, str]]:
    """The targets that can run, their versions, and why the others cannot."""
    probed = dict(executor.map(tasks.probe, options, dict.fromkeys(options.targets)))
    versions, skipped = {}, {}
    for target in options.targets:
        outcome = probed[target]
        if outcome and outcome.status not in ("skipped", "unsupported"):
            versions[str(target)] = outcome.version
        else:
            skipped[str(target)] = outcome.detail if outcome else "its worker was lost"
    return (
        options._replace(targets=tuple(each for each in options.targets if str(each) in versions)),
        versions,
        skipped,
    )


def _oldest_paddle(options: Options, versions: dict[str, str | None]) -> str | None:
    """Gives the release to convert for. Newer releases of Paddle still take the older spelling."""
    found = (versions[str(each)] for each in options.targets if each.framework == grammar.FRAMEWORK)
    return min(filter(None, found), key=release_numbers, default=None)


def _tally(run: Screening) -> dict[tuple[str, str], Counter[Tally]]:
    cells: dict[tuple[str, str], Counter[Tally]] = defaultdict(Counter)
    for (op, target, status), count in sorted(run.journal.tally(run.cases).items()):
        cells[op, str(run.options.targets[target])][status] += count
    return dict(cells)


def _group(run: Screening, cluster: Cluster, earlier: changes.Earlier | None) -> Group:
    needed, record = cluster.cause
    divergence = record.divergence
    assert divergence
    names = Counter[str]()
    for position, count in sorted(cluster.by_target.items()):
        names[str(run.options.targets[position])] += count
    cause, baseline = causes.of(record.op, divergence, needed), str(run.options.targets[record.baseline])
    links = tuple(
        link for each in causes.conventions(record.op, divergence, cause.rules) for link in each.links
    )
    suspects = {"": (), "target": (*names,), "baseline": (baseline,), "both": (baseline, *names)}
    group = Group(
        record.op,
        divergence.verdict,
        divergence.kind,
        divergence.tensor,
        cause,
        cluster.cases,
        dict(names),
        links=tuple(dict.fromkeys(links)),
        translation=_translation(run, record),
        suspects=suspects[divergence.side],
    )
    return replace(group, new=earlier.lacks(group)) if earlier else group


def _translation(run: Screening, record: CaseRecord) -> ExampleTranslation | None:
    subject = run.key(record.number).subject
    if not isinstance(subject, opinfo.Drawn) or not (made := subject.conversion):
        return None
    original = f"{subject.sample.get('setup', '')}\n{subject.sample['call']}".strip()
    return {
        "converter": made.converter,
        "torch": original,
        "paddle": made.source,
        "rewritten": made.rewritten,
    }


def _is_shrunk(group: Group, shrink: bool | None) -> bool:
    """Whether a group gets a script. By default known groups do not, nor blameless ones from OpInfo."""
    if shrink is not None:
        return shrink
    return group.new is not False and (group.kind in FAULTS or not opinfo.is_named(group.op))


def _reproduced(group: Group, written: Written) -> Group:
    faults = tuple(map(encoding.decode_fault, written.get("at_fault", ())))
    group = replace(group, case=written.get("case"), faults=faults, confirmed=written.get("confirmed", False))
    # The full check of the shrunk case has the last word on blame.
    if not group.case or group.blamed:
        return group
    proven = (kind for kind in FAULTS if any(fault.kind == kind for fault in faults))
    return replace(group, kind=next(proven, "undecided" if group.kind in FAULTS else group.kind))
