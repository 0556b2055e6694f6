"""A sweep from start to end: screen, group, then shrink each group and write its reproduction."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import operators
from ..backends.context import release_numbers
from ..backends.targets import parse_compared, parse_target
from ..core import output, progress, words
from ..core.defaults import CASES_PER_LINE, CASES_PER_OPERATOR, CASES_PER_SAMPLED, CHAINS, SWEEP_BUDGET
from ..core.errors import InputError
from ..core.target import Target
from ..execution import runner
from ..formats import encoding
from . import causes, chains, changes, executors, grammar, journal, opinfo, reproductions, search, tasks
from .chains import groups as chain_groups
from .chains import releases, running, steps
from .chains import result as chain_result
from .chains import tasks as chain_tasks
from .chains.search import ChainScreening
from .divergences import FAULTS, KINDS, Tally
from .grouping import Cluster
from .reproductions import Example, Reproducer, Written
from .result import Sweep
from .search import Screening
from .subjects import SkippedLine, SweepSubject, read_configs
from .summary import ExampleTranslation, Group
from .tasks import CaseRecord, Options

_SUMMARY = "sweep.json"
_MARKS = {_SUMMARY: re.compile(rb'"skipped_targets"')}
SIZE_LIMIT = 2**26
_CASES_PER_CHAIN = 20  # of single operators, which take about as long
# Raise it when a case that diverges may get another verdict, kind or cause, or its record another form.
RULES_OF_BLAME = 4


class _Wishes(NamedTuple):
    """What is to be made of the groups. These may change when a sweep is resumed."""

    shrink: bool | None
    budget: float
    since: str
    earlier: changes.Earlier | None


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
    history: str | Sequence[str] | None = None,
) -> Sweep:
    """Hold each target against the first on hard inputs. Called again on the same folder, it resumes.

    With "chains" among `ops`, it holds each route against its build's eager result, on short networks.
    """
    ops = [ops] if isinstance(ops, str) else ops
    if chains.NAME in ops and len(targets) == 1:  # its build's eager route is the other
        targets = running.with_baselines([parse_target(targets[0])])
    parsed = parse_compared(targets)
    _require_options(cases, seed, jobs, scheduler, budget)
    runner.require_timeout(timeout)
    folder = Path(out)
    output.require_free(folder, _MARKS, _MARKS)
    paddle_alone = sum(target.framework == grammar.FRAMEWORK for target in parsed) > 1
    wishes = _Wishes(shrink, budget, str(since or ""), changes.read(Path(since)) if since else None)
    if chains.NAME in ops:
        if configs:
            raise InputError("chains take their steps from OpInfo and the catalogue, so leave out --configs")
        options = Options(tuple(running.with_baselines(parsed)), seed, False, timeout)
        named = [each for each in ops if each != chains.NAME]
        return _of_chains(options, named, folder, cases or CHAINS, jobs, scheduler, wishes, history)
    if history:
        raise InputError("history: only a sweep of chains takes it; run 'opdiff history' on a group's case")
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
        options, versions, skipped = _begun(options, held, executor)
        sampled = (
            opinfo.plan(chosen, _oldest_paddle(options, versions)) if chosen else opinfo.SamplePlan([], {})
        )
        held.require_same({"samples": sampled.fingerprint} if chosen else {})
        subjects: list[SweepSubject | opinfo.Sampled] = [*declared, *sampled.subjects]
        default_cases += CASES_PER_SAMPLED * len(sampled.subjects)
        total = (cases or default_cases) if subjects and len(options.targets) > 1 else 0
        run = Screening(options, subjects, total, held, executor)
        run.screen(progress.counter("Screened", total, "cases"))
        clusters = run.group(search.announce)
        examples = [Example(run.key(each.cause.example.number), each.cause, budget) for each in clusters]
        groups = _finished(
            run, [_group(run, each) for each in clusters], reproductions.reproduce, examples, wishes
        )
        tally = _tally(run)
        result = Sweep(
            *(folder, seed, total, versions, skipped, tally, groups),
            skipped_lines=skipped_lines,
            unreached=max(0, len(subjects) - total),
            families={name: each.family for name, each in chosen.items()},
            left_out=sampled.left_out,
            converter=sampled.converter,
            since=wishes.since,
            vanished=wishes.earlier.vanished(groups, tally) if wishes.earlier else (),
        )
        _save(result, {})
    return result


def _of_chains(
    options: Options,
    named: Sequence[str],
    folder: Path,
    cases: int,
    jobs: int | None,
    scheduler: str | None,
    wishes: _Wishes,
    history: str | Sequence[str] | None,
) -> Sweep:
    if strange := next((each for each in options.targets if each.framework not in steps.FRAMEWORKS), None):
        raise InputError(f"target {str(strange)!r}: chains are drawn for {words.listing(steps.FRAMEWORKS)}")
    asked, chosen = releases.parse(history or releases.ALL), steps.choose(named)
    output.require_free(folder, [chain_result.MATRIX])
    jobs = jobs or executors.default_jobs(options.targets, cases * _CASES_PER_CHAIN)
    with executors.started(jobs, scheduler) as executor, journal.opened(folder) as held:
        held.require_same(_plan(options, [], [chains.NAME, *named]))
        options, versions, skipped = _begun(options, held, executor)
        routes = [options.targets[position] for position in running.baselines(options.targets)]
        stocks = {name: steps.stock(name, chosen) for name in dict.fromkeys(x.framework for x in routes)}
        held.require_same({"steps": search.digest(steps.fingerprint(each) for each in stocks.values())})
        run = ChainScreening(options, [], cases if routes else 0, held, executor, stocks)
        progress.say(f"Drawing chains from {words.count(sum(len(x.forms) for x in stocks.values()), 'step')}")
        run.screen(progress.counter("Screened", run.cases, "chains"))
        agreements = run.agreements(run.cases)
        clusters = run.clusters(run.cases, agreements, search.announce)
        merged = chain_groups.merged(run, clusters)
        examples = [Example(None, each.example, wishes.budget, each.cause.cured_without) for each in merged]
        groups = _finished(
            run, [chain_groups.group(run, x) for x in merged], chain_tasks.reproduce, examples, wishes
        )
        if history:
            groups = tuple(releases.with_history(run, groups, asked))
        matrix = chain_groups.support(run, clusters, agreements)
        by_step = {key: Counter[Tally]({"agree": cell.right}) for key, cell in matrix.cells.items()}
        result = chain_result.ChainSweep(
            *(folder, options.seed, run.cases, versions, skipped, chain_groups.tally(run), groups),
            since=wishes.since,
            vanished=wishes.earlier.vanished(groups, by_step) if wishes.earlier else (),
            matrix=matrix,
        )
        _save(result, {chain_result.MATRIX: chain_result.markdown(matrix, matrix.steps())})
    return result


def _begun(
    options: Options, held: journal.Journal, executor: executors.InProcess
) -> tuple[Options, dict[str, str | None], dict[str, str]]:
    """Like `_runnable`, once the journal is seen to be of the same releases."""
    options, versions, skipped = _runnable(options, executor)
    held.require_same({"versions": [[target.framework, versions[str(target)]] for target in options.targets]})
    held.forget_verdicts_before(RULES_OF_BLAME)
    return options, versions, skipped


def _finished(
    run: Screening,
    groups: Sequence[Group],
    reproducer: Reproducer,
    examples: Sequence[Example],
    wishes: _Wishes,
) -> tuple[Group, ...]:
    """The groups with their reproductions, the gravest first."""
    if earlier := wishes.earlier:
        groups = [replace(group, new=earlier.lacks(group)) for group in groups]
    wanted = [_is_shrunk(group, wishes.shrink) for group in groups]
    written = reproductions.write_all(run, reproducer, examples, wanted)
    return tuple(sorted(map(_reproduced, groups, written), key=lambda group: KINDS.index(group.kind)))


def _save(result: Sweep, others: dict[str, str]) -> None:
    texts = {_SUMMARY: json.dumps(result.to_json(), indent=2) + "\n", **others}
    output.write_texts(result.folder, texts, _MARKS)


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


def _group(run: Screening, cluster: Cluster) -> Group:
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
    return Group(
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
    """Whether a group gets a script. By default known ones do not, nor blameless ones of OpInfo or chains."""
    if shrink is not None:
        return shrink
    return group.new is not False and (group.kind in FAULTS or not (opinfo.is_named(group.op) or group.chain))


def _reproduced(group: Group, written: Written) -> Group:
    faults = tuple(map(encoding.decode_fault, written.get("at_fault", ())))
    group = replace(group, case=written.get("case"), faults=faults, confirmed=written.get("confirmed", False))
    if not group.case or (group.chain and group.verdict == "error" and not faults):
        return group
    # The full check of the shrunk case has the last word on blame.
    if not group.blamed:
        proven = (kind for kind in FAULTS if any(fault.kind == kind for fault in faults))
        group = replace(group, kind=next(proven, "undecided" if group.kind in FAULTS else group.kind))
    own = [fault for fault in faults if fault.kind == group.kind]
    projects = {fault.project for fault in own}
    cured_without = own[0].cured_without if own else None
    return replace(group, project=projects.pop() if len(projects) == 1 else None, cured_without=cured_without)
