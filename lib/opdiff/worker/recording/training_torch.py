"""Where PyTorch trains, and what its optimizers declare."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .training_base import Member, Trainer, plain

_NO_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")


class PyTorchTrainer(Trainer):
    optimizer_class = torch.optim.Optimizer
    backwards = ((torch.autograd, "backward"),)  # Tensor.backward calls it
    derivers = ((torch.autograd, "grad"),)
    clippers = ((torch.nn.utils, "clip_grad_norm_"), (torch.nn.utils, "clip_grad_value_"))
    scaler_class = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    source_readers = ((torch.jit._recursive, "try_compile_fn"),)
    functional = torch.nn.functional

    def on_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> None:
        """On the node that made it. A hook on the tensor itself would cause a warning when that is saved."""
        position = tensor.output_nr
        tensor.grad_fn.register_hook(lambda _, gradients: hook(gradients[position]))

    def scale_of(self, scaler: Any) -> float:
        return float(scaler.get_scale())

    def members(self, optimizer: Any) -> list[Member]:
        found = []
        for number, group in enumerate(optimizer.param_groups):
            settings = {str(name): plain(x) for name, x in group.items() if name not in _NO_SETTINGS}
            found += [Member(parameter, number, settings) for parameter in group["params"]]
        return found

    def state(self, optimizer: Any, parameter: Any) -> dict:
        state = optimizer.state.get(parameter, {})  # indexing would add an entry
        return {str(name): x for name, x in state.items() if isinstance(x, (torch.Tensor, int, float))}

    def is_told_to_skip(self, optimizer: Any) -> bool:
        """Only a fused optimizer is told. Any other is not called at all."""
        return bool(getattr(optimizer, "found_inf", False))

    def pending_scale(self, optimizer: Any) -> float:
        scale = getattr(optimizer, "grad_scale", None)
        return 1.0 if scale is None else float(scale)


TRAINER = PyTorchTrainer
