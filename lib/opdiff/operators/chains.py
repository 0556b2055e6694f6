"""Chains as cases: one by itself, or several side by side in one model."""

from collections.abc import Sequence

from .. import backends
from ..core.case import Case
from ..worker.chains.chain import Chain

_FILLED = """def filled(layer, seed):
    draw = np.random.RandomState(seed)
    for key, w in layer.state_dict().items():
        values = draw.uniform(0.2 if "var" in key else -0.9, 0.9, w.shape).astype("float32")
        {fill}
    layer.eval()
    return layer"""
_WEIGHT = """def weight(shape, low, high, seed):
    values = np.random.RandomState(seed).uniform(low, high, shape).astype("float32")
    return {parameter}"""


def helpers(framework: str) -> dict[str, str]:
    """The definitions of the functions that give a chain its weights, by their names."""
    idioms = backends.framework(framework).idioms
    return {
        "filled": _FILLED.format(fill=idioms.fill.format("values")),
        "weight": _WEIGHT.format(parameter=idioms.parameter.format("values")),
    }


def case_of(chain: Chain) -> Case:
    setup, call = chain.source()
    return _case({"x": chain}, setup, call, chain)


def side_by_side(chains: Sequence[Chain]) -> Case:
    """One model that returns each chain's result. They share no input and no weight."""
    sources = [chain.source(f"_{position}") for position, chain in enumerate(chains)]
    setup = [line for lines, _ in sources for line in lines]
    call = [line for _, lines in sources for line in lines[:-1]]
    results = "".join(f"{lines[-1]}, " for _, lines in sources)
    inputs = {f"x_{position}": chain for position, chain in enumerate(chains)}
    return _case(inputs, setup, [*call, f"({results})"], None)


def _case(by_input: dict[str, Chain], setup: list[str], call: list[str], chain: Chain | None) -> Case:
    framework = next(iter(by_input.values())).framework
    used = [text for name, text in helpers(framework).items() if any(f"= {name}(" in x for x in setup)]
    traced = {name: each for name, each in by_input.items() if each.traced_batch}
    return Case(
        {name: each.input.array(each.seed) for name, each in by_input.items()},
        {framework: "\n".join(call)},
        setups={framework: "\n".join([*used, *setup])} if setup else {},
        trace_inputs={name: each.traced_input().array(each.seed) for name, each in traced.items()},
        is_sample=True,
        chain=chain,
    )
