"""The steps that ran, with what each saw, and which steps and frameworks each value came from."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backends import idioms
from ..core.errors import within
from ..core.outcome import exception_in
from ..formats import arrayfiles
from ..worker.tracing.spelling import is_in_place
from . import trees
from .steps import ScriptStep
from .values import ScriptValue

CRASH = "crash"  # stands in for the class of an exception, in the failure of a step that killed the process


@dataclass(frozen=True)
class Variable:
    """A variable of the script at one moment, with the steps that gave it its value."""

    value: ScriptValue
    history: tuple["Event", ...]  # the one that bound it, and those that have changed it since
    frameworks: frozenset[str]  # that it belongs to, or was computed by
    uses: frozenset[str]  # the variables that its code reads when it is called


@dataclass(eq=False)
class Event:
    """A step that ran."""

    step: ScriptStep
    position: int
    before: dict[str, Variable]
    probes: dict[ast.AST, ScriptValue]
    draws: bool
    failure: str  # the message of what it raised, if anything
    after: dict[str, Variable] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # bound or changed
    ancestors: frozenset["Event"] = frozenset()  # with itself

    @property
    def line(self) -> int:
        return self.step.line

    @property
    def exception(self) -> str | None:
        """The class of what it raised, or CRASH if it killed the process."""
        return exception_in(self.failure)

    @property
    def expression(self) -> ast.expr | None:
        return self.step.statement.value if self.step.is_simple else None  # type: ignore[attr-defined]

    def value(self, node: ast.AST | None) -> ScriptValue:
        if isinstance(node, ast.Name) and node.id in self.before:
            return self.before[node.id].value
        return self.probes.get(node, ScriptValue())  # type: ignore[arg-type]

    def reaching(self, names: Iterable[str]) -> dict[str, Variable]:
        """Gives the variables of these names that exist, and those that their code reads in turn."""
        found, pending = {}, list(names)
        while pending:
            if (name := pending.pop()) in self.before and name not in found:
                found[name] = self.before[name]
                pending += found[name].uses
        return found

    def reads(self, node: ast.expr | None = None) -> dict[str, Variable]:
        """Gives the variables that one expression reads, or by default the whole statement."""
        if node:
            return self.reaching(trees.free_names(node))
        reads, binds = self.step.variables
        if isinstance(self.step.statement, trees.DEFINITIONS):  # its body runs later
            return {name: each for name, each in self.reaching(reads).items() if each.value.kind == "other"}
        loops = (node for node in trees.in_own_scope(self.step.statement) if isinstance(node, ast.For))
        return self.reaching(
            reads - binds.intersection(x for each in loops for x in trees.identifiers(each.target))
        )

    def frameworks(self, node: ast.expr | None = None) -> frozenset[str]:
        """Gives the frameworks that an expression comes from. A tensor is its own framework's alone."""
        if (value := self.value(node)).kind in ("tensor", "layer") or value.has_tensors:
            return value.frameworks
        if node in self.probes and not isinstance(node, trees.SCOPES):
            inner = (
                each.value if isinstance(each, ast.keyword) else each for each in ast.iter_child_nodes(node)
            )
            return frozenset().union(*(self.frameworks(each) for each in inner if isinstance(each, ast.expr)))
        return frozenset().union(*(each.frameworks for each in self.reads(node).values()))

    def lineage(self, node: ast.expr | None = None) -> frozenset["Event"]:
        """The earlier events that it depends on."""
        latest = (event for each in self.reads(node).values() for event in each.history)
        return frozenset().union(*(event.ancestors for event in latest))

    @cached_property
    def shows(self) -> bool:
        """Whether it prints or asserts, or is a bare expression as in a notebook."""
        if self.step.is_a_test or not isinstance(self.step.statement, ast.Expr):
            return self.step.is_a_test
        name, value = trees.called(self.expression), self.value(self.expression)
        is_bare = value.is_data and not is_in_place(name) and not self._has_effect
        return is_bare or bool(idioms.PRINTS.fullmatch(name))

    @property
    def _has_effect(self) -> bool:
        return any(
            each.value != self.after[name].value for name, each in self.before.items() if name in self.after
        )

    @cached_property
    def is_a_setting(self) -> bool:
        """Whether it changes a library's state, as `torch.set_default_dtype(…)` does."""
        target = _changed_in_place(self.step.statement)
        is_on_data = any(
            each.value.has_tensors or each.value.kind == "layer" for each in self.reads().values()
        )
        if not target or target not in self.before or is_on_data or self.shows or self.failure:
            return False
        return _is_imported(self.before[target]) and not idioms.IS_NEEDLESS.fullmatch(
            trees.called(self.expression)
        )


class Part(NamedTuple):
    """An expression, at the moment when it ran."""

    event: Event
    node: ast.expr

    @property
    def value(self) -> ScriptValue:
        return self.event.value(self.node)

    @property
    def frameworks(self) -> frozenset[str]:
        return self.event.frameworks(self.node)

    @property
    def has_failed(self) -> bool:
        return bool(self.event.failure) and not self.value.is_data

    def at(self, node: ast.expr) -> "Part":
        return Part(self.event, node)

    @property
    def origin(self) -> "Part | None":
        """The expression that a variable was assigned, if this part is one and still holds that value."""
        if not isinstance(self.node, ast.Name) or not (variable := self.event.before.get(self.node.id)):
            return None
        match (event := variable.history[0]).step.statement:
            case ast.Assign([ast.Name()], node) if event.value(node).each("digest") == self.value.each(
                "digest"
            ):
                return Part(event, node)
        return None


class ScriptLog:
    """Every step of a script that ran, in order, with the folder that holds its arrays."""

    def __init__(
        self, steps: Sequence[ScriptStep], answers: Sequence[Any], folder: Path, size_limit: int
    ) -> None:
        self.folder, self.size_limit = folder, size_limit
        self.events: list[Event] = []
        scope: dict[str, Variable] = {}
        for step, answer in zip(steps, answers, strict=True):
            if answer:
                probes: dict[Any, ScriptValue] = {
                    step.parts[n]: ScriptValue.of(each) for n, each in answer["probes"]
                }
                event = Event(step, len(self.events), scope, probes, answer["draws"], answer["failure"])
                scope = _settle(
                    event, {name: x and ScriptValue.of(x) for name, x in answer["changed"].items()}
                )
                self.events.append(event)

    def array(self, value: ScriptValue) -> np.ndarray:
        with within("an array of the script"):
            return arrayfiles.load(self.folder / f"{value.digest}.npy", limit=self.size_limit)

    def parts(self) -> Iterator[Part]:
        return (Part(event, node) for event in self.events for node in event.probes)  # type: ignore[arg-type]


def _settle(event: Event, changed: dict[str, ScriptValue | None]) -> dict[str, Variable]:
    """Fills in the variables after the event."""
    statement, reads = event.step.statement, event.reads()
    values = {
        name: x for name, x in ({name: x.value for name, x in event.before.items()} | changed).items() if x
    }
    binds = {name for name in values if name in event.step.variables[1] or name not in event.before}
    event.after = {name: replace(x, value=values[name]) for name, x in event.before.items() if name in values}
    # What no digest shows: `net.eval()`, `conv.stride = 2`, `results.append(y)`.
    owner = {_changed_in_place(statement)} if not (event.shows or event.failure) else set()
    owner = {name for name in owner & reads.keys() if not _is_imported(reads[name])}
    event.written = binds | owner | (changed.keys() & values.keys())
    event.ancestors = event.lineage() | {event}

    has_code = any(isinstance(node, (*trees.DEFINITIONS, ast.Lambda)) for node in ast.walk(statement))
    uses = frozenset(event.step.variables[0] - binds if has_code else ())
    uses = uses.union(*(each.uses for each in reads.values()))
    computed_by = event.frameworks(event.expression)
    for name in event.written:
        value, earlier = values[name], None if name in binds else event.before[name]
        if earlier:
            frameworks = value.frameworks or computed_by | earlier.frameworks
            event.after[name] = Variable(value, (*earlier.history, event), frameworks, earlier.uses)
        else:
            has_body = value.kind in ("other", "layer", "group") and not value.has_tensors
            frameworks = value.frameworks or computed_by
            event.after[name] = Variable(value, (event,), frameworks, uses if has_body else frozenset())
    return event.after


def _is_imported(variable: Variable) -> bool:
    return isinstance(variable.history[0].step.statement, ast.Import | ast.ImportFrom)


def _changed_in_place(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute()) as node) | ast.Assign(
            [ast.Attribute() | ast.Subscript() as node]
        ):
            return "" if trees.called(node) == "backward" else trees.head(node)
    return ""
