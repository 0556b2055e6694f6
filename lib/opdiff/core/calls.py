"""Calls as source text: checked, and wrapped in a function."""

import ast
import symtable
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from textwrap import dedent
from typing import Any

from ..worker.tracing import spelling
from . import syntax
from .errors import InputError

_DEPTH_LIMIT = 250  # of a syntax tree: ast.unparse takes three of Python's 1,000 frames for each level


@lru_cache(maxsize=4096)
def as_function(call: str, inputs: tuple[str, ...], name: str = "call") -> str:
    """Source that defines `name(inputs…)`, which runs the statements and returns the last expression."""
    _require_shallow(call)
    if call.isprintable() and "#" not in call:  # one expression needs no tree, and a sweep makes thousands
        with suppress(SyntaxError, ValueError):
            compile(call, "call", "eval")
            return f"def {name}({', '.join(inputs)}):\n    return {call.strip()}\n"
    try:
        statements = syntax.parse(dedent(call)).body
        last = statements[-1] if statements else None
        if not isinstance(last, ast.Expr | ast.Return):
            raise InputError("the last line must be an expression: it is the result")
        statements[-1] = ast.Return(last.value)
        starred = [
            node for node in statements if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
        ]
        function: Any = syntax.parse(f"def {name}({', '.join(inputs)}): pass").body[0]
        function.body = [node for node in statements if node not in starred]
        source = "\n".join(map(ast.unparse, [*starred, function])) + "\n"
        compile(source, "call", "exec")
    except (SyntaxError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise _syntax_error(error) from None
    return source


def literal(value: Any) -> str:
    """Python source for plain data. An array of no axes counts as its number."""

    def number(each: Any) -> str | None:
        return literal(each.item()) if getattr(each, "shape", None) == () and hasattr(each, "item") else None

    try:
        return spelling.literal(value, number)
    except spelling.Unspellable as kind:
        raise InputError(f"a {kind} cannot be written as source") from None


def require_statements(source: str) -> None:
    _require_shallow(source)
    try:
        compile(dedent(source), "setup", "exec")
    except (SyntaxError, ValueError) as error:
        raise _syntax_error(error) from None


def _require_shallow(source: str) -> None:
    if len(source) <= _DEPTH_LIMIT:
        return
    try:
        level: list[ast.AST] = [syntax.parse(dedent(source))]
    except (SyntaxError, ValueError) as error:
        raise _syntax_error(error) from None
    for _ in range(_DEPTH_LIMIT):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise InputError(
        f"an expression is over {_DEPTH_LIMIT} operations deep; split it into several statements"
    )


def _syntax_error(error: Exception) -> InputError:
    line = f" on line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
    return InputError(f"syntax error{line}: {getattr(error, 'msg', error)}")


@lru_cache(maxsize=1024)
def mentioned(source: str) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(syntax.parse(dedent(source))) if isinstance(node, ast.Name))


@lru_cache(maxsize=1024)
def globals_of(source: str) -> frozenset[str]:
    """Unlike `mentioned`, without the arguments and the local variables of its functions."""
    scopes = [symtable.symtable(dedent(source), "source", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
    return frozenset(each.get_name() for scope in scopes for each in scope.get_symbols() if each.is_global())


@lru_cache(maxsize=1024)
def assigned(source: str) -> frozenset[str]:
    """The variables that it assigns, at any depth."""
    names = (node for node in ast.walk(syntax.parse(dedent(source))) if isinstance(node, ast.Name))
    return frozenset(node.id for node in names if isinstance(node.ctx, ast.Store))


def renamed(source: str, names: Mapping[str, str]) -> str:
    """With other names for these global variables."""
    return ast.unparse(_Renamer(names).visit(syntax.parse(source))) if names else source


class _Renamer(ast.NodeTransformer):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.names.get(node.id, node.id), node.ctx)

    def visit_alias(self, node: ast.alias) -> ast.alias:
        return ast.alias(node.name, self.names.get(node.asname or node.name, node.asname))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.name = self.names.get(node.name, node.name)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        return _Renamer({old: new for old, new in self.names.items() if old not in own}).generic_visit(node)

    visit_Lambda = visit_FunctionDef
