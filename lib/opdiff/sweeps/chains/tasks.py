"""The pieces of work that a sweep of chains hands out. Each is a plain function of plain data."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...analysis import blame, conditions, edits, history, passes
from ...analysis import shrink as shrinking
from ...analysis.check import diagnose, weigh
from ...analysis.diagnosis import Diagnosis, Fault
from ...analysis.edits import Trait
from ...analysis.evidence import Evidence
from ...backends import projects
from ...core.case import Case
from ...core.target import Target
from ...core.tensors import OUT
from ...execution import runner
from ...operators import chains
from ...worker.chains.chain import Chain
from ...worker.chains.plan import ChainPlan
from ...worker.packing import packed, unpacked
from .. import divergences, reproductions
from ..divergences import Divergence, Observation
from ..reproductions import Example, Written
from ..tasks import CaseKey, CaseRecord, Options
from . import NAME, running

# Chains in one model: of what was right before, with new attributes, and with new steps.
_PROVEN_PACK, _VARIED_PACK, _UNTRIED_PACK = 32, 8, 4
_INVALID_FILE = re.compile(r"Load model from .*[Ii]nvalid model\.")  # as ONNX Runtime says it
_DRAWS = 4  # of a chain whose drawing ends the process


class Lessons(NamedTuple):
    """What earlier rounds have shown of one target."""

    failing: tuple[frozenset[Trait], ...] = ()  # sets of traits with which every chain has failed
    settled: frozenset[frozenset[Trait]] = frozenset()  # those that need no further trial of their step alone
    proven: frozenset[Trait] = frozenset()  # the traits of chains that ran to the end
    risky: tuple[frozenset[Trait], ...] = ()  # sets of traits with which a model has failed as a whole


class Planned(NamedTuple):
    """One chain of a sweep before it is drawn, in each framework."""

    plans: Mapping[str, ChainPlan]
    known: Mapping[int, Lessons]  # by the target's position
    op: str = NAME
    size: int = 0


class ChainCause(NamedTuple):
    """A chain with nothing that its failure can do without, and what a full check makes of it."""

    chain: Chain
    divergence: Divergence
    project: str | None = None
    cured_without: str | None = None  # a pass


def traits_of(chain: Chain) -> frozenset[Trait]:
    return frozenset(map(Trait._make, chain.marks()))


def screen(options: Options, keys: Sequence[CaseKey]) -> list[CaseRecord]:
    planned = {key.number: key.subject for key in keys if isinstance(key.subject, Planned)}
    known = next(iter(planned.values())).known
    compared: dict[int, list[int]] = defaultdict(list)
    for position, baseline in running.baselines(options.targets).items():
        compared[baseline].append(position)
    drawn: dict[str, list[Chain | None]] = {}
    records: list[CaseRecord] = []
    for baseline, positions in compared.items():
        eager = options.targets[baseline]
        if eager.framework not in drawn:  # the first build draws for all
            plans = [each.plans[eager.framework] for each in planned.values()]
            drawn[eager.framework] = draw(eager, plans, options.timeout)
        for position in (baseline, *positions):  # no batch depends on what its workers ran before
            runner.refresh(options.targets[position])
        by_number = dict(zip(planned, drawn[eager.framework], strict=True))
        records += _screened(options, by_number, baseline, {each: known[each] for each in positions})
    return records


def draw(eager: Target, plans: Sequence[ChainPlan], timeout: float) -> list[Chain | None]:
    """Draws each plan's chain. There is none where the framework refuses every step that is tried."""
    helpers = "\n".join(chains.helpers(eager.framework).values())

    def ask(wanted: Sequence[ChainPlan]) -> list[runner.Reply]:
        arguments = [{"plan": packed(plan)} for plan in wanted]
        return runner.ask_each(eager, "chains.drawing.draw", helpers, arguments, timeout)

    found = []
    for plan, reply in zip(plans, ask(plans), strict=True):
        # The first retry is the same plan, since an earlier one may have corrupted the process.
        for attempt in range(_DRAWS):
            if reply.status not in ("crash", "timeout"):
                break
            (reply,) = ask([plan._replace(key=plan.key + "+" * attempt)])
        found.append(unpacked(reply.value))
    return found


def _screened(
    options: Options, drawn: Mapping[int, Chain | None], baseline: int, known: Mapping[int, Lessons]
) -> Iterator[CaseRecord]:
    """Chains share a model if they run on the same targets, and are as likely to fail there.

    They must also have one layout, since Paddle Inference with oneDNN applies that of one to all results.
    """
    packs: dict[tuple[int, tuple[int, ...], frozenset[str]], list[tuple[int, Chain]]] = defaultdict(list)
    for number, chain in drawn.items():
        if not chain:
            yield from (CaseRecord(number, NAME, each, baseline, "rejected") for each in known)
            continue
        traits, positions, size = traits_of(chain), [], _PROVEN_PACK
        for position, own in known.items():
            failing = [each for each in own.failing if each <= traits]
            if failing and (len(chain.steps) > 1 or own.settled.intersection(failing)):
                yield CaseRecord(number, chain.name, position, baseline, "avoided")
                continue
            positions.append(position)
            size = min(size, _pack_size(traits, own))
        if positions:
            layouts = frozenset(each.value for each in traits if each.name.endswith(".data_format"))
            packs[size, tuple(positions), layouts].append((number, chain))
    for (size, run_on, _), members in packs.items():
        for start in range(0, len(members), size):
            numbers, pack = zip(*members[start : start + size], strict=True)
            for at, position, (status, divergence, _) in running.observed(options, pack, baseline, run_on):
                chain = pack[at]
                fields = status, divergence, traits_of(chain), chain if divergence else None
                yield CaseRecord(numbers[at], chain.name, position, baseline, *fields)


def _pack_size(traits: frozenset[Trait], known: Lessons) -> int:
    """How many chains like this may share a model. Only an error costs the others anything."""
    if any(each <= traits for each in known.risky):
        return 1
    untried = traits - known.proven
    if not untried:
        return _PROVEN_PACK
    return _UNTRIED_PACK if any(each.kind == "step" for each in untried) else _VARIED_PACK


def isolate(options: Options, item: tuple[CaseRecord, Sequence[ChainCause]]) -> ChainCause | Observation:
    """Strips a failing chain, and checks what is left, unless that is a cause which was checked before.

    An observation says that nothing came of the failure.
    """
    record, checked = item
    assert record.chain
    assert record.divergence
    if record.divergence.verdict == "timeout":  # each trial would take as long again
        return ChainCause(record.chain, record.divergence)
    case = chains.case_of(record.chain)
    still_fails = conditions.remembering(partial(_shows, options, record))
    # An earlier chain may have done the harm.
    if record.divergence.verdict == "crash" and not still_fails(case):
        return Observation("inconclusive")
    case = _stripped(options, record, case, still_fails)
    assert case.chain
    if record.divergence == running.UNSUPPORTED:
        return ChainCause(case.chain, record.divergence)
    alike = (each for each in checked if each.chain.marks() == case.chain.marks())
    return next(alike, None) or _checked(options, record, case)


def _stripped(options: Options, record: CaseRecord, case: Case, still_fails: conditions.Judge) -> Case:
    bare = edits.changed(case, edits.steps.with_defaults(case))
    if bare and bare.chain != case.chain and still_fails(bare):
        case = bare
    case = conditions.essential(case, still_fails)
    if case.chain and len(case.chain.steps) > 1 and record.divergence == running.WRONG:
        # A converter that reads unset memory is at times right by luck, which keeps a needless step.
        runner.refresh(options.targets[record.target])
        case = conditions.essential(case, conditions.remembering(partial(_shows, options, record)))
    return case


def _shows(options: Options, record: CaseRecord, case: Case) -> bool | None:
    """Judges whether a chain fails as the record's did."""
    assert record.divergence
    baseline, target = record.pair(options)
    status, divergence, _ = running.alone(case, baseline, target, options.timeout)
    if divergence and record.divergence.verdict == divergence.verdict:
        return True
    return False if status == "agree" else None


def _checked(options: Options, record: CaseRecord, case: Case) -> ChainCause | Observation:
    assert case.chain
    if record.divergence == running.RAISES:  # no fault, so its words and its pass will do
        baseline, target = record.pair(options)
        (failed,) = runner.run_sharing(case, [target], options.timeout)
        seen = divergences.observe(case, runner.run(case, baseline, options.timeout), failed, options.timeout)
        if not seen.divergence or seen.divergence.verdict != "error":
            return Observation("inconclusive")
        name = passes.curing(
            target, partial(_is_cured, options, record, case), failed.detail, options.timeout
        )
        is_malformed = not name and _INVALID_FILE.search(failed.detail)
        project = projects.converter(target.framework).name if is_malformed else None
        return ChainCause(case.chain, seen.divergence, project, name)
    evidence = Evidence(case, record.pair(options), options.timeout)
    eager, outcome = evidence.listed
    if not eager.ok or outcome.status not in ("ok", "crash"):
        return Observation("inconclusive")
    diagnosis = weigh(evidence)
    fault = next((each for each in diagnosis.at_fault if each.target == str(outcome.target)), None)
    if outcome.ok:
        verdict = diagnosis.runs[1].verdict
        if not diagnosis.runs[1].diverges:
            return Observation("agree")
        if not fault and (diagnosis.at_fault or verdict == "unstable"):  # eager is no baseline here
            return Observation("inconclusive")
        divergence = Divergence(verdict, fault.kind if fault else "undecided", "target" if fault else "", OUT)
    else:
        kind = fault.kind if fault else "undecided"
        divergence = Divergence("crash", kind, "target", signal=outcome.signal or "")
    if not fault:
        return ChainCause(case.chain, divergence)
    fault = blame.attributed(evidence, fault)
    return ChainCause(case.chain, divergence, fault.project, _curing_pass(options, record, case, fault))


def _curing_pass(options: Options, record: CaseRecord, case: Case, fault: Fault) -> str | None:
    """Only a fault of the runtime or the predictor itself can be a pass's."""
    target = options.targets[record.target]
    if not passes.are_the_projects(target, fault.project):
        return None
    return passes.curing(target, partial(_is_cured, options, record, case), "", options.timeout)


def _is_cured(options: Options, record: CaseRecord, case: Case, removed: Sequence[str]) -> bool:
    return _shows(options, record, replace(case, without_passes=tuple(removed))) is False


def reproduce(options: Options, example: Example) -> tuple[dict[str, str], Written]:
    """Checks a cause's chain in fresh workers, shrinks its input, and writes its files."""
    needed, record = example.cause
    assert record.chain
    case, fails_alike = chains.case_of(record.chain), partial(_shows, options, record)
    whole = smallest = diagnose(case, record.pair(options), options.timeout)
    if whole.verdict == "diverge" and not case.trace_inputs:
        admits = lambda trial: bool(fails_alike(trial))  # noqa: E731
        smallest = shrinking.shrink(whole, example.budget, options.timeout, admits, is_hasty=True).diagnosis
    # A smaller input can turn one bug into another with the same verdict.
    is_same_project = [each.project for each in smallest.at_fault] == [
        each.project for each in whole.at_fault
    ]
    options_needed = frozenset(each for each in needed if isinstance(each, Trait) and each.kind != "step")
    if smallest is not whole and not (
        is_same_project and conditions.needs_all(smallest.case, options_needed, fails_alike)
    ):
        smallest = whole

    def with_pass(diagnosis: Diagnosis) -> Diagnosis:
        name = example.cured_without
        if not name or not _is_cured(options, record, diagnosis.case, [name]):
            return diagnosis
        return replace(diagnosis, at_fault=tuple(replace(x, cured_without=name) for x in diagnosis.at_fault))

    named = with_pass(smallest)
    return reproductions.written(named, named if smallest is whole else with_pass(whole), options.timeout)


def trace(options: Options, item: tuple[str, Sequence[str], Sequence[Case]]) -> list[list[dict]]:
    """Runs cases on a route of each release, against that release's eager result."""
    route, releases, cases = item
    timelines = history.trace(cases, route, history.OWN_EAGER, releases, timeout=options.timeout)
    return [
        [{"releases": list(group.releases), "verdict": group.run.verdict} for group in timeline.groups]
        for timeline in timelines
    ]
