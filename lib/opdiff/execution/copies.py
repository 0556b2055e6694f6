"""A working folder for somebody's script, with copies of the user's files that it names.

The script may then delete and overwrite whatever it likes by a relative path. A link would not do: a write
goes through it, and the frameworks write from C++, where nothing can step in.
"""

import ast
import fnmatch
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..core import arrays, files, syntax

FILE_LIMIT = 10_000
_LEVELS_UP = 3  # at most, for a script that looks above its own folder
_MODULES_READ = 200  # of one package, for the files that they name
_WILDCARD = re.compile(r"[*?]")


class Copies:
    """`folder` stands for the first of `origins`, and also gets what the code names in the others."""

    def __init__(
        self, code: str, origins: Sequence[Path], scratch: Path, size_limit: int = arrays.SIZE_LIMIT
    ) -> None:
        origins = list(dict.fromkeys(origin.resolve() for origin in origins))
        # It lies as deep as the user's own folder, so that `..` does not lead out of the scratch folder.
        self.folder = scratch.joinpath(*origins[0].parts[1:])
        self.folder.mkdir(parents=True)
        self.left_out: list[Path] = []  # for their size, or because they cannot be read
        self._bytes_left, self._files_left = size_limit, FILE_LIMIT
        sources, modules = _with_own_modules(code, origins)
        nodes = [node for source in sources for node in ast.walk(source)]
        texts = {x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str)} | modules
        self._text = "\n".join(texts)
        self._parts = {part for text in texts for part in text.split("/") if part}
        self._patterns = [part for part in self._parts if _WILDCARD.search(part) and re.search(r"\w", part)]
        for origin in origins:
            self._copy_named(origin, self.folder)
        if ".." in self._parts or any(isinstance(x, ast.Name) and x.id == "__file__" for x in nodes):
            for origin, folder in zip(origins[0].parents[:_LEVELS_UP], self.folder.parents, strict=False):
                self._copy_named(origin, folder)

    def _copy_named(self, origin: Path, folder: Path) -> None:
        """Files come before folders, and small ones first, so that a large one crowds nothing out."""
        named = []
        with suppress(OSError):  # a folder that may be entered, but not listed
            named = [x for x in origin.iterdir() if self._is_named(x.name) and os.path.exists(x)]
        for entry in sorted(named, key=lambda x: (x.is_dir(), x.stat().st_size)):
            copy = folder / entry.name
            if copy.exists() or self._copy_whole(entry, copy):
                continue
            self.left_out.append(entry)
            if entry.is_dir() and not origin.resolve().is_relative_to(entry.resolve()):
                copy.mkdir()
                self._copy_named(entry, copy)

    def _is_named(self, name: str) -> bool:
        """As a word of any text; by a pattern; or without its suffix, as `paddle.jit.load` takes it."""
        is_a_word = name in self._text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._text)
        if is_a_word or name.rpartition(".")[0] in self._parts:
            return True
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns)

    def _copy_whole(self, entry: Path, copy: Path) -> bool:
        """False, with nothing copied, if it is past the limits."""
        found, size = [], 0
        try:
            for path in _with_contents(entry):
                found.append(path)
                size += path.stat().st_size if path.is_file() else 0
                if size > self._bytes_left or len(found) > self._files_left or not os.access(path, os.R_OK):
                    return False
        except OSError:
            return False
        self._bytes_left -= size
        self._files_left -= len(found)
        for path in found:
            if path.is_dir():
                (copy / path.relative_to(entry)).mkdir()
            else:
                shutil.copy(path, copy / path.relative_to(entry))
        return True


def _with_own_modules(code: str, origins: Sequence[Path]) -> tuple[list[ast.AST], set[str]]:
    """The code with that of the modules beside it which it imports; and the names of their files and folders.

    They are copied too, since a module may work on the files beside its own `__file__`.
    """
    sources: list[ast.AST] = [syntax.parse(code)]
    found: set[str] = set()
    for source in sources:  # it grows on the way
        for name in _imported(source):
            for entry in (origin / spelt for origin in origins for spelt in (name, f"{name}.py")):
                if entry.name not in found and os.path.exists(entry) and (paths := _python_files(entry)):
                    found.add(entry.name)
                    sources += _parsed(paths)
    return sources, found


def _imported(source: ast.AST) -> Iterator[str]:
    for node in ast.walk(source):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _python_files(entry: Path) -> list[Path]:
    if entry.is_dir():
        return list(itertools.islice(entry.rglob("*.py"), _MODULES_READ))
    return [entry] if entry.suffix == ".py" else []


def _parsed(paths: Sequence[Path]) -> Iterator[ast.AST]:
    for path in paths:
        with suppress(SyntaxError, ValueError):  # the import itself will say so, if it ever happens
            yield syntax.parse(files.read_text(path))


def _with_contents(path: Path, around: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Plain files and folders. Links are followed, except those that lead in a circle."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in around:
        yield path
        for entry in path.iterdir():
            yield from _with_contents(entry, (*around, path.resolve()))
