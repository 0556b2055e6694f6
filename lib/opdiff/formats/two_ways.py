"""Migrates a stored case that is marked `two_ways` into one with two named calls.

Such a case returns one way to a result minus another, and has a reference of zeros.
"""

import ast
from dataclasses import replace
from textwrap import dedent

from ..backends import idioms
from ..core import calls, syntax
from ..core.case import Case
from ..core.target import REFERENCE
from ..worker.tracing.spelling import is_in_place

KEY = "two_ways"
_NAMES = ("first", "second")
_WRITING_KEYWORDS = {"inplace", "out"}


def migrated(case: Case) -> Case:
    named = {}
    for framework, call in case.calls.items():
        if framework == REFERENCE.framework:
            continue
        *statements, last = syntax.parse(dedent(call)).body
        assert isinstance(last, ast.Expr | ast.Return)  # Case has required that
        result = last.value or ast.Constant(None)
        items = result.elts if isinstance(result, ast.Tuple) else [result]
        stateful = calls.assigned(case.setups.get(framework, "")) | calls.assigned(call)
        ways = [_ways(item, framework) for item in items]
        for position, name in enumerate(_NAMES):
            own = [each[position] for each in ways]
            way = own[0] if len(own) == 1 else ast.Tuple(own, ast.Load())
            named[f"{framework}.{name}"] = _source(_needed(statements, _names(way), stateful), way)
    setups = {
        framework: setup for framework, setup in case.setups.items() if framework != REFERENCE.framework
    }
    return replace(case, calls=named, setups=setups)


def _ways(difference: ast.expr, framework: str) -> tuple[ast.expr, ast.expr]:
    """Gives the two operands. What is no plain subtraction is still compared with zero, as it was."""
    match difference:
        case ast.BinOp(first, ast.Sub(), second):
            return first, second
        # This form kept inf - inf from being a difference.
        case ast.Call(
            ast.Attribute(attr="where"),
            [_, ast.Call(ast.Attribute(attr="zeros_like")), ast.BinOp(first, ast.Sub(), second)],
        ):
            return first, second
    return difference, syntax.expression(f"{framework}.zeros_like({ast.unparse(difference)})")


def _needed(statements: list[ast.stmt], wanted: set[str], stateful: frozenset[str]) -> list[ast.stmt]:
    """Drops the assignments that only the other way needs. `wanted` gains the variables that the rest use.

    A statement that may have a side effect stays. The `stateful` variables may hold layers.
    """
    kept: list[ast.stmt] = []
    for statement in reversed(statements):
        match statement:
            case ast.With(items, body):
                wanted.update(*map(_names, items))
                if body := _needed(body, wanted, stateful):
                    kept.append(ast.With(items, body, lineno=0))
                continue
            case ast.Assign([ast.Name(name)], value):
                if name not in wanted and not _may_write(value, wanted & stateful):
                    continue
        wanted.update(_names(statement))
        kept.append(statement)
    return kept[::-1]


def _may_write(value: ast.expr, shared: set[str]) -> bool:
    """Whether an expression works in place, or hands one of these variables to the user's own code."""
    for call in (node for node in ast.walk(value) if isinstance(node, ast.Call)):
        if _WRITING_KEYWORDS & {each.arg for each in call.keywords}:
            return True
        match call.func:
            case ast.Attribute(attr=name) if is_in_place(name) or name in idioms.TRAINS:
                return True
            case ast.Name() if _names(call) & shared:
                return True
    return False


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _source(statements: list[ast.stmt], result: ast.expr) -> str:
    match statements, result:
        case [*earlier, ast.Assign([ast.Name(assigned)], value)], ast.Name(returned) if assigned == returned:
            statements, result = earlier, value
    return "\n".join(map(ast.unparse, [*statements, ast.Expr(result)]))
