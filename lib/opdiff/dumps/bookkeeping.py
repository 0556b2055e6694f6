"""What a checkpoint keeps beside its weights, and so may have alone.

It is told by what it holds. The name above it shows nothing: `opt` and `scaler` are also names of layers.
"""

import re
from collections.abc import Set

import numpy as np

from ..formats.dumpfiles import Dump
from .state_dicts import Arrays

_COUNTER = "num_batches_tracked"
_RNN_ALIAS = re.compile(r"(.*?)(\d+)\.cell(_fw|_bw)?\.((?:weight|bias)_[ih]h)")
# An entry that only an optimizer's state has, after the name of that state.
_OPTIMIZERS_ENTRY = re.compile(
    r"""(.+?)\.(
        param_groups\.\d+\..+ | state\..+\.(exp_avg|momentum_buffer|step)
        | \w+\.[wb]_\d+_\w*(moment\d?|velocity|pow_acc|mean_square|squared_grad)_\d+ | LR_Scheduler\..+
    )""",
    re.VERBOSE,
)
# Whatever an optimizer's state holds, after its name. Any other tensor there was put beside it.
_OF_AN_OPTIMIZER = re.compile(r"(state|param_groups|master_weights|LR_Scheduler)\..+|\w+\.[wb]_\d+_\w+")
# An entry that only a scheduler or a loss scaler has. Their state has no tensor of several values.
_SCHEDULERS_ENTRY = re.compile(r"(.+)\.(last_epoch|_growth_tracker|incr_every_n_steps)")
_RANDOM_STATES = {("uint32", 624), ("uint8", 5056)}  # NumPy's, and PyTorch's on a CPU
_RANDOM_WORDS = re.compile(r"(?<![a-z])(rng|random)(?![a-z])")


def find(side: Dump, paired: Set[str]) -> dict[str, str]:
    """The unpaired arrays that are no weights, each with the name under which a note lists it."""
    held = side.arrays
    tensors = held.keys() - side.untyped
    # A dictionary that has the weights in it is the checkpoint itself.
    holders = {prefix for name in tensors & paired for prefix in _prefixes(name)}
    optimizers, schedulers = (
        {found[1] for name in held if (found := entry.fullmatch(name))} - holders
        for entry in (_OPTIMIZERS_ENTRY, _SCHEDULERS_ENTRY)
    )
    spare = {}
    for name in held.keys() - paired:
        if name in tensors and held[name].size > 1:
            states = {x for x in optimizers if _OF_AN_OPTIMIZER.fullmatch(name.removeprefix(f"{x}."))}
        else:
            states = optimizers | schedulers
        if state := next((prefix for prefix in _prefixes(name) if prefix in states), None):
            spare[name] = state
        elif name.rpartition(".")[2] == _COUNTER:
            spare[name] = _COUNTER
        elif _is_second_name(name, held) or _is_random_state(name, held[name]):
            spare[name] = name
        elif name in side.untyped and _is_a_setting(name, held[name], bool(side.is_file and tensors)):
            spare[name] = name  # Python's own numbers, such as the epoch or the settings of the run
    return spare


def _is_a_setting(name: str, numbers: np.ndarray, is_beside_tensors: bool) -> bool:
    """A table of numbers is data, and a layer's extra state is part of the model."""
    if "_extra_state" in name.split("."):
        return False
    return numbers.ndim == 0 or (numbers.ndim == 1 and is_beside_tensors)


def _prefixes(name: str) -> list[str]:
    return [name[:place] for place, mark in enumerate(name) if mark == "."]


def _is_second_name(name: str, held: Arrays) -> bool:
    """Paddle lists each weight of a recurrent layer twice."""
    if not (alias := _RNN_ALIAS.fullmatch(name)):
        return False
    layer, depth, direction, weight = alias.groups()
    first = f"{layer}{weight}_l{depth}{'_reverse' if direction == '_bw' else ''}"
    return first in held and np.array_equal(held[first], held[name])


def _is_random_state(name: str, array: np.ndarray) -> bool:
    """A generator's state is a row of bytes or of unsigned words, with a telling name or a telling length."""
    if array.ndim != 1 or array.dtype.kind != "u":
        return False
    return (array.dtype.name, len(array)) in _RANDOM_STATES or bool(_RANDOM_WORDS.search(name.lower()))
