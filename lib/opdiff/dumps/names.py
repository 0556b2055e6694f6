"""Which array of one state dict goes with which of the other."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import product

import numpy as np

from ..worker import weight_names
from .state_dicts import Arrays

_DEEPEST_PREFIX = 3  # parts of a name, as in `state_dict.module.net.`
_MOST_PREFIXES = 8  # that are tried on each side


def by_name(first: Arrays, second: Arrays) -> dict[str, str]:
    """Pair arrays of one name, whichever framework spells it, and past a prefix such as `module.`."""
    a, b = (
        {common: name for name, common in weight_names.common_names(side).items()} for side in (first, second)
    )

    def matched(prefixes: tuple[str, str]) -> dict[str, str]:
        old, new = prefixes
        swapped = ((name, new + name.removeprefix(old)) for name in a if name.startswith(old))
        return {a[name]: b[other] for name, other in swapped if other in b}

    plain = matched(("", ""))
    best = max(map(matched, product(_prefixes(a), _prefixes(b))), key=len)
    if 2 * len(best) <= min(len(a), len(b)):  # one layer that fits another is chance
        return plain
    taken = set(best.values())
    return {name: other for name, other in plain.items() if other not in taken} | best


def by_value(first: Arrays, second: Arrays, paired: Mapping[str, str]) -> dict[str, str]:
    """Pair the arrays of renamed layers: those in one role that have the same values, perhaps transposed.

    Any two biases may be all zeros. So a constant array is never paired across layers that other arrays,
    such as those already `paired`, show to be different ones.
    """
    if not first or not second:
        return {}
    waiting: dict[Hashable, list[str]] = defaultdict(list)
    for name in second:
        waiting[_role(name), _digest(second[name])].append(name)
    layers = {_layer(name): _layer(other) for name, other in paired.items()}
    taken = set(layers.values())

    def may_pair(name: str, other: str) -> bool:
        layer = _layer(name)
        return layers[layer] == _layer(other) if layer in layers else _layer(other) not in taken

    constant = {name: not x.size or bool((x == x.flat[0]).all()) for name, x in first.items()}
    found = {}
    for name in sorted(first, key=constant.__getitem__):
        array = first[name]
        for form in (array.T, array) if array.ndim == 2 else (array,):
            twins = waiting[_role(name), _digest(form)]
            twin = next((other for other in twins if not constant[name] or may_pair(name, other)), None)
            if twin is not None:
                twins.remove(twin)
                found[name] = twin
                layers.setdefault(_layer(name), _layer(twin))
                taken.add(_layer(twin))
                break
    return {name: found[name] for name in first if name in found}


def split_attention(held: Arrays, other: Arrays) -> dict[str, np.ndarray]:
    """Cut each fused attention matrix into its three projections, unless the other side fuses them too."""
    if any(name.rpartition(".")[2] in weight_names.FUSED for name in other):
        return dict(held)
    result: dict[str, np.ndarray] = {}
    for name, array in held.items():
        layer, dot, last = name.rpartition(".")
        role = weight_names.FUSED.get(last)
        parts = [f"{layer}{dot}{projection}.{role}" for projection in weight_names.PROJECTIONS]
        if role and array.ndim and len(array) % 3 == 0 and held.keys().isdisjoint(parts):
            result |= zip(parts, np.split(array, 3), strict=True)
        else:
            result[name] = array
    return result


def _digest(array: np.ndarray) -> Hashable:
    return array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()


def _prefixes(names: Iterable[str]) -> list[str]:
    """The commonest beginnings of these names, after the empty one."""
    paths = [name.split(".")[:-1] for name in names]
    counts = Counter(
        ".".join(path[:n]) + "." for path in paths for n in range(1, min(len(path), _DEEPEST_PREFIX) + 1)
    )
    return ["", *(prefix for prefix, _ in counts.most_common(_MOST_PREFIXES))]


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _role(name: str) -> str:
    """What an array is to its layer, such as `weight` or `running_mean`."""
    return weight_names.common_name(name).rpartition(".")[2]
