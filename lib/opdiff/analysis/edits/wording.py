"""Traits in words."""

from .traits import DTYPE_KINDS, VALUE_KINDS, Trait

_PREDICATES = {
    "empty": "is empty",
    "0-D": "is 0-D",
    "NaN": "contains NaN",
    "extremes": "has extreme values",
    "large values": "has large values",
    "zeros": "contains 0",
    "round numbers": "has round numbers",
    "tiny values": "has tiny values",
    "negatives": "has negative values",
    "beyond one": "has values outside [-1, 1]",
    "equal elements": "has equal elements",
}


def label(trait: Trait) -> str:
    """The trait as a sweep lists it among a bug's causes, such as "zeros in x"."""
    match trait.kind:
        case "option":
            return f"{trait.name} = {trait.value}"
        case "given":
            return f"{trait.name} given"
        case "omitted":
            return f"{trait.name or 'optional inputs'} omitted"
        case "frozen":
            return f"no gradient asked of {trait.name}"
        case "empty":
            return "an empty axis"
        case "step":
            return trait.name
        case "other batch":
            return "another batch size than at export"
        case "0-D":
            return "0-D tensors"
    return f"{trait.kind} in {trait.name}" if trait.kind in VALUE_KINDS else trait.kind


def predicate(trait: Trait) -> str:
    """What a trait of a dtype, a shape or values says of its input, such as "contains 0"."""
    if trait.kind in DTYPE_KINDS:
        return f"is {trait.value}"
    if trait.kind == "infinity":
        return f"contains {trait.value or 'infinities'}"
    return _PREDICATES[trait.kind]
