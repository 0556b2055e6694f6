"""The one way in which opdiff writes into the user's folders.

A file is replaced only if the user named that very file, or if opdiff wrote it and nobody has changed it
since. To tell the second, each folder of results has a hidden list of the checksums of what was written
there. A failure leaves the old files as they were.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from . import files
from .errors import InputError

CHECKSUMS = ".opdiff-written"  # one line for each file, as sha256sum prints it

# Folders of earlier releases have no checksums. These are what such a file of opdiff's holds, by its name.
Marks = Mapping[str, re.Pattern[bytes]]


@contextmanager
def together(
    folder: Path, named: Collection[str] = (), marks: Marks | None = None
) -> Iterator[Callable[[str], Path]]:
    """Gives a draft to write for each name under the folder. `named` are those that the user chose.

    No draft takes its place until all are whole, and the first goes last.
    """
    drafts: dict[str, Path] = {}

    def draft_of(name: str) -> Path:
        path = folder / name
        if path.is_dir():
            raise InputError(f"{path}: cannot be written: it is a folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        return drafts.setdefault(name, path.with_name(f".opdiff-{uuid.uuid4().hex}.draft"))

    try:
        with files.writing(folder / next(iter(named), "")):
            yield draft_of
            checksums = {name: _checksum(draft) for name, draft in drafts.items() if name not in named}
            changing = [name for name, checksum in checksums.items() if _checksum(folder / name) != checksum]
            _require_replaceable(folder, changing, marks)
            _remember(folder, checksums)
            for name, draft in reversed(drafts.items()):
                draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


@contextmanager
def named_file(path: Path) -> Iterator[Path]:
    """A draft of one file that the user has named."""
    with together(path.parent, [path.name]) as draft_of:
        yield draft_of(path.name)


def write_texts(folder: Path, texts: Mapping[str, str], marks: Marks | None = None) -> None:
    with together(folder, marks=marks) as draft_of:
        for name, text in texts.items():
            write_draft(draft_of(name), text)


def write_draft(draft: Path, text: str) -> None:
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def require_free(folder: Path, names: Iterable[str], marks: Marks | None = None) -> None:
    """Fail before the work, if these results could not be written afterwards. Nothing is created."""
    files.require_folder(folder)
    _require_replaceable(folder, names, marks)


def users_files(folder: Path, names: Iterable[str], marks: Marks | None = None) -> list[str]:
    """Those of the names whose files opdiff may not replace."""
    written = _remembered(folder)
    listed = {name for _, name in written}

    def is_ours(name: str) -> bool:
        if name not in listed and marks and name in marks:
            return holds(folder / name, marks[name])
        return (_checksum(folder / name), name) in written

    return [name for name in names if os.path.lexists(folder / name) and not is_ours(name)]


def holds(path: Path, mark: re.Pattern[bytes]) -> bool:
    try:
        return bool(mark.search(path.read_bytes()))
    except OSError:
        return False


def _require_replaceable(folder: Path, names: Iterable[str], marks: Marks | None) -> None:
    for name in users_files(folder, names, marks):
        raise InputError(
            f"{folder / name} exists already, and is not as opdiff wrote it, so it was left as it is; "
            "move it, or choose another --out"
        )


def _checksum(path: Path) -> str | None:
    """None for anything but a plain file that can be read. opdiff makes no links."""
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _remembered(folder: Path) -> set[tuple[str | None, str]]:
    if not _checksum(folder / CHECKSUMS):
        return set()
    lines = os.fsdecode((folder / CHECKSUMS).read_bytes()).split("\n")
    return {(checksum, name) for checksum, _, name in (line.partition("  ") for line in lines)}


def _remember(folder: Path, checksums: Mapping[str, str | None]) -> None:
    """Lines are only added, so neither a crash nor a second command makes a file look like a stranger's."""
    known = _remembered(folder)
    lines = [f"{checksum}  {name}\n" for name, checksum in checksums.items() if (checksum, name) not in known]
    if lines:
        with (folder / CHECKSUMS).open("ab") as file:
            file.write(os.fsencode("".join(lines)))
