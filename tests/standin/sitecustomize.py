"""Makes a real CPU build answer opdiff's questions about a GPU. It shows nothing of CUDA.

A call can import it. STANDIN_WRONG makes sums zero, as on a card that a wheel has no code for.
"""

import os

state = {"error": None, "default_device": "cpu"}


def fail(error, at_once=True):
    """As in CUDA, the error stays for the life of the process."""
    state["error"] = error
    if at_once:
        synchronize()


def synchronize():
    if state["error"]:
        raise RuntimeError(f"CUDA error: {state['error']}")


def on_cpu(function):
    def moved(value):
        return "cpu" if isinstance(value, str) and value.startswith(("cuda", "gpu")) else value

    return lambda *args, **kwargs: function(*map(moved, args), **{key: moved(x) for key, x in kwargs.items()})


def asserting(function):
    def checked(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except (IndexError, RuntimeError, ValueError):
            fail("device-side assert triggered")

    return checked


def patch_torch():
    import torch

    def set_default_device(device, real=on_cpu(torch.set_default_device)):  # noqa: B008
        state["default_device"] = device
        real(device)

    torch.version.cuda, torch.set_default_device = "stand-in", set_default_device
    torch.tensor, torch.gather = on_cpu(torch.tensor), asserting(torch.gather)
    torch.Tensor.to, torch.nn.Module.to = on_cpu(torch.Tensor.to), on_cpu(torch.nn.Module.to)
    torch.Tensor.is_cuda = True
    torch.cuda.init, torch.cuda.default_generators = lambda: None, (torch.Generator(),)
    torch.cuda.is_available = lambda: bool(os.environ["CUDA_VISIBLE_DEVICES"])
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_rng_state = lambda device=None: torch.get_rng_state()
    torch.cuda.set_rng_state = lambda state, device=None: None
    return torch.Tensor, torch.cuda


def patch_paddle():
    import paddle

    paddle.is_compiled_with_cuda, paddle.set_device = lambda: True, on_cpu(paddle.set_device)
    paddle.base.core.get_cuda_device_count = lambda: 0  # so that no generator is looked for
    paddle.device.synchronize = synchronize
    paddle.gather = asserting(paddle.gather)
    type(paddle.ones([1]).place).is_gpu_place = lambda place: True
    paddle.CUDAPlace = type("CUDAPlace", (), {"__new__": lambda kind, index: paddle.CPUPlace()})
    paddle.CPUPlace.__str__ = lambda place: "gpu"
    paddle.inference.Config.enable_use_gpu = lambda *arguments: None
    paddle.inference.Config.use_gpu = lambda config: True
    paddle.device.cuda.device_count = lambda: len(os.environ["CUDA_VISIBLE_DEVICES"][:1])
    return paddle.Tensor, paddle.device.cuda


if os.environ.get("CUDA_VISIBLE_DEVICES"):
    tensor, cuda = {"torch": patch_torch, "paddle": patch_paddle}[os.environ["STANDIN_FOR"]]()
    cuda.get_device_name, cuda.synchronize, cuda.memory_reserved = lambda: "stand-in", synchronize, lambda: 0
    if os.environ.get("STANDIN_WRONG"):
        tensor.__add__ = lambda x, y: x * 0
