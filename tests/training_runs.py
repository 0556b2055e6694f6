"""Short training runs in PyTorch and Paddle: python training_runs.py FOLDER [NAME ...] records them.

A run's name is its framework, and then its options. Without options the two frameworks
train the same model alike. An option is a method of the classes below, which changes the set-up.
"""

import importlib
import math
import sys
import warnings
from pathlib import Path

import numpy as np
import opdiff

CLASSES, BATCH = 5, 12


class Run:
    """What the frameworks spell alike."""

    def __init__(self, package):
        self.m, self.nn, self.F = package, package.nn, package.nn.functional
        self.steps, self.passes, self.rate = 5, 1, 0.02
        self.schedule, self.ahead, self.scheduled_every = None, 0, 1
        self.clears, self.uses_extra = True, lambda step: True
        self.order = lambda step: step
        self.label = self.augment = lambda values: values
        self.loss = self.F.cross_entropy
        self.before_step = self.after_step = lambda: None
        self.optimizer_of = lambda: self.sgd_of(self.net.parameters())
        self.net = self.model()

    def model(self, loads=True):
        run, nn, draw = self, self.nn, np.random.default_rng(0)

        class Net(self.Layer):
            def __init__(self):
                super().__init__()
                self.first, self.norm, self.extra = nn.Linear(8, 16), nn.LayerNorm(16), nn.Linear(16, 16)
                self.last = nn.Linear(16, CLASSES)

            def forward(self, x):
                x = run.inner(self.norm(self.first(x)).tanh())
                return self.last(x + self.extra(x) if run.uses_extra(run.step) else x)

        net = Net()
        for layer, shape in ((net.first, (16, 8)), (net.extra, (16, 16)), (net.last, (CLASSES, 16))):
            if loads:
                self.load(layer, *(draw.normal(0, 0.3, each).astype("float32") for each in (shape, shape[0])))
        return net

    def inner(self, x):
        return x

    def batch(self, number):
        draw = np.random.default_rng(100 + number)
        x = draw.normal(size=(BATCH, 8)).astype("float32")
        return self.tensor(self.augment(x)), self.tensor(self.label(x[:, :CLASSES].argmax(1)))

    def train(self):
        self.optimizer = self.optimizer_of()
        for _ in range(self.ahead):
            self.advance()
        for step in range(self.steps):
            self.step = step
            if self.clears:
                self.clear()
            for part in range(self.passes):
                x, y = self.batch(self.order(self.step * self.passes + part))
                self.backward(self.loss(self.net(x), y))
            self.before_step()
            self.update()
            self.after_step()
            if self.schedule and (self.step + 1) % self.scheduled_every == 0:
                self.advance()

    def backward(self, loss):
        loss.backward()

    def update(self):
        self.optimizer.step()

    def matrices(self):
        return [each for each in self.net.parameters() if each.ndim == 2]

    def vectors(self):
        return [each for each in self.net.parameters() if each.ndim == 1]

    def hot(self, y):
        return self.F.one_hot(y, CLASSES) * 1.0

    # Options

    def long(self):
        self.steps = 200

    def short(self):
        self.steps = 4

    def fast(self):
        self.rate *= 10

    def warm_up(self):
        self.schedule = lambda step: min(1, (step + 1) / 4)

    def cosine(self):
        self.schedule = lambda step: 0.55 + 0.45 * math.cos(step / 2)

    def early(self):
        self.ahead = 1

    def by_epoch(self):
        self.scheduled_every = 2

    def stale(self):
        self.clears = False

    def clears_late(self):
        self.before_step = self.clear

    def accumulates(self):
        self.passes = 2

    def shuffled(self):
        self.order = lambda step: (step + 2) % self.steps

    def flips(self):
        self.augment = lambda x: np.where(np.arange(BATCH)[:, None] % 2, x, x[:, ::-1])

    def draws(self):
        self.net = self.model(loads=False)

    def predicts(self):
        self.backward, self.update = lambda loss: None, lambda: None

    def ties(self):
        self.net.extra.bias = self.net.first.bias

    def copies(self):
        with self.m.no_grad():
            self.assign(self.net.extra.bias, self.net.first.bias)

    def sometimes(self):
        self.uses_extra = lambda step: step % 2 == 0

    def detaches(self):
        self.inner = lambda x: x.detach()

    def rectifies(self):
        self.inner = lambda x: self.F.relu(x - 0.1)

    def drops(self):
        self.inner = lambda x: self.F.dropout(x, 0.25)

    def drops_more(self):
        self.inner = lambda x: self.F.dropout(x, 0.5)

    def root(self):
        self.inner = lambda x: (x + (1.0 if self.step < 3 else 0.0)).sqrt()

    def hooked(self):
        self.net.extra.weight.register_hook(lambda gradient: gradient * 3)

    def tiny(self):
        self.rate, loss = self.rate * 1e4, self.loss
        self.loss = lambda out, y: loss(out, y) * 1e-4

    def halved(self):
        loss = self.loss
        self.loss = lambda out, y: loss(out, y) / 2

    def penalty(self):
        loss = self.loss
        self.loss = lambda out, y: loss(out, y) + 0.01 * (self.net.last.weight**2).sum()

    def smoothing(self):
        self.with_arguments(label_smoothing=0.1)

    def summed(self):
        self.with_arguments(reduction="sum")

    def weighted(self):
        self.with_arguments(weight=self.tensor(np.arange(1, CLASSES + 1, dtype="float32")))

    def ignores(self):
        self.with_arguments(ignore_index=1)

    def pads(self):
        self.label = lambda y: np.where(y == 1, -100, y)

    def relabels_later(self):
        self.label = lambda y: y[::-1].copy() if self.step > 1 else y

    def penalty_later(self):
        loss = self.loss
        self.loss = lambda out, y: loss(out, y) + self.step / 10 * (out**2).mean()

    def penalty_sooner(self):
        loss = self.loss
        self.loss = lambda out, y: loss(out, y) + self.step / 5 * (out**2).mean()

    def penalty_for_decay(self):
        loss = self.loss
        self.loss = lambda out, y: loss(out, y) + 0.05 * sum((x**2).sum() for x in self.net.parameters())

    def smoothing_as_a_term(self):
        self.loss = lambda out, y: (
            0.9 * self.F.cross_entropy(out, y) - 0.1 * self.F.log_softmax(out, 1).mean()
        )

    def scales_by_hand(self):
        self.backward = lambda loss: (loss * 1024).backward()
        self.before_step = lambda: [self.scale(each.grad, 1 / 1024) for each in self.net.parameters()]

    def in_halves(self):
        whole, self.passes = self.batch, 2
        self.batch = lambda n: [each[n % 2 * BATCH // 2 : (n % 2 + 1) * BATCH // 2] for each in whole(n // 2)]
        self.halved()

    def validates(self, then="train"):
        def validate():
            self.net.eval()
            with self.m.no_grad():
                self.net(self.batch(99)[0])
            getattr(self.net, then)()

        self.after_step = validate

    def stays_in_eval(self):
        self.validates("eval")

    def never_steps(self):
        self.update = lambda: None

    def never_backward(self):
        self.backward = lambda loss: None

    def clamps_later(self):
        self.net.extra.weight.register_hook(lambda x: x.clip(-0.01, 0.01) if self.step > 1 else x)

    def doubles_later(self):
        self.inner = lambda x: x * (2 if self.step > 1 else 1)

    def doubles_never(self):
        self.inner = lambda x: x * 1

    def derives(self):
        def update(loss):
            parameters = list(self.net.parameters())
            gradients = (getattr(self.m, "grad", None) or self.m.autograd.grad)(loss, parameters)
            with self.m.no_grad():
                for each, gradient in zip(parameters, gradients, strict=True):
                    self.assign(each, each - self.rate * gradient)

        self.backward, self.update = update, lambda: None

    def cuts_later(self):
        self.inner = lambda x: x if self.step < 2 else x / 2 + (x / 2).detach()

    def rolls(self):
        self.label = lambda y: np.roll(y, -1)

    def with_arguments(self, **arguments):
        loss = self.loss
        self.loss = lambda out, y, **more: loss(out, y, **arguments, **more)

    def nll(self):
        self.loss = lambda out, y: self.F.nll_loss(self.F.log_softmax(out, 1), y)

    def unreduced(self):
        self.loss = lambda out, y: self.F.cross_entropy(out, y, reduction="none").mean()

    def softmax_twice(self):
        self.loss = lambda out, y: self.F.cross_entropy(self.F.softmax(out, 1), y)

    def loss_by_hand(self, smoothing=0.0):
        shares = lambda y: self.hot(y) * (1 - smoothing) + smoothing / CLASSES  # noqa: E731
        self.loss = lambda out, y: -(self.F.log_softmax(out, 1) * shares(y)).sum(1).mean()

    def smoothing_by_hand(self):
        self.loss_by_hand(0.1)

    def squared_by_hand(self):
        self.loss = lambda out, y: ((out - self.hot(y)) ** 2).mean()

    def mse(self):
        self.loss = lambda out, y: self.nn.MSELoss()(out, self.hot(y))

    def rmse(self):
        self.loss = lambda out, y: self.F.mse_loss(out, self.hot(y)).sqrt()

    def l1(self):
        self.loss = lambda out, y: self.nn.L1Loss()(out, self.hot(y))

    def bce(self):
        self.loss = lambda out, y: self.F.binary_cross_entropy(self.F.sigmoid(out), self.hot(y))

    def bce_logits(self):
        self.loss = lambda out, y: self.F.binary_cross_entropy_with_logits(out, self.hot(y))

    def from_zero(self):
        self.load(self.net.last, np.zeros((CLASSES, 16), "float32"), np.zeros(CLASSES, "float32"))

    def two_terms(self, weight=0.5):
        self.loss = lambda out, y: self.F.cross_entropy(out, y) + weight * self.F.mse_loss(out, self.hot(y))

    def two_equal_terms(self):
        self.two_terms(1.0)

    def clips_before(self):
        self.before_step = lambda: self.nn.utils.clip_grad_norm_(self.net.parameters(), self.limit())

    def clips_by_hand(self):
        def clip():
            norm = math.sqrt(sum(float((each.grad**2).sum()) for each in self.net.parameters()))
            for each in self.net.parameters() if norm > 0.5 else ():
                self.scale(each.grad, 0.5 / norm)

        self.before_step = clip

    def limit(self):
        return 0.5 if self.rate < 1 else 0.5e-4

    def by_hand(self):
        def update():
            with self.m.no_grad():
                for each in self.net.parameters():
                    self.assign(each, each - self.rate * each.grad)

        self.update = update

    def bounds(self):
        def bound():
            with self.m.no_grad():
                self.assign(self.net.last.weight, self.net.last.weight.clip(-0.4, 0.4))

        self.after_step = bound

    def renews(self):
        def renew():
            if self.step == 2:
                self.optimizer = self.optimizer_of()

        self.after_step = renew

    def leaves_out_bias(self):
        self.optimizer_of = lambda: self.sgd_of(
            [x for x in self.net.parameters() if x is not self.net.first.bias]
        )

    def forgets_norm(self):
        self.optimizer_of = lambda: self.sgd_of(
            [x for x in self.net.parameters() if x is not self.net.norm.weight]
        )

    def adversarial(self):
        """A second model with an optimizer of its own, whose gradients the first one's pass adds to."""
        critic = self.nn.Linear(CLASSES, 1)
        self.load(critic, np.linspace(-1, 1, CLASSES, dtype="float32")[None], np.full(1, 0.25, "float32"))

        def judged(x, truth):
            return self.F.binary_cross_entropy_with_logits(
                critic(x), self.tensor(np.full((BATCH, 1), truth, "float32"))
            )

        def loss(out, y):
            self.critics = getattr(self, "critics", None) or self.sgd_of(critic.parameters())
            (getattr(self.critics, "clear_grad", None) or self.critics.zero_grad)()
            judged(self.hot(y), 1).backward()
            judged(out.detach(), 0).backward()
            self.critics.step()
            return judged(out, 1)

        self.loss = loss

    rate_of_dropout, shift, is_sparse = 0.0, 1, False

    def dropping(self):
        self.rate_of_dropout = 0.1

    def dropping_more(self):
        self.rate_of_dropout = 0.3

    def unshifted(self):
        self.shift = 0

    def sparse(self):
        self.is_sparse = True

    def language(self):
        """A transformer, whose attention has one weight in PyTorch for Paddle's three."""
        nn, draw = self.nn, np.random.default_rng(0)
        embedding, block, head = nn.Embedding(30, 16, sparse=self.is_sparse), self.block(), nn.Linear(16, 30)
        self.net = nn.Sequential(embedding, block, head)
        with self.m.no_grad():
            self.assign(embedding.weight, self.tensor(draw.normal(size=(30, 16)).astype("float32")))
            self.load_attention(block.self_attn, draw.normal(0, 0.3, (48, 16)).astype("float32"))
        layers = block.self_attn.out_proj, block.linear1, block.linear2, head
        for layer, shape in zip(layers, [(16, 16), (32, 16), (16, 32), (30, 16)], strict=True):
            self.load(layer, *(draw.normal(0, 0.2, each).astype("float32") for each in (shape, shape[0])))
        self.batch = lambda number: [self.tensor(np.random.default_rng(number).integers(0, 30, (4, 10)))] * 2
        self.loss = lambda out, y: self.F.cross_entropy(
            out[:, :-1].reshape([-1, 30]), y[:, self.shift : self.shift + 9].reshape([-1])
        )

    def two_optimizers(self):
        def make():
            self.second = self.sgd_of(self.vectors())
            self.after_step = self.second.step
            return self.sgd_of(self.matrices())

        self.optimizer_of = make


class Torch(Run):
    def __init__(self, torch):
        self.Layer, self.tensor, self.optim = torch.nn.Module, torch.tensor, torch.optim
        super().__init__(torch)

    def load(self, layer, weight, bias):
        layer.weight.data, layer.bias.data = self.tensor(weight), self.tensor(bias)

    def assign(self, parameter, value):
        parameter.copy_(value)

    def scale(self, gradient, factor):
        gradient.mul_(factor)

    def clear(self):
        self.net.zero_grad()

    def advance(self):
        self.scheduler.step()

    def made(self, kind, parameters, **arguments):
        optimizer = kind(parameters, self.rate, **arguments)
        if self.schedule:
            self.scheduler = self.optim.lr_scheduler.LambdaLR(optimizer, self.schedule)
        return optimizer

    def sgd_of(self, parameters):
        return self.made(self.optim.SGD, parameters)

    def uses(self, name, **arguments):
        self.optimizer_of = lambda: self.made(getattr(self.optim, name), self.net.parameters(), **arguments)

    def clips(self):
        self.clips_before()

    def clips_values(self):
        self.before_step = lambda: self.nn.utils.clip_grad_value_(self.net.parameters(), 0.05)

    def freezes(self):
        self.net.first.bias.requires_grad = False

    def frozen_norm(self):
        self.net.norm.weight.requires_grad = False
        self.assign(self.net.norm.weight, self.net.norm.weight * 2)

    def batch_norm(self):
        self.net.norm = self.nn.BatchNorm1d(16, momentum=0.2)

    def groups(self):
        groups = [{"params": self.matrices()}, {"params": self.vectors(), "lr": 0.005}]
        self.optimizer_of = lambda: self.sgd_of(groups)

    def spares_vectors(self):
        groups = [{"params": self.matrices()}, {"params": self.vectors(), "weight_decay": 0}]
        self.optimizer_of = lambda: self.made(self.optim.AdamW, groups, weight_decay=0.1)

    def cycles(self):
        def make():
            optimizer = self.optim.SGD(self.net.parameters(), self.rate, momentum=0.9)
            self.scheduler = self.optim.lr_scheduler.CyclicLR(optimizer, self.rate, 3 * self.rate, 3)
            return optimizer

        self.optimizer_of, self.schedule = make, True

    def scales(self, scale=1024.0):
        scaler = self.m.amp.GradScaler("cpu", init_scale=scale)
        self.backward = lambda loss: scaler.scale(loss).backward()
        clip, self.before_step = self.before_step, lambda: (scaler.unscale_(self.optimizer), clip())
        self.update = lambda: (scaler.step(self.optimizer), scaler.update())

    def scales_late(self):
        clip = self.before_step
        self.scales()
        self.before_step = clip

    def closure(self):
        """As Lightning trains: the optimizer calls the forward and the backward pass."""

        def closure():
            self.clear()
            x, y = self.batch(self.step)
            self.loss(self.net(x), y).backward()
            self.before_step()

        def train():
            optimizer = self.optimizer_of()
            for step in range(self.steps):
                self.step = step
                optimizer.step(closure)

        self.train = train

    def block(self):
        return self.nn.TransformerEncoderLayer(16, 2, 32, self.rate_of_dropout, batch_first=True)

    def load_attention(self, attention, weight):
        self.assign(attention.in_proj_weight, self.tensor(weight))

    def as_translated(self):
        pass

    def overflows(self):
        self.net.last.bias.register_hook(lambda gradient: gradient * 8 / 8)
        self.scales(3e38)

    def own_adam(self):
        """Epsilon is added before the bias correction, as in the first AdamW of `transformers`."""

        class Own(self.optim.Optimizer):
            def __init__(self, parameters, lr):
                super().__init__(parameters, {"lr": lr, "betas": (0.9, 0.999), "eps": 1e-3})

            def step(self):
                for x in self.param_groups[0]["params"]:
                    count, m, v = self.state[x].get("all", (0, 0, 0))
                    count, m, v = self.state[x]["all"] = (
                        count + 1,
                        0.9 * m + 0.1 * x.grad,
                        0.999 * v + 0.001 * x.grad**2,
                    )
                    x.data -= (
                        self.defaults["lr"]
                        * math.sqrt(1 - 0.999**count)
                        / (1 - 0.9**count)
                        * m
                        / (v.sqrt() + 1e-3)
                    )

        self.optimizer_of = lambda: self.made(Own, self.net.parameters())

    def resumes(self):
        def make():
            optimizer = make_plain()
            for x in self.net.parameters():
                moments = {"exp_avg": x.detach() * 0.1, "exp_avg_sq": x.detach() ** 2 + 0.1}
                optimizer.state[x] = {"step": self.tensor(7.0), **moments}
            return optimizer

        make_plain, self.optimizer_of = self.optimizer_of, make


class Paddle(Run):
    def __init__(self, paddle):
        self.Layer, self.tensor, self.optim = paddle.nn.Layer, paddle.to_tensor, paddle.optimizer
        self.clip, self.to_zeros = None, True
        super().__init__(paddle)

    def load(self, layer, weight, bias):
        layer.weight.set_value(weight.T.copy())
        layer.bias.set_value(bias)

    def assign(self, parameter, value):
        parameter.set_value(value)

    def scale(self, gradient, factor):
        with self.m.no_grad():
            gradient.scale_(factor)

    def clear(self):
        self.net.clear_gradients(self.to_zeros)

    def advance(self):
        self.scheduler.step()

    def made(self, kind, parameters, **arguments):
        if self.schedule:
            self.scheduler = self.optim.lr.LambdaDecay(self.rate, self.schedule)
        rate = self.scheduler if self.schedule else self.rate
        return kind(rate, parameters=parameters, grad_clip=self.clip, **arguments)

    def sgd_of(self, parameters):
        return self.made(self.optim.SGD, parameters)

    def uses(self, name, **arguments):
        self.optimizer_of = lambda: self.made(getattr(self.optim, name), self.net.parameters(), **arguments)

    def clips(self):
        self.clip = self.nn.ClipGradByGlobalNorm(self.limit())

    def clips_each(self):
        self.clip = self.nn.ClipGradByNorm(0.5)

    def clips_values(self):
        self.clip = self.nn.ClipGradByValue(0.05)

    def to_none(self):
        self.to_zeros = False

    def freezes(self):
        self.net.first.bias.stop_gradient = True

    def frozen_norm(self):
        self.net.norm.weight.stop_gradient = True
        self.assign(self.net.norm.weight, self.net.norm.weight * 2)

    def batch_norm(self, momentum=0.8):
        self.net.norm = self.nn.BatchNorm1D(16, momentum=momentum)

    def batch_norm_as_in_torch(self):
        self.batch_norm(0.2)

    def drops_unscaled(self):
        self.inner = lambda x: self.F.dropout(x, 0.25, mode="downscale_in_infer")

    def groups(self, rate=0.25):
        groups = [{"params": self.matrices()}, {"params": self.vectors(), "learning_rate": rate}]
        self.optimizer_of = lambda: self.sgd_of(groups)

    def groups_as_in_torch(self):
        self.groups(0.005)

    def spares_vectors(self):
        names = {each.name for each in self.matrices()}
        self.uses("AdamW", weight_decay=0.1, apply_decay_param_fun=names.__contains__)

    def block(self):
        return self.nn.TransformerEncoderLayer(16, 2, 32, self.rate_of_dropout)

    def load_attention(self, attention, weight):
        for layer, part in zip(
            (attention.q_proj, attention.k_proj, attention.v_proj), np.split(weight, 3), strict=True
        ):
            self.load(layer, part, np.zeros(16, "float32"))

    def minimizes(self):
        self.backward = lambda loss: (loss.backward(), setattr(self, "last", loss))
        self.update = lambda: self.optimizer.minimize(self.last)

    def resumes(self):
        def make():
            optimizer, state = make_plain(), {}
            for x in self.net.parameters():
                state |= {
                    f"{x.name}_moment1_0": x.detach() * 0.1,
                    f"{x.name}_moment2_0": x.detach() ** 2 + 0.1,
                }
                state |= {
                    f"{x.name}_beta{n}_pow_acc_0": self.tensor([beta**8])
                    for n, beta in ((1, 0.9), (2, 0.999))
                }
            optimizer.set_state_dict(state)
            return optimizer

        make_plain, self.optimizer_of = self.optimizer_of, make

    def as_translated(self):
        """With the layer that paconvert writes, which keeps its weight as PyTorch does."""
        own, self.net.extra = self.net.extra, self.m.compat.nn.Linear(16, 16)
        self.assign(self.net.extra.weight, own.weight.T.numpy())
        self.assign(self.net.extra.bias, own.bias)

    def soft_labels(self):
        smoothed = lambda y: self.F.label_smooth(self.hot(y), epsilon=0.1)  # noqa: E731
        self.loss = lambda out, y: self.F.cross_entropy(out, smoothed(y), soft_label=True)

    def cycles(self):
        def make():
            self.scheduler = self.optim.lr.CyclicLR(self.rate, 3 * self.rate, 3)
            return self.optim.Momentum(self.scheduler, 0.9, self.net.parameters())

        self.optimizer_of, self.schedule = make, True


def prepared(name):
    """An option such as `Adam(eps=0.001)` chooses the optimizer."""
    framework, *options = name.split()
    run = {"torch": Torch, "paddle": Paddle}[framework](importlib.import_module(framework))
    for option in options:
        if option[0].isupper():
            kind, _, arguments = option.partition("(")
            run.uses(kind, **eval(f"dict({arguments or ')'}"))
        else:
            getattr(run, option)()
    return run


def record(folder, name):
    with opdiff.record(Path(folder) / f"{name}.opdiff", calls=200):
        prepared(name).train()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in sys.argv[2:]:
        record(sys.argv[1], each)
