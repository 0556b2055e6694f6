"""From pasted text to a tree that runs on a CPU."""

import ast
import re
from textwrap import dedent
from typing import Any, NamedTuple

from .. import backends
from ..backends import idioms, runtimes
from ..core import calls, syntax
from ..core.errors import InputError
from . import trees

_BASELINE = "torch"
_FENCE = re.compile(r"\s*(```|~~~)\s*(\w*)\s*")
_PROMPT = re.compile(r"\s*(>>>|In \[\d*\]:|\.\.\.:?)( |$)")
_MAGIC = re.compile(r"[!%]\w")
_DEVICE = re.compile(
    r"(?i)\d|'(cpu|cuda|gpu)(:\d+)?'|\w*(device|place)\w*|dev|.*\.(device|place)|(torch\.device|.*Place)\(.*"
    r"|'(cuda|gpu)\S*' if .*"
)
_GPU = re.compile(r"\.cuda\(|'(cuda|gpu)(:\d+)?'|CUDAPlace\(|\.to\(\d\)")


class ParsedScript(NamedTuple):
    body: list[ast.stmt]
    frameworks: list[str]  # PyTorch first, since it is the baseline
    on_gpu: bool


def read(text: str) -> ParsedScript:
    code = _code(text)
    try:
        tree = syntax.parse(code)
    except (SyntaxError, ValueError) as error:
        raise trees.refusal(
            getattr(error, "lineno", 1) or 1, f"syntax error: {getattr(error, 'msg', error)}"
        ) from None
    calls.require_statements(code)
    modules = {node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    named = {each.partition(".")[0] for each in modules | trees.identifiers(tree)}
    frameworks = [name for name in backends.installable() if backends.framework(name).module in named]
    frameworks.sort(key=lambda name: name != _BASELINE)
    if not frameworks and named & {runtimes.ONNX.module, runtimes.OPENVINO.module}:
        frameworks = [_BASELINE]  # a runtime runs in a framework's process
    if not frameworks:
        raise InputError("it uses neither PyTorch nor Paddle")
    body = [*_missing_imports(tree, frameworks), *trees.rebuilt(tree.body, _without_device)]
    return ParsedScript(body, frameworks, bool(_GPU.search(ast.unparse(tree))))


def _code(text: str) -> str:
    """Strips Markdown, prompts and a console's answers. Each line keeps its number."""
    lines = text.replace("\xa0", " ").split("\n")
    if _is_python(dedent(text)) and not any(line.startswith("In [") for line in lines):  # or an annotation
        return dedent(text)
    if any(map(_FENCE.fullmatch, lines)):
        language = None
        for number, line in enumerate(lines):
            if fence := _FENCE.fullmatch(line):
                language = fence[2].lower() if language is None else None
            lines[number] = line if not fence and language in ("", "py", "python", "python3", "pycon") else ""
    if any(line.lstrip().startswith((">>>", "In [")) for line in lines):
        lines = [line[prompt.end() :] if (prompt := _PROMPT.match(line)) else "" for line in lines]
    return dedent("\n".join("" if _MAGIC.match(line) else line for line in lines))


def _is_python(text: str) -> bool:
    try:
        return bool(syntax.parse(text))
    except (SyntaxError, ValueError):
        return False


def _missing_imports(tree: ast.Module, frameworks: list[str]) -> list[ast.stmt]:
    """Gives the usual imports that the script left out. With two frameworks, `F` and `nn` are ambiguous."""
    usual = {
        name: line
        for each in ["reference", *frameworks]
        for name, line in backends.framework(each).idioms.imports.items()
    }
    pairs = [trees.variables(each) for each in tree.body]
    missing = {name for reads, _ in pairs for name in reads} - {name for _, binds in pairs for name in binds}
    ambiguous = {"F", "nn"} if len(frameworks) > 1 else set()
    return [trees.statement(line) for name, line in usual.items() if name in missing - ambiguous]


def _on_the_cpu(node: ast.AST) -> ast.AST | None:
    is_a_gpu = isinstance(node, ast.Constant) and str(node.value).startswith("cuda")
    return ast.Constant("cpu") if is_a_gpu else None


def _without_device(node: Any) -> ast.AST | None:
    """Removes the choice of a device from a node, since a target says where a case runs."""
    if isinstance(node, ast.Expr) and trees.called(node.value) in idioms.CHOOSES_DEVICE:
        return ast.copy_location(ast.Pass(), node)
    if not isinstance(node, ast.Call):
        return None
    call, name = trees.with_children(node, _without_device), trees.called(node)
    if name == "CUDAPlace" and isinstance(call.func, ast.Attribute):
        call.func.attr, call.args = "CPUPlace", []
    if name in ("autocast", "device"):
        return trees.rebuilt(call, _on_the_cpu)
    if isinstance(call.func, ast.Attribute):  # the script's own function may need its argument
        call.keywords = [each for each in call.keywords if each.arg not in ("device", "place")]
    if name == "to" and call.args and _DEVICE.fullmatch(ast.unparse(call.args[0])):
        call.args = call.args[1:]
    is_a_move = name == "cuda" or (name == "to" and not call.args and not call.keywords)
    return (is_a_move and trees.receiver(call)) or call
