"""Rewrite a script so that each of its operations goes through a hook of worker/scripts/tracer.py."""

import ast
import copy
from dataclasses import dataclass
from typing import Any

from ..backends import idioms
from ..core import syntax
from ..worker.scripts.record import HOOKS
from . import trees

# By their names in the module `operator`.
OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}
_NEED_THEIR_FRAME = {"super", "locals", "globals", "vars", "eval", "exec", "dir"}

Definition = ast.FunctionDef | ast.ClassDef | ast.Lambda


@dataclass(frozen=True)
class RewrittenScript:
    """A script in the two forms in which it runs."""

    written: ast.Module
    rewritten: ast.Module
    definitions: list[Definition]  # by the numbers that the trace has for them

    @classmethod
    def of(cls, body: list[ast.stmt]) -> "RewrittenScript":
        written = ast.fix_missing_locations(ast.Module(body, []))
        rewriter = _Rewriter()
        rewritten = ast.fix_missing_locations(rewriter.visit(copy.deepcopy(written)))
        return cls(written, rewritten, rewriter.definitions)

    @property
    def modules(self) -> list[str]:
        """The dotted names that it imports, some of which may be no modules."""
        found = []
        for node in ast.walk(self.written):
            if isinstance(node, ast.Import):
                found += [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module:
                found += [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
        return list(dict.fromkeys(found))

    @property
    def whole(self) -> list[str]:
        """The functions that stay one call each: those that loop, and do nothing but compute."""
        functions = [node for node in ast.walk(self.written) if isinstance(node, ast.FunctionDef)]
        driving: set[str] = set()
        while more := {x.name for x in functions if x.name not in driving and _drives(x, driving)}:
            driving |= more
        loops = (x for x in functions if any(isinstance(each, ast.For | ast.While) for each in ast.walk(x)))
        return sorted({each.name for each in loops} - driving - {"__init__"})

    def raises_at(self, line: int) -> bool:
        return any(isinstance(x, ast.Raise) and x.lineno == line for x in ast.walk(self.written))


def text_and_lines(tree: ast.Module) -> tuple[str, list[int]]:
    """Gives a tree's text, and for each line of that the line of the script that it came from."""
    text = ast.unparse(tree) + "\n"
    old, new = ([x for x in ast.walk(each) if isinstance(x, ast.stmt)] for each in (tree, syntax.parse(text)))
    starts = {now.lineno: before.lineno for before, now in zip(old, new, strict=False)}
    lines = [1]
    for number in range(1, text.count("\n") + 1):
        lines.append(starts.get(number, lines[-1]))
    return text, lines[1:]


def reads(definition: Definition) -> tuple[list[str], list[str]]:
    """Gives the names that a definition reads as it is made, and all that it ever reads."""
    hollow = copy.deepcopy(definition)
    for node in ast.walk(hollow):
        if isinstance(node, ast.FunctionDef):
            node.body = [ast.Pass()]
        elif isinstance(node, ast.Lambda):
            node.body = ast.Constant(None)
    at_once, ever = (sorted(trees.variables(each)[0]) for each in (hollow, definition))
    return at_once, ever


def _drives(function: ast.FunctionDef, driving: set[str]) -> bool:
    """Whether a function makes data, or shows or compares results."""
    names = {trees.called(node) for node in ast.walk(function)}
    marks = (idioms.DRAWS, idioms.PRINTS, idioms.COMPARES, idioms.WRITES)
    routes = {name.rpartition(".")[2] for name in idioms.ROUTES}
    return (
        function.name.startswith("test")
        or bool(names & {"numpy", *idioms.DIFFERENTIATES, *routes, *driving})
        or any(mark.fullmatch(name) for name in names for mark in marks)
    )


def _hook(name: str, *arguments: Any) -> ast.Call:
    spelt = [each if isinstance(each, ast.AST) else syntax.expression(repr(each)) for each in arguments]
    for each, given in zip(spelt, arguments, strict=True):
        for node in () if each is given else ast.walk(each):
            vars(node).pop("lineno", None)
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), spelt, [])  # type: ignore[arg-type]


def _is_mangled(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.definitions: list[Definition] = []
        self._statement: ast.expr | None = None  # the expression whose result the script doesn't use

    def _site(self, node: Any) -> tuple[int, bool]:
        return node.lineno, node is self._statement

    def visit(self, node: ast.AST) -> Any:
        made = super().visit(node)
        for each in made if isinstance(made, list) else [made]:
            if isinstance(each, ast.stmt):
                ast.copy_location(each, node)
        return made

    # Expressions

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, site = node.func, self._site(node)
        if isinstance(function, ast.Name) and function.id in _NEED_THEIR_FRAME:
            return node
        if isinstance(function, ast.Attribute) and not _is_mangled(function.attr):
            call = _hook("method", site, self.visit(function.value), function.attr)
        else:
            call = _hook("call", site, self.visit(function))
        call.args += map(self.visit, node.args)
        call.keywords = list(map(self.visit, node.keywords))
        return call

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("each", self._site(node), self.visit(node.value))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load) or _is_mangled(node.attr):
            return self.generic_visit(node)
        return _hook("get", self._site(node), self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return self.generic_visit(node)
        return _hook("operate", self._site(node), "getitem", self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return _hook("sliced", *(self.visit(x) if x else None for x in (node.lower, node.upper, node.step)))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self._operation(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return self.generic_visit(node)
        return self._operation(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1 or type(node.ops[0]) not in OPERATORS:
            return self.generic_visit(node)
        return self._operation(node, node.ops[0], node.left, node.comparators[0])

    def _operation(self, node: ast.expr, sign: ast.AST, *operands: ast.expr) -> ast.expr:
        return _hook("operate", self._site(node), OPERATORS[type(sign)], *map(self.visit, operands))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """Before Python 3.12, the text of a hook's call could not stand inside an f-string."""
        parts = [
            _hook(
                "formatted",
                self._site(node),
                self.visit(each.value),
                chr(each.conversion) if each.conversion > 0 else "",
                self.visit(each.format_spec) if each.format_spec else "",
            )
            if isinstance(each, ast.FormattedValue)
            else each
            for each in node.values
        ]
        return ast.Call(
            ast.Attribute(ast.Constant(""), "join", ast.Load()), [ast.List(parts, ast.Load())], []
        )

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        site = self._site(node.iter)
        self.generic_visit(node)
        node.iter = _hook("each", site, node.iter)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        number = self._define(node)
        return _hook("define", self._site(node), number, self.generic_visit(node))

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    # Statements

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if isinstance(node.value, ast.Constant):
            return node
        self._statement = node.value
        is_a_name = isinstance(node.value, ast.Name | ast.Tuple)
        value = self.visit(node.value)
        return ast.Expr(_hook("show", self._site(node), value) if is_a_name else value)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        target, value = node.targets[0], self.visit(node.value)
        if len(node.targets) > 1:
            return ast.Assign(node.targets, value)
        return self._assignment(target, value, self._site(node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return self._assignment(node.target, self.visit(node.value), self._site(node)) if node.value else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        old: Any = copy.deepcopy(node.target)
        old.ctx = ast.Load()
        name, site = "i" + OPERATORS[type(node.op)].rstrip("_"), self._site(node)
        value = _hook("operate", site, name, self.visit(old), self.visit(node.value))
        return self._assignment(node.target, value, site)

    def _assignment(self, target: ast.expr, value: ast.expr, site: tuple[int, bool]) -> ast.stmt:
        match target:
            case ast.Attribute(owner, name) if not _is_mangled(name):
                return ast.Expr(_hook("assign", site, value, self.visit(owner), name))
            case ast.Subscript(owner, key):
                return ast.Expr(_hook("put", site, value, self.visit(owner), self.visit(key)))
            case ast.Name(name):
                value = _hook("named", name, value)
            case ast.Tuple(items) | ast.List(items):
                names = [each.id if isinstance(each, ast.Name) else "" for each in items]
                value = _hook("unpacked", site, value, names)
        return ast.Assign([target], value)

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.iter = _hook("each", self._site(node), node.iter)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """The message stays in the text, never to be read, so that the function has the same variables."""
        test = _hook("affirm", self._site(node), self.visit(node.test))
        return ast.Assert(test, self.visit(node.msg) if node.msg else None)

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = _hook("within", item.context_expr)
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        self.generic_visit(node)
        if node.handlers:
            node.body = [ast.copy_location(ast.With([ast.withitem(_hook("guarded"))], node.body), node)]
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        return [self._optional(ast.Import([each]), node) for each in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        return node if node.module == "__future__" else self._optional(node, node)

    def _optional(self, statement: ast.Import | ast.ImportFrom, node: ast.stmt) -> ast.stmt:
        """An import that is missing, such as matplotlib, matters only if a result needs it."""
        bound = [each.asname or each.name.partition(".")[0] for each in statement.names if each.name != "*"]
        targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in bound]
        absent = _hook("absent", self._site(node), bound[0] if bound else "")
        instead = ast.Assign(targets, absent) if targets else ast.Expr(absent)
        handler = ast.ExceptHandler(ast.Name("ImportError", ast.Load()), None, [instead])
        return ast.Try([statement], [handler], [], [])

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.ClassDef) -> list[ast.stmt]:
        decorators, node.decorator_list = node.decorator_list, []
        site, number = self._site(node), self._define(node)
        self._visit_inside(node)
        value: ast.expr = _hook("define", site, number, ast.Name(node.name, ast.Load()))
        for decorator in reversed(decorators):
            value = _hook("decorate", site, self.visit(decorator), value)
        return [node, ast.Assign([ast.Name(node.name, ast.Store())], value)]

    visit_ClassDef = visit_FunctionDef

    def _visit_inside(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        """A class's own body runs as it was written, so only its methods are rewritten."""
        if isinstance(node, ast.FunctionDef):
            node.body = self.visit(ast.Module(node.body, [])).body
            return
        for each in node.body:
            if isinstance(each, ast.FunctionDef | ast.ClassDef):
                self._visit_inside(each)

    def _define(self, node: Definition) -> int:
        self.definitions.append(copy.deepcopy(node))
        return len(self.definitions) - 1
