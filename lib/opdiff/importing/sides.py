"""One side of a script: the statements that its results need, back to where the data comes in."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from .. import backends
from ..backends import idioms
from ..core import syntax
from ..core.case import framework_of
from . import routes, trees, weights
from .inputs import Inputs
from .leaves import Leaves, unwrapped
from .trace import Event, Part, ScriptLog, Variable
from .values import ScriptValue

_INLINE_LIMIT = 60  # characters of a constant that is written where it is used
REFERENCE = "reference"


@dataclass(frozen=True)
class SideLine:
    """One statement of a side, with the `with` blocks that it runs in."""

    statement: ast.stmt
    contexts: tuple[ast.expr, ...] = ()
    changes: frozenset[str] = frozenset()  # in place
    computes: bool = False  # a tensor, so it belongs to the call


class SideExtractor:
    """Collects the statements that one side needs. With `is_eager`, it drops wrappers such as `to_static`."""

    def __init__(self, key: str, trace: ScriptLog, leaves: Leaves, inputs: Inputs, is_eager: bool) -> None:
        self.key, self.framework = key, framework_of(key)
        self.trace, self.leaves, self.inputs, self.is_eager = trace, leaves, inputs, is_eager
        self._lines: dict[tuple[int, int, str], SideLine] = {}  # by position, order there, and subject
        self._pending: list[Event] = []
        self.events: set[Event] = set()

    def lines(self, results: Iterable[Part], names: Iterable[str]) -> list[SideLine]:
        """Gives the side's statements in order. They leave each result in the variable of that name."""
        results = list(results)
        for number, (part, name) in enumerate(zip(results, names, strict=True)):
            line = self._line(part.event, trees.assignment(name, part.node), computes=True)
            self._lines[part.event.position, 0, f"{number:4}"] = line
        for event in self.trace.events[: max(part.event.position for part in results)]:
            is_own = (
                event.frameworks() == {self.framework} and routes.taken([event.step.statement]) == "eager"
            )
            if is_own and event.is_a_setting:
                self._pending.append(event)
        while self._pending:
            if (event := self._pending.pop()) not in self.events:
                self.events.add(event)
                line = self._line(event, event.step.statement, self._computes(event))
                for name in (
                    event.written & event.before.keys() - event.reads().keys() - event.step.variables[1]
                ):
                    if event.before[name].frameworks == {self.framework}:  # through a view, or an optimizer
                        self._need(event, name, event.before[name], wants_gradients=True, runs=False)
                self._lines[event.position, 1, ""] = replace(line, changes=frozenset(event.written))
        return [self._lines[key] for key in sorted(self._lines)]

    def _computes(self, event: Event) -> bool:
        """Whether a step computes a tensor, as against defining, building or configuring something."""
        bound = [event.after[name].value for name in event.written & event.step.variables[1]]
        if self.framework == REFERENCE or any(event.after[name].value.has_tensors for name in event.written):
            return True
        if any(each.kind in ("layer", "other") for each in bound):
            return False
        is_run = any(x.has_tensors for node, x in event.probes.items() if isinstance(node, ast.Call))
        return (
            is_run
            or trees.called(event.expression) in idioms.TRAINS
            or isinstance(event.step.statement, ast.For)
        )

    def _line(self, event: Event, statement: ast.stmt, computes: bool) -> SideLine:
        rewrite = self._rewriter(event)
        own = [each for each in event.step.contexts if event.frameworks(each) == {self.framework}]
        contexts, statement = tuple(trees.rebuilt(own, rewrite)), trees.rebuilt(statement, rewrite)
        is_whole = not event.step.is_simple
        reads = trees.variables(statement)[0].union(*map(trees.identifiers, contexts))
        reached = event.reaching(reads & event.reads().keys() if is_whole else reads)
        reached |= event.reaching(name for each in contexts for name in trees.identifiers(each))
        wants_gradients = bool(trees.attributes(statement) & idioms.READS_GRADIENTS)
        runs = computes or (bool(event.failure) and not isinstance(statement, trees.DEFINITIONS))
        for name, variable in reached.items():
            self._need(event, name, variable, wants_gradients, runs)
        is_an_alias = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name)
        return SideLine(statement, contexts if computes and not is_an_alias else (), computes=computes)

    def _rewriter(self, event: Event) -> Callable[[Any], Any]:
        recorded = {*trees.in_own_scope(event.step.statement)} if event.step.is_simple else set()

        def rewrite(node: Any) -> Any:
            if isinstance(node, ast.Assert) or (
                isinstance(node, ast.Expr) and trees.called(node.value) == "print"
            ):
                return ast.Pass()
            if isinstance(node, ast.FunctionDef) and self.is_eager:
                twin = trees.with_children(node, rewrite)
                twin.decorator_list = [x for x in node.decorator_list if not routes.named(x, idioms.WRAPPERS)]
                return twin
            if self.is_eager and (inner := routes.eager_form(node, self.trace.events[: event.position])):
                return trees.rebuilt(inner, rewrite)
            if (
                node in recorded
                and isinstance(node, ast.expr)
                and not isinstance(getattr(node, "ctx", 0), ast.Store)
            ):
                return self._given(Part(event, node))
            return None

        return rewrite

    def _given(self, part: Part) -> ast.expr | None:
        """Gives what stands for an expression that is data, or None if it is this side's to compute."""
        value, node = part.value, part.node
        if self.framework == REFERENCE:
            inner = unwrapped(part)
            is_input = value.kind == "array" and (
                self.inputs.was_read(value)
                or (inner and inner.value.has_tensors and self.leaves.is_given(inner))
            )
            return self.inputs.add(self.key, value, part) if is_input else None
        if value.frameworks == {self.framework} and self.leaves.starts_here(part):
            return self.inputs.add(self.key, value, part)
        if self.framework in part.frameworks or isinstance(node, ast.Name | ast.List | ast.Tuple | ast.Dict):
            is_short = isinstance(node, ast.Name) and 0 < len(value.literal) <= _INLINE_LIMIT
            is_constant = is_short and self.framework not in part.frameworks and not self._is_filled(part)
            return value.source if is_constant else None
        needs_the_script = part.frameworks or part.event.draws
        return self._captured(value, part) if value.kind == "array" or needs_the_script else None

    def _is_filled(self, part: Part) -> bool:
        """The `results` of `results.append(y)`."""
        return trees.head(part.node) in part.event.written

    def _captured(self, value: ScriptValue, part: Part) -> ast.expr | None:
        if value.literal:
            return value.source
        is_arrays = (
            "array" in value.each("kind") and not value.frameworks and "other" not in value.each("kind")
        )
        return self.inputs.add(self.key, value, part) if is_arrays else None

    def _need(self, reader: Event, name: str, variable: Variable, wants_gradients: bool, runs: bool) -> None:
        value, last = variable.value, variable.history[-1]
        here = Part(reader, ast.Name(name, ast.Load()))
        if value.frameworks - {self.framework}:
            raise trees.refusal(reader.line, _mixed(name, value))
        is_read = self.framework == REFERENCE and self.inputs.was_read(value)
        is_data = is_read or (self.framework != REFERENCE and self.framework not in variable.frameworks)
        if is_data and (given := self._captured(value, here)):
            self._lines[last.position, 2, name] = SideLine(
                trees.assignment(name, given), computes=self.framework == REFERENCE
            )
            return

        loaded = weights.last_loading(name, variable) if value.kind == "layer" else None
        if loaded and runs:
            self._load(name, loaded)
        for event in reversed(variable.history):
            now, earlier = event.after[name].value, event.before.get(name)
            is_bound = event is variable.history[0]
            is_new = is_bound or not earlier or earlier.value.digest != now.digest
            if is_new and not is_bound and (now.identity, now.digest) in self.leaves.handed_over:
                given = self.inputs.add(self.key, now, here)
                self._lines[event.position, 2, name] = SideLine(trees.assignment(name, given), computes=True)
                return
            if not is_bound and earlier:
                is_backward = (
                    earlier.value.each("grad") != now.each("grad")
                    and trees.called(event.expression) != "step"
                )
                if (is_backward and not wants_gradients) or weights.loads(event, name):
                    continue
                if _only_marks(earlier.value, now) and not self.inputs.keeps_backward:
                    continue
            self._pending.append(event)

    def _load(self, name: str, event: Event) -> None:
        """The weights come as inputs, however the script drew or copied them."""
        if (key := (event.position, 3, name)) in self._lines:
            return
        state = weights.worth_loading(self.trace, event.after[name].value)
        part = Part(event, ast.Name(name, ast.Load()))
        given = {key: self.inputs.add(self.key, each, part, f"{name}.{key}") for key, each in state.items()}
        if given:
            table = ast.Dict([ast.Constant(each) for each in given], list(given.values()))
            loading = syntax.expression(
                backends.framework(self.framework).idioms.load_state.format(name, ast.unparse(table))
            )
            self._lines[key] = SideLine(ast.Expr(loading), changes=frozenset([name]))


def _only_marks(earlier: ScriptValue, now: ScriptValue) -> bool:
    """Whether a step only marked a tensor as needing a gradient, which the case's `grad` stands for."""
    return now.needs_gradient and earlier == replace(now, needs_gradient=False)


def _mixed(name: str, value: ScriptValue) -> str:
    owner = " and ".join(backends.framework(each).title for each in sorted(value.frameworks))
    return (
        f"this statement cannot be given to one side, since it also uses {name}, which is from {owner}; "
        "give each framework statements of its own, outside any loop or function that both share"
    )
