"""Read text, and check and lock folders. `output` writes into them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process holds this folder."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def require_folder(path: Path) -> None:
    """Fail before the work, if its results could not be written there. Nothing is created."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise InputError(f"{path}: cannot be written: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{path}: cannot be written: permission denied")


def read_text(path: Path) -> str:
    """Read a user's file, in UTF-8 or in the UTF-16 that its byte-order mark states. Lines end in \\n."""
    import webencodings  # `make test-gpu` runs where nothing is installed for opdiff, and reads no text

    try:
        text, _ = webencodings.decode(path.read_bytes(), webencodings.UTF8, errors="strict")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
