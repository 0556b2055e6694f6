"""The hooks that a rewritten script calls in place of its own operations. Each does one, and notes it."""

from __future__ import annotations

import difflib
import inspect
import itertools
import operator
import os
import random
import re
import sys
import traceback
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from .. import failures, nested
from ..tracing.spelling import Named, is_assignment, is_in_place, numbered
from .keeper import Failed, Keeper, is_container
from .record import CALL_LIMIT, STORED_LIMIT, Failure, Form, Held, ScriptCall, ScriptTrace
from .twins import CodeTwins

_NEAR = 0.75  # how like a real name a misspelt one is
_MISSING = re.compile(r"has no attribute '(\w+)'")
_SEE_INSIDE = (zip, enumerate, reversed)
_ONLY_ASK = (len, isinstance, hasattr, type, id, callable, iter, next, list, tuple, dict, sorted, range)
_TRAINS = ("step", "minimize")
_MAY_DO_NOTHING = ("cpu", "to", "contiguous", "float", "double", "astype", "cast", "type", "as_tensor")
_EXPECTS_FAILURE = re.compile(r"(?i)raises|suppress")


class TooLong(BaseException):
    """The script has made more calls than a case could hold. It must not catch this."""


class Site(NamedTuple):
    line: int
    is_a_statement: bool = False


class Approximately(NamedTuple):
    """Stands for `pytest.approx`."""

    expected: Any
    rel: float = 1e-6
    abs: float = 1e-12


class LiveValues(NamedTuple):
    """The values behind a `ScriptCall`, while it runs."""

    inputs: dict[str, Any]  # by the keys that the call has for them
    operands: list  # those inputs that it is handed, as against the variables of its code
    reached: list


class ScriptPlan(NamedTuple):
    """What opdiff has read from the script's text."""

    lines: Mapping[
        str, Sequence[int]
    ]  # for each file that holds a form of it: the script's number of each line
    definitions: Sequence[Sequence[Sequence[str]]]  # the names that each reads at once, and all that it reads
    whole: Sequence[str]  # functions that are one call each, since they only compute, and in loops
    modules: Sequence[str]
    crashes: Sequence[Sequence[Any]]  # the attempts that killed earlier processes, each with its message


class ScriptTracer:
    def __init__(self, keeper: Keeper, twins: CodeTwins, plan: ScriptPlan, progress: int) -> None:
        """Before each call it writes the number of that attempt, and its line, into the file `progress`."""
        self.keeper, self.twins, self.plan, self.progress = keeper, twins, plan, progress
        self.calls: list[ScriptCall] = []
        self.entered: set[int] = set()  # the ids of the script's functions that it has called
        self.line = 0  # of the latest call
        self._names: dict[int, str] = {}
        self._mistakes: list[Failure] = []
        self._denials: list[int] = []
        self._attempts, self._guards = 0, 0
        self._contexts: list[Held] = []
        self._decorated: dict[int, tuple[Any, Any, Any]] = {}  # by id: itself, its context and its function
        self._raised: list[BaseException] = []  # by calls
        self._filling: Any = None  # what the latest assignment to elements wrote into
        self._lost_gradient: Failed | None = None

    def trace(self, ending: BaseException | None) -> ScriptTrace:
        failure, own = self.failure(ending) if ending else None, len(self.calls)
        if any(call.name == "backward" and not call.failure for call in self.calls) and not ending:
            for leaf in self.keeper.leaves():
                self.get((self.line, False), leaf, "grad")
        modules = [name for name in self.plan.modules if name in sys.modules]
        return ScriptTrace(self.calls, own, self._names, self._mistakes, self._denials, failure, modules)

    # Expressions

    def call(self, site: tuple, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(function) in self._decorated:
            _, context, inner = self._decorated[id(function)]
            with self.within(context):
                return self.call(site, inner, *args, **kwargs)
        if function is getattr and len(args) == 2:
            return self.get(site, *args)
        if twin := self._twin(function):
            return twin(*args, **kwargs)
        if any(function is each for each in _SEE_INSIDE):
            return function(*(self.each(site, each) for each in args), **kwargs)
        if any(function is each for each in _ONLY_ASK):
            return args[0] if args and isinstance(args[0], Failed) else function(*args, **kwargs)
        name = (
            getattr(function, "__name__", "")
            if inspect.isroutine(function) or inspect.isclass(function)
            else ""
        )
        run = self._builder(function, args, kwargs) or (lambda: function(*args, **kwargs))
        return self._note("call", name, site, function, numbered(args, kwargs), run)

    def method(self, site: tuple, owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_transparent(owner):
            return getattr(owner, name)(*args, **kwargs)
        if self._is_the_scripts(owner):
            found = getattr(owner, name)
            if self._twin(found) or self.keeper.find(found):
                return self.call(site, found, *args, **kwargs)
        arguments = numbered(args, kwargs)
        return self._note(
            "method", name, site, owner, arguments, lambda: getattr(owner, name)(*args, **kwargs)
        )

    def get(self, site: tuple, owner: Any, name: str) -> Any:
        held = self.keeper.find(owner)
        if held is None and self.keeper.kind(owner) == "object":
            path = self.keeper.outline(owner, "", {})
            try:
                value = getattr(owner, name)
            except AttributeError:
                return self._note("get", name, site, owner, {}, lambda: getattr(owner, name))
            if self.keeper.kind(value) == "layer" and not self.keeper.find(value):
                return self._note("get", name, site, owner, {}, lambda: value)
            if isinstance(path, Named):
                self.keeper.name(value, f"{path.source}.{name}")
            return value
        if held and held.kind in ("layer", "object", "code"):
            value = getattr(owner, name)
            is_new = self.keeper.kind(value) != "object" or callable(value) or self.keeper.framework(value)
            if self.keeper.find(value) or not is_new:
                return value
        value = self._note("get", name, site, owner, {}, lambda: getattr(owner, name))
        return self._lost_gradient if name == "grad" and value is None else value

    def operate(self, site: tuple, name: str, first: Any, *others: Any) -> Any:
        """`name` is that of a function in the module `operator`."""
        function = getattr(operator, name)
        for actual, near in itertools.permutations((first, *others), 2):
            if name == "eq" and isinstance(near, Approximately):
                return self.method(site, np, "allclose", actual, near.expected, rtol=near.rel, atol=near.abs)
        if name.endswith("item") and self._is_transparent(first):
            return function(first, *others)
        if all(type(each) in (int, float, bool) and not self.keeper.find(each) for each in (first, *others)):
            result = function(first, *others)
            return self.show(site, result) if Site(*site).is_a_statement else result
        return self._note(
            "operator", name, site, first, numbered(others, {}), lambda: function(first, *others)
        )

    def each(self, site: tuple, value: Any) -> Any:
        """Gives what a loop goes through."""
        if self.keeper.kind(value) in ("tensor", "array"):
            return [self.operate(site, "getitem", value, index) for index in range(len(value))]
        return value

    def show(self, site: tuple, value: Any) -> Any:
        """It is formatted, or stands alone as in a notebook."""
        self._note("show", "", site, None, {"0": value}, lambda: None)
        return value

    def formatted(self, site: tuple, value: Any, conversion: str, specification: str) -> str:
        convert: Any = {"r": repr, "s": str, "a": ascii}.get(conversion, lambda same: same)
        return format(convert(self.show(site, value)), specification)

    def sliced(self, *ends: Any) -> slice:
        return slice(*ends)

    # Statements

    def unpacked(self, site: tuple, value: Any, names: list[str]) -> Any:
        items = [value] * len(names) if isinstance(value, Failed) else list(self.each(site, value))
        for name, item in zip(names, items):
            self.named(name, item)
        return items

    def named(self, name: str, value: Any) -> Any:
        if name and (held := self.keeper.find(value)):
            self._names.setdefault(held.identity, name)
        return value

    def assign(self, site: tuple, value: Any, owner: Any, name: str) -> None:
        self._note("set", name, site, owner, {"0": value}, lambda: setattr(owner, name, value))

    def put(self, site: tuple, value: Any, owner: Any, key: Any) -> None:
        self.operate(site, "setitem", owner, key, value)

    def define(self, site: tuple, number: int, code: Any) -> Any:
        frame, (at_once, reads) = sys._getframe(1), self.plan.definitions[number]
        scope = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        held, live = self.keeper.keep_code(code, len(self.calls), scope, reads), {}  # type: ignore[var-annotated]
        given = self.keeper.variables(code).items()
        variables = {x: self.keeper.outline(y, f"variables.{x}", live) for x, y in given if x in at_once}
        inputs = {key: self.keeper.now(each) for key, each in live.items()}
        self._add(ScriptCall("define", str(number), site[0], None, {}, inputs, variables, outputs=[held]))
        return code

    def decorate(self, site: tuple, decorator: Any, code: Any) -> Any:
        result = self.call(site, decorator, code)
        if hasattr(type(decorator), "__enter__") and result is not code and self._twin(code):
            self._decorated[id(result)] = result, decorator, code
        return code if isinstance(decorator, Failed) else result

    def affirm(self, site: tuple, test: Any) -> bool:
        """An `assert` that fails would hide the comparisons after it, unless the script expects that."""
        holds = isinstance(test, Failed) or bool(test)
        if not holds:
            self._denials.append(site[0])
        return holds or not self._guards

    def absent(self, site: tuple, name: str) -> Any:
        """Gives what stands for a module whose import has just failed."""
        error = sys.exc_info()[1]
        assert error
        if self._guards:
            raise error
        stand_in = self._fail(
            ScriptCall("import", "", site[0], None, {}, {}, {}), self.failure(error, site[0])
        )
        return sys._getframe(1).f_globals.get(name, stand_in)  # `import a.b` leaves an earlier `a` as it is

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around code whose failure the script itself handles."""
        self._guards += 1
        try:
            yield
        except NameError as error:
            self.note_mistake(error)
            raise
        finally:
            self._guards -= 1

    @contextmanager
    def within(self, context: Any) -> Iterator[Any]:
        if isinstance(context, Failed):
            yield context
            return
        before, held = (self._contexts, self._guards), self.keeper.find(context)
        with context as entered:
            self._contexts = [*self._contexts, *filter(None, [held])]
            self._guards += bool(_EXPECTS_FAILURE.search(type(context).__name__))
            try:
                yield entered
            finally:
                self._contexts, self._guards = before

    def note_mistake(self, error: BaseException) -> None:
        if not any(error is each for each in self._raised):
            self._raised.append(error)
            self._mistakes.append(self.failure(error))

    def failure(self, error: BaseException, line: int = 0) -> Failure:
        for frame, number in traceback.walk_tb(error.__traceback__):
            if lines := self.plan.lines.get(frame.f_code.co_filename):
                line = lines[min(number, len(lines)) - 1]
        return Failure(
            type(error).__name__, failures.describe(error), line or self.line, self._is_misspelt(error)
        )

    # Noting a call

    def _note(
        self, form: Form, name: str, site: tuple, subject: Any, given: dict, run: Callable[[], Any]
    ) -> Any:
        """Runs a call and notes it. If it fails, its result is a stand-in, unless the script expects that."""
        call, values = self._described(form, name, Site(*site), subject, given)
        if failed := [each for each in values.operands if isinstance(each, Failed)]:
            if len(values.operands) > 1 or form == "show" or name == "print":  # it may be a comparison
                self._add(call)
            return failed[0]
        self.line, self._attempts = call.line, self._attempts + 1
        for attempt, message in self.plan.crashes:
            if attempt == self._attempts:
                return self._fail(call, Failure(None, message, call.line))
        os.pwrite(self.progress, f"{self._attempts:12} {call.line:9}".encode(), 0)
        state = self._random_state() if form in ("call", "method") else None
        try:
            result = run()
        except Exception as error:
            is_a_denial = isinstance(error, AssertionError) and name.startswith("assert")
            if is_a_denial and not any(each.is_data for each in call.inputs.values()):  # such as assertTrue
                if self.affirm(site, False):
                    return None
                raise
            if not values.operands and not self._is_a_frameworks(call.subject):
                raise
            self._raised.append(error)
            stand_in = self._fail(call, self.failure(error, call.line))
            if self._guards:
                raise
            return stand_in

        call = call._replace(
            draws=state is not None and state != self._random_state(),
            changed=self._changed(call, values, result),
            answer=bool(result) if isinstance(result, (bool, np.bool_)) else None,
            gives_text=isinstance(result, str),
        )
        if form == "set" and "subject" in values.inputs:
            self.keeper.holds(subject, values.operands[1:])
        outputs = self._outputs(call, result, values.operands)
        shows_a_number = form == "show" and type(given["0"]) in (int, float, complex)
        has_an_effect = call.is_a_statement or form == "set" or name == "setitem"
        if outputs or values.operands or has_an_effect or shows_a_number:
            self._add(call._replace(outputs=outputs))
        return result

    def _described(
        self, form: Form, name: str, site: Site, subject: Any, given: dict
    ) -> tuple[ScriptCall, LiveValues]:
        """Describes a call that is about to run."""
        keeper = self.keeper
        live: dict[str, Any] = {}
        sketch = keeper.outline(subject, "subject", live)
        arguments = {key: keeper.outline(each, key, live) for key, each in given.items()}
        operands = list(live.values())
        reached, variables = keeper.reach(operands, live)
        # A loop that fills a tensor would otherwise store all of it at every pass.
        is_refilled = name == "setitem" and subject is self._filling
        if name == "setitem" or operands:
            self._filling = subject if name == "setitem" else None
        inputs = {
            key: keeper.known(each) if is_refilled and each is subject else keeper.now(each)
            for key, each in live.items()
        }
        # Reading every weight is slow, and a layer's methods that take no data need none.
        takes_data = any(keeper.kind(each) != "object" for each in operands[1:])
        needs_weights = takes_data or form == "call" or isinstance(sketch, Named) or name in _TRAINS
        held = list(map(keeper.now if needs_weights else keeper.known, reached))
        call = ScriptCall(
            form,
            name,
            site.line,
            sketch,
            arguments,
            inputs,
            variables,
            held,
            self._contexts,
            site.is_a_statement,
        )
        return call, LiveValues(live, operands, reached)

    def _changed(self, call: ScriptCall, values: LiveValues, result: Any) -> list[int]:
        """Lists the memories whose values a call has changed, and those that its form says it changes."""
        keeper = self.keeper
        before = zip([*values.inputs.values(), *values.reached], [*call.inputs.values(), *call.reached])
        changed = {held.memory for x, held in before if held.tensor and _differs(held, keeper.now(x))}
        # Paddle's `to_static` gives back the very layer that it has converted.
        returned = (keeper.known(each) for each in values.operands if each is result)
        changed.update(each.memory for each in returned if each.kind == "layer")
        subject = call.inputs.get("subject")
        if subject and _changes_its_subject(call, subject, result, result is values.inputs["subject"]):
            changed.add(subject.memory)
        return sorted(changed)

    def _outputs(self, call: ScriptCall, result: Any, operands: list) -> list[Held]:
        keeper, position, found = self.keeper, len(self.calls), []
        from_data = any(each.is_data for each in call.inputs.values())
        if call.name == "tolist" and from_data and isinstance(result, list):
            keeper.keep(result, position, kind="number")
            return [keeper.now(result)]
        for keys, value in nested.walk(result, _parts):
            known, kind = keeper.find(value), keeper.kind(value)
            # A model that hands a tensor back as it is has still given it as its result.
            is_as_it_was = kind != "tensor" or call.name in _MAY_DO_NOTHING
            if known and (is_as_it_was or known.is_weight or known.memory in call.changed):
                continue
            if type(value) in (float, complex) and (operands or call.draws):
                kind = "number"
            elif kind == "object" and not self._needs_holding(value):
                continue
            memory = self._memory(call, value, kind, operands)
            is_weight = kind == "tensor" and "Param" in type(value).__name__
            keeper.keep(value, position, nested.access(keys), memory, kind=kind, is_weight=is_weight)
            if kind in ("object", "layer") and call.name != "deepcopy":
                keeper.holds(value, [x for x in operands if "object" in (kind, keeper.kind(x))])
            made = keeper.now(value)
            is_marked = {"requires_grad", "stop_gradient"} & call.arguments.keys() or call.name == "deepcopy"
            if made.is_leaf and from_data and not (known or is_weight or is_marked):
                keeper.false_leaves.add(made.identity)
                made = made._replace(is_leaf=False)
            found.append(made)
            if kind == "layer":  # with the weights that it was built with
                parts = map(keeper.now, keeper.reach([value], {})[0])
                found += [each for each in parts if each.made_by == position and each.is_data]
        return found

    def _needs_holding(self, value: Any) -> bool:
        """Whether an object is one that source text cannot name by itself."""
        is_plain = value is None or isinstance(
            value, (int, float, complex, str, range, os.PathLike, np.generic)
        )
        is_named = (
            inspect.isclass(value) or inspect.ismodule(value) or "dtype" in type(value).__name__.lower()
        )
        return not (is_plain or is_named or type(value).__name__ in ("device", "DataType", "VarType"))

    def _memory(self, call: ScriptCall, value: Any, kind: str, operands: list) -> int | None:
        subject = call.inputs.get("subject")
        if kind == "object":  # such as a predictor's handle, through which the predictor is changed
            return (
                subject.memory if subject and subject.kind == "object" and call.form != "operator" else None
            )
        shared = (self.keeper.find(each) for each in operands if self.keeper.shares_memory(each, value))
        return next((each.memory for each in shared if each), None)

    def _fail(self, call: ScriptCall, failure: Failure) -> Failed:
        stand_in = Failed()
        self._add(call._replace(failure=failure, outputs=[self.keeper.keep(stand_in, len(self.calls))]))
        if call.name == "backward":
            self._lost_gradient = stand_in
        return stand_in

    def _add(self, call: ScriptCall) -> None:
        if len(self.calls) == CALL_LIMIT or self.keeper.stored > STORED_LIMIT:
            raise TooLong
        self.calls.append(call)

    def _random_state(self) -> list:
        _, keys, position, *_ = np.random.get_state()
        states = [adapter.random_state() for adapter in self.keeper.adapters.values()]
        return [random.getstate(), keys[0], position, *states]

    # The script's own functions and objects

    def _twin(self, function: Any) -> Callable[..., Any] | None:
        """Gives a function of the script's in the form whose lines are traced, if they are to be."""
        owner = function.__self__ if inspect.ismethod(function) else None
        plain = function if owner is None else function.__func__
        twin = self.twins.of(plain)
        if not twin or plain.__name__ in self.plan.whole:
            return None
        if owner is not None and self.keeper.kind(owner) == "layer" and plain.__name__ == "forward":
            return None
        self.entered.add(id(plain))
        return twin if owner is None else twin.__get__(owner)

    def _builder(self, kind: Any, args: tuple, kwargs: dict) -> Callable[[], Any] | None:
        """For a plain class of the script's, a way to make an instance that traces its `__init__`."""
        is_plain = inspect.isclass(kind) and all(x is object or self.keeper.find(x) for x in kind.__mro__)
        if not is_plain or not (initialise := self._twin(kind.__init__)):
            return None

        def build() -> Any:
            initialise(instance := kind.__new__(kind), *args, **kwargs)
            return instance

        return build

    def _is_transparent(self, value: Any) -> bool:
        """Whether it only stores values, which are known for themselves wherever they turn up again."""
        return is_container(value) and not self.keeper.find(value)

    def _is_the_scripts(self, value: Any) -> bool:
        return bool(self.keeper.find(type(value))) or (
            inspect.isclass(value) and bool(self.keeper.find(value))
        )

    def _is_a_frameworks(self, sketch: Any) -> bool:
        packages = [adapter.name for adapter in self.keeper.adapters.values()]
        return isinstance(sketch, Named) and sketch.source.partition(".")[0] in packages

    def _is_misspelt(self, error: BaseException) -> bool:
        """Tell a typo from a function that this release lacks, but that another library has."""
        if not isinstance(error, AttributeError) or not (missing := _MISSING.search(str(error))):
            return False
        owners: list[Any] = [np, np.ndarray]
        for adapter in self.keeper.adapters.values():
            owners += [adapter.package, adapter.tensor_class, adapter.nn]
            with suppress(AttributeError):
                owners += [adapter.nn.functional, adapter.package.linalg]
        names = {name for owner in owners for name in dir(owner)}
        is_near = difflib.get_close_matches(missing[1], names, 1, _NEAR)
        return missing[1] not in names and missing[1].rstrip("_") not in names and bool(is_near)


def _changes_its_subject(call: ScriptCall, subject: Held, result: Any, returns_it: bool) -> bool:
    """Whether a call is of a kind that changes a value, even where no element shows that."""
    if call.form == "set" or (returns_it and is_in_place(call.name)):
        return True
    if call.form == "operator":  # Paddle's `+=` works in place in only some of its releases
        return call.name == "setitem" or (subject.kind == "tensor" and is_assignment(f"__{call.name}__"))
    is_an_order = not subject.is_data and (returns_it or call.is_a_statement)
    return call.form == "method" and (result is None or is_an_order)


def _differs(before: Held, after: Held) -> bool:
    return after.tensor is None or before.tensor is None or before.tensor.file != after.tensor.file


def _parts(value: Any) -> nested.Parts:
    """As `nested.parts_of`. An object with attributes of its own stays whole."""
    return nested.parts_of(value) if isinstance(value, (list, tuple, dict)) else None
