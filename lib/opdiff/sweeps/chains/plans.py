"""What each chain of a sweep is to be: one step alone, a pattern that passes fuse, or a free network."""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal

from ...worker.chains.plan import ChainPlan, StepSlot
from .steps import Stock

Sort = Literal["single", "fused", "mixed"]

# The first chains survey the layers, so that later ones can go round those that fail. By where each ends.
_PHASES: tuple[tuple[float, tuple[Sort, ...]], ...] = (
    (100, ("single", "single", "fused", "single", "single")),
    (600, ("single", "fused", "single", "mixed")),
    (float("inf"), ("single", "fused", "mixed", "mixed")),
)
_ALL_VARIED, _SOME_VARIED, _FEW_VARIED = 0.7, 0.3, 0.15  # the chance of each attribute to change
_FORMS = 6  # that a slot may choose from
_MOST_STEPS = 6


def plan(stock: Stock, seed: int, number: int, proven: Sequence[str]) -> ChainPlan:
    """Plans a chain. `proven` are the steps that have been right, from which free chains are drawn."""
    sort, turn = _place(number)
    planner = _Planner(stock, seed, number, proven)
    patterns: dict[Sort, Callable[[int], tuple[list[StepSlot], int]]] = {
        "single": planner.single,
        "fused": planner.fused,
        "mixed": planner.mixed,
    }
    slots, rank = patterns[sort](turn)
    if not all(slot.forms for slot in slots):  # the user chose steps, and the pattern needs others
        slots, rank = planner.free()
    return ChainPlan(f"{seed} {number}", tuple(slots), rank)


def _place(number: int) -> tuple[Sort, int]:
    """The sort of a chain, and how many of that sort come before it."""
    sort = next(cycle[number % len(cycle)] for end, cycle in _PHASES if number < end)
    turn = start = 0
    for end, cycle in _PHASES:
        whole, rest = divmod(int(min(end, number)) - start, len(cycle))
        turn += whole * cycle.count(sort) + cycle[:rest].count(sort)
        if number < end:
            break
        start = int(end)
    return sort, turn


@lru_cache(maxsize=8)
def _in_turn(stock: Stock, seed: int) -> tuple[list[str], list[str]]:
    """All steps, and the activations, in this seed's order. Layers have more attributes, and come twice."""
    shuffled = random.Random(f"{seed} order").sample(list(stock.forms), len(stock.forms))
    layers = [name for name in shuffled if stock.is_layer(name)]
    functions = [name for name in shuffled if not stock.is_layer(name)]
    activations = [name for name in shuffled if stock.families[name] == "activation"]
    return [*layers, *functions[::2], *layers, *functions[1::2]], activations


class _Planner:
    """Each pattern gives its slots, and the rank of its input. Steps are named as OpInfo names them."""

    def __init__(self, stock: Stock, seed: int, number: int, proven: Sequence[str]) -> None:
        self.stock, self.random = stock, random.Random(f"{seed} {number} plan")
        self.everything, self.activations = _in_turn(stock, seed)
        self.proven = [name for name in proven if name in stock.forms] or self.everything

    def slot(self, names: Iterable[str], variety: float = _SOME_VARIED, **fields: Any) -> StepSlot:
        names = list(names)
        chosen = self.random.choices(names, k=_FORMS) if names else []
        return StepSlot(
            tuple(self.random.choice(self.stock.forms[name]) for name in chosen), variety, **fields
        )

    def named(self, pattern: str) -> list[str]:
        steps = (step for op, step in self.stock.by_operator.items() if re.fullmatch(f"torch.{pattern}", op))
        return list(dict.fromkeys(steps))

    def binary(self, op: str, **fields: Any) -> StepSlot:
        """A slot for an operator of two tensors, with no other argument."""
        forms = (form for name in self.named(op) for form in self.stock.forms[name])
        plain = [form for form in forms if len(form.operands) == len(form.arguments) == 2]
        return StepSlot(tuple(plain[:1]), 0, **fields)

    def rearranging(self, what: str, **fields: Any) -> StepSlot:
        forms = (form for name in self.named("(permute|reshape)") for form in self.stock.forms[name])
        return StepSlot(tuple(form for form in forms if form.rearranges == what)[:1], 0, **fields)

    def maybe(self, *slots: StepSlot, chance: float = 0.5) -> list[StepSlot]:
        return [slot for slot in slots if slot.forms and self.random.random() < chance]

    def single(self, turn: int) -> tuple[list[StepSlot], int]:
        name = self.everything[turn % len(self.everything)]
        return [self.slot([name], _ALL_VARIED, is_wanted=True)], 0

    def fused(self, turn: int) -> tuple[list[StepSlot], int]:
        """Each activation in turn, after a convolution or a product, with or without a norm and a bias."""
        if not self.activations:
            return self.free()
        lap, position = divmod(turn, len(self.activations))
        variety = 0 if lap < 2 else _FEW_VARIED  # a pass that matches only the defaults must fire too
        bias = self.binary("add", role="bias")
        if lap % 2:
            linear = self.slot(self.named("nn.Linear"), variety)
            product = self.binary("matmul", role="matrix")
            rank, slots = self.random.choice([2, 3]), self.random.choice([[linear], [product, bias]])
            slots = slots + self.maybe(self.slot(self.named("nn.LayerNorm")), chance=0.2 * (lap > 1))
        else:
            spatial = 2 if lap < 4 else self.random.choice([1, 2, 2, 3])
            kinds = "(Transpose)?" if lap > 2 else ""
            rank, slots = spatial + 2, [self.slot(self.named(f"nn.Conv{kinds}{spatial}d"), variety)]
            norm = self.random.choice([f"BatchNorm{spatial}d"] * 4 + [f"InstanceNorm{spatial}d", "GroupNorm"])
            scale = self.binary("mul", role=self.random.choice(["bias", "scale"]))
            slots += self.maybe(self.slot(self.named(f"nn.{norm}")), scale, bias, chance=0.5 * (lap > 0))
        return [
            *slots,
            self.slot([self.activations[position]], _ALL_VARIED * (lap > 0), is_wanted=True),
        ], rank

    def mixed(self, turn: int) -> tuple[list[StepSlot], int]:
        patterns = (self.attention, self.free, self.shuffle, self.residual, self.free, self.padded, self.gate)
        return patterns[turn % len(patterns)]()

    def attention(self) -> tuple[list[StepSlot], int]:
        softmax = self.slot(self.named("nn.Softmax"), self.random.choice([0, 0, _SOME_VARIED]))
        return [
            self.slot(self.named("nn.Linear"), _FEW_VARIED, role="same shape"),
            self.rearranging("axes", role="swap", reads=(0,)),
            self.binary("matmul", reads=(1, 2)),
            self.binary(self.random.choice(["mul", "div", "add"]), role="scale"),
            softmax,
            self.binary("matmul", reads=(5, 0)),
        ], self.random.choice([3, 4])

    def shuffle(self) -> tuple[list[StepSlot], int]:
        """Transposes around reshapes, as channel shuffles and the heads of attention have them."""
        outer, inner = self.random.sample(["axes", "shape"], 2)
        core = [self.rearranging(outer), self.rearranging(inner), self.rearranging(outer)]
        before, after = (
            self.maybe(self.slot(self.proven), self.binary("matmul", role="matrix")) for _ in "12"
        )
        return [*before[:1], *core, *after], self.random.choice([3, 4])

    def residual(self) -> tuple[list[StepSlot], int]:
        is_image = self.random.random() < 0.6
        layer, norm = ("nn.Conv2d", "nn.BatchNorm2d") if is_image else ("nn.Linear", "nn.LayerNorm")
        slots = [self.slot(self.named(layer), _FEW_VARIED, role="same shape")]
        slots += self.maybe(self.slot(self.named(norm)), self.slot(self.activations, role="same shape"))
        slots.append(self.binary("add", reads=tuple(self.random.sample([len(slots), 0], 2))))
        return slots + self.maybe(self.slot(self.named(norm)), self.slot(self.activations)), 3 + is_image

    def padded(self) -> tuple[list[StepSlot], int]:
        spatial = self.random.choice([1, 2, 2, 3])
        padding = self.slot(self.named(rf"nn.(\w+Pad{spatial}d|functional.pad)"), _FEW_VARIED)
        window = self.slot(self.named(f"nn.(AvgPool|MaxPool|Conv){spatial}d"))
        return [padding, window, *self.maybe(self.slot(self.activations), chance=0.3)], spatial + 2

    def gate(self) -> tuple[list[StepSlot], int]:
        """Two branches that meet again, as in a gated unit or a hand-written activation."""
        first = self.slot(self.named("nn.(Linear|Conv2d)"), _FEW_VARIED)
        branch = [self.slot(self.proven, role="same shape") for _ in range(self.random.randint(0, 1))]
        branch.append(self.slot(self.activations, role="same shape"))
        join = self.binary(self.random.choice(["mul", "mul", "add", "sub"]), reads=(len(branch) + 1, 1))
        return [first, *branch, join], 4

    def free(self) -> tuple[list[StepSlot], int]:
        layers = [name for name in self.proven if self.stock.is_layer(name)] or self.proven
        count = self.random.randint(2, _MOST_STEPS)
        slots = [self.slot(self.random.choice([layers, self.proven])) for _ in range(count)]
        return slots, self.random.choice([3, 4, 4])
