"""A script as a straight line of statements: blocks are opened, and its driving functions inlined."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..backends import idioms
from . import trees

_DEPTH_LIMIT = 8  # of functions written in place, which ends a recursion


@dataclass(frozen=True, eq=False)
class ScriptStep:
    """One statement of the flattened script, with the branches and `with` blocks that it was in."""

    statement: ast.stmt
    line: int
    guards: tuple[tuple[str, bool], ...] = ()  # the conditions of the branches that it is in, by variable
    contexts: tuple[ast.expr, ...] = ()  # of the `with` blocks that it is in
    is_a_test: bool = False  # of an `if` or an `assert`

    @cached_property
    def variables(self) -> tuple[set[str], set[str]]:
        return trees.variables(self.statement)

    @property
    def is_simple(self) -> bool:
        return isinstance(self.statement, ast.Expr | ast.Assign | ast.AugAssign)

    @cached_property
    def parts(self) -> list[ast.expr]:
        """The expressions whose values are recorded, in the order of their evaluation."""
        kinds = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp)
        kinds += (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)  # type: ignore[assignment]
        nodes: list[Any] = list(trees.in_own_scope(self.statement)) if self.is_simple else []
        return [
            node
            for node in nodes
            if isinstance(node, kinds)
            and not isinstance(getattr(node, "ctx", None), ast.Store)
            and not _is_spelt_out(node)
        ]


def _is_spelt_out(node: ast.AST) -> bool:
    """Whether a node is literal data or an index with a colon, neither of which is worth recording."""
    if isinstance(node, ast.List | ast.Tuple):
        return any(isinstance(each, ast.Slice) for each in node.elts) or all(map(_is_spelt_out, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


class Flattener:
    """Turns a script into a straight line of steps."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.taken = {name for each in body for name in trees.variables(each)[1]}
        self.everywhere = {name for each in body for name in trees.identifiers(each)}
        self.functions: dict[str, ast.FunctionDef] = {}
        self.steps = list(self._block(body, ScriptStep(ast.Pass(), 0), 0))

    def _block(self, body: list[ast.stmt], outer: ScriptStep, depth: int) -> Iterator[ScriptStep]:
        for node in body:
            yield from self._statement(replace(outer, statement=node, line=node.lineno or outer.line), depth)

    def _statement(self, step: ScriptStep, depth: int) -> Iterator[ScriptStep]:
        def made(node: ast.stmt, **changes: Any) -> Iterator[ScriptStep]:
            return self._statement(replace(step, statement=node, **changes), depth)

        match node := step.statement:
            case ast.Pass() | ast.Raise() | ast.Global() | ast.Delete() | ast.AnnAssign(value=None):
                pass
            case ast.Import(names):
                yield from (replace(step, statement=ast.Import([each])) for each in names)
            case ast.If(test, body, orelse):
                name = self._fresh("condition")
                truth = ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), test))
                yield from made(trees.assignment(name, truth), is_a_test=True)
                for branch, wanted in ((body, True), (orelse, False)):
                    yield from self._block(
                        branch, replace(step, guards=(*step.guards, (name, wanted))), depth
                    )
            case ast.Assert(test):
                yield from made(ast.Expr(test), is_a_test=True)
            case ast.Try(body, _, orelse, finalbody):
                yield from self._block([*body, *orelse, *finalbody], step, depth)
            case ast.With([ast.withitem(context, ast.Name(name))], body):
                held = self._fresh("context")
                yield from made(trees.assignment(held, context))
                yield from made(trees.statement(f"{name} = {held}.__enter__()"))
                yield from self._block(body, step, depth)
                yield from made(trees.statement(f"{held}.__exit__(None, None, None)"))
            case ast.With(items, body) if not any(each.optional_vars for each in items):
                contexts = (*step.contexts, *(each.context_expr for each in items))
                yield from self._block(body, replace(step, contexts=contexts), depth)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield from made(ast.Assign([target], value, lineno=0))
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if _are_apart(targets, values):
                for target, value in zip(targets, values, strict=True):  # type: ignore[assignment]
                    yield from made(ast.Assign([target], value, lineno=0))
            case ast.FunctionDef(name):
                self.functions[name] = node
                yield step
            case _:
                yield from self._with_calls_in_place(step, depth)

    def _with_calls_in_place(self, step: ScriptStep, depth: int) -> Iterator[ScriptStep]:
        nodes = list(trees.in_own_scope(step.statement)) if step.is_simple and depth < _DEPTH_LIMIT else []
        optional = (node for node in nodes if isinstance(node, ast.IfExp | ast.BoolOp))
        unsure = {each for node in optional for each in ast.walk(node)}
        for call in (node for node in nodes if isinstance(node, ast.Call) and node not in unsure):
            if (in_place := self._in_place(call)) is not None:
                body, result = in_place
                yield from self._block(body, replace(step, is_a_test=False), depth + 1)
                rest = trees.rebuilt(step.statement, {call: result}.get)
                yield from self._statement(replace(step, statement=rest), depth)
                return
        yield step

    def _in_place(self, call: ast.Call) -> tuple[list[ast.stmt], ast.expr] | None:
        """The statements of a function that makes tensors or shows results, and what it returns."""
        function = self.functions.get(call.func.id) if isinstance(call.func, ast.Name) else None
        if not function or function.decorator_list or not self._drives(function, set()):
            return None
        nodes = [node for each in function.body for node in trees.in_own_scope(each)]
        if (given := _arguments(function, call)) is None or any(
            isinstance(node, ast.Yield | ast.YieldFrom | ast.Nonlocal | ast.Global) for node in nodes
        ):
            return None
        result = self._fresh("result")
        body = _returning_into(result, function.body)
        if any(isinstance(node, ast.Return) for each in body for node in trees.in_own_scope(each)):
            return None
        imported = {
            each.asname or each.name.partition(".")[0] for each in nodes if isinstance(each, ast.alias)
        }
        defined = {each.name for each in nodes if isinstance(each, trees.DEFINITIONS)}
        rebound = {name for each in body for name in trees.variables(each)[1]}
        own = {*given, *rebound} - {result}
        same = {
            name
            for name, x in given.items()
            if isinstance(x, ast.Name) and x.id == name and name not in rebound
        }
        names = {
            name: self._fresh(name) for name in sorted(own - imported - defined - same) if name in self.taken
        }
        self.taken |= own
        passing = [
            trees.assignment(names.get(name, name), x) for name, x in given.items() if name not in same
        ]
        body, returned = trees.renamed(body, names), ast.Name(result, ast.Load())
        match body[-1]:
            case ast.Assign([ast.Name(name)], value) if name == result and trees.called(value) == "":
                return [*passing, *body[:-1]], value
        gives = any(isinstance(node, ast.Return) and node.value for node in nodes)
        return [*passing, *body], returned if gives else ast.Constant(None)

    def _drives(self, function: ast.FunctionDef, seen: set[str]) -> bool:
        """Whether a function makes data or shows results, as against a model, which only maps tensors."""
        names = {trees.called(node) for node in ast.walk(function)}
        marks = (idioms.MAKES, idioms.DRAWS, idioms.PRINTS)
        return (
            bool(names & {"numpy", "backward", "grad", "allclose"})
            or any(mark.fullmatch(name) for name in names for mark in marks)
            or any(isinstance(node, ast.Assert) for node in ast.walk(function))
            or any(
                self._drives(self.functions[each], seen | names)
                for each in names & self.functions.keys() - seen
            )
        )

    def _fresh(self, name: str) -> str:
        self.taken.add(fresh := trees.unused(name, self.everywhere))
        return fresh


def _are_apart(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    """Whether a tuple assignment can be split: `a, b = 1, 2` can, and `a, b = b, a` cannot."""
    read = {name for each in values for name in trees.identifiers(each)}
    is_plain = all(isinstance(each, ast.Name) and each.id not in read for each in targets)
    return is_plain and len(targets) == len(values) and not any(isinstance(x, ast.Starred) for x in values)


def _arguments(function: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    """Gives a call's arguments by parameter, or None unless each parameter has exactly one."""
    spec = function.args
    names, named = [each.arg for each in spec.posonlyargs + spec.args], [each.arg for each in spec.kwonlyargs]
    defaults: dict[Any, Any] = dict(zip(reversed(names), reversed(spec.defaults), strict=False))
    defaults |= {name: value for name, value in zip(named, spec.kw_defaults, strict=True) if value}
    given = defaults | dict(zip(names, call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords}
    is_open = spec.vararg or spec.kwarg or any(isinstance(each, ast.Starred) for each in call.args)
    return None if is_open or len(call.args) > len(names) or given.keys() != {*names, *named} else given


def _returning_into(name: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """Replaces each `return` that ends a body by an assignment to this name."""
    for position, node in enumerate(body):
        if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
            branches = (
                _returning_into(name, each) for each in (node.body, node.orelse + body[position + 1 :])
            )
            return [*body[:position], ast.copy_location(ast.If(node.test, *branches), node)]
    last: Any = body[-1] if body else None
    if isinstance(last, ast.Return):
        return [*body[:-1], ast.copy_location(trees.assignment(name, last.value or ast.Constant(None)), last)]
    if isinstance(last, ast.With):
        return [*body[:-1], ast.copy_location(ast.With(last.items, _returning_into(name, last.body)), last)]
    return body
