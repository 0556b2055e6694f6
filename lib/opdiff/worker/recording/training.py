"""The hooks on backward passes, loss functions, clipping, loss scalers and optimizers. They only watch.

Training is recorded until every optimizer has taken as many steps as a model gets calls. After that each hook
only hands its call on.
"""

from __future__ import annotations

import importlib
import inspect
import os
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, Callable, ContextManager, Generator, Iterator, Tuple

from .. import nested
from ..adapters.base import Adapter
from ..models.running import results
from ..tracing.trace import Tensor
from . import training_events as events
from .recorder import Recorder, WatchedModel, calling_lines, hide_own_frames
from .training_base import Member, Trainer, plain
from .training_events import BackwardPass, ClipCall, LossCall, OptimizerStep, OutputGradient, ParameterStep
from .watch import CallWatch

Key = Tuple[str, str]
Watching = Generator[None, None, None]

MOST_PASSES = 64  # backward passes in a row without an update. A program that makes more does not train
_OTHER_LOSSES = ("cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div")
_HOOK = "_opdiff_hook"  # the attribute by which a wrapper of ours is known
_PROBED = 4  # elements of each tensor of an optimizer's state, by which a change from outside is seen


class PendingCall:
    """A call that a hook is about to hand on. It gets its result afterwards."""

    def __init__(self, function: Callable[..., Any], args: tuple, kwargs: dict) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.result: Any = None

    def named(self) -> dict:
        """The arguments in the order of the signature, with its defaults. Paddle takes aliases too."""
        parameters = inspect.signature(self.function).parameters
        given = {**dict(zip(parameters, self.args)), **self.kwargs}
        defaults = {name: x.default for name, x in parameters.items() if x.default is not x.empty}
        named = {
            name: given.get(name, defaults.get(name)) for name in parameters if name in {**given, **defaults}
        }
        return {**named, **given}

    def replace(self, position: int, value: Any) -> None:
        if position < len(self.args):
            self.args = (*self.args[:position], value, *self.args[position + 1 :])
        else:
            self.kwargs = {**self.kwargs, list(self.named())[position]: value}


def install(
    recorder: Recorder, adapter: Adapter, is_in_model: Callable[[], bool]
) -> Callable[[CallWatch, Any], None]:
    """Returns the function that is to be given each recorded call of a model, with its result."""
    trainer = importlib.import_module(f".training_{adapter.name}", __package__).TRAINER(adapter)
    hook = TrainingHook(recorder, trainer, is_in_model)
    hook.install()
    return hook.model_returned


def _given_originals(reader: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(reader)
    def wrapper(function: Any, *args: Any, **kwargs: Any) -> Any:
        return reader(function.__wrapped__ if hasattr(function, _HOOK) else function, *args, **kwargs)

    return wrapper


class TrainingHook:
    def __init__(self, recorder: Recorder, trainer: Trainer, is_in_model: Callable[[], bool]) -> None:
        self.recorder, self.adapter, self.trainer, self.is_in_model = (
            recorder,
            trainer.adapter,
            trainer,
            is_in_model,
        )
        self.is_done = False
        self._parameters: dict[
            int, tuple[Any, list[Key]]
        ] = {}  # by id, with the tensor so that it stays its own
        self._optimizers: dict[int, tuple[Any, int]] = {}  # likewise, each with its number
        self._updates: Counter = Counter()  # by key
        self._by_hand: dict[Key, str] = {}  # the file of each weight that no optimizer has updated
        self._probes: dict[tuple[int, Key], list] = {}
        self._models: dict[
            str, tuple[WatchedModel, set[int]]
        ] = {}  # each with its calls that were trained on
        self._clips: list[ClipCall] = []
        self._reached: list | None = None  # during a backward pass: the records that it has gone through
        self._stepping: list = []  # the optimizers whose step is running, the outermost first
        self._scale = 1.0  # of the loss, for the next backward pass
        self._is_in_loss = False
        self._followed = self._written_steps = self._steps_by_hand = self._passes_in_all = 0
        self._passes = 0  # since the last step

    def install(self) -> None:
        trainer = self.trainer
        for owner, name in trainer.backwards:
            self._hook(owner, name, self._backward)
        for owner, name in trainer.derivers:
            self._hook(owner, name, self._deriving)
        for owner, name in trainer.clippers:
            self._hook(owner, name, self._clipping)
        for name in list(vars(trainer.functional)):
            if not name.startswith("_") and (name.endswith("_loss") or name in _OTHER_LOSSES):
                self._hook(trainer.functional, name, self._loss)
        for kind, _ in trainer.loss_layers:
            self._hook(kind, "forward", self._loss)
        for owner, name in trainer.source_readers:
            self.recorder.hook(owner, name, _given_originals(getattr(owner, name)))
        self._hook(trainer.scaler_class, "scale", self._scaling)
        self._hook(trainer.scaler_class, "step", self._scaler_step)
        self._hook_optimizer(trainer.optimizer_class)
        self.recorder.hook(
            trainer.optimizer_class,
            "__init_subclass__",
            classmethod(lambda kind, **keywords: self._subclass_made(kind, **keywords)),
        )

    def _subclass_made(self, kind: Any, **keywords: Any) -> None:
        super(self.trainer.optimizer_class, kind).__init_subclass__(**keywords)
        self._hook_optimizer(kind)

    def _hook_optimizer(self, kind: Any) -> None:
        for name in self.trainer.stepping:
            if name in vars(kind):
                self._hook(kind, name, self._step)
        for subclass in kind.__subclasses__():
            self._hook_optimizer(subclass)

    def _hook(self, owner: Any, name: str, watching: Callable[[PendingCall], Watching]) -> None:
        """`watching` yields once, where the call is made. It is closed there if the call raises."""
        original, is_compiling = getattr(owner, name, None), self.adapter.is_compiling
        if not inspect.isfunction(original) or getattr(original, _HOOK, None) is self:
            return

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():  # a compiler that reads this function sees only this branch
                return original(*args, **kwargs)
            try:
                if self.is_done:
                    return original(*args, **kwargs)
                call = PendingCall(original, args, kwargs)
                with self._watched(watching, call, name):
                    call.result = original(*call.args, **call.kwargs)
                return call.result
            except BaseException as error:
                hide_own_frames(error)
                raise

        vars(wrapper)[_HOOK] = self
        self.recorder.hook(owner, name, wrapper)

    @contextmanager
    def _watched(self, watching: Callable[[PendingCall], Watching], call: PendingCall, name: str) -> Watching:
        steps = watching(call)
        try:
            with self._guard(name):
                if self.recorder.is_stopped or self.adapter.is_tracing(None):
                    steps.close()
                next(steps, None)
            yield
            with self._guard(name):
                next(steps, None)
        finally:
            steps.close()

    def _guard(self, name: str) -> ContextManager:
        return self.recorder.guard(f"the training around a call of {name}")

    # From a model's outputs to the loss

    def model_returned(self, watch: CallWatch, result: Any) -> None:
        if self.is_done:
            return
        outputs = results.flattened(self.adapter, result)
        live = {key: x for key, x in outputs.items() if key in watch.call.outputs and self._is_live(x)}
        if not live:  # so a program that only predicts has none of its weights kept alive
            return
        for path, parameter in self.trainer.parameters(watch.layer):
            keys = self._parameters.setdefault(id(parameter), (parameter, []))[1]
            if keys and not keys[0][0] and not self._updates[keys[0]]:  # a step began before its closure ran
                keys.clear()
            if (key := (watch.call.model, path)) not in keys:
                keys.append(key)
        if watch.call.model not in self._models:
            weakref.finalize(watch.layer, self._forget, watch.call.model).atexit = False
        self._models.setdefault(watch.call.model, (watch.model, set()))
        for name, x in live.items():
            record = OutputGradient(watch.call.model, watch.call.nth, name, watch.call.outputs[name])
            self._follow(x, record, "gradient")

    def _forget(self, model: str) -> None:
        """A model that the program has deleted frees its weights, unless an optimizer has been at them."""
        self._parameters = {
            key: (x, keys)
            for key, (x, keys) in self._parameters.items()
            if any(name != model for name, _ in keys) or self._updates[keys[0]]
        }

    def _loss(self, call: PendingCall) -> Watching:
        """A loss that a model computes is in that model's trace. One that another loss calls is a detail."""
        if self.is_in_model() or not self._parameters or self._is_in_loss:
            return
        self._is_in_loss = True
        try:
            yield
        finally:
            self._is_in_loss = False
        if not self._is_live(call.result):
            return
        name, named = call.function.__name__, call.named()
        if name == "forward":
            layer = named.pop("self")
            name = next(function for kind, function in self.trainer.loss_layers if isinstance(layer, kind))
            named["reduction"] = layer.reduction
        tensors = {key: self._keep(x) for key, x in named.items() if self.adapter.is_tensor(x)}
        settings = {key: plain(x) for key, x in named.items() if key not in tensors}
        self._follow(
            call.result, LossCall(name, self._line(), settings, tensors, self._keep(call.result)), "upstream"
        )

    def _follow(self, tensor: Any, record: Any, field: str) -> None:
        """The record lives as long as the tensor's graph, and joins each backward pass that comes by."""

        def hook(gradient: Any) -> None:
            if self._reached is not None and gradient is not None:
                with self._guard("backward"):
                    self._reached.append((order, record._replace(**{field: self._keep(gradient)})))

        self._followed = order = self._followed + 1
        self.trainer.on_gradient(tensor, hook)

    def _is_live(self, value: Any) -> bool:
        return self.adapter.is_tensor(value) and self.adapter.needs_gradient(value) and not value.is_leaf

    # Backward passes

    def _scaling(self, call: PendingCall) -> Watching:
        yield
        self._scale = self.trainer.scale_of(call.args[0])

    def _deriving(self, call: PendingCall) -> Watching:
        """A call that returns the parameters' gradients stands for a backward pass."""
        named = call.named()
        asked = list(named.values())[1]
        if isinstance(asked, Iterator):  # which only the framework may use up
            asked = list(asked)
            call.replace(1, asked)
        asked = [asked] if self.adapter.is_tensor(asked) else list(asked)
        if asked and not named.get("create_graph") and all(id(x) in self._parameters for x in asked):
            yield from self._backward(call, list(map(self._key, asked)))

    def _backward(self, call: PendingCall, returned: list[Key] | None = None) -> Watching:
        """`returned` are the parameters whose gradients are the call's result."""
        if self._reached is not None or self.is_in_model():  # as for a checkpointed segment
            return
        roots = [x for _, x in nested.walk(next(iter(call.named().values()))) if self.adapter.is_tensor(x)]
        is_number = len(roots) == 1 and all(length == 1 for length in roots[0].shape)
        loss = self._keep(roots[0]) if is_number else None
        carried = {
            key: self._keep(x) for key, x in self._gradients().items() if self.adapter.glance_at(x).any()
        }
        reached = self._reached = []
        try:
            yield
        finally:
            self._reached = None
        records = [record for _, record in sorted(reached, key=lambda each: each[0])]
        found = self._gradients() if returned is None else dict(zip(returned, call.result))
        gradients = {key: self._keep(x) for key, x in found.items() if x is not None}
        held = {keys[0]: x for x, keys in self._parameters.values()}
        weights = {key: self._keep(held[key]) for key in gradients if not self._updates[key]}
        record = BackwardPass(
            self.adapter.name,
            self._line(),
            loss,
            self._scale,
            [each for each in records if isinstance(each, LossCall)],
            [each for each in records if isinstance(each, OutputGradient)],
            gradients,
            {} if returned else carried,
            weights,
            [key for key, x in held.items() if not self.adapter.needs_gradient(x)],
            [key for key, x in held.items() if self.adapter.needs_gradient(x) and key not in gradients],
            self._clips,
            [keys for _, keys in self._parameters.values() if len(keys) > 1],
        )
        self.recorder.write(events.BACKWARD, record=record, process=os.getpid())
        self._scale, self._clips = 1.0, []
        for output in record.outputs:
            self._models[output.model][1].add(output.nth)
        self._count_pass(weights)

    def _count_pass(self, weights: dict[Key, Tensor]) -> None:
        """Without an optimizer, a step is a change of the weights between two passes."""
        self._passes, self._passes_in_all = self._passes + 1, self._passes_in_all + 1
        if any(self._by_hand.get(key, x.file) != x.file for key, x in weights.items()):
            self._steps_by_hand, self._passes = self._steps_by_hand + 1, 0
        self._by_hand = {key: x.file for key, x in weights.items()}
        if self._passes >= MOST_PASSES or self._steps_by_hand >= self.recorder.calls:
            self._finish()
        self._grant_calls()

    def _grant_calls(self) -> None:
        """So that each recorded step has its calls, also with gradient accumulation."""
        steps = self._steps_by_hand or min(self._updates.values(), default=0)
        for model, trained in self._models.values():
            model.spare = max(0, len(trained) - steps) if steps and not self.is_done else 0

    def _gradients(self) -> dict[Key, Any]:
        found = {keys[0]: self.trainer.gradient(x) for x, keys in self._parameters.values()}
        return {key: x for key, x in found.items() if x is not None}

    def _clipping(self, call: PendingCall) -> Watching:
        given, limit = list(call.named().values())[:2]
        members = [given] if self.adapter.is_tensor(given) else list(given)
        if isinstance(given, Iterator):  # it is used up now
            call.replace(0, (each for each in members))
        yield
        order = float(call.named().get("norm_type", 2))
        self._clips.append(
            ClipCall(call.function.__name__, float(limit), order, list(map(self._key, members)))
        )

    # Steps

    def _scaler_step(self, call: PendingCall) -> Watching:
        """PyTorch's scaler skips a step by not calling the optimizer."""
        written = self._written_steps
        yield
        if self._written_steps == written and not self.is_done:
            optimizer = call.named()["optimizer"]
            members = self.trainer.members(optimizer)
            self._write_step(optimizer, members, self._begun(optimizer, members), is_skipped=True)

    def _step(self, call: PendingCall) -> Watching:
        """Of a subclass's step and its base's, the outer counts. Of two optimizers, the inner does."""
        optimizer, trainer = call.args[0], self.trainer
        if any(each is optimizer for each in self._stepping):
            return
        members = trainer.members(optimizer)
        if any(self._updates[self._key(each.parameter)] >= self.recorder.calls for each in members):
            self._finish()
            return
        begun, written, passes = self._begun(optimizer, members), self._written_steps, self._passes_in_all
        is_skipped, pending_scale = trainer.is_told_to_skip(optimizer), trainer.pending_scale(optimizer)
        with ExitStack() as inside:
            self._stepping.append(optimizer)
            inside.callback(self._stepping.pop)
            inside.enter_context(trainer.completing(optimizer, members))
            yield
        if self._passes_in_all != passes:  # it has called a closure, which made the gradients
            begun = [x._replace(entering=self._entering(each)) for x, each in zip(begun, members)]
        if self._written_steps == written:
            self._write_step(optimizer, members, begun, is_skipped, pending_scale)

    def _begun(self, optimizer: Any, members: list[Member]) -> list[ParameterStep]:
        """What is known of each parameter before the step."""
        begun = []
        for member in members:
            key, state = self._key(member.parameter), self.trainer.state(optimizer, member.parameter)
            kept = None
            if self._probes.get((id(optimizer), key)) != self._probe(state):
                kept = {name: self._keep(x) if self.adapter.is_tensor(x) else x for name, x in state.items()}
            before = self._keep(self.trainer.weight(optimizer, member.parameter))
            begun.append(ParameterStep(key, member.group, 0, before, before, self._entering(member), kept))
        return begun

    def _entering(self, member: Member) -> Tensor | None:
        gradient = self.trainer.gradient(member.parameter)
        return (
            None
            if gradient is None or self.trainer.is_passed_over(member.parameter)
            else self._keep(gradient)
        )

    def _write_step(
        self,
        optimizer: Any,
        members: list[Member],
        begun: list[ParameterStep],
        is_skipped: bool,
        pending_scale: float = 1.0,
    ) -> None:
        settings: list[dict] = []
        parameters = []
        for member, step in zip(members, begun):
            if member.settings not in settings:
                settings.append(member.settings)
            after = self._keep(self.trainer.weight(optimizer, member.parameter))
            parameters.append(
                step._replace(
                    key=self._key(member.parameter), settings=settings.index(member.settings), after=after
                )
            )
            self._probes[id(optimizer), parameters[-1].key] = self._probe(
                self.trainer.state(optimizer, member.parameter)
            )
        number = self._optimizers.setdefault(id(optimizer), (optimizer, len(self._optimizers)))[1]
        about = (
            self.adapter.name,
            self._line(),
            number,
            type(optimizer).__name__,
            self.trainer.kind(optimizer),
        )
        record = OptimizerStep(*about, settings, parameters, self._clips, is_skipped, pending_scale)
        self.recorder.write(events.STEP, record=record, process=os.getpid())
        self._written_steps, self._passes = self._written_steps + 1, 0
        self._updates.update({step.key for step in parameters})
        if min(self._updates.values(), default=0) >= self.recorder.calls:
            self._finish()
        self._grant_calls()

    def _probe(self, state: dict) -> list:
        is_tensor, glance_at = self.adapter.is_tensor, self.adapter.glance_at
        return [
            glance_at(self.trainer.head(x, _PROBED)).tobytes() if is_tensor(x) else x for x in state.values()
        ]

    def _finish(self) -> None:
        self.is_done = True
        self._grant_calls()
        for held in (self._parameters, self._optimizers, self._probes):
            held.clear()

    def _key(self, parameter: Any) -> Key:
        if id(parameter) not in self._parameters:
            loose = sum(not keys[0][0] for _, keys in self._parameters.values())
            self._parameters[id(parameter)] = parameter, [("", str(loose))]
        return self._parameters[id(parameter)][1][0]

    def _keep(self, tensor: Any) -> Tensor:
        return self.recorder.keep_tensor(self.adapter, tensor)

    def _line(self) -> str:
        line, own_line = calling_lines(self.adapter)
        return own_line or line
