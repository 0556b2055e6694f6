"""A trait is one unusual thing about a case, such as a NaN in an input or an option that is set."""

from typing import Literal, NamedTuple, get_args

ArgumentKind = Literal[
    "option",  # the argument `name` is the text or truth value `value`
    "given",  # the optional argument `name` is given
    "omitted",  # the optional input `name` is not given; with no name, all that are missing
    "channels last",
]
GradientKind = Literal[
    "backward",  # the case asks for gradients
    "frozen",  # it asks for some, but not for that of `name`
]
DtypeKind = Literal["float64", "16-bit floats", "integers", "complex numbers", "booleans"]
ShapeKind = Literal["empty", "0-D"]
ValueKind = Literal[
    "NaN",
    "infinity",
    "extremes",
    "large values",
    "zeros",
    "round numbers",
    "tiny values",
    "negatives",
    "beyond one",  # in size, which is outside the domain of many functions
    "equal elements",
]
ChainKind = Literal[
    "step",  # the chain has a step of this `name`; a second one has the `value` "2"
    "other batch",  # it is exported at one batch size, and run at another
]
TraitKind = Literal[ArgumentKind, GradientKind, DtypeKind, ShapeKind, ValueKind, ChainKind]

ARGUMENT_KINDS: tuple[ArgumentKind, ...] = get_args(ArgumentKind)
DTYPE_KINDS: tuple[DtypeKind, ...] = get_args(DtypeKind)
SHAPE_KINDS: tuple[ShapeKind, ...] = get_args(ShapeKind)
VALUE_KINDS: tuple[ValueKind, ...] = get_args(ValueKind)


class Trait(NamedTuple):
    kind: TraitKind
    name: str = ""  # of the input or the argument that has it
    value: str = ""  # an option's value, the exact dtype, or the infinity if all have one sign

    def general(self) -> "Trait":
        """The trait without the details that do not tell one bug from another."""
        if self.kind in DTYPE_KINDS or self.kind in SHAPE_KINDS:
            return Trait(self.kind)
        if self.kind == "infinity":
            return Trait(self.kind, self.name)
        return self
