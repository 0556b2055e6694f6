"""bfloat16 that was saved as its bits. Paddle's Tensor.numpy() gives uint16, and PaddleNLP saves that."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..formats.dumpfiles import Dump
from .tables import some


def decoded(
    first: Dump, second: Dump, partners: Mapping[str, str], among_weights: bool
) -> tuple[Dump, Dump, list[str]]:
    """Both sides, with uint16 read as bfloat16 where the other side shows that, and notes that say so.

    `partners` pairs the first side's names with the second's. A partner in bfloat16 shows it. Among weights
    any real dtype does, and an array of a renamed layer goes by all that the other side holds.
    """
    notes = []

    def read(side: Dump, other: Dump, others: Mapping[str, str], place: str) -> Dump:
        has_bfloat16 = any(x.dtype == dtypes.BFLOAT16 for x in other.arrays.values())

        def is_shown(name: str) -> bool:
            if (partner := other.arrays.get(others.get(name, ""))) is None:
                return among_weights and has_bfloat16
            return partner.dtype == dtypes.BFLOAT16 or (among_weights and partner.dtype.kind == "f")

        bits = [name for name, x in side.arrays.items() if x.dtype == np.uint16 and is_shown(name)]
        if not bits or side.framework == "torch":  # which has both dtypes
            return side
        notes.append(f"Read as bfloat16, which Paddle saves as uint16: the {place}'s {some(bits)}.")
        viewed = {name: side.arrays[name].view(dtypes.BFLOAT16) for name in bits}
        return replace(side, arrays=side.arrays | viewed)

    backwards = {other: name for name, other in partners.items()}
    return read(first, second, partners, "first"), read(second, first, backwards, "second"), notes
