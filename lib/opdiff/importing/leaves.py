"""Where the script's data enters each framework. A case starts there."""

import ast
from functools import cached_property

from ..backends import idioms
from ..worker.tracing.spelling import is_in_place
from . import trees, weights
from .trace import Part, ScriptLog
from .values import ScriptValue


def unwrapped(part: Part) -> Part | None:
    """The `y` of `y.numpy()` or `np.array(y)`: the same values in another form."""
    node, name = part.node, trees.called(part.node)
    if isinstance(node, ast.Attribute) and node.attr == "data":
        return part.at(node.value)
    if not isinstance(node, ast.Call):
        return None
    if name in idioms.KEEPS and (inner := trees.receiver(node)) and part.at(inner).value.is_data:
        return part.at(inner)
    is_wrapper = (name in idioms.WRAPS or idioms.MAKES.fullmatch(name)) and len(node.args) == 1
    return part.at(node.args[0]) if is_wrapper and not node.keywords else None


class Leaves:
    """Tells the script's data and weights from what it computes with them."""

    def __init__(self, trace: ScriptLog) -> None:
        self.trace = trace

    @cached_property
    def _values(self) -> list[ScriptValue]:
        held = [event.after[name].value for event in self.trace.events for name in event.written]
        return held + [part.value for part in self.trace.parts()]

    @cached_property
    def weights(self) -> set[int]:
        return {x.identity for each in self._values if each.kind == "layer" for x in each.parts.values()}

    @cached_property
    def differentiated(self) -> set[int]:
        """The tensors that at some time need a gradient of their own."""
        tensors = [x for each in self._values for x in each.within() if x.kind == "tensor"]
        # An exported model's result can look like one too, but nothing marks it.
        marked = {x.identity for x in tensors if not x.needs_gradient}
        marking = (
            x for x in self.trace.parts() if x.value.has_tensors and idioms.MARKS.search(ast.unparse(x.node))
        )
        marked.update(identity for each in marking for identity in each.value.each("identity"))
        return {x.identity for x in tensors if x.needs_gradient} & marked - self.weights

    @cached_property
    def _trained(self) -> set[tuple[int, str]]:
        """The weights and statistics that running a layer or an optimizer changed, as it left them."""
        return {
            (new.identity, new.digest)
            for event in self.trace.events
            for name in event.written - event.step.variables[1]
            if name in event.before and not weights.loads(event, name)
            for old, new in zip(
                event.before[name].value.within(), event.after[name].value.within(), strict=False
            )
            if old.digest != new.digest and old.form == new.form
        }

    @cached_property
    def handed_over(self) -> set[tuple[int, str]]:
        """The tensors that the other framework's are made from, as they then were."""
        found = set()
        pending = [
            (part.at(each), part.value.frameworks)
            for part in self.trace.parts()
            if idioms.MAKES.fullmatch(trees.called(part.node))
            for each in part.node.args[:1]  # type: ignore[attr-defined]
            if part.at(each).frameworks - part.value.frameworks and self._is_computed_with(part)
        ]
        while pending:
            part, side = pending.pop()
            if part.frameworks - side:
                if part.value.kind == "tensor":
                    found.add((part.value.identity, part.value.digest))
                inner = unwrapped(part) or (None if part.value.kind == "tensor" else part.origin)
                parts = [] if part.value.kind == "tensor" else ast.iter_child_nodes(part.node)
                below = [inner] if inner else [part.at(each) for each in parts if isinstance(each, ast.expr)]
                pending += [(each, side) for each in below]
        return {each for each in found if each[0] not in self.weights}

    def _is_computed_with(self, made: Part) -> bool:
        """Whether a tensor is used for more than a comparison, such as `allclose(a, torch.tensor(b))`."""
        copies = {made.value.identity}
        for part in self.trace.parts():
            node, name = part.node, trees.called(part.node)
            children = [trees.receiver(node), *ast.iter_child_nodes(node)]
            operands = (
                part.event.value(each.value if isinstance(each, ast.keyword) else each) for each in children
            )
            if part.value.has_tensors and any(each.identity in copies for each in operands):
                if name in idioms.KEEPS | idioms.CASTS or not isinstance(
                    node, ast.Call | ast.BinOp | ast.Subscript
                ):
                    copies.add(part.value.identity)
                elif not idioms.COMPARES.fullmatch(name) and not isinstance(
                    getattr(node, "op", None), ast.Sub
                ):
                    return True
        return False

    def starts_here(self, part: Part) -> bool:
        """Whether this tensor, or list of tensors, is data and no part of the computation."""
        node, value = part.node, part.value
        if not value.has_tensors or isinstance(node, ast.Name) or value.identity in self.weights:
            return False
        if isinstance(node, ast.ListComp | ast.DictComp):
            return _is_made(_bare(node.elt if isinstance(node, ast.ListComp) else node.value))
        if (value.identity, value.digest) in self.handed_over:
            return True
        if value.identity in self.differentiated and isinstance(node, ast.Call | ast.BinOp):
            return not is_in_place(trees.called(node)) or _is_made(_bare(node))
        if not _is_made(made := _bare(node)):
            return False
        is_own = any(value.frameworks == part.at(each).frameworks for each in getattr(made, "args", [])[:1])
        is_shared = any(digest == part.at(made).value.digest for _, digest in self.handed_over)
        return bool(idioms.DRAWS.fullmatch(trees.called(made))) or not is_own or is_shared

    def is_given(self, part: Part) -> bool:
        """Whether an expression is an input or a weight, and so no result."""
        while not self.starts_here(part):
            key = part.value.identity, part.value.digest
            if key in self.handed_over or (key[0] in self.weights and key not in self._trained):
                return True
            if not (inner := part.origin or unwrapped(part)):
                return False
            part = inner
        return True


def _bare(node: ast.expr) -> ast.expr:
    """Strips the casts and copies that follow an expression."""
    while trees.called(node) in idioms.CASTS | idioms.KEEPS and "memory_format" not in ast.unparse(node):
        if not (inner := trees.receiver(node)):
            break
        node = inner
    return node


def _is_made(node: ast.expr) -> bool:
    name = trees.called(node)
    return bool(idioms.MAKES.fullmatch(name) or idioms.DRAWS.fullmatch(name))
