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
from ..backends.base import Idioms
from ..core import arrays, dtypes, syntax
from ..core.case import framework_of
from . import trees
from .leaves import Leaves
from .trace import Event, Part, ScriptLog
from .values import ScriptValue

_PERMUTED_RANK_LIMIT = 5


@dataclass(eq=False)
class Use:
    """A tensor or an array that one side starts from."""

    side: str  # a key of the case's calls
    value: ScriptValue
    part: Part
    weight: str  # such as net.bias
    array: np.ndarray
    code: str = ""  # that makes it from its input

    @property
    def idioms(self) -> Idioms:
        return backends.framework(framework_of(self.side)).idioms

    @cached_property
    def read(self) -> dict[str, ScriptValue]:
        """The data that it was made from."""
        reads = {} if self.weight else self.part.event.reads(self.part.node)
        return {
            name: each.value
            for name, each in sorted(reads.items())
            if each.value.digest or _is_a_list(each.value)
        }

    @cached_property
    def names(self) -> list[str]:
        """The names that the script has for it, without the marks of a side."""
        layer, _, key = self.weight.partition(".")
        given = [*self.read][:1] + sorted(self.part.event.step.variables[1])[:1] * self._is_assigned
        bare = (
            [f"{idioms.AFFIXES.sub('', layer)}_{key}"]
            if key
            else [idioms.AFFIXES.sub("", re.sub(r"_\d$", "", x)) for x in given]
        )
        return [re.sub(r"\W", "_", each) for each in bare]

    @property
    def _is_assigned(self) -> bool:
        return self.part.node is self.part.event.expression

    @property
    def draws(self) -> set[Event]:
        """The events that drew the random numbers in it."""
        event = self.part.event
        lineage = event.ancestors if self.weight else event.lineage(self.part.node) | {event}
        return {each for each in lineage if each.draws}


@dataclass(eq=False)
class Input:
    """An input of the case, with each use that a side makes of it."""

    placeholder: str
    array: np.ndarray
    uses: list[Use] = field(default_factory=list)

    @property
    def sides(self) -> set[str]:
        return {each.side for each in self.uses}


class Inputs:
    """Collects the data that the sides start from, and works out which of it is the same.

    With `keeps_backward`, the sides call backward themselves, so they mark what needs a gradient.
    """

    def __init__(self, trace: ScriptLog, leaves: Leaves, keeps_backward: bool) -> None:
        self.trace, self.leaves, self.keeps_backward = trace, leaves, keeps_backward
        self.uses: dict[str, Use] = {}  # by placeholder

    def add(self, side: str, value: ScriptValue, part: Part, weight: str = "") -> ast.expr:
        """Records a use, and gives its placeholder. A group gives a list or a dictionary of placeholders."""
        if value.kind == "group":
            items = [self.add(side, each, part) for each in value.parts.values()]
            keys: list[ast.expr | None] = [ast.Constant(key) for key in value.parts]
            return ast.Dict(keys, items) if value.form == "dict" else ast.List(items, ast.Load())
        if value.literal:
            return value.source
        if not value.digest:
            raise trees.refusal(part.event.line, "its data cannot be read as arrays")
        name = f"__{side.replace('.', '_')}_{value.identity}_{value.digest}"
        if name not in self.uses:
            self.uses[name] = Use(side, value, part, weight, self.trace.array(value))
        return ast.Name(name, ast.Load())

    def was_read(self, value: ScriptValue) -> bool:
        """Whether some tensor was made from this array."""
        return any(value == each for use in self.uses.values() for each in use.read.values())

    @cached_property
    def shared(self) -> list[Input]:
        """The inputs of the case, to be read once every use has been added.

        The use with the widest dtype supplies the values, since the others can be cast from it.
        """
        inputs: list[Input] = []
        ordered = sorted(self.uses.values(), key=lambda use: use.part.event.position)
        for use in sorted(ordered, key=lambda use: -use.array.itemsize):
            options = (
                (each, code) for each in inputs if self._may_share(each, use) for code in _ways(each, use)
            )
            chosen, use.code = min(options, key=lambda option: _distance(use, *option), default=(None, ""))
            if not chosen:
                inputs.append(chosen := Input(f"__input_{len(inputs)}", use.array))
                use.code = chosen.placeholder
            chosen.uses.append(use)
            use.code = self._finished(use)
        arrays.require_fits(sum(each.array.nbytes for each in inputs), self.trace.size_limit)
        return sorted(
            inputs, key=lambda each: (bool(each.uses[0].weight), min(map(ordered.index, each.uses)))
        )

    def _may_share(self, candidate: Input, use: Use) -> bool:
        """Whether a use may join an input.

        Equal numbers on one side are chance, unless they have one source.
        """
        sources = {each.identity for each in use.read.values() if each.digest}
        own = [each for each in candidate.uses if each.side == use.side]
        own = [x for x in own if not ((x.weight or use.weight) and "array" in (x.value.kind, use.value.kind))]
        return all(sources & {x.value.identity, *(v.identity for v in x.read.values())} for x in own)

    def _finished(self, use: Use) -> str:
        if use.value.kind == "array" and use.side != "reference":
            return f"{use.code}.detach().cpu().numpy()"
        if use.value.needs_gradient and self.keeps_backward and not use.weight:
            return use.idioms.leaf.format(use.code)
        later = (event.after[name].value for event in self.trace.events for name in event.written)
        digests = {x.digest for each in later for x in each.within() if x.identity == use.value.identity}
        is_changed = use.value.kind == "tensor" and not use.weight and digests - {use.value.digest}
        is_marked_later = self.keeps_backward and use.value.identity in self.leaves.differentiated
        return f"{use.code}.clone()" if is_changed or (is_marked_later and use.read) else use.code

    def expression(self, node: ast.AST) -> ast.expr | None:
        """Gives the code that replaces a placeholder from `add`, or None for any other node."""
        use = self.uses.get(node.id) if isinstance(node, ast.Name) and self.shared else None
        return syntax.expression(use.code) if use else None

    def names(self, taken: set[str]) -> dict[str, str]:
        """Chooses a name for each input, and gives them by placeholder."""
        chosen = {}
        for each in self.shared:
            wished = [name for use in each.uses for name in use.names if name.isidentifier()]
            free = [name for name in wished if name not in taken and not keyword.iskeyword(name)]
            chosen[each.placeholder] = trees.unused([*free, "x"][0], taken)
        return chosen


def _is_a_list(value: ScriptValue) -> bool:
    return value.kind == "plain" and value.literal[:1] in ("", "[")


def _distance(use: Use, candidate: Input, code: str) -> tuple[bool, ...]:
    """Gives a sort key by which, of several inputs with the same numbers, the likeliest comes first."""
    names = {name for each in candidate.uses for name in each.names}
    is_alike = bool(candidate.uses[0].weight) == bool(use.weight)
    return not is_alike, use.side in candidate.sides, not names & {*use.names}, code != candidate.placeholder


def _ways(candidate: Input, use: Use) -> Iterator[str]:
    """The simplest code that makes it from the input, by a cast, a reshape or another order of axes."""
    have, want, spelling = candidate.array, use.array, use.idioms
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
