"""The arrays that the sides start from. Where two hold the same numbers, they are one input of the case."""

import ast
import itertools
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .. import backends
from ..backends import idioms
from ..core import arrays, dtypes, syntax
from ..worker.tracing.trace import NOWHERE
from . import trees
from .lineage import Lineage, Use, converts, operands
from .sides import Side

_PERMUTED_RANK_LIMIT = 5


@dataclass(eq=False)
class Start:
    """A tensor or an array that one side starts from."""

    side: Side
    use: Use
    array: np.ndarray
    origins: list[
        int
    ]  # the identities of the values that it is a conversion of, the earliest first, and its own
    names: list[str]  # that the script has for those, without the marks of a side
    code: str = ""  # that makes it from its input


@dataclass(eq=False)
class Input:
    """An input of the case, with each use that a side makes of it."""

    placeholder: str
    array: np.ndarray
    starts: list[Start] = field(default_factory=list)
    name: str = ""

    @property
    def sides(self) -> set[str]:
        return {each.side.key for each in self.starts}

    @property
    def is_a_weight(self) -> bool:
        return self.starts[0].use.held.is_weight


class Inputs:
    """Collects the data that the sides start from, and works out which of it is the same."""

    def __init__(self, lineage: Lineage) -> None:
        self.lineage = lineage
        self.starts: dict[str, Start] = {}  # by placeholder

    def add(self, side: Side, use: Use) -> str:
        """Records a start, and gives its placeholder."""
        origins = self._origins(use)
        names = [*filter(None, map(self.lineage.trace.names.get, origins))]
        bare = [idioms.AFFIXES.sub("", each) for each in names]
        if use.held.is_weight and use.held.access:
            layer = self.lineage.calls[use.held.made_by].outputs[0].identity
            bare = [idioms.AFFIXES.sub("", self.lineage.trace.names.get(layer, "net")) + use.held.access]
        bare = [re.sub(r"\W+", "_", each).rstrip("_") for each in bare]
        placeholder = f"__input_{len(self.starts)}"
        self.starts[placeholder] = Start(side, use, self.lineage.array(use.held), origins, bare)
        return placeholder

    def _origins(self, use: Use) -> list[int]:
        held, found = use.held, [use.held.identity]
        while held.made_by != NOWHERE and converts(call := self.lineage.calls[held.made_by]):
            if len(given := operands(call)) != 1:
                break
            held = given[0]
            found.insert(0, held.identity)
        return found

    @cached_property
    def shared(self) -> list[Input]:
        """The inputs of the case, to be read once every start has been added.

        The start with the widest dtype supplies the values, since the others can be cast from it.
        """
        inputs: list[Input] = []
        ordered = list(self.starts.values())
        for start in sorted(ordered, key=lambda start: -start.array.itemsize):
            options = ((x, code) for x in inputs if _may_share(x, start) for code in _ways(x, start))
            chosen, start.code = min(options, key=lambda x: _distance(start, *x), default=(None, ""))
            if not chosen:
                inputs.append(chosen := Input(f"__shared_{len(inputs)}", start.array))
                start.code = chosen.placeholder
            chosen.starts.append(start)
        arrays.require_fits(sum(each.array.nbytes for each in inputs), self.lineage.size_limit)
        return sorted(inputs, key=lambda each: (each.is_a_weight, min(map(ordered.index, each.starts))))

    def choose_names(self, taken: set[str]) -> None:
        for each in self.shared:
            wished = [name for start in each.starts for name in start.names if name.isidentifier()]
            free = [
                x for x in wished if x not in taken and not keyword.iskeyword(x) and not trees.is_builtin(x)
            ]
            each.name = trees.unused([*free, "x"][0], taken)
            for start in each.starts:
                start.code = start.code.replace(each.placeholder, each.name)

    def expression(self, node: ast.AST) -> ast.expr | None:
        """Gives the code that replaces a placeholder from `add`, or None for any other node."""
        start = self.starts.get(node.id) if isinstance(node, ast.Name) else None
        return syntax.expression(start.code) if start else None

    def holding(self, side: str, identity: int) -> Input | None:
        """Finds the input that a value of one side starts from."""
        for each in self.shared:
            if any((x.side.key, x.use.held.identity) == (side, identity) for x in each.starts):
                return each
        return None


def _may_share(candidate: Input, start: Start) -> bool:
    """Equal numbers on one side are chance, unless they have one source and need no gradient apart."""
    own = [each for each in candidate.starts if each.side is start.side]
    is_leaf = start.use.held.is_leaf
    return all(x.origins[0] == start.origins[0] and not (is_leaf or x.use.held.is_leaf) for x in own)


def _distance(start: Start, candidate: Input, code: str) -> tuple[bool, ...]:
    """Gives a sort key by which, of several inputs with the same numbers, the likeliest comes first."""
    names = {name for each in candidate.starts for name in each.names}
    is_alike = candidate.is_a_weight == start.use.held.is_weight
    is_own = start.side.key in candidate.sides
    return not is_alike, is_own, not names & {*start.names}, code != candidate.placeholder


def _ways(candidate: Input, start: Start) -> Iterator[str]:
    """The simplest code that makes it from the input, by a cast, a reshape or another order of axes."""
    have, want, spelling = candidate.array, start.array, backends.framework(start.side.framework).idioms
    if have.size != want.size or dtypes.is_inexact(have.dtype) != dtypes.is_inexact(want.dtype):
        return
    if (have.dtype.kind in "bc" or want.dtype.kind in "bc") and have.dtype.kind != want.dtype.kind:
        return
    code = candidate.placeholder
    if have.dtype != want.dtype:
        with np.errstate(all="ignore"):
            have, code = have.astype(want.dtype), spelling.cast.format(code, want.dtype)
    if have.tobytes() == want.tobytes() and have.shape == want.shape:
        yield code
        return
    for order in itertools.permutations(range(have.ndim)) if have.ndim <= _PERMUTED_RANK_LIMIT else ():
        if (moved := have.transpose(order)).shape == want.shape and moved.tobytes() == want.tobytes():
            yield spelling.contiguous.format(spelling.permute.format(code, list(order)))
            return
    if have.tobytes() == want.tobytes():
        yield f"{code}.reshape({list(want.shape)})"
