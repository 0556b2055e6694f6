"""A case's call, rebuilt from its trace. A fault counts only if it shows again in that program."""

import ast
from collections.abc import Iterator
from textwrap import dedent
from typing import NamedTuple

from .. import backends
from ..core import syntax
from ..core.outcome import Outcome
from ..core.target import Target
from ..traces import running
from ..traces.programs import StraightLine, programs
from ..worker.measure import Tolerance, agree
from .evidence import Evidence, once

_MOST_LINES = 3  # of the user's, that a note quotes
_LONGEST_LINE = 80  # characters


class Rebuilt(NamedTuple):
    """The ways to write a call as a straight line, and the user's lines that they all leave out."""

    programs: tuple[StraightLine, ...] = ()
    lines: tuple[str, ...] = ()


def is_straight(evidence: Evidence) -> bool:
    """Whether opdiff or a framework wrote the call, so that it holds none of a user's code."""
    return bool(evidence.case.op or evidence.case.is_sample)


@once
def of_run(evidence: Evidence, outcome: Outcome) -> Rebuilt:
    """Rebuilds a call that runs eagerly, in the mode of this outcome's route.

    A program is kept only if, in the call's own mode, it gives the call's own eager result.
    """
    case, eager = evidence.case.for_run(outcome.target), evidence.eager_twin(outcome)
    for_inference = eager is not outcome and not backends.route_of(outcome.target).gradients
    with running.of_whole_case(case, eager.target, evidence.timeout) as traced:
        if not traced:
            return Rebuilt()
        whole, store = traced
        ways = zip(*(programs(whole, store, case, mode) for mode in (False, for_inference)), strict=True)
        faithful = next((used for own, used in ways if _gives(evidence, own, eager)), None)
    lines = dict.fromkeys([*_decisions(evidence, outcome.target), *filter(None, whole.left_out)])
    return Rebuilt((faithful,) if faithful else (), tuple(lines)[:_MOST_LINES])


@once
def on_route(evidence: Evidence, outcome: Outcome) -> Evidence | None:
    """Runs the rebuilt call on this outcome's route, and eagerly. None if there is none, or it fails."""
    for program in of_run(evidence, outcome).programs:
        again = Evidence(program.case, [outcome.target], evidence.timeout)
        if all(each.ok for each in again.outcomes):
            return again
    return None


def of_crash(evidence: Evidence, outcome: Outcome) -> Rebuilt:
    """Rebuilds a call as far as it gets. The line is the one at which an eager run dies."""
    case, target = evidence.case.for_run(outcome.target), outcome.target
    step, line = running.last_step(case, target, evidence.timeout)
    if not step and line:
        return Rebuilt((), (line,))
    with running.of_whole_case(case, target, evidence.timeout, step) as traced:
        found = tuple(programs(*traced, case, False)) if traced else ()
    return Rebuilt(found, (line,) if line else tuple(_decisions(evidence, target))[:_MOST_LINES])


def _gives(evidence: Evidence, program: StraightLine, eager: Outcome) -> bool:
    again, own = evidence.run(program.case, eager.target), list(eager.outputs.values())
    if not again.ok or len(own) <= max(program.outputs, default=-1):
        return False
    pairs = zip((own[position] for position in program.outputs), again.outputs.values(), strict=False)
    return all(a.shape == b.shape and agree(a, b, Tolerance.of(a.dtype)) for a, b in pairs)


def _decisions(evidence: Evidence, target: Target) -> Iterator[str]:
    """Yields the user's lines that branch, set a mode or change an object, which no trace holds."""
    case = evidence.case.for_run(target)
    for source, is_call in ((case.calls[target.framework], True), (case.setups.get(target.framework), False)):
        tree = syntax.parse(text := dedent(source or ""))
        # Of the setup, only what it defines runs while the call is traced.
        parts = [tree] if is_call else [x for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)]
        numbers = {node.lineno for part in parts for node in ast.walk(part) if _decides(node)}  # type: ignore[attr-defined]
        yield from (
            f"`{text.splitlines()[number - 1].strip():.{_LONGEST_LINE}}`" for number in sorted(numbers)
        )


def _decides(node: ast.AST) -> bool:
    match node:
        case ast.If() | ast.IfExp() | ast.While() | ast.With() | ast.Try():
            return True
        case ast.Attribute(value=owner, ctx=ast.Store()):
            return not (isinstance(owner, ast.Name) and owner.id == "self")
    return False
