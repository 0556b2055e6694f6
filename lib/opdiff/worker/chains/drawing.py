"""Draw a chain by its plan. Each step runs eagerly as it is drawn, so only valid networks come of it."""

from __future__ import annotations

import random
import warnings
from contextlib import suppress
from string import Template
from typing import Any, NamedTuple

import numpy as np

from .. import nested, steps
from ..adapters.base import Adapter
from ..job import Job
from ..packing import packed, unpacked
from . import attributes, fitting
from .attributes import REQUIRED, Parameter
from .chain import Chain, ChainStep, StepArgument, ValueRange
from .plan import ChainPlan, StepForm, StepSlot

_SHAPES = {1: (6,), 2: (3, 6), 3: (3, 4, 7), 4: (3, 4, 7, 6), 5: (3, 4, 5, 4, 6)}  # of inputs, by rank
_REACHES = (4.0, 4.0, 8.0)  # of inputs, which must pass the thresholds of activations
_POSITIVE = (0.2, 0.9)
_ATTEMPTS = 8  # for each slot
_MOST_ELEMENTS = 8000
_LARGEST = 1e3  # beyond it, a step is near a pole, where rounding decides
_LEAST_SPREAD = 0.05  # of a result that a later step takes
_OTHER_BATCH_SHARE = 0.25
_IMAGE_SHARE = 0.7  # of the layers that take any rank; converters support images best
_DTYPES = ("float32", "int32", "int64", "bool")


def draw(adapter: Adapter, job: Job, plan: Any) -> Any:
    """Gives the packed chain, or None if no step could be drawn. The job's steps define the helpers."""
    steps.take_steps(adapter, job, variables := steps.begin(adapter, job))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return packed(_Drawing(adapter, variables, unpacked(plan)).chain())


class _Site(NamedTuple):
    """Where a step is being tried: its slot and sample, and the tensors that are there."""

    slot: StepSlot
    form: StepForm
    values: list  # the input, and each earlier step's result
    reads: list  # the positions among those that it takes
    is_last: bool

    @property
    def shape(self) -> tuple:
        return tuple(self.values[self.reads[0]].shape)


class _Drawing:
    def __init__(self, adapter: Adapter, variables: dict, plan: ChainPlan) -> None:
        self.adapter, self.variables, self.plan = adapter, variables, plan
        self.random = random.Random(plan.key)
        self.avoided = [frozenset(map(tuple, each)) for each in plan.avoided]
        self.drawn = Chain(adapter.name, ValueRange((), 0, 0), (), self.random.randrange(1000))
        self.values: list = []

    def chain(self) -> Chain | None:
        positions = [0]  # of each slot's result among the values
        for slot in self.plan.slots:
            reads = [positions[each] for each in slot.reads] or positions[-1:]
            is_last = len(positions) == len(self.plan.slots)
            is_filled = any(self._fill(slot, reads, is_last, attempt) for attempt in range(_ATTEMPTS))
            positions.append(len(self.drawn.steps) if is_filled else reads[0])
        chain = self.drawn.ending_at(positions[-1])
        if not chain.steps:
            return None
        batch = chain.input.shape[0]
        other = chain._replace(traced_batch=batch + 1 if batch == 2 else 2)
        is_wanted = self.random.random() < _OTHER_BATCH_SHARE and batch > 1 and len(chain.input.shape) > 1
        return other if is_wanted and not self._is_known(other, chain) and self._takes(other) else chain

    def _fill(self, slot: StepSlot, reads: list, is_last: bool, attempt: int) -> bool:
        """Tries one sample in the slot, and says whether the chain has a step more."""
        form, chain, values = self.random.choice(slot.forms), self.drawn, self.values
        if not chain.steps:
            chain = chain._replace(input=self._input(form, attempt))
            values = [self.adapter.to_tensor(chain.input.array(chain.seed))]
        found = self._step(_Site(slot, form, values, reads, is_last), chain)
        if found:
            self.drawn, self.values = chain._replace(steps=(*chain.steps, found[0])), [*values, found[1]]
        return bool(found)

    def _input(self, form: StepForm, attempt: int) -> ValueRange:
        first, reach = form.operands[0], self.random.choice(_REACHES)
        is_free = not any(each.literal for each in form.operands) and (form.call or form.rearranges)
        shape = fitting.batched(form.name, first.shape) if is_free else first.shape
        rank = self.plan.rank or (len(shape) if is_free and attempt < _ATTEMPTS // 2 else 0)
        if is_free and not (attempt or self.plan.rank) and self.random.random() < _IMAGE_SHARE:
            rank = 4
        low = -reach if first.low is None else max(first.low, -reach)
        high = reach if first.high is None else min(first.high, reach)
        if attempt >= _ATTEMPTS - 2 or low >= high:
            low, high = _POSITIVE
        return ValueRange(_SHAPES.get(rank, shape), low, high)

    def _step(self, site: _Site, chain: Chain) -> tuple | None:
        """A step with its result. It has as many of the chosen attributes as the framework takes."""
        callee = None
        with suppress(Exception):
            callee = site.form.callee and eval(site.form.callee, self.variables)
        parameters = attributes.parameters(self.adapter, callee) if callee else {}
        given = self._by_name(site, parameters)
        changes = self._changes(site, parameters, given)
        sizes = self.random.random()  # the same for each trial, so that only an attribute changes

        def tried(chosen: dict) -> tuple | None:
            with suppress(Exception):
                step = self._spelt(site, parameters, {**given, **chosen}, random.Random(sizes))
                if not self._is_known(chain._replace(steps=(*chain.steps, step)), chain, site.slot.is_wanted):
                    return self._run(site, step)
            return None

        if found := tried(changes):
            return self._with_options_told(site, found, bool(parameters))
        if not changes or not (found := tried({})):
            return None
        kept: dict = {}
        for name, source in changes.items():
            if better := tried({**kept, name: source}):
                kept[name], found = source, better
        return found

    def _by_name(self, site: _Site, parameters: dict) -> dict:
        """The sources of the sample's arguments, by parameter, or by position where that has no name."""
        names, given = list(parameters), {}
        for position, each in enumerate(site.form.arguments):
            name = each.keyword or (names[position] if position < len(names) else position)
            default = parameters[name].default if name in parameters else REQUIRED
            value = attributes.value_of(each.source)
            is_odd = isinstance(default, bool) and not isinstance(value, bool)  # as a converter may write it
            is_plain = default is not REQUIRED and "$" not in each.source and not site.slot.variety
            if not (is_odd or is_plain or attributes.is_left_alone(str(name))):
                given[name] = each.source if value is REQUIRED or "inf" in repr(value) else repr(value)
        return {**given, "training": "False"} if "training" in parameters else given

    def _changes(self, site: _Site, parameters: dict[str, Parameter], given: dict) -> dict:
        changes = {}
        for name, parameter in parameters.items():
            if attributes.is_left_alone(name) or "$" in given.get(name, ""):
                continue
            value = attributes.value_of(given[name]) if name in given else parameter.default
            if value is REQUIRED or (name in fitting.SIZED and parameter.default is REQUIRED):
                continue
            others = attributes.others(site.form.name, name, parameter, value, len(site.shape), self.random)
            lent = map(attributes.value_of, (site.form.suggested or {}).get(name, ()))
            sources = [repr(x) for x in (*others, *others, *lent) if x not in (REQUIRED, parameter.default)]
            sources = [each for each in sources if attributes.value_of(each) is not REQUIRED]  # such as nan
            if sources and self.random.random() < site.slot.variety:
                changes[name] = self.random.choice(sources)
        return changes

    def _spelt(self, site: _Site, parameters: dict, given: dict, draw: random.Random) -> ChainStep:
        form, role = site.form, site.slot.role
        values = {name: attributes.value_of(source) for name, source in given.items()}
        sizes = fitting.sized(values, site.shape, role == "same shape", draw) if form.call else {}
        if not fitting.is_sound(form.name, values, site.shape):
            raise ValueError("the attributes contradict each other")
        given = {**given, **{name: repr(size) for name, size in sizes.items()}}
        arguments, is_positional = [], True
        for name in [*parameters, *(each for each in given if each not in parameters)]:
            default = parameters[name].default if name in parameters else REQUIRED
            is_positional &= (
                name in given and default is REQUIRED and (name in parameters or type(name) is int)
            )
            if name in given and (default is REQUIRED or attributes.value_of(given[name]) != default):
                is_optional = default is not REQUIRED and "$" not in given[name] and name != "training"
                arguments.append(
                    StepArgument(name if type(name) is str else "", given[name], is_optional, is_positional)
                )
        if form.rearranges:
            arguments[-1] = fitting.rearranged(form.rearranges, arguments[-1], site.shape, role, draw)
        reads, constants = self._operands(site, draw)
        return ChainStep(form.name, form.callee, tuple(arguments), form.call, reads, constants)

    def _operands(self, site: _Site, draw: random.Random) -> tuple[tuple, tuple]:
        """Each other operand is an earlier result, which makes a branch, or else a constant."""
        first, *others = site.form.operands
        reads, constants, asked = [(first.name, site.reads[0])], [], list(site.reads[1:])
        for operand in others:
            shape = fitting.operand_shape(operand, first.shape, site.shape, site.slot.role, draw)
            alike = [at for at, y in enumerate(site.values[: site.reads[0]]) if tuple(y.shape) == shape]
            if operand.literal:
                if site.shape != first.shape:
                    raise ValueError("its indices are for another shape")
                constants.append((operand.name, operand.literal))
            elif asked or (alike and not site.slot.role):
                reads.append((operand.name, asked.pop(0) if asked else draw.choice(alike)))
            else:
                is_positive = (operand.low or -1) >= 0 or operand.low == 0 or draw.random() < 0.3
                low, high = _POSITIVE if is_positive else (-_POSITIVE[1], _POSITIVE[1])
                constants.append(
                    (operand.name, f"weight({list(shape)}, {low}, {high}, {draw.randrange(99)})")
                )
        return tuple(reads), tuple(constants)

    def _run(self, site: _Site, step: ChainStep) -> tuple | None:
        """The step as it ran, and its result, if that is one to compare or to go on with."""
        scope = {**self.variables, **{name: site.values[at] for name, at in step.reads}}
        scope.update({name: eval(source, scope) for name, source in step.constants})
        names = {name: name for name, _ in (*step.reads, *step.constants, ("net", ""))}
        if step.is_layer:
            scope["net"] = eval(Template(step.applied).substitute(names), scope)
            if scope["net"].state_dict():
                step = step._replace(seed=self.drawn.seed % 90 + len(site.values))
                scope["filled"](scope["net"], step.seed)
        state = self.adapter.random_state()
        result = eval(step.expression(names), scope)
        if self.adapter.random_state() != state:
            return None
        if not site.is_last and step.seed and isinstance(result, tuple):  # a recurrent layer, or attention
            step, result = step._replace(pick="[0]"), result[0]
        tensors = [y for _, y in nested.returned(result) if y is not None]
        if not tensors or not all(self.adapter.is_tensor(y) for y in tensors):
            return None
        arrays = [self.adapter.to_array(y) for y in tensors]
        if not all(map(_is_ordinary, arrays)):
            return None
        y = arrays[0]
        if site.is_last:
            return step, result
        is_usable = self.adapter.is_tensor(result) and y.dtype == np.float32 and y.ndim > 1
        if not is_usable or np.ptp(y) < _LEAST_SPREAD:
            return None
        if site.slot.role == "same shape" and y.shape != site.shape:
            return None
        return step._replace(
            result=ValueRange(y.shape, round(float(y.min()), 2), round(float(y.max()), 2))
        ), result

    def _with_options_told(self, site: _Site, found: tuple, has_signature: bool) -> tuple:
        """Without a signature, a keyword is optional if the step runs without it."""
        step, result = found
        arguments = list(step.arguments)
        for at, each in enumerate(() if has_signature else step.arguments):
            if each.keyword and "$" not in each.source:
                with suppress(Exception):
                    self._run(site, step._replace(arguments=step.arguments[:at] + step.arguments[at + 1 :]))
                    arguments[at] = each._replace(is_optional=True)
        return step._replace(arguments=tuple(arguments)), result

    def _is_known(self, longer: Chain, shorter: Chain, is_wanted: bool = False) -> bool:
        """Whether what was added makes a chain that is known to fail. A wanted step only avoids options."""
        before, after = shorter.marks(), longer.marks()
        added = {mark for mark in after - before if not (is_wanted and mark[0] == "step")}
        return any(each <= after and each & added for each in self.avoided)

    def _takes(self, chain: Chain) -> bool:
        """Whether the chain also runs at the batch size that it would be exported at."""
        setup, call = chain.source()
        scope = {**self.variables, "x": self.adapter.to_tensor(chain.traced_input().array(chain.seed))}
        with suppress(Exception):
            exec("\n".join([*setup, *call]), scope)
            return True
        return False


def _is_ordinary(y: np.ndarray) -> bool:
    is_moderate = bool((np.abs(y.astype(float)) < _LARGEST).all()) if y.dtype.name in _DTYPES else False
    return is_moderate and 0 < y.size <= _MOST_ELEMENTS
