"""The route by which a script gets a result. A case holds the eager code, and a target names the route."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..backends import idioms
from ..backends.context import is_before
from ..worker import nested
from ..worker.scripts.record import Held, ScriptCall
from ..worker.tracing import spelling
from ..worker.tracing.trace import NOWHERE
from .lineage import Calls, Lineage, dotted, positions
from .rewriting import Definition

EAGER = "eager"


class Option(NamedTuple):
    """A keyword that the script gives to a function of its route."""

    position: int
    name: str
    value: Any


def named(name: str, table: Iterable[str] = idioms.ROUTES) -> str:
    """Gives the entry that a dotted name ends with."""
    return next((each for each in table if f".{name}".endswith(f".{each}")), "")


def is_a_wrapper(decorator: ast.expr) -> bool:
    function = decorator.func if isinstance(decorator, ast.Call) else decorator
    return bool(named(ast.unparse(function), idioms.WRAPPERS))


class Routes:
    """What a script's trace shows of its compilers, exporters and runtimes."""

    def __init__(self, lineage: Lineage, definitions: Sequence[Definition], versions: dict[str, str]) -> None:
        self.lineage, self.definitions, self.versions = lineage, definitions, versions
        self.calls = lineage.where(self._entry)

    def taken(self, calls: Calls) -> str:
        """Names the route that these calls take. A framework may have no such route."""
        found = {
            self._entry(call): call for call in (self.lineage.calls[x] for x in positions(calls & self.calls))
        }
        route = next((route for name, route in reversed(idioms.ROUTES.items()) if name in found), EAGER)
        export = found.get("onnx.export")
        if export and self.lineage.framework(export) == "torch":
            is_new = export.arguments.get("dynamo", not is_before(self.versions["torch"], 2, 9))
            return f"{route}-dynamo" if is_new else route
        converts_a_module = "torch" in {
            self.lineage.framework(self.lineage.calls[x]) for x in positions(calls)
        }
        return "openvino-frontend" if route == "openvino" and converts_a_module else route

    def steps(self, calls: Calls) -> list[int]:
        """Lists those of these calls that compile, export, save or load."""
        return [
            position
            for position in positions(calls)
            if self._entry(call := self.lineage.calls[position]) or idioms.WRITES.fullmatch(call.name)
        ]

    def options(self, calls: Calls) -> list[Option]:
        return [
            Option(position, name, value)
            for position in self.steps(calls)
            for name, value in self.lineage.calls[position].arguments.items()
            if (name, value) not in idioms.OWN_OPTIONS
            and not name.isdigit()
            and name not in idioms.NO_OPTIONS
        ]

    def eager_form(self, held: Held) -> Held:
        """Gives the `net` of `to_static(net)`, or the layer that was saved for the one that is loaded."""
        if held.made_by == NOWHERE or held.access or held.is_data:
            return held
        call = self.lineage.calls[held.made_by]
        if named(dotted(call), idioms.LOADS):
            saves = self.lineage.writers_of_files.get(held.made_by)
            inner = model_of(self.lineage.calls[saves[-1]]) if saves else None
        elif (call.form, call.name) == ("method", "module"):  # of an exported program
            inner = call.inputs.get("subject")
        else:
            inner = model_of(call) if self.wraps(call) else None
        return self.eager_form(inner) if inner and inner.identity != held.identity else held

    def wraps(self, call: ScriptCall) -> bool:
        """Whether a call is `torch.compile(net)` or its like, or applies `torch.compile(dynamic=True)`."""
        subject = call.inputs.get("subject")
        if call.form == "call" and subject and subject.made_by != NOWHERE:
            maker = self.lineage.calls[subject.made_by]
            return not model_of(maker) and bool(named(dotted(maker), idioms.WRAPPERS))
        return self._entry(call) in idioms.WRAPPERS and call.form != "define"

    def _entry(self, call: ScriptCall) -> str:
        if call.form == "define":  # a method may be decorated
            nodes = ast.walk(self.definitions[int(call.name)])
            functions = (
                x.func if isinstance(x, ast.Call) else x for node in nodes for x in _decorators(node)
            )
            return next(filter(None, (named(ast.unparse(x), idioms.WRAPPERS) for x in functions)), "")
        if call.form == "method" and call.name == "compile" and "subject" in call.inputs:
            return "torch.compile"
        if call.form == "call" and call.name == "to_static":
            return call.name
        return named(dotted(call)) if call.form in ("call", "method") else ""


def model_of(call: ScriptCall) -> Held | None:
    """Gives the layer, the function or the program that a call is handed first."""
    first = next((x for key, x in call.arguments.items() if key in idioms.MODEL_ARGUMENTS), None)
    held = call.inputs[first.key] if isinstance(first, spelling.Slot) else None
    return held if held and not held.is_data else None


def is_plain(value: Any) -> bool:
    return all(nested.is_plain(leaf) for _, leaf in nested.walk(value)) and not nested.find(
        value, lambda each: hasattr(each, "_fields")
    )


def _decorators(node: ast.AST) -> list[ast.expr]:
    return getattr(node, "decorator_list", [])
