"""A side's calls as statements. Their variables have placeholders for names, until `layout` chooses those."""

import ast
import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import backends
from ..backends import idioms
from ..core import syntax
from ..worker.scripts.record import Held, ScriptCall
from ..worker.tracing import spelling
from ..worker.tracing.spelling import Named, Slot, Unspellable
from ..worker.tracing.trace import NOWHERE
from . import routes, trees
from .inputs import Inputs
from .lineage import Use, has, operands
from .results import NUMPY
from .rewriting import OPERATORS
from .sides import Side

_SIGNS = {name: sign for sign, name in OPERATORS.items()}
_IN_PLACE = {f"i{name.rstrip('_')}": sign for name, sign in _SIGNS.items()}


@dataclass(frozen=True)
class Line:
    statement: ast.stmt
    contexts: tuple[str, ...] = ()  # of the `with` blocks that it runs in
    builds: bool = False  # it defines, builds or configures something, and so belongs to the setup if it can
    touches: frozenset[int] = frozenset()  # memories
    has_effect: bool = False  # beyond giving its variable a value
    is_a_setting: bool = False


class Statements:
    """Writes a side. `overrides` has other arguments for some calls, by position."""

    def __init__(self, side: Side, inputs: Inputs, overrides: Mapping[int, dict[str, Any]]) -> None:
        self.side, self.inputs, self.overrides = side, inputs, overrides
        self.lineage, self.calls = side.lineage, side.calls
        self.idioms = backends.framework(side.framework).idioms
        self.lines: list[Line] = []
        self.imports: set[str] = set()
        self.wishes: dict[str, str] = {}  # the script's name for a placeholder
        self.bound: dict[str, list[str]] = {}  # what each variable that a definition reads is given, in turn
        self._variables: dict[int, tuple[object, str]] = {}  # of inputs, by identity, with their version
        self._weights: dict[int, str] = {}  # the file of the values that each has, by identity
        self._building = self._builders()

        results: dict[int, str] = {}
        for position in sorted({*side.kept, *(use.at for use in side.results)}):
            for number, use in enumerate(side.results):
                if use.at == position:
                    results[number] = self._result(use)
            if position in side.kept:
                self._write(position)
        self.results = [results[number] for number in range(len(results))]

    def variable(self, use: Use) -> str:
        """Gives the source text of a value."""
        held = self.side.stands_for(use.held)
        if (source := self.side.source(use)) is not None:
            return self._input(use, source)
        if held.identity in self._variables:
            return self._variables[held.identity][1]
        if held.made_by not in self.side.kept:
            raise Unspellable("value that the script's own lines do not make")
        return _placeholder(held.made_by) + ("" if held.kind == "failed" else held.access)

    def _result(self, use: Use) -> str:
        if use.held.is_weight:
            self._load(use)
        source, later = self.variable(use), (x for x in self.side.kept if x >= use.at)
        if not any(use.held.memory in self.calls[each].changed for each in later):
            return source
        name = f"__kept_{len(self.lines)}"
        self.lines.append(Line(trees.statement(f"{name} = {_copy(source, use.held)}"), has_effect=True))
        return name

    def _input(self, use: Use, source: int) -> str:
        held, side = use.held, self.side
        if not held.tensor:
            raise Unspellable("tensor whose values cannot be read")
        version = source, held.is_leaf
        if self._variables.get(held.identity, [None])[0] == version:
            return self._variables[held.identity][1]
        is_a_number = held.kind == "number" or (held.kind == "array" and side.framework != NUMPY)
        if is_a_number and not held.tensor.shape and use not in side.results:
            number = spelling.literal(self.lineage.array(held).item())
            return f"({number})" if held.kind == "number" else f"np.{held.tensor.dtype}({number})"
        code = plain = self.inputs.add(side, use)
        if order := list(held.tensor.order):  # an input lies in memory in the order of its axes
            moved = self.idioms.contiguous.format(self.idioms.permute.format(code, order))
            code = self.idioms.permute.format(moved, [order.index(axis) for axis in range(len(order))])
        is_changed = any(held.memory in self.calls[each].changed for each in side.kept)
        if held.kind != "tensor" or side.framework == NUMPY:
            code += "" if side.framework == NUMPY else ".detach().cpu().numpy()"
            code += ".tolist()" if held.kind == "number" else ".copy()" * is_changed
        elif held.is_leaf and not side.manner.has_grad and (side.goes_backward or side.manner.is_literal):
            code = self.idioms.leaf.format(code)
        elif is_changed and (side.manner.has_grad or not side.manner.is_eager):  # a route must see the change
            code += ".clone()"
        if code != plain:
            name = f"__given_{len(self.lines)}"
            self.wishes[name] = self.lineage.trace.names.get(held.identity, "")
            builds = has(self._building, use.at)
            self.lines.append(Line(trees.statement(f"{name} = {code}"), (), builds, frozenset([held.memory])))
            code = name
        self._variables[held.identity] = version, code
        return code

    def _write(self, position: int) -> None:
        call, uses = self.calls[position], self.side.uses(position)
        makes_only_objects = call.outputs and not any(x.is_data or x.kind == "failed" for x in call.outputs)
        is_a_layer = any(each.kind == "layer" for each in call.outputs)
        reads_weights = operands(call) or call.changed or not (makes_only_objects or is_a_layer)
        for use in uses:
            if use.held.is_weight and reads_weights:
                self._load(use)
            elif use.held.is_leaf and not use.held.is_weight and use.held in call.reached:
                self.variable(use)
        for name, outline in call.variables.items():
            self._bind(name, outline, position)
        statement = self._statement(position)
        is_a_setting = not call.inputs and isinstance(call.subject, Named) and not self._is_used(position)
        computes = has(self.lineage.computing, position) or bool(idioms.WRITES.fullmatch(call.name))
        contexts = (
            tuple(map(self._expression, self.side.contexts(call))) if computes or operands(call) else ()
        )
        changes_a_layer = any(x.held.kind == "layer" and x.held.memory in call.changed for x in uses)
        builds = is_a_setting or call.form == "define" or has(self._building, position)
        builds = builds or (changes_a_layer and not computes)
        has_effect = bool(call.changed) or not isinstance(statement, ast.Assign) or call.draws
        touches = frozenset(x.held.memory for x in uses if call.changed or not builds)
        self.lines.append(Line(statement, contexts, builds, touches, has_effect, is_a_setting))
        for weight in (each for each in call.outputs if each.is_weight and each.tensor):
            if not self.side.manner.is_literal and (not call.draws or self._is_constant(weight)):
                self._weights[weight.identity] = weight.tensor.file  # type: ignore[union-attr]

    def _is_used(self, position: int) -> bool:
        call = self.calls[position]
        is_a_result = any(use.held.made_by == position for use in self.side.results)
        return is_a_result or (bool(call.outputs) and not call.is_a_statement)

    def _is_read_again(self, position: int) -> bool:
        """Whether the `x` of `x += 1` is used later under another name, though the call gave a new tensor."""
        later = (use for each in self.side.kept if each > position for use in self.side.uses(each))
        subject = self.calls[position].inputs.get("subject")
        return bool(subject) and any(x.held.memory == subject.memory for x in (*later, *self.side.results))  # type: ignore[union-attr]

    def _is_constant(self, weight: Held) -> bool:
        array = self.lineage.array(weight)
        return bool((array == 0).all() or (array == 1).all())

    def _load(self, use: Use) -> None:
        """A weight's values come as an input, however the script drew or copied them."""
        held, changes = use.held, self.lineage.changes(use)
        is_computed = bool(changes) and changes[-1] in self.side.kept
        if is_computed or not held.tensor or self._weights.get(held.identity) == held.tensor.file:
            return
        self._weights[held.identity] = held.tensor.file
        loading = self.idioms.load_weight.format(self.variable(use), self.inputs.add(self.side, use))
        self.lines.append(Line(trees.statement(loading), (), True, frozenset([held.memory]), True))

    def _bind(self, name: str, outline: Any, position: int) -> None:
        """Gives a variable that a function or a class reads the value that it had at this call."""
        if isinstance(outline, Named) and outline.source.partition(".")[0] in self._foreign_modules:
            return
        try:
            source = self._spelt(outline, position)
        except Unspellable:  # the code may never read it, and the check will tell if it does
            return
        if self.bound.setdefault(name, [])[-1:] != [source]:
            self.bound[name].append(source)
            self.lines.append(Line(trees.statement(f"{name} = {source}"), builds=True, has_effect=True))

    @property
    def _foreign_modules(self) -> set[str]:
        return {backends.framework(x).module for x in backends.installable() if x != self.side.framework}

    def _statement(self, position: int) -> ast.stmt:
        call, name = self.calls[position], _placeholder(position)
        if call.outputs and not call.outputs[0].access:
            self.wishes[name] = self.lineage.trace.names.get(call.outputs[0].identity, "")
        if call.form == "define":
            return self._definition(call, name)
        subject = self._spelt(call.subject, position)
        given = (
            [self._spelt(each, position) for each in call.arguments.values()] if call.form != "call" else []
        )
        if call.form == "set":
            return trees.statement(f"({subject}).{call.name} = {given[0]}")
        if call.form == "operator" and call.name == "setitem":
            return trees.statement(f"({subject})[{self._index(call, position)}] = {given[1]}")
        if call.form == "operator" and call.name in _IN_PLACE and not call.outputs:
            sign = ast.unparse(ast.BinOp(ast.Name("a"), _IN_PLACE[call.name](), ast.Name("b"))).split()[1]
            if subject.isidentifier() and not subject.startswith("__input"):
                return trees.statement(f"{subject} {sign}= {given[0]}")
            return trees.statement(f"({subject}).__{call.name}__({given[0]})")
        source = self._expression(position)
        if call.form == "operator" and call.name in _IN_PLACE and self._is_read_again(position):
            self.imports.add("import operator")
            source = f"operator.{call.name}({subject}, {given[0]})"
        return trees.statement(f"{name} = {source}" if self._is_used(position) else source)

    def _expression(self, position: int) -> str:
        call = self.calls[position]
        subject, arguments = self._spelt(call.subject, position), self._arguments(position)
        if call.form == "get":
            return f"({subject}).{call.name}"
        if call.form != "operator":
            function = subject if call.form == "call" else f"({subject}).{call.name}"
            if isinstance(call.subject, Named) and call.form == "method":
                function = self._named(f"{call.subject.source}.{call.name}")
            return f"({function})({spelling.arguments(arguments, self._known(position))})"
        if call.name == "getitem":
            return f"({subject})[{self._index(call, position)}]"
        sign = (_SIGNS.get(call.name) or _IN_PLACE[call.name])()
        first, *rest = (
            syntax.expression(self._spelt(x, position)) for x in (call.subject, *arguments.values())
        )
        if isinstance(sign, ast.unaryop):
            return ast.unparse(ast.UnaryOp(sign, first))
        is_a_test = isinstance(sign, ast.cmpop)
        return ast.unparse(ast.Compare(first, [sign], rest) if is_a_test else ast.BinOp(first, sign, rest[0]))

    def _arguments(self, position: int) -> dict[str, Any]:
        """The script's temporary folders are gone, so the files that it wrote lie in the working folder."""
        call = self.calls[position]
        arguments = self.overrides.get(position, call.arguments)
        if not idioms.WRITES.fullmatch(call.name) and position not in self.lineage.writers_of_files:
            return arguments
        return {key: os.path.basename(x) if isinstance(x, str) else x for key, x in arguments.items()}

    def _index(self, call: ScriptCall, position: int) -> str:
        indexed = spelling.call(
            "_.Tensor.__getitem__", {"0": 0, "1": call.arguments["0"]}, self._known(position)
        )
        return indexed.removeprefix("0[").removesuffix("]")

    def _definition(self, call: ScriptCall, name: str) -> ast.stmt:
        node = copy.deepcopy(self.side.routes.definitions[int(call.name)])
        if isinstance(node, ast.Lambda):
            return trees.assignment(name, node)
        # To a compiler a print is a break in the graph, which may be the very cause.
        keeps_prints = bool(self.side.routes.calls)
        for inner in ast.walk(node):
            if isinstance(inner, ast.FunctionDef) and self.side.manner.is_eager:
                inner.decorator_list = [x for x in inner.decorator_list if not routes.is_a_wrapper(x)]
            if isinstance(block := getattr(inner, "body", None), list) and not keeps_prints:
                kept = [
                    x for x in block if not (isinstance(x, ast.Expr) and trees.called(x.value) == "print")
                ]
                inner.body = kept or [ast.Pass()]  # type: ignore[attr-defined]
        self.wishes[name], node.name = node.name, name
        return node

    def _spelt(self, outline: Any, position: int) -> str:
        return spelling.literal(outline, self._known(position))

    def _known(self, position: int) -> spelling.Known:
        def known(value: Any) -> str | None:
            if isinstance(value, Slot):
                return self.variable(Use(self.calls[position].inputs[value.key], position))
            return self._named(value.source) if isinstance(value, Named) else None

        return known

    def _named(self, source: str) -> str:
        """Shortens a library's name as a case's imports allow, and notes any other import that it needs."""
        own = backends.framework(self.side.framework)
        for line in ("import numpy as np", *own.imports):
            _, module, *alias = line.split()
            if alias and (source + ".").startswith(module + "."):
                return alias[-1] + source.removeprefix(module)
        root = source.partition(".")[0]
        modules = [each for each in self.lineage.trace.modules if (source + ".").startswith(each + ".")]
        if modules and max(modules, key=len) not in (own.module, f"{own.module}.nn"):
            self.imports.add(f"import {max(modules, key=len)}")
        elif root.isidentifier() and root not in (own.module, "np") and not trees.is_builtin(root):
            self.imports.add(f"import {root}")
        return source

    def _builders(self) -> int:
        """Gives the calls that make layers, with those that they need."""
        found = 0
        for position in self.side.kept:
            is_a_layer = any(each.kind == "layer" for each in self.calls[position].outputs)
            if is_a_layer and not self.lineage.trains(position):
                found |= self.lineage.before(position)
        return found


def _placeholder(position: int) -> str:
    assert position != NOWHERE
    return f"__value_{position}"


def _copy(source: str, held: Held) -> str:
    return f"{source}.clone()" if held.kind == "tensor" else f"np.array({source})"
