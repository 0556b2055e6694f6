"""What a variable or an expression held when the script ran."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..core import syntax
from . import trees


@dataclass(frozen=True)
class ScriptValue:
    kind: Literal["tensor", "array", "plain", "group", "layer", "other"] = "other"
    identity: int = 0
    framework: str = ""
    digest: str = ""  # of a tensor's or an array's dtype, shape and elements
    form: str = ""  # its dtype and shape; the type of a group
    needs_gradient: bool = False  # and is a leaf
    grad: str = ""  # the digest of its gradient
    literal: str = ""  # of numbers and text, unless it is long
    parts: dict[Any, "ScriptValue"] = field(default_factory=dict)  # a group's items, or a layer's state

    @classmethod
    def of(cls, described: dict[str, Any]) -> "ScriptValue":
        parts = {key: cls.of(each) for key, each in described.get("parts", ())}
        return replace(cls(**described), parts=parts)

    def within(self) -> Iterator["ScriptValue"]:
        """Yields this value, and its parts at any depth."""
        yield self
        for each in self.parts.values():
            yield from each.within()

    def each(self, attribute: str) -> list[Any]:
        return [getattr(value, attribute) for value in self.within()]

    @property
    def frameworks(self) -> frozenset[str]:
        return frozenset(filter(None, self.each("framework")))

    @property
    def has_tensors(self) -> bool:
        return self.kind != "layer" and "tensor" in self.each("kind")

    @property
    def is_data(self) -> bool:
        """Whether it is something that a call may return."""
        if self.kind == "group":
            present = [each for each in self.parts.values() if each.literal != "None"]
            return bool(present) and all(each.is_data for each in present)
        return self.kind in ("tensor", "array") or self.is_number

    @property
    def is_number(self) -> bool:
        return bool(self.literal) and self.literal[0] not in "[('\"" and self.literal != "None"

    @property
    def source(self) -> ast.expr:
        """The expression that spells this value, which must be a literal."""

        def spelt(node: ast.AST) -> ast.expr | None:
            return syntax.expression(f"float({node.id!r})") if isinstance(node, ast.Name) else None

        return trees.rebuilt(syntax.expression(self.literal), spelt)
