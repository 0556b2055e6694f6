"""Find the function, in a layer's own code, at which the other model's values first leave the baseline's.

A tensor is *known* if the opposite side computed the same values anywhere, in any order. From the tensor that
differs, the search walks back through unknown tensors to the call whose own inputs are still known.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ...traces import slices
from ...worker.models.search.gaps import Gap
from ...worker.models.search.settings import family
from ...worker.tracing.fingerprints import unread
from ...worker.tracing.trace import NOWHERE, FunctionCall, Tensor, Trace, gradient_key
from ..result import hints
from ..result.hints import Hint
from ..search.known import Known, inside, seen, tolerance
from ..search.measurements import Measurements
from . import reasons

Calls = dict[int, FunctionCall]  # by their positions in a trace

# Tolerances for fingerprints.
_SAME_OUTPUT = 1e-5  # of two calls, one on each side
_SAME_TENSOR = 1e-12  # within one run

_MOST_LINES = 6  # that a hint names
_MOST_MOVES = 3  # of one side, that a hint shows
_VARIABLES = "xyzuvw"  # for the tensors of a call that is shown
# These return whatever the memory held, which may even be a result of the opposite side.
_UNINITIALISED = (".empty", ".empty_like", ".empty_strided", ".new_empty", ".new_empty_strided")


@dataclass(frozen=True)
class Culprit:
    """The call at which the sides part. It is None on a side that has no such call."""

    baseline: FunctionCall | None
    other: FunctionCall | None
    causes: tuple[Hint, ...]
    holder: int | None = None  # the paired call that it lies in, if that is not the one which shows the gap
    feeds: tuple[FunctionCall, FunctionCall] | None = None  # each side's call that an extra one leads into

    @property
    def call(self) -> FunctionCall:
        """What the user is pointed to: the other's call, or the one that it lacks."""
        call = self.other or self.baseline
        assert call
        return call

    @property
    def is_same_call(self) -> bool:
        """Whether both call one function with like arguments, so that a framework may be at fault."""
        if not self.baseline or not self.other:
            return False
        return are_one_function(self.baseline, self.other) and not _arguments(self.baseline, self.other)


def forward(measured: Measurements, gap: Gap) -> Culprit | None:
    """The call that makes this tensor of the forward pass differ, if the traces show one."""
    if not gap.expected or not gap.actual:
        return None
    measured = replace(
        measured, baseline=_without_leftovers(measured.baseline), other=_without_leftovers(measured.other)
    )
    holder, near = measured.holder(gap), tolerance(measured, gap)
    in_baseline = Known(seen(measured.baseline), near)
    in_other = Known(_made_so_far(measured, gap), near)
    baseline_holder = measured.pairs[holder][0]
    baseline = unknown_calls(
        measured.baseline, gap.expected, in_other, inside(measured.baseline, baseline_holder)
    )
    other = unknown_calls(measured.other, gap.actual, in_baseline, inside(measured.other, holder))
    if not baseline and not other:
        return _rearranged(measured, gap.expected, gap.actual, near) or _picks_another(
            measured, gap, in_baseline
        )
    if not other:
        lacking = max(earliest(baseline), key=lambda call: call.outputs[0].fingerprint.size)
        if idle := _idle_call(measured.other, holder, lacking, near):
            return Culprit(lacking, idle, tuple(contrast(lacking, idle)))
        if _count(measured.other, holder, lacking) >= _count(measured.baseline, baseline_holder, lacking):
            return _picks_another(measured, gap, in_baseline)
        before = measured.other.layer_calls[gap.call].source if gap.role == "input" else ""
        return Culprit(lacking, None, (hints.MissingCall(_shown(lacking), before),))
    culprit = _blamed(measured, holder, baseline, other, in_baseline)
    return _with_rearranged_operand(measured, culprit, near) or culprit


def backward(measured: Measurements, gap: Gap) -> Culprit | None:
    """The latest call that gets a gradient which the baseline has too, and hands back one that it has not."""
    other, holder = measured.other, measured.holder(gap)
    own = {n: x for n, x in enumerate(other.function_calls) if measured.enclosing(x.layer_call) == holder}
    known = Known(measured.baseline.gradients.values(), tolerance(measured, gap))
    is_in_the_pair = inside(measured.baseline, measured.pairs[holder][0])
    candidates = [call for call in measured.baseline.function_calls if is_in_the_pair(call.layer_call)]

    def counterpart(call: FunctionCall) -> FunctionCall | None:
        output = call.outputs[0].fingerprint
        alike = (each for each in candidates if each.outputs[0].fingerprint.matches(output, _SAME_OUTPUT))
        return next((each for each in alike if are_one_function(each, call)), None)

    def gets_known_gradient(position: int) -> bool | None:
        """None if the call at that position gets no gradient."""
        gradient = other.gradients.get(gradient_key("node", position))
        return gradient in known if gradient else None

    for call in filter(_cuts_the_gradient, reversed(own.values())):
        baseline = counterpart(call)
        if not baseline or baseline.outputs[0].needs_gradient:
            return Culprit(None, call, (hints.PassesNoGradientBack(),))
    end = gap.actual.made_by if gap.actual else NOWHERE
    for position, call in reversed(own.items()):
        makers = [x.made_by for x in call.inputs.values() if x.needs_gradient]
        if not gets_known_gradient(position):
            continue
        if any(maker == end or gets_known_gradient(maker) is False for maker in makers):
            baseline = counterpart(call)
            side_by_side = contrast(baseline, call) if baseline else []
            return Culprit(baseline, call, (hints.ChangesTheGradient(), *side_by_side))
    return None


def _count(trace: Trace, holder: int, like: FunctionCall) -> int:
    """How often a layer's call makes a call of that function."""
    is_inside = inside(trace, holder)
    return sum(is_inside(call.layer_call) and are_one_function(call, like) for call in trace.function_calls)


def _picks_another(measured: Measurements, gap: Gap, known: Known) -> Culprit | None:
    """Each side's tensor is one that the opposite side has elsewhere, as with a wrong index in a loop.

    Then the two calls that made them are the culprit, if they are one function of one tensor.
    """
    if not gap.expected or not gap.actual or NOWHERE in (gap.expected.made_by, gap.actual.made_by):
        return None
    expected = measured.baseline.function_calls[gap.expected.made_by]
    actual = measured.other.function_calls[gap.actual.made_by]
    if not (expected.inputs and actual.inputs and are_one_function(expected, actual)):
        return None
    is_of_one_tensor = known.same(_largest_input(expected), _largest_input(actual))
    return Culprit(expected, actual, tuple(contrast(expected, actual))) if is_of_one_tensor else None


def _cuts_the_gradient(call: FunctionCall) -> bool:
    """Whether it gives fractions that need no gradient, from values that do. `zeros_like` reads no values."""
    output = call.outputs[0]
    if output.needs_gradient or "float" not in output.dtype or call.name.endswith("_like"):
        return False
    return any(x.needs_gradient for x in call.inputs.values())


def _made_so_far(measured: Measurements, gap: Gap) -> Iterator[Tensor]:
    """The tensors that the other side had up to this gap. Later it is given the baseline's values."""
    for call in measured.other.function_calls[: gap.position]:
        yield from call.inputs.values()
        yield from call.outputs
    for earlier in measured.gaps:
        if (earlier.call, earlier.slot) == (gap.call, gap.slot) and earlier.position >= gap.position:
            break
        if earlier.expected and not earlier.let_through:
            yield earlier.expected
    if gap.actual:
        yield gap.actual


def _is_uninitialised(call: FunctionCall) -> bool:
    return call.name.endswith(_UNINITIALISED)


def _without_leftovers(trace: Trace) -> Trace:
    """The trace, in which what merely lay in fresh memory has a fingerprint that matches nothing."""
    fresh = {position for position, call in enumerate(trace.function_calls) if _is_uninitialised(call)}
    if not fresh:
        return trace

    def forgotten(tensor: Tensor) -> Tensor:
        return (
            tensor._replace(fingerprint=unread(tensor.fingerprint.size))
            if tensor.made_by in fresh
            else tensor
        )

    calls = []
    for call in trace.function_calls:
        inputs = {key: forgotten(x) for key, x in call.inputs.items()}
        calls.append(call._replace(inputs=inputs, outputs=list(map(forgotten, call.outputs))))
    return trace._replace(function_calls=calls)


def unknown_calls(trace: Trace, end: Tensor, known: Known, is_inside: Callable[[int], bool]) -> Calls:
    """The calls inside one layer's call that lead to `end` through tensors which are not known."""
    own = {
        position: call
        for position, call in enumerate(trace.function_calls)
        if is_inside(call.layer_call) and not _is_uninitialised(call)
    }
    outputs = Known((x for call in own.values() for x in call.outputs), _SAME_TENSOR)
    writes = defaultdict(list)  # the unknown results of calls in place, by the memory that they changed
    for call in own.values():
        if call.in_place and call.outputs[0].memory != NOWHERE and call.outputs[0] not in known:
            writes[call.outputs[0].memory].append(call.outputs[0])

    def linked(tensor: Tensor, read_at: int) -> Tensor:
        """The tensor, with the call that really gave it the values which it had at that position."""
        for written in writes[tensor.memory]:
            if tensor.made_by < written.made_by < read_at:  # through a view, as in `y.view(-1)[0] = 1`
                return tensor._replace(made_by=written.made_by, fingerprint=written.fingerprint)
        if tensor.made_by != NOWHERE:
            return tensor
        # A view such as `.T` comes from no function that was seen, but its values give it away.
        earlier = (x.made_by for x in outputs.find(tensor) if x.made_by < read_at)
        return tensor._replace(made_by=max(earlier, default=NOWHERE))

    found: Calls = {}
    pending = [linked(end, len(trace.function_calls))]
    while pending:
        tensor = pending.pop()
        if tensor.made_by in own and tensor.made_by not in found and tensor not in known:
            call = own[tensor.made_by]
            inputs = {key: linked(x, tensor.made_by) for key, x in call.inputs.items()}
            found[tensor.made_by] = call._replace(inputs=inputs)
            pending += inputs.values()
    return dict(sorted(found.items()))


def _idle_call(trace: Trace, holder: int, opposite: FunctionCall, near: float) -> FunctionCall | None:
    """A call of the same function on the same input as the `opposite` side's, which changed no value.

    Such a call, as in `x * 1`, gives a known tensor. Without this it would seem not to have been made at all.
    """
    if not opposite.inputs:
        return None
    given, is_inside = _largest_input(opposite).fingerprint, inside(trace, holder)
    for call in trace.function_calls:
        if is_inside(call.layer_call) and call.inputs and are_one_function(call, opposite):
            tensors = _largest_input(call), call.outputs[0]
            if all(tensor.fingerprint.matches(given, near) for tensor in tensors):
                return call
    return None


def earliest(calls: Calls) -> list[FunctionCall]:
    """The calls whose largest input is still known. A smaller one may be a mask in another spelling."""
    return [call for call in calls.values() if not call.inputs or _largest_input(call).made_by not in calls]


def _candidates(actual: FunctionCall, baseline: Calls) -> list[FunctionCall | None]:
    """The baseline's calls that this one may stand for. One that waits for its very twin does not."""
    twins = {position for position, call in baseline.items() if are_one_function(call, actual)}
    is_free = (not any(x.made_by in twins for x in call.inputs.values()) for call in earliest(baseline))
    return [None, *itertools.compress(earliest(baseline), is_free)]


def _blamed(measured: Measurements, holder: int, baseline: Calls, other: Calls, known: Known) -> Culprit:
    """Choose the likeliest of the other's unknown calls, and the baseline's call that it stands for."""
    pairs = ((expected, actual) for actual in earliest(other) for expected in _candidates(actual, baseline))
    counterpart, call = max(pairs, key=lambda pair: _likelihood(pair[0], pair[1], other, known))
    if dropout := _dropout_hint(measured, call, baseline):
        return Culprit(None, call, (dropout,))

    if not (counterpart and are_one_function(counterpart, call)):
        # The call that really corresponds may have changed next to nothing, as `x + 1e-6` does.
        if idle := _idle_call(measured.baseline, measured.pairs[holder][0], call, known.tolerance):
            counterpart = idle
        elif counterpart and (idle := _idle_call(measured.other, holder, counterpart, known.tolerance)):
            return Culprit(counterpart, idle, tuple(contrast(counterpart, idle)))
        elif counterpart and (later := _later_twin(counterpart, other, known)):
            # The call corresponds to nothing, and only prepares an operand for the one that does.
            return Culprit(None, call, (hints.ExtraCall(_shown(call)),), feeds=(counterpart, later))
    causes: list[Hint] = contrast(counterpart, call) if counterpart else [hints.ExtraCall(_shown(call))]
    if counterpart and _is_reduced_later(counterpart, call, other):
        causes = [each for each in causes if not isinstance(each, hints.OtherArgument)]
    if (
        counterpart
        and are_one_function(counterpart, call)
        and (part := _other_part(measured, counterpart, call, known))
    ):
        causes = [part]
    if _reads_untraced_difference(measured, call, known):
        causes.append(hints.UntracedInput())
    rest = [each for each in other.values() if each is not call]
    lines = tuple(dict.fromkeys(each.source for each in rest if each.source != call.source))
    if lines and not (counterpart and are_one_function(counterpart, call)):
        causes.append(hints.MayLieLater(lines[:_MOST_LINES]))
    for later in rest:
        causes += _later_arguments(later, baseline, other)
    return Culprit(counterpart, call, tuple(causes))


def _other_part(
    measured: Measurements, expected: FunctionCall, actual: FunctionCall, known: Known
) -> Hint | None:
    """A hint, if both split a tensor alike, and the call takes another of its parts than the baseline's."""
    if not (expected.inputs and actual.inputs):
        return None
    wanted, taken = _largest_input(expected), _largest_input(actual)
    if taken.made_by == NOWHERE or known.same(wanted, taken):
        return None
    split = measured.other.function_calls[taken.made_by]
    numbers = [part.number for part in split.outputs]
    right = next((n for n, part in enumerate(split.outputs) if known.same(wanted, part)), None)
    if right is None or taken.number not in numbers:
        return None
    return hints.OtherPart(_shown(split), split.source, numbers.index(taken.number), right)


def _later_twin(expected: FunctionCall, unknown: Calls, known: Known) -> FunctionCall | None:
    """The other side's call of the same function on the same main tensor, if it makes one."""
    for call in unknown.values() if expected.inputs else ():
        is_alike = call.inputs and are_one_function(expected, call)
        if is_alike and known.same(_largest_input(expected), _largest_input(call)):
            return call
    return None


def _is_reduced_later(expected: FunctionCall, actual: FunctionCall, unknown: Calls) -> bool:
    """Whether the baseline's call gives one number, where the other side goes on to make its own one.

    Their arguments must then differ, as `reduction` does, and that is no mistake.
    """
    sizes = [call.outputs[0].fingerprint.size for call in (expected, actual, list(unknown.values())[-1])]
    return sizes[0] == sizes[2] == 1 < sizes[1]


def _likelihood(
    expected: FunctionCall | None, actual: FunctionCall, unknown: Calls, known: Known
) -> tuple[int, ...]:
    """A key by which the pair of calls that most likely holds the mistake sorts last."""
    has_known_inputs = not any(x.made_by in unknown for x in actual.inputs.values())
    is_one_function = shares_input = False
    if expected:
        is_one_function = are_one_function(expected, actual)
    if expected and actual.inputs:
        shares_input = any(known.same(_largest_input(actual), x) for x in expected.inputs.values())
    return (
        has_known_inputs and shares_input and is_one_function,
        has_known_inputs and shares_input,
        actual.outputs[0].fingerprint.size,
        has_known_inputs,
        shares_input,
        is_one_function,
    )


def _dropout_hint(measured: Measurements, call: FunctionCall, baseline: Calls) -> Hint | None:
    """A hint, if the call drops values out where the baseline drops none, and the modes say why."""
    if not _drops_out(call) or any(map(_drops_out, baseline.values())):
        return None
    if not measured.other.layers[measured.other.layer_calls[call.layer_call].path].training:
        return hints.DropoutIgnoresMode()
    baseline_layer, _ = measured.layers(measured.enclosing(call.layer_call))
    return None if baseline_layer.training else hints.OtherMode("other", has_dropout=True)


def _drops_out(call: FunctionCall) -> bool:
    return "dropout" in call.name and bool(call.settings.get("training"))


def _reads_untraced_difference(measured: Measurements, call: FunctionCall, known: Known) -> bool:
    """Whether the call's main input comes from no traced call, and the baseline has no such tensor."""
    if not call.inputs:
        return False
    tensor = _largest_input(call)
    if tensor.made_by != NOWHERE or tensor in known:
        return False
    # The baseline may hold the same weight or buffer, and never read it.
    return tensor not in Known(measured.baseline.weights_within("").values(), known.tolerance)


def _later_arguments(later: FunctionCall, baseline: Calls, other: Calls) -> list[Hint]:
    """The arguments that differ in a later call, if each side makes just one call of that function."""
    expected = [call for call in baseline.values() if are_one_function(call, later)]
    actual = [call for call in other.values() if are_one_function(call, later)]
    if len(expected) != 1 or len(actual) != 1 or expected[0].outputs[0].shape != later.outputs[0].shape:
        return []
    return [hints.LaterArgument(later.name, later.source, each) for each in _arguments(expected[0], later)]


def _with_rearranged_operand(measured: Measurements, culprit: Culprit, near: float) -> Culprit | None:
    """A wrong reshape keeps the values known, so the call after it gets the blame. This finds the reshape."""
    if not (culprit.is_same_call and culprit.baseline and culprit.other):
        return None
    operands = list(zip(culprit.baseline.inputs.values(), culprit.other.inputs.values(), strict=False))
    # A matmul that is told to transpose rightly gets its second operand in another order.
    if any(name.startswith("transpose") and value for name, value in culprit.other.settings.items()):
        operands = operands[:1]
    return _first_rearranged(measured, operands, near)


def _first_rearranged(
    measured: Measurements, operands: list[tuple[Tensor, Tensor]], near: float
) -> Culprit | None:
    for expected, actual in operands:
        if expected.shape == actual.shape and (culprit := _rearranged(measured, expected, actual, near)):
            return culprit
    return None


def _rearranged(measured: Measurements, expected: Tensor, actual: Tensor, near: float) -> Culprit | None:
    """If two tensors hold the same values in different orders, the call that moved them wrongly."""
    have_same_values = expected.fingerprint.matches(actual.fingerprint, near)
    if not have_same_values or expected.fingerprint.matches(actual.fingerprint, near, in_order=True):
        return None
    baseline, other = _moves(measured.baseline, expected, near), _moves(measured.other, actual, near)
    if not other:
        return _fed_out_of_order(measured, expected, actual, near)
    ordered = Known(
        (x for call in baseline for x in (*call.inputs.values(), *call.outputs)), near, in_order=True
    )
    blamed = other[-1]
    if (
        _largest_input(other[0]) in ordered
    ):  # both start alike, so the first call to leave the baseline's is wrong
        blamed = next((call for call in other if call.outputs[0] not in ordered), blamed)
    moves = hints.OtherMoves(
        tuple(map(_shown, other[-_MOST_MOVES:])), tuple(map(_shown, baseline[-_MOST_MOVES:]))
    )
    if moves.actual == moves.expected:
        return Culprit(
            None, blamed, (hints.OtherOrder(), hints.SameCall(moves.actual[-1], baseline[-1].source))
        )
    return Culprit(None, blamed, (hints.OtherOrder(), moves))


def _fed_out_of_order(
    measured: Measurements, expected: Tensor, actual: Tensor, near: float
) -> Culprit | None:
    """If both sides make the same call, such as a concatenation, it or an earlier one changed the order."""
    if NOWHERE in (expected.made_by, actual.made_by):
        return None
    baseline = measured.baseline.function_calls[expected.made_by]
    other = measured.other.function_calls[actual.made_by]
    if not are_one_function(baseline, other):
        return None
    operands = list(zip(baseline.inputs.values(), other.inputs.values(), strict=False))
    if earlier := _first_rearranged(measured, operands, near):
        return earlier
    return Culprit(None, other, (hints.OtherOrder(by_operands=True), *contrast(baseline, other)))


def _moves(trace: Trace, tensor: Tensor, near: float) -> list[FunctionCall]:
    """The calls just before a tensor that kept its values and at most moved them, in their order."""
    chain: list[FunctionCall] = []
    while tensor.made_by != NOWHERE:
        call = trace.function_calls[tensor.made_by]
        if not call.inputs or not _largest_input(call).fingerprint.matches(tensor.fingerprint, near):
            break
        chain.insert(0, call)
        tensor = _largest_input(call)
    return chain


def contrast(baseline: FunctionCall, other: FunctionCall) -> list[Hint]:
    """The hints that set two calls side by side: their differing arguments, and then the calls themselves."""
    arguments = _arguments(baseline, other) if are_one_function(baseline, other) else []
    expected, actual = _shown(baseline), _shown(other)
    if expected == actual:
        return [*arguments, hints.SameCall(actual, baseline.source)]
    return [*arguments, hints.OtherCall(actual, expected, baseline.source)]


def _arguments(baseline: FunctionCall, other: FunctionCall) -> list[hints.OtherArgument]:
    """The arguments that differ between two calls of one function."""
    # A function written in C does not tell the names of its positional arguments. What the opposite call
    # states may be among those, so being off its default says nothing then.
    expected = baseline._replace(defaults={}) if other.has_unnamed_settings else baseline
    actual = other._replace(defaults={}) if baseline.has_unnamed_settings else other
    return list(reasons.arguments(expected, actual, len(other.outputs[0].shape)))


def are_one_function(a: FunctionCall, b: FunctionCall) -> bool:
    """Whether two calls are of the same function, under whichever name each framework has for it."""
    return family(a.name) == family(b.name)


def _largest_input(call: FunctionCall) -> Tensor:
    return max(call.inputs.values(), key=lambda tensor: tensor.fingerprint.size)


def _shown(call: FunctionCall) -> str:
    """The call as source text, with a letter for each tensor."""
    names = dict(zip(call.inputs, _VARIABLES, strict=False))
    return slices.shown(call, lambda key: names.get(key, "t"))
