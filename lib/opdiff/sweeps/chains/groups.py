"""From the clusters of each target to the groups of a report, and to the support matrix."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from ...analysis.edits import Trait
from .. import causes
from ..divergences import Tally
from ..grouping import Cluster, IsolatedCause
from ..summary import Group
from . import NAME, matrix, running
from .matrix import Matrix, Trouble
from .search import SETTLED, Agreements, ChainScreening, steps_of
from .tasks import ChainCause


@dataclass
class Merged:
    """The clusters, of one target or of several, that have one cause."""

    cause: ChainCause
    example: IsolatedCause  # its record holds the stripped chain
    numbers: set[int] = field(default_factory=set)
    by_target: Counter[int] = field(default_factory=Counter)
    alternatives: frozenset[Trait] = frozenset()


def merged(run: ChainScreening, clusters: Sequence[Cluster]) -> list[Merged]:
    """Targets share a group where one project is at fault, or where they fail with one message.

    So do attributes of one step that each fail alone in the same way, as the two bounds of a Hardtanh may.
    """
    found: dict[Hashable, Merged] = {}
    for cluster in clusters:
        marks, record = cluster.cause
        cause = run.cause_of(record)
        assert cause
        if cause.divergence == running.UNSUPPORTED:
            continue
        framework, divergence = cause.chain.framework, cause.divergence
        symptom = (divergence.kind, cause.project, cause.cured_without) if cause.project else divergence
        example = IsolatedCause(marks, record._replace(op=cause.chain.name, chain=cause.chain))
        needs: Hashable = (attributes := causes.by_kind(marks)[0] - steps_of(marks))
        if cause.project and len(attributes) == 1:
            needs = (min(attributes)._replace(name=""), divergence.verdict == "shape")
        own = found.setdefault((framework, cause.chain.name, needs, symptom), Merged(cause, example))
        own.alternatives |= attributes - own.example.marks
        own.numbers |= cluster.numbers
        own.by_target += cluster.by_target
    return sorted(found.values(), key=lambda each: (each.cause.divergence.rank, each.cause.chain.name))


def group(run: ChainScreening, each: Merged) -> Group:
    chain, divergence, project, cured_without = each.cause
    names = {str(run.options.targets[at]): count for at, count in sorted(each.by_target.items())}
    why = causes.of(chain.name, divergence, each.example.marks - steps_of(each.example.marks))
    setup, call = chain.source()
    return Group(
        chain.name,
        divergence.verdict,
        divergence.kind,
        divergence.tensor,
        replace(why, alternatives=each.alternatives),
        len(each.numbers),
        names,
        suspects=tuple(names) if divergence.side else (),
        project=project,
        cured_without=cured_without,
        chain="\n".join([*setup, *call]),
        input_shape=chain.input.shape,
    )


def tally(run: ChainScreening) -> dict[tuple[str, str], Counter[Tally]]:
    cells: dict[int, Counter[Tally]] = defaultdict(Counter)
    for record in run.journal.records(run.cases):
        cells[record.target][record.status] += 1
    found: dict[tuple[str, str], Counter[Tally]] = defaultdict(Counter)
    for position, cell in sorted(cells.items()):
        found[NAME, str(run.options.targets[position])] += cell
    return dict(found)


def support(run: ChainScreening, clusters: Sequence[Cluster], agreements: Agreements) -> Matrix:
    """A cause of several steps is noted at each of them."""
    names = [str(target) for target in run.options.targets]
    right = Counter(
        (step, names[record.target])
        for record in run.journal.records(run.cases)
        if record.status == "agree"
        for step in {each.name for each in steps_of(record.marks)}
    )
    # Converters take images most readily, so a step that failed only on other ranks may well work.
    on_images = {
        (record.number, record.target)
        for record in run.journal.diverging(run.cases)
        if record.chain and len(record.chain.steps) == 1 and len(record.chain.input.shape) == 4
    }
    troubles: dict[tuple[str, str], list[Trouble]] = defaultdict(list)
    for cluster in clusters:
        marks, record = cluster.cause
        cause = run.cause_of(record)
        assert cause
        needs = tuple(sorted(causes.by_kind(marks)[0] - steps_of(marks)))
        beside = cause.chain.name if len(cause.chain.steps) > 1 else ""
        is_always = agreements.is_sufficient(cluster.cause)
        is_general = cluster.cases >= SETTLED and any(
            (x, record.target) in on_images for x in cluster.numbers
        )
        shape = () if is_always and is_general else cause.chain.input.shape
        trouble = Trouble(matrix.standing_of(cause.divergence), needs, beside, is_always, shape)
        for step in {each.name for each in cause.chain.steps}:
            troubles[step, names[record.target]].append(trouble)
    layers = (name for stock in run.stocks.values() for name in stock.forms if stock.is_layer(name))
    return matrix.of(right, troubles, names, layers)
