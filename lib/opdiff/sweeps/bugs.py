"""Groups into the rows of a report: one for each bug, however many ways led to it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..analysis.edits import Trait
from .divergences import FAULTS, KINDS, Kind
from .summary import Group

Section = Literal[Kind, "translated", "nonfinite", "rejected", "noise"]

_NAMESPACE = re.compile(r"^torch\.((nn\.functional|nn|linalg|special|Tensor)\.)?")
_PRECISIONS = {Trait("float64"), Trait("16-bit floats")}
_DEGENERATE = {Trait("extremes"), Trait("empty")}
_NONFINITE = {Trait("NaN"), Trait("infinity")}


@dataclass(frozen=True)
class Row:
    """The groups that stand for one bug."""

    section: Section
    groups: Sequence[Group]  # the first stands for them all

    @property
    def lead(self) -> Group:
        return self.groups[0]

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(group.op for group in self.groups))

    @property
    def count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def example(self) -> Group | None:
        """The group whose script is shown. It has the row's own evidence, and was confirmed if any was."""
        shrunk = (group for group in self.groups if group.case and group.kind == self.lead.kind)
        return min(shrunk, key=lambda group: not group.confirmed, default=None)


def rows(groups: Iterable[Group]) -> list[Row]:
    """Merges groups into rows. Faults come first and, within a kind, those that ordinary inputs reach."""
    merged: dict[Hashable, list[Group]] = defaultdict(list)
    hosts: dict[Hashable, list[tuple[frozenset[Trait], Hashable]]] = defaultdict(list)
    for group in sorted(
        groups, key=lambda each: (KINDS.index(each.kind), len(_needs(each)) + len(each.why.rules))
    ):
        # With more traits and less evidence, it is the same divergence: a NaN only spoilt the proof.
        alike, needs = (
            hosts[_function(group.op), group.verdict, group.tensor, group.why.signal],
            _needs(group),
        )
        covering = (key for traits, key in alike if group.kind == "undecided" and traits <= needs)
        key = next(covering, None) or _identity(group)
        merged[key].append(group)
        if group.verdict != "error" and not (group.why.rules or group.chain):
            alike.append((needs, key))
    found = (Row(_section(members[0]), members) for members in merged.values())
    return sorted(found, key=lambda row: (KINDS.index(row.lead.kind), _is_degenerate(row.lead), row.lead.op))


def to_json(groups: Sequence[Group], shown: Iterable[Group]) -> list[dict[str, Any]]:
    """Gives the rows as JSON, in which each names its groups by their positions."""
    positions = {id(group): position for position, group in enumerate(groups)}
    return [
        {"section": row.section, "ops": row.ops, "groups": [positions[id(each)] for each in row.groups]}
        for row in rows(shown)
    ]


def is_rewritten(group: Group) -> bool:
    return bool(group.translation and group.translation["rewritten"])


def other_function(group: Group) -> str:
    """Names the function at fault, where OpInfo's wrapper or the converter put it into the call."""
    functions = (fault.function for fault in group.faults if fault.kind == group.kind)
    own = _function(group.op.rpartition(".")[2])
    return next((each for each in functions if each and _function(each.rpartition(".")[2]) != own), "")


def message(group: Group) -> str:
    """Gives the message of a group's error, without what only says where it was raised."""
    return re.sub(r"(?<=: )(\(\w+\) )?(\w+\(\): )?", "", group.why.error, count=1).strip()


def _identity(group: Group) -> Hashable:
    """Gives a key that is equal for the groups of one bug."""
    function = _function(group.op)
    if group.chain:
        if group.verdict == "error" and group.project and group.why.traits:  # one attribute breaks the file
            return group.project, frozenset(each.name.rpartition(".")[2] for each in group.why.traits)
        steps = tuple(map(_function, group.op.split("+")))
        attributes = frozenset(each._replace(name=each.name.rpartition(".")[2]) for each in _needs(group))
        if (
            group.project and len(attributes) == 1
        ):  # as in the groups, any of a step's like attributes will do
            attributes = frozenset(each._replace(name="") for each in attributes)
        # A pass takes the last step into whichever step comes before it.
        where = (steps[-1], group.cured_without) if group.cured_without else steps
        return where, group.kind, group.project or group.suspects, attributes
    if group.verdict == "error":
        return message(group), group.suspects, is_rewritten(group)
    if group.kind == "convention":
        return function, group.why.conventions
    if rules := frozenset(each.rule for each in group.why.rules):
        return function, rules
    # A fault is in Paddle's own function however the call was written, and may give NaN or a wrong number.
    shows = group.tensor.is_gradient if group.kind in FAULTS else (group.verdict, is_rewritten(group))
    frameworks = frozenset(re.split(r"\W", each)[0] for each in group.blamed or group.suspects)
    return function, group.kind, shows, frameworks, group.why.signal, _needs(group)


def _function(op: str) -> str:
    """Gives one name for a function, its method and its layer, in any number of dimensions."""
    return re.sub(r"_|[123]d(?=$|transpose)|_?loss$", "", _NAMESPACE.sub("", op).lower())


def _needs(group: Group) -> frozenset[Trait]:
    """Gives the group's traits, whichever input has them and whichever value an option takes.

    Omitted inputs are left out: only a catalogued operator can tell of them, and its layer has the same bug.
    """
    traits = frozenset(each for each in group.why.traits if each.kind != "omitted")
    if len(traits) > 1 or group.why.signal:  # a precision counts only where it is the whole cause
        traits -= _PRECISIONS
    traits -= {Trait("given", group.tensor.input)}  # an input that has a gradient is given, of course
    return frozenset(
        Trait(each.kind, each.name if each.kind in ("option", "given") else "") for each in traits
    )


def _is_degenerate(group: Group) -> bool:
    return bool(_needs(group) & _DEGENERATE)


def _section(group: Group) -> Section:
    if group.kind != "undecided" or group.verdict in ("crash", "timeout"):
        return group.kind
    if group.verdict == "error":
        return "rejected"
    if group.verdict == "unstable" or _is_degenerate(group):
        return "noise"
    if _needs(group) & _NONFINITE:
        return "nonfinite"
    return "translated" if is_rewritten(group) else "undecided"
