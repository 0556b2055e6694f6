"""Where Paddle trains, and what its optimizers declare."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import numpy as np
import paddle

from ..tracing.interception import replace
from .training_base import Member, Trainer, plain

# An optimizer keeps each under this name, mostly with an underscore before it. A group may have its own.
_ARGUMENTS = (
    *("beta1", "beta2", "epsilon", "amsgrad", "lazy_mode", "rho", "centered"),
    *("momentum", "use_nesterov", "rescale_grad", "initial_accumulator_value"),
)
_CLIP_ARGUMENTS = ("clip_norm", "min", "max")


class PaddleTrainer(Trainer):
    optimizer_class = paddle.optimizer.Optimizer
    stepping = ("step", "minimize")
    backwards = ((paddle.Tensor, "backward"), (paddle.autograd, "backward"))
    derivers = ((paddle, "grad"),)
    clippers = ((paddle.nn.utils, "clip_grad_norm_"), (paddle.nn.utils, "clip_grad_value_"))
    scaler_class = paddle.amp.GradScaler
    functional = paddle.nn.functional
    loss_layers = ((paddle.nn.MSELoss, "mse_loss"),)

    def gradient(self, parameter: Any) -> Any:
        """As the optimizers read it. `grad` would warn, and gives a tensor for one that was cleared away."""
        gradient = parameter._grad_ivar()
        if gradient is None or not gradient._is_initialized():
            return None
        if not gradient.is_selected_rows():
            return gradient
        rows = gradient.numpy()  # of a sparse embedding, with repeats
        dense = np.zeros(parameter.shape, rows.dtype)
        np.add.at(dense, list(gradient.rows()), rows)
        return paddle.to_tensor(dense)

    def is_passed_over(self, parameter: Any) -> bool:
        return parameter.stop_gradient

    def scale_of(self, scaler: Any) -> float:
        return float(scaler._scale.item()) if scaler._enable else 1.0

    def members(self, optimizer: Any) -> list[Member]:
        groups = optimizer._param_groups or []
        if groups and not isinstance(groups[0], dict):
            groups = [{"params": groups}]
        found = []
        for number, group in enumerate(groups):
            shared = _of_group(optimizer, group)
            found += [Member(x, number, {**shared, **_of_parameter(x)}) for x in group["params"]]
        return found

    @contextmanager
    def completing(self, optimizer: Any, members: list[Member]) -> Iterator[None]:
        """The user's functions may print or count, so their answers are overheard, and not asked for."""
        by_name = {member.parameter.name: member.settings for member in members}

        def overheard(name: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
            def listener(asked: Any) -> Any:
                answer = function(asked)
                by_name.get(getattr(asked, "name", asked), {})[name] = plain(answer)
                return answer

            return listener

        with ExitStack() as undo:
            for name in ("apply_decay_param_fun", "lr_ratio"):
                if callable(function := getattr(optimizer, f"_{name}", None)):
                    replace(undo, optimizer, f"_{name}", overheard(name, function))
            yield

    def weight(self, optimizer: Any, parameter: Any) -> Any:
        return getattr(optimizer, "_master_weights", {}).get(parameter.name, parameter)

    def state(self, optimizer: Any, parameter: Any) -> dict:
        owner = self.weight(optimizer, parameter).name
        state = {name: held[owner] for name, held in optimizer._accumulators.items() if owner in held}
        if state:
            return state
        # What `set_state_dict` has loaded waits here until the first step, as "linear_0.w_0_moment1_0".
        loaded = getattr(optimizer, "_accumulators_holder", {})
        return {
            key[len(owner) + 1 :].rpartition("_")[0]: x
            for key, x in loaded.items()
            if key.startswith(owner + "_")
        }

    def is_told_to_skip(self, optimizer: Any) -> bool:
        found = getattr(optimizer, "_auxiliary_vars", {}).get("found_inf")
        return found is not None and bool(found)


def _of_group(optimizer: Any, group: dict) -> dict:
    # An optimizer's attributes are those of the group that it has updated last, so its defaults come first.
    given = {**getattr(optimizer, "_default_dict", {}), **group}
    settings = {"learning_rate": plain(optimizer.get_lr())}
    for name in _ARGUMENTS:
        value = given.get(name, getattr(optimizer, f"_{name}", getattr(optimizer, name, None)))
        if value is not None:
            settings[name] = plain(value)
    if isinstance(optimizer, paddle.optimizer.AdamW):
        settings["weight_decay"] = plain(given.get("weight_decay", optimizer._weight_decay))
    if given.get("regularization_method") == "l2_decay":  # Momentum has L2 decay in its kernel
        settings["regularizer"] = ["L2Decay", plain(given["regularization_coeff"])]
    elif getattr(optimizer, "regularization", None) is not None:
        settings["regularizer"] = _regularizer(optimizer.regularization)
    if (clip := group.get("grad_clip", optimizer._grad_clip)) is not None:
        limits = {name: plain(getattr(clip, name)) for name in _CLIP_ARGUMENTS if hasattr(clip, name)}
        settings["grad_clip"] = {"kind": type(clip).__name__, **limits}
    return settings


def _of_parameter(parameter: Any) -> dict:
    """A group's `learning_rate` and `weight_decay` end up here too."""
    settings = {
        "rate_factor": plain((getattr(parameter, "optimize_attr", None) or {}).get("learning_rate", 1))
    }
    if getattr(parameter, "regularizer", None) is not None:
        settings["regularizer"] = _regularizer(parameter.regularizer)
    if getattr(parameter, "need_clip", True) is False:
        settings["need_clip"] = False
    return settings


def _regularizer(regularizer: Any) -> list:
    coefficient = getattr(regularizer, "_coeff", getattr(regularizer, "_regularization_coeff", None))
    return [type(regularizer).__name__, plain(coefficient)]


TRAINER = PaddleTrainer
