"""The element types of an ONNX file's values, as far as they decide where the file can be cut.

Few files state the types of their inner values. Those that NumPy lacks are followed through the operators.
"""

import re
from collections.abc import Mapping, Sequence

from .protobuf import Message

DTYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128"], 9)),
    16: "bfloat16",
}
CODES = {name: code for code, name in DTYPES.items()}
FLOAT32, BFLOAT16, FLOAT8 = CODES["float32"], CODES["bfloat16"], (17, 18, 19, 20)
CARRIED = (BFLOAT16, *FLOAT8)  # the runtimes cannot hand these to Python, so they travel as float32
_TEXT = 8
_CONTAINER, _DOUBTFUL = -1, -2  # a sequence or a map; and what may be anything. 0 is any of NumPy's types

_MAKES_A_CONTAINER = re.compile(r"Sequence(Construct|Empty|Insert|Erase|Map)|SplitToSequence|ZipMap")
_MAKES_PLAIN_NUMBERS = re.compile(
    r"Shape|Size|Arg(Max|Min)|NonZero|Equal|(Greater|Less)(OrEqual)?|IsNaN|IsInf"
    r"|SequenceLength|OptionalHasElement|RegexFullMatch|TfIdfVectorizer"
)
_READS_A_CONTAINER = ("SequenceAt", "ConcatFromSequence")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_TEXT_ATTRIBUTES = ("classlabels_strings", "values_strings", "cats_strings")
# The position of the input whose type the output has, where that is not the first.
_TAKES_THE_TYPE_OF = {"Where": 1, "CastLike": 1, "DequantizeLinear": 1, "QuantizeLinear": 2, "OneHot": 2}


def stated(port: Message) -> int:
    """The type that the file states for a value. An optional tensor counts as a tensor."""
    kind = port.message(2)
    kind = kind.message(9, 1) if kind.values(9) else kind
    return _CONTAINER if kind.values(4) or kind.values(5) else kind.message(1).integer(1)


def of_outputs(
    kind: str, is_standard: bool, attributes: Mapping[str, Message], read: Sequence[int], count: int
) -> list[int]:
    """The type of each of an operator's outputs, from the types that it reads."""
    if _MAKES_A_CONTAINER.fullmatch(kind):
        return [_CONTAINER] * count
    if kind == "Optional":
        return [_DOUBTFUL] * count
    if _MAKES_PLAIN_NUMBERS.fullmatch(kind):
        return [0] * count
    unknown = 0 if all(map(_is_plain, read)) else _DOUBTFUL
    if body := attributes.get("then_branch") or attributes.get("body"):
        ports = body.message(6).messages(12)[kind == "Loop" :]  # a loop's body also returns its condition
        return [*(_of_a_body(port) or unknown for port in ports), *[unknown] * count][:count]
    if any(name in attributes for name in _TEXT_ATTRIBUTES):
        return [_TEXT, *[0] * count][:count]
    if not is_standard:
        return [unknown] * count
    first = _of_first_output(kind, attributes, read)
    return [first, *[first if kind == "Split" else unknown] * count][:count]


def _of_a_body(port: Message) -> int:
    return _DOUBTFUL if port.message(2).values(9) else stated(port)


def _of_first_output(kind: str, attributes: Mapping[str, Message], read: Sequence[int]) -> int:
    for name in _TYPE_ATTRIBUTES:
        if name in attributes and attributes[name].integer(3):
            return attributes[name].integer(3)
    if kind in ("Constant", "ConstantOfShape"):
        return attributes["value"].message(5).integer(2) if "value" in attributes else 0
    position = _TAKES_THE_TYPE_OF.get(kind, 0)
    code = read[position] if position < len(read) and kind not in _READS_A_CONTAINER else 0
    return 0 if _is_plain(code) else code


def _is_plain(code: int) -> bool:
    return not code or (code in DTYPES and code != BFLOAT16)


def can_pass_a_cut(code: int) -> bool:
    """Float8 could travel as float32 too, but a runtime may lack that cast, which the model never needs."""
    return not code or code in DTYPES


def refused(code: int, is_input: bool) -> str:
    """In words, what such a port of the whole model holds, if no array can stand for it. Otherwise empty."""
    if code in (_CONTAINER, _TEXT):
        return ("text" if code == _TEXT else "a sequence or a map") if is_input else ""
    return f"numbers of ONNX's type {code}, such as 4-bit ones" if code > max(CARRIED) else ""
