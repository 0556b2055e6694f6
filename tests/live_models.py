"""Live models that are easy to change by accident. It prints, for each, what `locate` left different."""

import json
import random
import threading

import numpy as np
import opdiff
import paddle
import torch

X = np.random.default_rng(0).normal(size=(6, 4)).astype("float32")


def in_torch():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))


def in_paddle():
    paddle.seed(0)
    return paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.BatchNorm1D(4))


def tensor_for(net):
    return torch.tensor(X) if isinstance(net, torch.nn.Module) else paddle.to_tensor(X)


def around(net, step):
    """`step` gets the result of each call."""
    inner = net.forward
    net.forward = lambda x: step(inner(x))
    return net


def with_a_closure(build):
    return around(build(), lambda y: y * 2)


def with_a_layer_that_only_a_closure_holds(build):
    hidden, net = build(), build()
    net.also_watch = lambda: hidden
    return around(net, hidden)


def that_cannot_be_copied(build):
    net = build()
    net.lock = threading.Lock()
    return net


def in_the_middle_of_training(build):
    net = build()
    (net(tensor_for(net)) ** 3).sum().backward()
    return net


def with_plain_state(build):
    net = build()
    net.calls, net.seen, net.total, net.generator = 0, [], np.zeros(4), np.random.default_rng(0)

    def step(y):
        net.calls += 1
        net.seen.append(len(y))
        net.total += net.generator.normal(size=4) + np.random.rand() + random.random()
        net.eval()
        return y

    return around(net, step)


def with_a_large_buffer(build):
    net = build()
    net.register_buffer("cache", tensor_for(net).tile([1 << 15, 1]))
    net.first_rows = net.cache[:6]

    def step(y):
        net.cache[:6] = y.detach()
        return y

    return around(net, step)


def that_fails_at(call, failure):
    def make(build):
        calls = iter(range(1000))

        def step(y):
            if next(calls) >= call:
                raise failure
            return y

        return around(build(), step)

    return make


def lazy(build):
    return torch.nn.LazyLinear(3) if build is in_torch else build()


def scripted(build):
    return torch.jit.script(build()) if build is in_torch else build()


def that_resizes_a_buffer(build):
    net = build()
    if build is in_torch:
        net.append(torch.ao.quantization.PerChannelMinMaxObserver(1))
    return net


def described(x):
    if type(x).__name__.startswith("Uninitialized"):
        return type(x).__name__
    gradient = None if x.grad is None else (x.grad.tolist(), str(x.grad.dtype), x.grad.data_ptr())
    return id(x), x.data_ptr(), str(x.dtype), x.flatten()[:64].tolist(), gradient


def state_of(net):
    models = [net, net.also_watch()] if hasattr(net, "also_watch") else [net]
    layers = [x for m in models for x in (m.modules() if hasattr(m, "modules") else m.sublayers(True))]
    return {
        "tensors": [described(x) for m in models for x in (*m.parameters(), *m.buffers())],
        "modes": [x.training for x in layers],
        "attributes": [(type(x), {name: id(y) for name, y in vars(x).items()}) for x in layers],
        "hooks": [len(x._forward_pre_hooks) for x in layers],
        "plain": [str(getattr(net, name, "")) for name in ("calls", "seen", "total", "first_rows")],
        "own generator": hasattr(net, "generator") and net.generator.bit_generator.state,
        "generators": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "settings": (torch.get_default_dtype(), paddle.get_default_dtype(), torch.is_grad_enabled()),
        "functions": (torch.add, paddle.add),
    }


def changes(make, build):
    nets = make(build), make(build)
    if build is in_paddle:  # a mistake, so that the search runs too
        nets[1][0].weight.set_value(X[:4])
    elif make is not lazy:
        next(nets[1].parameters()).data = torch.tensor(X[:4])
    paddle.seed(7)
    next_draw = paddle.rand([1]).item()
    paddle.seed(7)
    before = [state_of(net) for net in nets]
    try:
        ending = opdiff.locate(*nets, inputs={"x": X}, grad=True).verdict
    except (opdiff.InputError, KeyboardInterrupt) as error:
        ending = type(error).__name__
    after = [state_of(net) for net in nets]
    changed = {key for old, new in zip(before, after, strict=True) for key in old if old[key] != new[key]}
    changed |= set() if paddle.rand([1]).item() == next_draw else {"Paddle's seed"}
    if make is that_resizes_a_buffer:
        nets[0](tensor_for(nets[0]))  # it must still be able to
    return [ending, *sorted(changed)]


MAKERS = {
    "closure": with_a_closure,
    "hidden layer": with_a_layer_that_only_a_closure_holds,
    "lock": that_cannot_be_copied,
    "gradients": in_the_middle_of_training,
    "plain state": with_plain_state,
    "large buffer": with_a_large_buffer,
    "lazy": lazy,
    "scripted": scripted,
    "resized buffer": that_resizes_a_buffer,
    "error": that_fails_at(0, ValueError),
    **{f"interrupt {call}": that_fails_at(call, KeyboardInterrupt) for call in (0, 1, 3)},
}

if __name__ == "__main__":
    builds = {"torch": in_torch, "paddle": in_paddle}
    print(json.dumps({x: {name: changes(MAKERS[name], builds[x]) for name in MAKERS} for x in builds}))
