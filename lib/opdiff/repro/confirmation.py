"""Whether a script printed what the worker gave."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..analysis import noise
from ..core import dtypes
from ..core.outcome import Outcome
from ..core.tensors import Name
from ..core.vocabulary import FAILED
from ..execution import scripts
from ..execution.scripts import Transcript
from ..worker.slopes import real_view
from . import script
from .script import Section, Shown

_NUMBER = re.compile(r"[-+]? *(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?)|True|False")


class ScriptRun(NamedTuple):
    """One target's section of a script, and what came of running it."""

    outcome: Outcome
    code: str  # its section of the script, able to stand alone
    transcript: Transcript
    confirmed: bool  # the script gave what the worker gave
    varies: bool = False  # its values change with each export, so only their number could be confirmed
    source: str = ""  # the whole script, as it was run


def confirm(source: str, section: Section, timeout: float, warm: bool = False) -> ScriptRun:
    """Run a script in the environment of one of its sections."""
    outcome = section.outcome
    transcript = _own_part(scripts.run(source, outcome.target, timeout, section.case.folder, warm), outcome)
    confirmed = _matches(transcript, outcome, section.shown, {})
    if not confirmed and (spread := noise.spread(section.case, outcome, timeout)):
        confirmed = _matches(transcript, outcome, section.shown, spread)
    if not confirmed and (varying := noise.between_exports(section.case, outcome, timeout)):
        confirmed = _matches(transcript, outcome, section.shown, {}, varying)
        return ScriptRun(outcome, section.plain, transcript, confirmed, True, source)
    return ScriptRun(outcome, section.plain, transcript, confirmed, source=source)


def quote(outcome: Outcome, shown: Sequence[Shown]) -> ScriptRun:
    """Stands in for a run of a catalogued reference, whose code is opdiff's and so in no script."""
    lines = (f"{line.label} {_expected(outcome, line)}" for line in shown if line.tensor in outcome.tensors)
    return ScriptRun(outcome, "", Transcript("\n".join(lines)), True)


def _expected(outcome: Outcome, line: Shown) -> np.ndarray:
    y = outcome[line.tensor]
    if isinstance(line.aspect, tuple):
        return np.asarray(y[line.aspect])
    return np.asarray({"shape": y.shape, "dtype": y.dtype.name}.get(line.aspect, y))


def _own_part(transcript: Transcript, outcome: Outcome) -> Transcript:
    """Cuts what one section printed out of the transcript of the whole script."""
    part = transcript.printed.partition(script.heading(outcome) + "\n")[2]
    own = _results(re.split(r"^--- (?=\w+(?:, | is not))", part, flags=re.M)[0])
    return Transcript(own) if outcome.ok and own else transcript._replace(printed=own)


def _results(printed: str) -> str:
    """Keeps the lines that the script itself printed, and drops the framework's."""
    return "\n".join(re.findall(r"^(?:out|grad)\b.* =.*(?:\n\n* +[-+\[\w].*)*", printed, re.M))


def _matches(
    transcript: Transcript,
    outcome: Outcome,
    shown: Sequence[Shown],
    spread: Mapping[Name, float],
    varying: Collection[Name] = (),
) -> bool:
    if outcome.status in FAILED:
        return _ends_alike(transcript, outcome)
    printed = re.split(r"^(?=(?:out|grad)\b)", transcript.printed, flags=re.M)[1:]
    return len(printed) == len(shown) and all(
        _reads_as(
            text.removeprefix(line.label),
            _expected(outcome, line),
            0 if line.aspect == "shape" else spread.get(line.tensor, 0),
            is_any=line.tensor in varying and line.aspect != "shape",
        )
        for text, line in zip(printed, shown, strict=True)
    )


def _ends_alike(transcript: Transcript, outcome: Outcome) -> bool:
    """Whether the script failed as the worker did: by the same signal or exception, or by hanging."""
    if outcome.status == "timeout":
        return transcript.status == "timeout"
    if outcome.status == "crash":
        return transcript.status == "crash" and transcript.signal == outcome.signal
    return bool(outcome.exception and transcript.exception == outcome.exception)


def _reads_as(text: str, expected: np.ndarray, spread: float, is_any: bool) -> bool:
    """Whether printed text holds these values. `spread` is how far they move from run to run.

    With `is_any` they move without bound, and any values will do.
    """
    if expected.dtype.kind == "U":
        return expected.item() in text.replace("FP", "float")
    if text.strip() == "None":
        return not expected.any()
    words = (
        word.replace(" ", "").replace("True", "1").replace("False", "0") for word in _NUMBER.findall(text)
    )
    actual, wanted = (
        np.array([float(word) for word in words]),
        real_view(dtypes.widen(expected)).astype(float),
    )
    # NumPy prints eight decimals, and threads may add in another order.
    rtol = max(1e-7, 4 * dtypes.eps(expected.dtype)) if dtypes.is_inexact(expected.dtype) else 0
    atol = 1e-7 + (noise.MARGIN * spread if np.isfinite(spread) else 0)
    return actual.shape == wanted.shape and (
        is_any or np.allclose(actual, wanted, rtol, atol, equal_nan=True)
    )
