"""Small questions about syntax trees."""

import ast
import builtins
import copy
import symtable
from collections.abc import Callable, Iterator
from typing import Any

from ..core import syntax
from ..core.errors import InputError

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def refusal(line: int, reason: str) -> InputError:
    return InputError(f"line {line}: {reason}")


def is_builtin(name: str) -> bool:
    return hasattr(builtins, name)


def shape(*sources: str) -> str:
    """Gives a text that two pieces of code share if they differ only in their variables' names."""
    tree = syntax.parse("\n".join(sources))
    names = dict.fromkeys(each.id for each in _stores(ast.walk(tree)))
    return ast.unparse(renamed(tree, {name: f"__{number}" for number, name in enumerate(names)}))


def statement(source: str) -> ast.stmt:
    return syntax.parse(source).body[0]


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def called(node: ast.AST | None) -> str:
    """The last part of the function's name, if it is a call."""
    match node:
        case ast.Call(func=ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def receiver(node: ast.AST | None) -> ast.expr | None:
    """The `x` of `x.sum()`."""
    return node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def head(node: ast.AST) -> str:
    """The `net` of `net.layers[0].eval()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def in_own_scope(tree: ast.AST) -> Iterator[ast.AST]:
    """Yields nodes in the order of evaluation, without entering functions and comprehensions."""
    for child in () if isinstance(tree, SCOPES) else ast.iter_child_nodes(tree):
        yield from in_own_scope(child)
    yield tree


def rebuilt(tree: Any, replacement: Callable[[Any], Any]) -> Any:
    """A copy, in which each outermost node for which `replacement` has an answer is replaced by it."""
    if isinstance(tree, list):
        return [rebuilt(each, replacement) for each in tree]
    if not isinstance(tree, ast.AST):
        return tree
    return replacement(tree) or with_children(tree, replacement)


def with_children(node: Any, replacement: Callable[[Any], Any]) -> Any:
    twin = copy.copy(node)
    for field, value in ast.iter_fields(node):
        setattr(twin, field, rebuilt(value, replacement))
    return twin


def renamed(tree: Any, names: dict[str, str]) -> Any:
    """Renames variables in every scope, so no new name may be in use. An argument keeps its own."""

    def rename(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and node.id in names:
            return ast.copy_location(ast.Name(names[node.id], node.ctx), node)
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            outer = {old: new for old, new in names.items() if old not in own}
            return with_children(node, lambda child: renamed(child, outer))
        return None

    return rebuilt(tree, rename)


def variables(tree: ast.AST) -> tuple[set[str], set[str]]:
    """The global variables that it reads, in its functions too, and those that it binds."""
    text = ast.unparse(tree).replace("nonlocal ", "global ")  # it may have been taken out of a function
    scopes = [symtable.symtable(text, "script", "exec")]
    binds = {each.get_name() for each in scopes[0].get_symbols() if each.is_assigned() or each.is_imported()}
    for scope in scopes:
        scopes += scope.get_children()
    symbols = (each for scope in scopes for each in scope.get_symbols())
    reads = {each.get_name() for each in symbols if each.is_global() and each.is_referenced()}
    own = list(in_own_scope(tree))
    if inner := {each.id for node in own if isinstance(node, SCOPES[3:]) for each in _stores(ast.walk(node))}:
        binds -= inner - {each.id for each in _stores(own)}  # from 3.12 a comprehension has no table
    return reads | {head(node.target) for node in own if isinstance(node, ast.AugAssign)}, binds


def _stores(nodes: Any) -> Iterator[ast.Name]:
    return (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def identifiers(tree: ast.AST) -> set[str]:
    """Gives every name that a tree binds or uses, in any scope."""
    nodes = [node for node in ast.walk(tree) if not isinstance(node, ast.keyword)]
    found = {getattr(node, field, None) for node in nodes for field in ("id", "arg", "name", "asname")}
    return {each for each in found if isinstance(each, str)}


def unused(name: str, taken: set[str]) -> str:
    """The name, with a number if need be. It is then taken."""
    candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    taken.add(chosen := next(each for each in candidates if each not in taken))
    return chosen
