"""Checks the parameters with which the CTC notebook replays an upstream test that failed now and then."""

from ..core.errors import InputError
from .common import require_drawable
from .ctc import Setup


def require_fits(setup: Setup, draws: int) -> None:
    if draws < 1:
        raise InputError(f"parameter draws: expected 1 or more, and got {draws}")
    require_drawable("draws", [draws, max(setup.input_lengths), len(setup.input_lengths), setup.classes])
