"""One side of a case: the calls that its results need, back to where the data comes in."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..backends import idioms
from ..core.case import framework_of
from ..worker.scripts.record import Held, ScriptCall
from ..worker.tracing.spelling import Named
from ..worker.tracing.trace import NOWHERE
from .lineage import Calls, Lineage, Use, converts, has, operands, positions
from .results import NUMPY
from .routes import Routes

_FILLED_FROM = 10  # assignments to a tensor's elements


@dataclass(frozen=True)
class Fidelity:
    """How closely a side follows the script."""

    is_eager: bool = False  # it drops wrappers such as `torch.compile`, for a target's route to put back
    has_grad: bool = False  # the case's `grad` marks what needs a gradient
    # It has no setup, and takes in only what the script drew or read. It repeats a compiled model's calls.
    is_literal: bool = False


class Side:
    """Chooses the calls. `shared` are those that the other side depends on too, whose results are inputs."""

    def __init__(
        self, routes: Routes, key: str, results: Sequence[Use], shared: Calls, manner: Fidelity
    ) -> None:
        self.routes, self.lineage, self.calls = routes, routes.lineage, routes.lineage.calls
        self.key, self.framework, self.results, self.manner = key, framework_of(key), results, manner
        behind = self.lineage.behind(results)
        self.goes_backward = bool(behind & self.lineage.differentiating)
        self._shared = 0 if manner.is_literal else shared | (self._feeding_a_route(behind) * manner.is_eager)
        self._own = routes.calls | self.lineage.where(lambda x: self.lineage.framework(x) == self.framework)
        self._is_given = not behind & self.lineage.computing  # then the way it is made is the result
        self.kept: set[int] = set()
        self._pending: list[int] = []
        for use in results:
            self._need(use)
        self._follow()
        self._pending += self._settings()
        self._follow()

    def source(self, use: Use) -> int | None:
        """Gives the call after which a value is an input, if it is one now. NOWHERE if no call made it."""
        writers = self._value_writers(use)
        return writers[-1] if self._starts_at(writers[-1], use) else None

    def takes_as_given(self, result: Use) -> bool:
        """Whether a result that only this side computes would be an input, which any check would pass."""
        source = self.source(result)
        return (
            source is not None
            and has(self.lineage.computing & ~self._shared, source)
            and not result.held.is_leaf
        )

    def stands_for(self, held: Held) -> Held:
        return self.routes.eager_form(held) if self.manner.is_eager else held

    def uses(self, position: int) -> list[Use]:
        """Lists what a call needs. A model's variables may hold the other framework's things too."""
        call = self.calls[position]
        found = [
            (key, x) for key, x in call.inputs.items() if not key.startswith("variables.") or self._is_own(x)
        ]
        reached = [x for x in call.reached if self._is_own(x) and (x.is_weight or not x.is_data or x.is_leaf)]
        return [Use(self.stands_for(x), position) for x in (*dict(found).values(), *reached)]

    def contexts(self, call: ScriptCall) -> list[int]:
        """Lists the calls that made the framework's own `with` blocks around a call."""
        makers = [each.made_by for each in call.contexts]
        return [each for each in makers if self.lineage.framework(self.calls[each]) == self.framework]

    def _is_own(self, held: Held) -> bool:
        return held.framework in ("", self.framework) and held.kind != "failed"

    def _follow(self) -> None:
        while self._pending:
            position = self._pending.pop()
            if position == NOWHERE or position in self.kept:
                continue
            call = self.calls[position]
            if self.manner.is_eager and self.routes.wraps(call):  # Paddle's wrapper changes the layer itself
                continue
            if self.manner.has_grad and has(self.lineage.clearing, position):
                continue
            self.kept.add(position)
            self._pending += self.lineage.implied(position)
            for use in (*self.uses(position), *(x for each in self.contexts(call) for x in self.uses(each))):
                self._need(use)
            if self.manner.is_literal:
                self._pending += self._earlier_runs(position)

    def _need(self, use: Use) -> None:
        writers = self._value_writers(use)
        starts = [number for number, each in enumerate(writers) if self._starts_at(each, use)]
        self._pending += writers[starts[-1] + 1 :] if starts else self.lineage.writers(use)

    def _value_writers(self, use: Use) -> list[int]:
        """An input is marked as needing a gradient by the case, and not by the script's own lines."""
        maker, *changes = self.lineage.writers(use)
        marks = (x for x in changes if self.calls[x].name in idioms.MARKS or has(self.lineage.clearing, x))
        return [maker, *sorted({*changes} - {*marks})]

    def _starts_at(self, position: int, use: Use) -> bool:
        """Whether what this call left in a value is data, and no part of the side's computation."""
        held = use.held
        if not held.is_data or not held.tensor or position == NOWHERE:
            return held.is_data and position == NOWHERE
        call = self.calls[position]
        if held.is_weight and self._is_own(held):
            return False
        is_drawn = idioms.DRAWS.fullmatch(call.name) or idioms.READS.fullmatch(call.name)
        if not self._is_own(held) or (is_drawn and not self.lineage.writers_of_files.get(position)):
            return True
        if self.framework == NUMPY:
            is_handed = any(each.framework or each.kind == "object" for each in call.inputs.values())
            is_spelt = converts(call) and not call.inputs
            return has(self._shared, position) or call.draws or is_handed or is_spelt
        if held.kind != "tensor":
            return has(self._shared, position) or not self.lineage.before(position) & self._own
        if self._is_given and any(held.identity == each.held.identity for each in self.results):
            return False
        is_computed = has(self.lineage.computing, position)
        is_a_view = is_computed and held.memory != held.identity and not held.tensor.order
        if (held.is_leaf and position == held.made_by and not is_a_view) or self._is_filled_in(position, use):
            return True
        is_made = idioms.MAKES.fullmatch(call.name) and not is_computed
        if is_made and all(self._is_foreign(Use(each, position)) for each in operands(call)):
            return True
        # An input has memory of its own, in the usual order, and no history.
        is_plain = held.memory == held.identity and not held.tensor.order
        is_live = self.manner.has_grad or self.goes_backward
        return (
            has(self._shared, position)
            and is_plain
            and not (is_live and held.tensor.needs_gradient and not held.is_leaf)
        )

    def _is_filled_in(self, position: int, use: Use) -> bool:
        """Whether a loop has written numbers into a new tensor, which is then only a way to spell data."""
        changes = self.lineage.changes(use)
        if len(changes) < _FILLED_FROM or position != changes[-1] or use in self.results:
            return False
        fills = (self.calls[each] for each in changes)
        is_new = not operands(self.calls[use.held.made_by])
        return is_new and all(x.name == "setitem" and len(operands(x)) == 1 for x in fills)

    def _is_foreign(self, use: Use) -> bool:
        """Whether it is an array that this side does not compute."""
        if use.held.kind == "tensor":
            return not self._is_own(use.held)
        if self.source(use) is not None:
            return True
        call = self.calls[use.held.made_by]
        return converts(call) and all(
            self.source(Use(x, use.held.made_by)) is not None for x in operands(call)
        )

    def _feeding_a_route(self, behind: Calls) -> Calls:
        """Gives the calls behind what the script hands to its model, which its route has no part in."""
        found = 0
        for position in positions(behind & self.lineage.computing):
            if any(not x.is_data and self.lineage.behind([Use(x, position)]) & self.routes.calls
                   for x in self.calls[position].inputs.values()):  # fmt: skip
                given = self.lineage.behind(Use(x, position) for x in operands(self.calls[position]))
                found |= 0 if given & self.lineage.computing & self._after_a_route(given) else given
        return found

    def _after_a_route(self, calls: Calls) -> Calls:
        return sum(1 << each for each in positions(calls) if self.lineage.before(each) & self.routes.calls)

    def _earlier_runs(self, position: int) -> list[int]:
        """What a compiler makes of a model depends on the calls that it has seen."""
        subject = self.calls[position].inputs.get("subject")
        if (
            not subject
            or subject.is_data
            or not self.lineage.behind([Use(subject, position)]) & self.routes.calls
        ):
            return []
        earlier = enumerate(self.calls[:position])
        same = (
            at for at, x in earlier if getattr(x.inputs.get("subject"), "identity", None) == subject.identity
        )
        return [each for each in same if self.calls[each].form == "call" and not self.calls[each].failure]

    def _settings(self) -> list[int]:
        """Lists the calls that change a library's state, as `torch.set_default_dtype(…)` does."""
        is_static = any(self.calls[each].name == "Executor" for each in self.kept)
        drawing = [each for each in self.kept if self.calls[each].draws and operands(self.calls[each])]
        found = []
        for position, call in enumerate(self.calls[: max(self.kept, default=0)]):
            if not isinstance(call.subject, Named) or call.inputs or call.failure:
                continue
            is_a_change = call.is_a_statement or call.form == "set" or call.name == "setitem"
            is_own = self.lineage.framework(call) == self.framework or call.subject.source == "os.environ"
            if not is_a_change or not is_own or any(each.is_data for each in call.outputs):
                continue
            is_needed = (
                is_static
                if call.name in idioms.SWITCHES_MODE
                else not idioms.IS_NEEDLESS.fullmatch(call.name)
            )
            if is_needed and "CUDA" not in str(call.arguments):
                found.append(position)
        for position in drawing:  # a side that draws as it computes draws the same after the same seed
            found += [at for at in range(position) if idioms.SEEDS.fullmatch(self.calls[at].name)][-1:]
        return found


def draws_behind(lineage: Lineage, use: Use) -> set[int]:
    """Gives the calls that drew the random numbers in a value."""
    changes = lineage.changes(use) if use.held.is_weight else []
    behind = lineage.behind([use])
    for position in changes:
        behind |= lineage.before(position)
    calls = lineage.calls
    return {x for x in positions(behind) if calls[x].draws or idioms.DRAWS.fullmatch(calls[x].name)}
