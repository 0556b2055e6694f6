"""Tell a release that lacks something from a call that went wrong, and say which in one line."""

import ctypes
import os
import re
import tempfile
import traceback
from contextlib import contextmanager, suppress
from typing import Any, Callable, Iterator, List, Optional

_LACKS = re.compile(
    r"AttributeError: (module '(paddle|torch)[\w.]*'|'(Tensor|Variable|[\w.]*Value)' object) has no attribute"
    r"|ModuleNotFoundError: No module named '(paddle|torch)\."
    r"|ImportError: cannot import name '\w+' from '(paddle|torch)"
    r"|NotImplementedError|\(Unimplemented\)|NOT_IMPLEMENTED"
    r"|not implemented (for|on)|[Kk]ernel .* is not registered|does not have kernel for|There are no kernels"
    r"|The data type of '.*' in .* must be|UnsupportedOperatorError"
)
_REFUSES = re.compile(
    r"unsupported|(not|n't|only) (\w+ )?(support|implemented)|supports only|NOT_IMPLEMENTED|NotImplemented"
    r"|Unimplemented|No (ONNX function|conversion rule|decompositions) ",
    re.IGNORECASE,
)
_LOG = ".printed"
_LONGEST_MESSAGE = 800  # characters


class Unsupported(Exception):
    """This release has no such function, kernel or route."""


def hand_over(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's code, or the framework on its behalf. What that raises is not opdiff's failure."""
    return function(*args, **kwargs)


def is_own(error: BaseException) -> bool:
    """Whether it arose in opdiff's code, or in something that opdiff called for its own ends."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [code for code in codes if code.co_filename.startswith(os.path.dirname(__file__) + os.sep)]
    # An adapter only passes a backward pass on to its framework.
    own = [code for code in own if code.co_name != "backward"]
    return bool(own) and own[-1] is not hand_over.__code__


def is_lacking(error: BaseException) -> bool:
    """The framework says that it has no such function or kernel."""
    return bool(_LACKS.search(f"{type(error).__name__}: {error}"))


def is_refusal(message: str) -> bool:
    """Whether a converter or a runtime says, in this error, that it does not support something."""
    return bool(_REFUSES.search(message))


@contextmanager
def printed_errors(converter: str, path: Optional[str]) -> Iterator[None]:
    """A converter prints why it fails, from C++, and then exits or aborts.

    What it prints is kept beside the model at `path`, where `errors_printed` finds it after an abort.
    """
    kept = os.dup(1), os.dup(2)
    with open(path + _LOG, "w+b") if path else tempfile.TemporaryFile() as log:
        try:
            for descriptor in (1, 2):
                os.dup2(log.fileno(), descriptor)
            yield
        except SystemExit:
            ctypes.CDLL(None).fflush(None)
            log.seek(0)
            lines = _lines(log.read())
            errors = [line for line in lines if "ERROR" in line] or lines[-3:]
            raise RuntimeError(f"{converter} failed: {' '.join(errors)}") from None
        finally:
            for descriptor, original in zip((1, 2), kept):
                os.dup2(original, descriptor)
                os.close(original)


def errors_printed(path: str) -> str:
    """The errors that a converter printed while it worked on the model at this path."""
    with suppress(OSError), open(path + _LOG, "rb") as log:
        return " ".join(line for line in _lines(log.read()) if line.startswith("[ERROR]"))[:_LONGEST_MESSAGE]
    return ""


def _lines(printed: bytes) -> List[str]:
    lines = re.sub(r"\x1b\[[\d;]*m", "", printed.decode(errors="replace")).splitlines()
    return [line.strip() for line in lines if line.strip()]


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Unsupported) else in_one_line(type(error).__name__, str(error))


def in_one_line(kind: str, text: str) -> str:
    """An exception's class and message, without the tracebacks that Paddle puts in front of the message."""
    text = text.rpartition("Error Message Summary:")[2]
    if "In transformed code" in text:  # to_static's. Its last line may name a class of C++ instead
        text = re.split(rf"(?m)^\s*(?:{re.escape(kind)}|\w+Error): ", text)[-1]
    text = re.sub(r"\(at \S+:\d+\)", "", text)
    line = f"{kind}: {' '.join(text.split()).strip('- ')}"
    if len(line) <= _LONGEST_MESSAGE:
        return line
    # A framework names the cause first. A runtime names it last, behind the files that it came through.
    return f"{line[: _LONGEST_MESSAGE // 2]} … {line[-_LONGEST_MESSAGE // 2 :]}"
