"""The functions that `import opdiff` offers. docs/python.md describes them."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import backends, operators
from .analysis import history as tracing
from .analysis import shrink as shrinking
from .analysis import sides
from .analysis.check import diagnose
from .backends.targets import parse_compared, parse_target
from .core import arrays
from .core.case import Case
from .core.errors import InputError, require_known, within
from .core.outcome import Outcome
from .core.target import Target
from .execution import converter, functions, runner
from .execution.runner import TIMEOUT
from .formats import casefile, storage
from .repro import reproduction
from .result import History, Result, Shrunk
from .worker.recording import stream

CaseOrFile = Case | str | os.PathLike[str]
Targets = Sequence[str | Target]
Call = str | Callable[..., Any]
Calls = Call | Mapping[str, Call]
_OPTIONS = ("grad", "lengths", "trace_inputs", "rtol", "atol", "gradcheck", "seed", "title", "source")


def op(name: str, /, *, size_limit: int = arrays.SIZE_LIMIT, **arguments: Any) -> Case:
    """A case for a catalogued operator. The keywords are its inputs, its attributes, and a case's options."""
    operator = operators.find(name)
    inputs = (*operator.inputs, *operator.optional_inputs)
    require_known(f"argument of {name}", arguments, (*inputs, *operator.attrs, *_OPTIONS))
    given = {key: arguments.pop(key) for key in inputs if key in arguments}
    attrs = {key: _plain(arguments.pop(key)) for key in operator.attrs if key in arguments}
    return operators.make_case(name, _inputs(given, size_limit), attrs, **_options(arguments, size_limit))


def call(
    both: Call | None = None,
    /,
    *,
    paddle: Calls | None = None,
    torch: Calls | None = None,
    reference: Call | None = None,
    setup: str | Mapping[str, str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    size_limit: int = arrays.SIZE_LIMIT,
    **arguments: Any,
) -> Case:
    """A case for any call, as text or a plain function. Other keywords are inputs, or a case's options.

    To compare two calls in one framework, give that framework a dictionary of the two, by name.
    """
    options = {key: arguments.pop(key) for key in _OPTIONS if key in arguments}
    values = _inputs({**(inputs or {}), **arguments}, size_limit)
    given: dict[str, Calls | None] = dict.fromkeys(backends.installable(), both)
    own = {"paddle": paddle, "torch": torch, "reference": reference}
    given |= {framework: each for framework, each in own.items() if each}
    sources: dict[str, str] = {}
    for framework, calls in given.items():
        if isinstance(calls, Mapping):
            sources |= {f"{framework}.{name}": _source(each, values) for name, each in calls.items()}
        elif calls is not None:
            sources[framework] = _source(calls, values)
    if not sources:
        raise InputError("give a call: one for both frameworks, or paddle=… and torch=…")
    return backends.require_runnable(
        Case(values, sources, setups=_setups(setup), **_options(options, size_limit))
    )


def load(path: str | os.PathLike[str], size_limit: int = arrays.SIZE_LIMIT) -> Any:
    """The Case of a .toml file, or the result that `save` wrote."""
    if Path(path).suffix.lower() == ".toml":
        return casefile.read(path, size_limit)
    # Only a saved result can need these, and every command that reads a case file would pay for them.
    from .models import Located
    from .models.result import saving
    from .models.result.survey import Survey

    def decode(document: Mapping[str, Any]) -> Survey:
        if not document.get("stages"):
            return Located(**vars(saving.decode(document)))
        from .programs.stored import ComparedPrograms  # which also defines the facts that are to be decoded

        return ComparedPrograms(**vars(saving.decode(document)))

    if stream.is_recording(path):
        raise InputError(f"{path}: is a recording, and no saved result; give it to opdiff.locate")
    saved = storage.load(path, {saving.KIND: decode})
    return saved if isinstance(saved, Survey) else Result(**vars(saved))


def run(case: CaseOrFile, target: str | Target, timeout: float = TIMEOUT) -> Outcome:
    """One case on one target, with no analysis."""
    runner.require_timeout(timeout)
    parsed = parse_target(target)
    return runner.run(converter.fitted(_case(case), [parsed]), parsed, timeout)


def inside(
    target: str | Target, function: Callable[..., Any], /, timeout: float = TIMEOUT, **arguments: Any
) -> Outcome:
    """Run a plain function in a target. The arrays and plain data it returns are `artifacts["value"]`."""
    runner.require_timeout(timeout)
    return runner.apply(parse_target(target), function, arguments, timeout)


def check(case: CaseOrFile, targets: Targets, timeout: float = TIMEOUT) -> Result:
    """Hold each target against the first."""
    runner.require_timeout(timeout)
    parsed = parse_compared(targets)
    return Result(**vars(diagnose(_case(case), parsed, timeout)))


def assert_agree(case: CaseOrFile, targets: Targets, timeout: float = TIMEOUT) -> Result:
    """Check a case in a test, and fail unless every target ran and agrees."""
    __tracebackhide__ = True
    result = check(case, targets, timeout)
    if result.verdict == "agree":
        return result
    lead = "the targets diverge"
    if result.verdict == "incomplete":
        lead = "not every target ran, so agreement is not shown"
    raise AssertionError(f"{lead}\n{result._table().as_text()}")


def history(
    case: CaseOrFile,
    of: str = "paddle",
    against: str = "torch",
    releases: Sequence[str] | None = None,
    bisect: bool = False,
    timeout: float = TIMEOUT,
) -> History:
    """The case on every release of `of`, or on those given."""
    runner.require_timeout(timeout)
    chosen = releases.split(",") if isinstance(releases, str) else releases
    return History(**vars(tracing.trace([_case(case)], of, against, chosen, bisect, timeout)[0]))


def shrink(
    case: CaseOrFile | Result,
    targets: Targets = (),
    budget: float = shrinking.BUDGET,
    timeout: float = TIMEOUT,
) -> Shrunk:
    """The smallest case that fails in the same way, found within about `budget` seconds."""
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget >= 0:
        raise InputError(f"budget: expected a number of seconds, and got {budget!r}")
    result = case if isinstance(case, Result) else check(case, targets, timeout)
    sides.require_shared_inputs(result)
    smallest, attempts, finished = shrinking.shrink(result, budget, timeout)
    size = sum(x.size for x in result.case.inputs.values())
    return Shrunk(Result(**vars(smallest)), size, attempts, finished, reproduction.build(smallest, timeout))


def _case(case: CaseOrFile) -> Case:
    if not isinstance(case, Case | str | os.PathLike):
        raise InputError(f"expected a case or the path of a case file, and got a {type(case).__name__}")
    return backends.require_runnable(case) if isinstance(case, Case) else casefile.read(case)


def _inputs(values: Mapping[str, Any], size_limit: int) -> dict[str, np.ndarray]:
    inputs, total = {}, 0
    for name, value in values.items():
        with within(name):
            arrays.require_fits(total := total + getattr(value, "nbytes", 0), size_limit)
            arrays.require_rank(len(getattr(value, "shape", ())))
            is_typed = hasattr(value, "dtype")
            # A copy, so that a later change to the user's array cannot change a result.
            inputs[name] = arrays.to_array(value).copy() if is_typed else arrays.from_data(value)
    return inputs


def _source(call: Call, inputs: Mapping[str, np.ndarray]) -> str:
    return call if isinstance(call, str) else functions.as_call(call, inputs)


def _setups(setup: str | Mapping[str, str] | None) -> dict[str, str]:
    if setup is None:
        return {}
    if isinstance(setup, str):
        return dict.fromkeys(backends.installable(), setup)
    if not isinstance(setup, Mapping):
        raise _mistaken_for_an_input("setup", "text, or a dictionary of it by framework", setup)
    return dict(setup)


def _mistaken_for_an_input(option: str, expected: str, given: object) -> InputError:
    return InputError(
        f"{option}: expected {expected}, and got a {type(given).__name__}; "
        f"an input of that name goes in inputs={{{option!r}: …}}"
    )


def _options(options: dict[str, Any], size_limit: int) -> dict[str, Any]:
    """The options in the types that a `Case` holds."""
    traced = options.get("trace_inputs", {})
    if not isinstance(traced, Mapping):
        raise _mistaken_for_an_input("trace_inputs", "a dictionary of inputs", traced)
    grad, lengths = options.get("grad", ()), options.get("lengths", {})
    return options | {
        "grad": (grad,) if isinstance(grad, str) else tuple(dict.fromkeys(grad)),
        "lengths": {name: tuple(map(int, counts)) for name, counts in lengths.items()},
        "trace_inputs": _inputs(traced, size_limit),
    }


def _plain(value: Any) -> Any:
    """An attribute as a case file would hold it: Python's own numbers, in lists."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
