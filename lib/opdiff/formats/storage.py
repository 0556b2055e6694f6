"""Saved results: a zip archive of one JSON document and .npy arrays. docs/python.md gives the format."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.diagnosis import Diagnosis
from ..core import output
from ..core.errors import InputError, within
from ..formats import arrayfiles
from .encoding import decode, encode
from .typed import conforms

FORMAT = 1
_DOCUMENT = "result.json"
MARK = re.compile(rb"(?s)\APK.*result\.json")  # what tells a saved result from any other file
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError)


def save(diagnosis: Diagnosis, path: str | os.PathLike[str]) -> None:
    with output.named_file(Path(path)) as draft:
        write(encode(diagnosis), draft)


def write(document: Mapping[str, Any], draft: Path) -> None:
    """Writes plain data and arrays as an archive. Any result but a diagnosis names its `kind`."""
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:

        def store(value: np.ndarray | np.generic) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            key = str(len(archive.infolist()))
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"$array": key}

        archive.writestr(_DOCUMENT, json.dumps({"format": FORMAT, **document}, default=store, indent=1))


def load(path: str | os.PathLike[str], decoders: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """Opens a saved diagnosis, or another kind of result through the decoder for that kind."""
    with _reading(path), zipfile.ZipFile(path) as archive:

        def fetch(entry: dict) -> Any:
            if entry.keys() != {"$array"}:
                return entry
            member = archive.getinfo(f"{entry['$array']}.npy")
            with archive.open(member) as stream:
                return arrayfiles.read_array(stream, member.file_size)

        text = archive.read(_DOCUMENT)
        if (version := json.loads(text)["format"]) > FORMAT:
            raise InputError(
                f"has format {version}, newer than this opdiff's {FORMAT}; upgrade opdiff to open it"
            )
        document = json.loads(text, object_hook=fetch)
        saved = (decoders or {})[document["kind"]](document) if "kind" in document else decode(document)
        if not conforms(saved, type(saved)):
            raise TypeError
        if isinstance(saved, Diagnosis) and not saved.runs:
            raise InputError("holds no runs, so it is damaged")
        return saved


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    with within(path):
        try:
            yield
        except InputError:
            raise
        except (OSError, *arrayfiles.DAMAGE, *_MISSHAPEN) as error:
            if arrayfiles.is_unreadable(error):
                raise InputError(f"cannot be read: {error.strerror}") from None
            raise InputError("is cut off or damaged, or is not a result that opdiff saved") from None
