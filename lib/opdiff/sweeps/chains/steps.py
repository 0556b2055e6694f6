"""The steps that chains are drawn from: OpInfo's layers and operators, with the catalogue's arguments."""

import ast
import base64
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ... import backends, operators
from ...backends.converter import READS, WRITES
from ...core import syntax
from ...core.conversion import Snippet
from ...core.errors import InputError
from ...execution import converter
from ...operators.generators import Draw
from ...worker.chains import plan
from ...worker.chains.chain import StepArgument
from ...worker.chains.plan import SampleTensor, StepForm
from ..opinfo import names, store

FRAMEWORKS = (READS, WRITES)
# This converter writes Paddle's own layers, which every release has. Later ones lean on PyTorch-like aliases.
_CONVERTER = "3.0.0"
_NOT_DEPLOYED = ("loss", "fft", "creation")  # families that a network for inference hardly has
_PRODUCTS = re.compile(r"torch\.(\w*mm|matmul|mv|dot|einsum|outer|cdist|tensordot)")
# Losses, and what changes only a tensor's memory or dtype, or has a twin of another name.
_NO_STEP = re.compile(
    r".*(Loss|_copy|native_|masked\.|sparse|strided|unsafe_|special\.|grid_sampler|nn\.Transformer(Encoder)?$)"
    r"|torch\.nn\.functional\.(batch_norm|instance_norm|upsample)|torch\.Tensor\.(?!__getitem__|expand$|repeat$|unfold$)"
)
_REARRANGES: dict[str, Literal["axes", "shape"]] = {"torch.permute": "axes", "torch.reshape": "shape"}
_SAMPLES = 16  # of each of OpInfo's operators
_CATALOGUED_SAMPLES = 60
_MOST_ELEMENTS, _MOST_INDICES = 1500, 60  # of a sample's tensor, and of one that is written out
_SUGGESTIONS = 4  # for one parameter


@dataclass(frozen=True, eq=False)
class Stock:
    """All the steps of one framework, by the names that it gives them."""

    framework: str
    forms: Mapping[str, Sequence[StepForm]]
    families: Mapping[str, str]  # a layer has the family of its function
    by_operator: Mapping[str, str]  # the step of each of OpInfo's names

    def is_layer(self, name: str) -> bool:
        return any(form.callee and form.call for form in self.forms[name])


def choose(patterns: Sequence[str]) -> dict[str, names.Chosen]:
    """The operators that can be steps, among those that the patterns name, or among all."""
    if stray := next((each for each in patterns if not names.is_named(each)), None):
        raise InputError(f"{stray}: after 'chains', name steps as PyTorch does, such as torch.nn.Conv2d")
    chosen = {
        op: each
        for op, each in names.choose(patterns or ["torch.*"]).items()
        if each.family not in _NOT_DEPLOYED and not _NO_STEP.match(op)
        if each.family != "linalg" or _PRODUCTS.fullmatch(op)
    }
    if not chosen:
        raise InputError(f"{', '.join(patterns)}: none of these can be a step of a chain")
    return chosen


def stock(framework: str, chosen: Mapping[str, names.Chosen]) -> Stock:
    store.require({op: each.operator for op, each in chosen.items()})
    forms: dict[str, list[StepForm]] = defaultdict(list)
    by_operator: dict[str, str] = {}
    for op, form in _sampled(framework, chosen):
        forms[form.name].append(form)
        by_operator.setdefault(op, form.name)
    layers = {_stem(name): name for name, own in forms.items() if own[0].callee and own[0].call}
    for form in _catalogued(framework):
        if form.name in forms or _stem(form.name) in layers:
            forms[form.name].append(form)
    # A function that has a layer is that step's twin. It only lends its arguments, so one bug has one name.
    for name in [name for name in forms if layers.get(_stem(name), name) != name]:
        layer, lent = layers[_stem(name)], _keywords(forms.pop(name))
        forms[layer] = [form._replace(suggested=lent) for form in forms[layer]]
        by_operator |= {op: layer for op, step in by_operator.items() if step == name}
    known = {
        _stem(op): each.family for op, each in names.choose(["torch.*"]).items() if each.family != "layer"
    }
    families = {step: known.get(_stem(op), "layer") for op, step in reversed(by_operator.items())}
    families |= {step: "activation" for op, step in by_operator.items() if _stem(op) in ("sigmoid", "tanh")}
    families |= {step: "normalisation" for step in forms if re.search(r"[a-z]Norm", step)}
    return Stock(framework, dict(sorted(forms.items())), families, by_operator)


def fingerprint(steps: Stock) -> str:
    """Changes when another release of opdiff would draw other chains: with the steps, or with its code."""
    code = [*Path(plan.__file__).parent.glob("*.py"), Path(__file__).with_name("plans.py")]
    return repr(steps.forms) + "".join(
        ast.dump(syntax.parse(each.read_text("utf-8"))) for each in sorted(code)
    )


def _stem(name: str) -> str:
    """One name for a function and its layer."""
    return name.rpartition(".")[2].replace("_", "").lower()


def _keywords(forms: Iterable[StepForm]) -> dict[str, list[str]]:
    """Some values of each keyword. A factor of zero would only switch off what it is a factor of."""
    values: dict[str, list[str]] = defaultdict(list)
    for each in (each for form in forms for each in form.arguments):
        if each.keyword and "$" not in each.source and each.source not in (*values[each.keyword], "0.0"):
            values[each.keyword].append(each.source)
    return {name: sources[-_SUGGESTIONS:] for name, sources in values.items()}


def _sampled(framework: str, chosen: Iterable[str]) -> Iterator[tuple[str, StepForm]]:
    samples = [(op, sample) for op in chosen for sample in _usable(store.read(op)["samples"])]
    snippets = [Snippet(sample["call"], sample.get("setup", "")) for _, sample in samples]
    if framework == WRITES:
        made = converter.convert(snippets, _CONVERTER)
        snippets = [Snippet("" if each.helpers else each.call, each.setup) for each in made]
    for (op, sample), snippet in zip(samples, snippets, strict=True):
        operands = [_operand(framework, name, held) for name, held in sample["inputs"].items()]
        if snippet.call and (form := _form(op, snippet, operands)):
            yield op, form


def _usable(samples: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Samples of small tensors that have elements, of which the first is float32. Some of each variant."""

    def is_usable(sample: Mapping[str, Any]) -> bool:
        held = list(sample["inputs"].values())
        if sample["dtypes"][0] != "float32" or not held or held[0]["dtype"] != "float32":
            return False
        limits = (_MOST_ELEMENTS if each["dtype"] == "float32" else _MOST_INDICES for each in held)
        sizes = [int(np.prod(each["shape"])) for each in held]
        return sizes[0] > 3 and all(0 < size <= most for size, most in zip(sizes, limits, strict=True))

    usable = list(filter(is_usable, samples))
    return random.Random(0).sample(usable, min(len(usable), _SAMPLES))


def _operand(framework: str, name: str, held: Mapping[str, Any]) -> SampleTensor:
    if held["dtype"] == "float32":
        return SampleTensor(name, tuple(held["shape"]), *(held["range"] or ()))
    x = np.frombuffer(base64.b64decode(held["data"]), held["dtype"]).reshape(held["shape"])
    return SampleTensor(
        name, x.shape, literal=backends.framework(framework).idioms.constant.format(x.tolist())
    )


def _catalogued(framework: str) -> Iterator[StepForm]:
    for op in operators.catalogue():
        for turn in range(_CATALOGUED_SAMPLES):
            case = operators.hard_case(op, Draw(f"{turn} {op} in a chain"))
            arrays = list(case.inputs.values())
            if framework in case.calls and arrays[0].size > 3 and all(x.dtype.kind == "f" for x in arrays):
                operands = [SampleTensor(name, x.shape) for name, x in case.inputs.items()]
                if (form := _form("", Snippet(case.calls[framework]), operands)) and form.callee:
                    yield form


def _form(op: str, snippet: Snippet, operands: Sequence[SampleTensor]) -> StepForm | None:
    """The sample as a form, if it is one expression, after at most one line that builds a layer."""
    tensors = {each.name for each in operands}
    built = [node for node in syntax.parse(snippet.setup).body if isinstance(node, ast.Assign)]
    body = syntax.parse(snippet.call).body
    if len(built) > 1 or len(body) != 1 or not isinstance(body[0], ast.Expr):
        return None
    read = set()
    for node in ast.walk(ast.Module([*built, *body], [])):
        if isinstance(node, ast.Name) and node.id in (*tensors, "net"):
            read.add(node.id)
            node.id = f"${node.id}"
        elif isinstance(node, ast.Call):
            node.args = [*map(_without_conversion, node.args)]
            for keyword in node.keywords:
                keyword.value = _without_conversion(keyword.value)
    used, call = tuple(each for each in operands if each.name in read), body[0].value
    if not used or used[0] != operands[0]:
        return None
    applied = built[0].value if built else call
    if not isinstance(applied, ast.Call) or not re.fullmatch(
        r"\w+(\.\w+)+", callee := ast.unparse(applied.func)
    ):
        return None if built else StepForm(op.rpartition(".")[2].strip("_"), "", (), ast.unparse(call), used)
    arguments = [StepArgument("", ast.unparse(each)) for each in applied.args]
    arguments += [StepArgument(each.arg or "", ast.unparse(each.value)) for each in applied.keywords]
    callee = re.sub(r"^\w+\.nn\.functional\.", "F.", callee)
    layers_call = re.sub(r"\(input=", "(", ast.unparse(call)) if built else ""
    return StepForm(
        callee.rpartition(".")[2], callee, tuple(arguments), layers_call, used, _REARRANGES.get(op, "")
    )


def _without_conversion(node: ast.expr) -> ast.expr:
    """The converter wraps an operand in `to_tensor`, in case it is a number. That would keep passes away."""
    match node:
        case ast.Call(ast.Attribute(attr="to_tensor"), [ast.Name() as tensor], []):
            return tensor
    return node
