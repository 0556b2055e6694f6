"""The support matrix: what came of each step on each route, with the attributes that matter."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from ...analysis.edits import Trait
from ...analysis.edits.wording import label
from ...render.blocks import Block, table
from ..divergences import FAULTS, Divergence

# From the gravest. A route `differs` where nothing shows that it is at fault.
SupportLevel = Literal["crashes", "wrong", "differs", "raises", "unsupported", "right", "untried"]
STANDINGS: tuple[SupportLevel, ...] = get_args(SupportLevel)


class Trouble(NamedTuple):
    """One way in which a step fails on a route."""

    standing: SupportLevel
    needs: tuple[Trait, ...] = ()  # its attributes, without the step's name
    beside: str = ""  # the chain in which it fails, if it is right alone
    is_always: bool = (
        True  # false if a chain with the same attributes was right, so a shape or a size matters
    )
    shape: tuple[
        int, ...
    ] = ()  # of the input that it was seen on, unless enough chains show that any will do

    def condition(self) -> str:
        parts = [*([f"in {self.beside}"] if self.beside else []), *map(_attribute, self.needs)]
        if parts or not self.shape:
            return ", ".join(parts)
        return f"{'tried on' if self.is_always else 'at times, as on'} {shape_in_words(self.shape)}"

    def words(self) -> str:
        return f"{self.standing}: {condition}" if (condition := self.condition()) else self.standing


class Support(NamedTuple):
    right: int = 0  # chains that hold the step and were right
    troubles: tuple[Trouble, ...] = ()  # the gravest first

    @property
    def standing(self) -> SupportLevel:
        if self.troubles:
            return self.troubles[0].standing
        return "right" if self.right else "untried"

    def words(self) -> str:
        return "; ".join(dict.fromkeys(each.words() for each in self.troubles)) or self.standing


@dataclass(frozen=True)
class Matrix:
    cells: Mapping[tuple[str, str], Support]  # by step and target
    layers: frozenset[str] = frozenset()  # the steps that are layers, and not functions

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(target for _, target in self.cells))

    def steps(self) -> list[str]:
        """The layers and then the functions, each in alphabetical order."""
        return sorted({step for step, _ in self.cells}, key=lambda x: (x not in self.layers, x.lower(), x))

    def row(self, step: str) -> list[Support]:
        return [self.cells.get((step, target), Support()) for target in self.targets]

    def gravest(self, step: str) -> SupportLevel:
        return min((cell.standing for cell in self.row(step)), key=STANDINGS.index)

    def counts(self, target: str) -> Counter[SupportLevel]:
        return Counter(cell.standing for (_, own), cell in self.cells.items() if own == target)

    def table(self) -> Block:
        rows = ((step, *(cell.words() for cell in self.row(step))) for step in self.steps())
        return table(("step", *self.targets), rows, "Support matrix: each step on each route", folded=True)

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {
                "step": step,
                "target": target,
                "is_layer": step in self.layers,
                "standing": cell.standing,
                "right": cell.right,
                "troubles": [
                    {"standing": each.standing, "condition": each.condition()} for each in cell.troubles
                ],
            }
            for (step, target), cell in self.cells.items()
        ]


def of(
    right: Mapping[tuple[str, str], int],
    troubles: Mapping[tuple[str, str], Iterable[Trouble]],
    targets: Iterable[str],
    layers: Iterable[str],
) -> Matrix:
    order = {target: position for position, target in enumerate(targets)}
    cells = {}
    for key in sorted({*right, *troubles}, key=lambda key: (order[key[1]], key[0])):
        own = {each._replace(shape=()): each for each in reversed(list(troubles.get(key, ())))}.values()
        gravest_first = sorted(
            own, key=lambda each: (STANDINGS.index(each.standing), bool(each.beside), each)
        )
        cells[key] = Support(right.get(key, 0), tuple(gravest_first))
    return Matrix(cells, frozenset(layers))


def standing_of(divergence: Divergence) -> SupportLevel:
    if divergence.verdict in ("crash", "timeout"):
        return "crashes"
    if divergence.verdict == "error":
        return "raises"
    if divergence.verdict == "unsupported":
        return "unsupported"
    return "wrong" if divergence.kind in FAULTS else "differs"


def shape_in_words(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape)) + " values" * (len(shape) == 1)


def _attribute(trait: Trait) -> str:
    name = trait.name.rpartition(".")[2]
    if trait.kind == "given":
        return name
    return f"{name}={trait.value}" if trait.kind == "option" else label(trait)
