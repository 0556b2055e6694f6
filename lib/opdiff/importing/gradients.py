"""A script's backward pass, as a case's `grad`. opdiff then takes the gradients, and can check them."""

import ast
from typing import NamedTuple

from . import trees
from .leaves import unwrapped
from .trace import Part, ScriptLog

_UPSTREAM_KEYWORDS = ("gradient", "grad_tensor", "grad_outputs")


class Gradient(NamedTuple):
    """One backward pass of the script, and the tensors whose gradients are a result."""

    scalar: Part  # what the script differentiates
    holders: list[Part]
    is_weighted: bool  # the script gives an upstream gradient of its own

    @property
    def root(self) -> Part:
        """What the case differentiates."""
        return _unreduced(self.scalar)

    @property
    def is_averaged(self) -> bool:
        """Whether `root` leaves out a closing mean, which scales the gradient as a sum does not."""
        return self.root != self.scalar and trees.called((self.scalar.origin or self.scalar).node) == "mean"


def of(part: Part, trace: ScriptLog) -> Gradient | None:
    """Finds the plain backward pass that a result is the gradient from, or that itself failed."""
    while inner := part.origin or (unwrapped(part) if part.value.is_data else None):
        part = inner
    node, name, subject = part.node, trees.called(part.node), trees.receiver(part.node)
    if name == "backward" and subject:
        return Gradient(part.at(subject), [], _is_weighted(node))
    if isinstance(node, ast.Attribute) and node.attr == "grad":
        return _held_by(part.at(node.value), trace)
    if name == "gradient" and subject and part.at(subject).value.kind == "tensor":
        return _held_by(part.at(subject), trace)
    calls = [each for each in trace.parts() if trees.called(each.node) == "grad"]
    for call in [part] if name == "grad" else calls:
        roots, holders = (_argument(call, *each) for each in enumerate(("outputs", "inputs")))
        if (
            len(roots) == 1
            and "create_graph=True" not in ast.unparse(call.node)
            and len({*map(_side, calls)}) >= len(calls)
        ):
            returned = [each.identity for each in call.value.parts.values()]
            if call is part or part.value.identity in returned:
                chosen = holders if call is part else holders[returned.index(part.value.identity) :][:1]
                return Gradient(roots[0], chosen, _is_weighted(call.node, 2))
    return None


def _side(part: Part) -> frozenset[str]:
    return part.frameworks


def _held_by(holder: Part, trace: ScriptLog) -> Gradient | None:
    name = trees.head(holder.node)
    history = holder.event.before[name].history if name in holder.event.before else ()
    passes = [
        event
        for event in history[1:]
        if event.before[name].value.each("grad") != event.after[name].value.each("grad")
    ]
    if not passes:  # the gradient never arrived, which may be the bug
        earlier = trace.events[: holder.event.position]
        passes = [each for each in earlier if trees.called(each.expression) == "backward"]
        passes = [each for each in passes if each.frameworks(each.expression) == holder.frameworks]
    if len(passes) != 1 or trees.called(passes[0].expression) != "backward":
        return None
    root = trees.receiver(passes[0].expression)
    if not root or not Part(passes[0], root).value.has_tensors:
        return None
    return Gradient(Part(passes[0], root), [holder], _is_weighted(passes[0].expression))


def _is_weighted(call: ast.AST | None, position: int = 0) -> bool:
    """Whether a call of `backward` or `grad` is given an upstream gradient, at this position or by name."""
    assert isinstance(call, ast.Call)
    return len(call.args) > position or any(each.arg in _UPSTREAM_KEYWORDS for each in call.keywords)


def _argument(call: Part, position: int, name: str) -> list[Part]:
    assert isinstance(call.node, ast.Call)
    given = call.node.args[position:][:1] or [each.value for each in call.node.keywords if each.arg == name]
    return [
        call.at(x)
        for each in given
        for x in (each.elts if isinstance(each, ast.List | ast.Tuple) else [each])
    ]


def _unreduced(root: Part) -> Part:
    """The `y` of `y.sum()`, which only makes a scalar. Its upstream gradient of ones hides bugs."""
    found = root.origin or root
    if (
        isinstance(found.node, ast.Call)
        and trees.called(found.node) in ("sum", "mean")
        and not found.node.keywords
    ):
        operands = [found.at(each) for each in [trees.receiver(found.node), *found.node.args] if each]
        given = [
            each for each in operands if each.value.kind != "other" or isinstance(each.node, ast.Constant)
        ]
        if len(given) == 1 and given[0].value.kind == "tensor":
            return given[0]
    return root
