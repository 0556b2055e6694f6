"""A side's lines as the text of a setup and a call."""

import ast
import keyword
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from .. import backends
from . import trees
from .sides import SideLine


def without_aliases(lines: list[SideLine], inputs: Collection[str]) -> list[SideLine]:
    """Drops an assignment such as `x_pd = x`, and uses the input's own name in its place."""
    for position, line in enumerate(lines):
        match line.statement:
            case ast.Assign([ast.Name(alias)], ast.Name(given)) if given in inputs:
                rest = [*lines[:position], *lines[position + 1 :]]
                is_rebound = any(alias in _variables(each)[1] for each in rest)
                is_first = not any(alias in _variables(each)[1] for each in lines[:position])
                if is_first and not (is_rebound and any(given in _variables(each)[0] for each in rest)):
                    return without_aliases([renamed(each, {alias: given}) for each in rest], inputs)
    return lines


def renamed(line: SideLine, names: dict[str, str]) -> SideLine:
    statement, contexts = trees.renamed(line.statement, names), trees.renamed(list(line.contexts), names)
    changes = frozenset(names.get(each, each) for each in line.changes)
    return replace(line, statement=statement, contexts=tuple(contexts), changes=changes)


def reserved(lines: Sequence[SideLine], inputs: Collection[str]) -> set[str]:
    """The names that an input cannot have. A variable in its way is given another."""
    names: set[str] = set()
    for line in lines:
        nodes = list(ast.walk(line.statement))
        names |= {x.name for x in nodes if isinstance(x, trees.DEFINITIONS)}
        names |= {x.asname or x.name.partition(".")[0] for x in nodes if isinstance(x, ast.alias)}
        if _variables(line)[0].intersection(inputs):
            names |= {x.arg for x in nodes if isinstance(x, ast.arg)}
    variables = [_variables(each) for each in lines]
    return names | (
        {x for reads, _ in variables for x in reads} - {x for _, binds in variables for x in binds}
    )


def with_names(lines: Sequence[SideLine], names: dict[str, str]) -> list[SideLine]:
    """Gives the placeholders their names. A variable loses the number that told it from the other side's."""
    given = set(names.values())
    taken = given.union(*(trees.identifiers(each.statement) for each in lines))
    assigned = sorted({x for each in lines for x in _variables(each)[1]} - reserved(lines, ()) - names.keys())
    others = {name: trees.unused(name, taken) for name in assigned if name in given}
    plain = {name: re.sub(r"_\d$", "", name) for name in assigned}
    free = (name for name, each in plain.items() if each.isidentifier() and each not in taken)
    others |= {name: trees.unused(plain[name], taken) for name in free if not keyword.iskeyword(plain[name])}
    return [renamed(each, others | names) for each in lines]


def split(side: str, lines: Sequence[SideLine], result: ast.expr) -> tuple[str, str]:
    """Splits a side into setup and call.

    What builds layers is setup, unless moving it changes its meaning.
    """
    provided = {"import numpy as np", *backends.framework(side).imports}
    lines = [each for each in lines if ast.unparse(each.statement) not in provided]
    variables = [_variables(each) for each in lines]
    in_call = {position for position, each in enumerate(lines) if each.computes}

    def must_follow(position: int, other: int) -> bool:
        (reads, binds), (their_reads, their_binds) = variables[position], variables[other]
        changes, their_changes = binds | lines[position].changes, their_binds | lines[other].changes
        if (reads | binds) & their_binds or changes & their_binds:
            return True
        return other < position and bool(not changes or changes & their_reads or reads & their_changes)

    while more := {
        n for n in range(len(lines)) if n not in in_call and any(must_follow(n, x) for x in in_call)
    }:
        in_call |= more
    setup, call = ([x for n, x in enumerate(lines) if (n in in_call) == is_call] for is_call in (False, True))
    return _text(setup), _text(_ending_with(call, result))


def _ending_with(lines: list[SideLine], result: ast.expr) -> list[SideLine]:
    """The last assignments move into the result, where that is their only use."""
    while lines and not lines[-1].contexts:
        match lines[-1].statement:
            case ast.Assign([ast.Name(name)], value):
                uses = [node for node in ast.walk(result) if isinstance(node, ast.Name) and node.id == name]
                if len(uses) == 1 and (isinstance(value, ast.Name) or _is_first(uses[0], result)):
                    lines, result = lines[:-1], trees.rebuilt(result, {uses[0]: value}.get)
                    continue
        break
    return [*lines, SideLine(ast.Expr(result))]


def _is_first(name: ast.Name, result: ast.expr) -> bool:
    """The whole result, or an item with nothing but variables before it."""
    items = result.elts if isinstance(result, ast.Tuple) else [result]
    return name in items and all(isinstance(each, ast.Name) for each in items[: items.index(name)])


def _variables(line: SideLine) -> tuple[set[str], set[str]]:
    reads, binds = trees.variables(line.statement)
    return reads.union(*map(trees.identifiers, line.contexts)), binds


def _text(lines: Sequence[SideLine]) -> str:
    body: list[Any] = []
    for contexts, group in groupby(lines, lambda line: [*map(ast.unparse, line.contexts)]):
        members = list(group)
        statements = [each.statement for each in members]
        items = [ast.withitem(each) for each in members[0].contexts]
        body += [ast.With(items, statements, lineno=0)] if contexts else statements
    for node in (node for each in body for node in ast.walk(each)):  # where a print was
        if isinstance(block := getattr(node, "body", None), list):
            node.body = [each for each in block if not isinstance(each, ast.Pass)] or block[:1]  # type: ignore[attr-defined]
    return ast.unparse(ast.Module(body, [])).strip()
