"""A side's statements as the text of a setup and a call."""

import ast
import keyword
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ..core import syntax
from . import trees
from .statements import Line, Statements

_LONGEST = 90  # characters of an expression that is still written where it is used


def split(
    side: Statements,
    results: Sequence[str],
    inputs: Callable[[Any], Any],
    taken: set[str],
    fixed: Mapping[str, str],
) -> tuple[str, str]:
    """Gives the setup and the call.

    `inputs` replaces an input's placeholder. No variable gets a name that is `taken`, unless it is `fixed`.
    """
    last = Line(ast.Expr(syntax.expression(", ".join(results))))
    setup, call = _divided(side)
    setup, call = _inlined(setup, [*call, last], side), _inlined([*call, last], setup, side)
    names = _names([*setup, *call], side, taken) | dict(fixed)

    def finished(line: Line) -> Line:
        statement = trees.rebuilt(trees.renamed(line.statement, names), inputs)
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statement.name = names[statement.name]
        contexts = (trees.rebuilt(trees.renamed(syntax.expression(x), names), inputs) for x in line.contexts)
        return replace(line, statement=statement, contexts=tuple(map(ast.unparse, contexts)))

    first, second = (_text([*map(finished, lines)]) for lines in (setup, call))
    return "\n".join([*sorted(side.imports), first]).strip(), second


def _divided(side: Statements) -> tuple[list[Line], list[Line]]:
    """What builds layers is setup, unless moving it there changes its meaning."""
    setup: list[Line] = []
    call: list[Line] = []
    made: set[str] = set()
    touched: set[int] = set()
    for line in side.lines:
        must_follow = _reads(line).keys() & made or line.touches & touched or (line.is_a_setting and call)
        if line.builds and not must_follow:
            setup.append(line)
        else:
            call.append(line)
            made.add(_target(line))
            touched |= line.touches
    # A function in the setup cannot see the variables of the call.
    is_entangled = made & side.bound.keys() or any(len(each) > 1 for each in side.bound.values())
    return ([], list(side.lines)) if is_entangled or side.side.manner.is_literal else (setup, call)


def _inlined(lines: list[Line], elsewhere: Sequence[Line], side: Statements) -> list[Line]:
    """Writes a value where it is used, if that is its only use and nothing happens in between."""
    counts: Counter[str] = Counter()
    for line in (*lines, *elsewhere):
        counts.update(_reads(line))
    done: list[Line] = []
    for line in lines:
        is_last = line is lines[-1] and isinstance(line.statement, ast.Expr)
        reads = _reads(line)
        for position in reversed(range(len(done)) if not isinstance(line.statement, ast.AugAssign) else ()):
            earlier, name = done[position], _target(done[position])
            is_the_result = is_last and ast.unparse(line.statement) == name and earlier is done[-1]
            if (earlier.has_effect and not is_the_result) or not reads:
                break
            is_wanted = reads.pop(name, 0) == counts[name] == 1 and (is_last or not side.wishes.get(name))
            if is_wanted and earlier.contexts == line.contexts and isinstance(earlier.statement, ast.Assign):
                value = earlier.statement.value
                if len(ast.unparse(value)) <= _LONGEST or is_last:
                    line = replace(line, statement=_with(line.statement, name, value))
                    del done[position]
        done.append(line)
    return done


def _with(statement: ast.stmt, name: str, value: ast.expr) -> ast.stmt:
    return trees.rebuilt(statement, lambda node: value if getattr(node, "id", None) == name else None)


def _names(lines: Sequence[Line], side: Statements, taken: set[str]) -> dict[str, str]:
    """Gives each variable the script's own name, where that is free."""
    names = {
        sources[0]: name
        for name, sources in side.bound.items()
        if len(sources) == 1 and sources[0].startswith("__value") and sources[0].isidentifier()
    }
    taken = taken | side.bound.keys() | {x.split()[1].partition(".")[0] for x in side.imports}
    for placeholder in (name for name in map(_target, lines) if name.startswith("__") and name not in names):
        wish = side.wishes.get(placeholder, "")
        is_fit = wish and not keyword.iskeyword(wish) and not trees.is_builtin(wish)
        names[placeholder] = trees.unused(wish if is_fit else "t", taken)
    return names


def _target(line: Line) -> str:
    match line.statement:
        case ast.Assign([ast.Name(name)]) | ast.FunctionDef(name) | ast.ClassDef(name):
            return name
    return ""


def _reads(line: Line) -> Counter[str]:
    nodes = (x for tree in (line.statement, *map(syntax.expression, line.contexts)) for x in ast.walk(tree))
    found = Counter(x.id for x in nodes if isinstance(x, ast.Name) and x.id.startswith("__"))
    del found[_target(line)]
    return found


def _text(lines: Sequence[Line]) -> str:
    body: list[ast.stmt] = []
    for contexts, group in groupby(filter(_does_something, lines), lambda line: line.contexts):
        statements = [each.statement for each in group]
        items = [ast.withitem(syntax.expression(each)) for each in contexts]
        body += [ast.With(items, statements, lineno=0)] if contexts else statements
    return ast.unparse(ast.Module(body, [])).strip()


def _does_something(line: Line) -> bool:
    match line.statement:
        case ast.Assign([ast.Name(name)], ast.Name(value)):
            return name != value
    return True
