"""The samples of OpInfo's operators and layers: each a call as text, and its arrays."""

from __future__ import annotations

import base64
import inspect
import itertools
import math
import operator
import random
import re
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Iterator
from unittest import mock

import numpy as np
import scipy.special
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map

from .. import nested
from ..nested import returned
from ..tracing.spelling import Unspellable
from .expressions import TorchScribe, Watched

# Other dtypes are cast from these, which saves drawing each sample again.
DTYPES = {
    "float32": ("float32", "float64", "float16", "bfloat16"),
    "complex64": ("complex64", "complex128"),
    "int32": ("int32", "int64"),
    "bool": ("bool",),
}
_LOOKED_AT, _KEPT = 400, {"float32": 40, "complex64": 12, "int32": 12, "bool": 6}  # for each variant
_SMALL, _LARGEST = 2000, 20_000  # elements of input
_UNINITIALISED = re.compile(r"torch\.(Tensor\.)?(new_)?(empty|resize)")
_PRIVATE = re.compile(r"^_[^_]|^torch\.|[^_]_$")  # or in place
_RANDOM = re.compile(r"torch\.(rand|bernoulli)")  # some of their samples are empty, and draw nothing
_DRAWS = "it draws random numbers"
_SIGNATURES = torch.overrides.get_testing_overrides()
_ranges: dict = {}  # by its bytes, the range that a tensor was drawn from


class Random(Exception):
    """The sample draws random numbers."""


def _public(name: str) -> Any:
    with suppress(AttributeError):
        return operator.attrgetter(name)(torch)
    return None


def entries() -> dict:
    """By public name, its variants. An alias has those of its operator."""
    found: dict = {}
    for op in op_db:
        is_function = callable(_public(op.name)) and not isinstance(_public(op.name), type)
        if not _PRIVATE.search(op.name) and (is_function or hasattr(torch.Tensor, op.name)):
            found.setdefault(f"torch.{'' if is_function else 'Tensor.'}{op.name}", []).append(op)
    found.update({f"torch.{layer.name}": [layer] for layer in module_db if not layer.is_lazy})
    return found


def listing() -> dict:
    """For each name: its class in OpInfo, and its aliases."""
    return {
        name: {
            "kind": type(variants[0]).__name__,
            "aliases": sorted({f"torch.{a.name}" for op in variants for a in getattr(op, "aliases", ())}),
        }
        for name, variants in entries().items()
    }


def of(name: str, spelt: str) -> dict:
    """The operator's samples, written with the name `spelt`; or why it has none."""
    if _UNINITIALISED.match(name):
        return {"samples": [], "reason": "its result is uninitialised memory"}
    if _RANDOM.match(name):
        return {"samples": [], "reason": _DRAWS}
    samples, reason = [], "OpInfo has no sample of it for dense tensors on a CPU"
    for entry, dtype in itertools.product(entries()[name], DTYPES):
        supported = [each for each in DTYPES[dtype] if getattr(torch, each) in entry.supported_dtypes("cpu")]
        is_layer = hasattr(entry, "module_cls")
        torch.manual_seed(0)
        drawn = list(_drawn(entry, getattr(torch, supported[0]), is_layer)) if supported else []
        random.Random(0).shuffle(drawn)
        kept: list = []
        for sample in drawn:
            try:
                written = _of_layer(spelt, entry, *sample) if is_layer else _of_operator(spelt, entry, sample)
                kept.append({"dtypes": supported, **written})
            except Random:
                reason = _DRAWS
            except Exception:  # it can't be written as text, or is invalid on a CPU
                continue
            if len(kept) == _KEPT[dtype]:
                break
        samples += [each for each in kept if _size(each) <= _SMALL] or kept[:4]
    return {"samples": samples, "reason": "" if samples else reason}


def _size(sample: dict) -> int:
    return sum(math.prod(each["shape"]) for each in sample["inputs"].values())


def note_ranges() -> None:
    """A tensor that comes straight from make_tensor has no structure: any values in its range will do."""
    original = torch.testing.make_tensor

    def make_tensor(*args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        if made.numel() <= _LARGEST and made.dtype != torch.bfloat16:
            _ranges[_array(made).tobytes()] = kwargs.get("low"), kwargs.get("high")
        return made

    modules = [each for name, each in sys.modules.items() if name.startswith("torch.testing")]
    users = [each for each in modules if vars(each).get("make_tensor") is original]
    for module in users:
        module.make_tensor = make_tensor  # type: ignore[attr-defined]


def _drawn(entry: Any, dtype: torch.dtype, is_layer: bool) -> Iterator[Any]:
    _ranges.clear()
    needs_gradient = dtype.is_floating_point or dtype.is_complex
    with suppress(Exception):
        if is_layer:
            for training in (True, False) if entry.train_and_eval_differ else (True,):
                samples = entry.module_inputs_func(entry, "cpu", dtype, needs_gradient, training)
                yield from ((each, training) for each in samples if each.forward_input)
            return
        needs_gradient = needs_gradient and entry.supports_autograd
        # These functions' reference inputs add only large tensors, and special values like the sweep's own.
        is_unary = type(entry).__name__ == "UnaryUfuncInfo"
        source = entry.sample_inputs if is_unary or "grid_sample" in entry.name else entry.reference_inputs
        yield from itertools.islice(source("cpu", dtype, needs_gradient), _LOOKED_AT)


def _scribe(function: Any, args: tuple, kwargs: dict, scribe: TorchScribe) -> TorchScribe:
    """With the tensors named like the function's parameters."""
    names = ["x"]
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(_SIGNATURES.get(function, function)).parameters.values()
        names += [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD][1:]
    for name, value in [*zip([*names, *"yzuvw", *"x" * len(args)], args), *kwargs.items()]:
        scribe.name(value, name)
    if sum(x.numel() for x in scribe.inputs.values()) > _LARGEST:
        raise Unspellable
    return scribe


def _of_operator(name: str, op: Any, sample: Any) -> dict:
    args, function = (sample.input, *sample.args), _public(op.name)
    scribe = _scribe(op.op, args, sample.kwargs, TorchScribe())
    written = _arrays(scribe.inputs, getattr(op, "domain", None), op)
    is_method = name.startswith("torch.Tensor.")
    if is_method and not op.name.startswith("__"):
        call: Callable = op.op
    else:
        call = scribe.watched(name, op.op if is_method else function)
    if name == "torch.einsum":  # its samples give the operands in a list, an old form that only PyTorch takes
        call = partial(lambda einsum, equation, operands: einsum(equation, *operands), call)
    if is_method or op.op is function:
        with scribe:
            result = sample.output_process_fn_grad(op.gradcheck_wrapper(call, *args, **sample.kwargs))
    else:  # OpInfo's own function rearranges the arguments, and then looks the public one up
        with mock.patch(f"torch.{op.name}", call), scribe:
            result = sample.output_process_fn_grad(op.gradcheck_wrapper(op.op, *args, **sample.kwargs))
    written["call"] = scribe.source(result)
    outputs = _outputs(written)
    with suppress(Exception):
        written["reference"] = _reference(op.ref, sample, scribe, outputs)
    return written


def _of_layer(name: str, layer: Any, sample: Any, training: bool) -> dict:
    built, fed = sample.constructor_input, sample.forward_input
    net = layer.module_cls(*built.args, **built.kwargs)
    if isinstance(net, (torch.nn.RNNBase, torch.nn.RNNCellBase)):
        fed = type(fed)(*_batched(net, fed.args), **fed.kwargs)
    scribe = _scribe(net.forward, fed.args, fed.kwargs, TorchScribe())
    fed_names = list(scribe.inputs)
    _scribe(None, built.args, built.kwargs, scribe)
    parameters = {}
    for path, parameter in net.named_parameters():
        drawn = torch.empty_like(parameter).uniform_(-0.9, 0.9)  # a weight of 1 would hide its own use
        scribe.name(drawn, path.replace(".", "_"))
        parameters[path] = scribe.spell(drawn)
    options = {key: value for key, value in built.kwargs.items() if key not in ("device", "dtype")}
    written = _arrays(scribe.inputs, None, layer)
    written.update(
        setup=f"net = {name}({scribe.arguments(built.args, options)})" + "\nnet.eval()" * (not training),
        call=f"net({scribe.arguments(fed.args, fed.kwargs)})",
        parameters=parameters,
        grad=[each for each in written["grad"] if each in fed_names],
    )
    is_stateless = len(scribe.inputs) == len(fed_names) and "Norm" not in name  # Paddle's may have weights
    _outputs(written)
    return written if is_stateless else {**written, "dtypes": ["float32"]}


def _batched(net: Any, args: tuple) -> tuple:
    """OpInfo feeds most recurrent layers one sequence without a batch axis, which only PyTorch takes."""
    x, *state = args
    axis = int(isinstance(net, torch.nn.RNNBase))
    if x.ndim > axis + 1:
        return args
    state = tree_map(lambda each: torch.stack([each, -each], axis), state)
    return (torch.stack([x, x.flip(-1)], 0 if getattr(net, "batch_first", False) else axis), *state)


def _array(tensor: Any) -> np.ndarray:
    return tensor.detach().resolve_conj().resolve_neg().numpy()


def _arrays(inputs: dict, domain: Any, entry: Any) -> dict:
    # These take any values in their domain: OpInfo narrows the range only to keep its own tests quiet.
    takes_any = type(entry).__name__ in ("UnaryUfuncInfo", "BinaryUfuncInfo", "ReductionOpInfo")
    described = {}
    for name, tensor in inputs.items():
        held = _array(tensor).tobytes()
        limits = _ranges.get(held)
        if takes_any and (tensor.is_floating_point() or tensor.is_complex()):
            limits = domain if domain and name == "x" else (None, None)
        described[name] = {
            "dtype": _array(tensor).dtype.name,
            "shape": list(tensor.shape),
            "data": base64.b64encode(held).decode(),
            "range": limits and [None if each is None else float(each) for each in limits],
        }
    return {"inputs": described, "grad": [name for name, x in inputs.items() if x.requires_grad]}


def _outputs(written: dict) -> list:
    """Run the text itself, on copies that have lost their strides as a case's inputs do."""
    variables = {"torch": torch, "F": torch.nn.functional}
    for name, each in written["inputs"].items():
        array = np.frombuffer(base64.b64decode(each["data"]), each["dtype"]).reshape(each["shape"])
        variables[name] = torch.tensor(array)
    *statements, last = written["call"].split("\n")
    exec(written.get("setup", ""), variables)
    state = torch.get_rng_state()
    exec("\n".join(statements), variables)
    outputs = [y for _, y in returned(eval(last, variables)) if y is not None]
    if not torch.equal(state, torch.get_rng_state()):
        raise Random
    if not outputs:
        raise Unspellable
    return [_array(torch.as_tensor(y)) for y in outputs]


def _reference(ref: Any, sample: Any, scribe: TorchScribe, outputs: list) -> str:
    """OpInfo's NumPy or SciPy reference as text, if that text gives PyTorch's result on this sample."""

    def watched(_: str, tensor: Any) -> Watched:
        return Watched(scribe.spell(tensor), _array(tensor))

    args, kwargs = nested.mapped(
        ((sample.input, *sample.args), dict(sample.kwargs)), torch.is_tensor, watched
    )
    text = ref(*args, **kwargs).text
    result = eval(text, {"np": np, "scipy": scipy, **{name: _array(x) for name, x in scribe.inputs.items()}})
    (output,) = outputs
    if np.shape(result) != output.shape or not np.allclose(result, output, 1e-3, 1e-4, equal_nan=True):
        raise Unspellable
    return f"import scipy.special\n{text}" if "scipy." in text else text
