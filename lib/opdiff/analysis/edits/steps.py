"""Edits of a chain: drop a step, reset an attribute, or export it at the batch size that it runs at."""

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from ...core.case import Case
from ...core.errors import InputError
from ...operators import chains
from ...worker.chains.chain import Chain, ValueRange
from .edit import Changes, Edit, Purpose, Recipe
from .traits import Trait


def of_chain(case: Case, purpose: Purpose) -> Iterator[Edit]:
    """Steps come first, since one that goes takes its attributes with it. A report only resets those."""
    chain = case.chain
    assert chain
    if purpose == "grouping":
        for position, mark in reversed(list(enumerate(chain.step_marks(), 1))):
            first, *others = (partial(_spelt, case, way) for way in _ways_to_drop(chain, position))
            yield Edit(Trait._make(mark), first, other_ways=tuple(others))
        if chain.traced_batch:
            yield Edit(Trait("other batch"), partial(_spelt, case, partial(chain._replace, traced_batch=0)))
    for mark in dict.fromkeys(mark for step in chain.steps for mark in step.options()):
        trait = Trait._make(mark)
        reset = partial(_spelt, case, partial(_reset, chain, trait.name))
        ways: list[Recipe] = [reset]
        if trait.name == f"{chain.steps[0].name}.data_format":
            ways.insert(0, partial(_channels_first, case, reset))
        yield Edit(trait, ways[0], other_ways=tuple(ways[1:]))


def with_defaults(case: Case) -> Changes:
    """Resets every attribute at once. Where a step fails whatever they are, that saves a trial for each."""
    chain = case.chain
    assert chain
    options = (name for step in chain.steps for _, name, _ in step.options())
    return _spelt(case, partial(reduce, _reset, options, chain))


def _ways_to_drop(chain: Chain, position: int) -> Iterator[Callable[[], Chain]]:
    """The step goes with all that follow it, or with all that lead to it, or alone."""
    step = chain.steps[position - 1]
    yield partial(chain.ending_at, position - 1)
    if step.result:
        yield partial(_starting_after, chain, position, step.result)
    for source in dict.fromkeys(at for _, at in step.reads):
        yield partial(_bypassing, chain, position, source)


def _starting_after(chain: Chain, position: int, result: ValueRange) -> Chain:
    is_batch = result.shape[0] == chain.input.shape[0]
    later = chain._replace(input=result, traced_batch=chain.traced_batch if is_batch else 0)
    return later.redirected(lambda at: at if at > position else 0)


def _bypassing(chain: Chain, position: int, source: int) -> Chain:
    return chain.redirected(lambda at: source if at == position else at)


def _reset(chain: Chain, option: str) -> Chain:
    steps = (
        step._replace(arguments=tuple(x for x in step.arguments if f"{step.name}.{x.keyword}" != option))
        for step in chain.steps
    )
    return chain._replace(steps=tuple(steps))


def _channels_first(case: Case, reset: Recipe) -> Changes:
    changes = reset()
    chain, x = changes["chain"], case.inputs["x"]
    if x.ndim < 3:
        raise InputError("the input has no axis of channels to move")
    moved = chain._replace(input=chain.input._replace(shape=np.moveaxis(x, -1, 1).shape))
    return _spelt(case, lambda: moved)


def _spelt(case: Case, edited: Callable[[], Chain]) -> Changes:
    """The changes that make the case spell another chain. It keeps its input unless the chain has another."""
    chain = edited()
    if not chain.steps:
        raise InputError("no step is left")
    new = chains.case_of(chain)
    inputs = case.inputs if case.chain and chain.input == case.chain.input else new.inputs
    traced = (case.trace_inputs if inputs is case.inputs else new.trace_inputs) if chain.traced_batch else {}
    return Changes(inputs=inputs, trace_inputs=traced, calls=new.calls, setups=new.setups, chain=chain)
