"""Find and open a saved model."""

import struct
from pathlib import Path

from ...core.errors import InputError, within
from ...core.words import listing
from . import pdiparams
from .graph import SavedModel, mapped
from .onnx import Onnx
from .openvino import OpenVinoIr
from .pdmodel import Pdmodel
from .pir import Pir

_FORMATS = {each.suffix: each for each in (Pir, Pdmodel, Onnx, OpenVinoIr)}


def is_saved(path: Path) -> bool:
    if path.is_dir():
        return any(map(_is_model, path.iterdir()))
    return _is_model(path) or (path.suffix == pdiparams.SUFFIX and path.is_file())


def read(path: Path) -> SavedModel:
    """`path` is the model's file, that of its weights, or their folder."""
    with within(path):
        file = _find(path)
    with within(file):
        try:
            model = _FORMATS[file.suffix](file)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
            raise InputError("is cut off or damaged, or in a format that is newer than opdiff") from None
        if not model.outputs:
            raise InputError("has no outputs; is it cut off, or a program for training?")
        return model


def _find(path: Path) -> Path:
    if path.is_dir():
        found = [file for file in sorted(path.iterdir()) if _is_model(file)]
    elif path.suffix == pdiparams.SUFFIX:
        found = [file for each in (Pir, Pdmodel) if (file := path.with_suffix(each.suffix)).is_file()]
    else:
        found = [path] if path.suffix in _FORMATS and path.is_file() else []
    if len(found) > 1:
        raise InputError(f"there are several models, so name one: {listing(file.name for file in found)}")
    if not found:
        raise InputError(
            "found no saved model: expected a .json, .pdmodel, .onnx or .xml file, or FILE.py:NAME"
        )
    return found[0]


def _is_model(file: Path) -> bool:
    """A model's folder often holds other JSON or XML, such as its configuration."""
    if file.suffix not in _FORMATS or not file.is_file():
        return False
    if file.suffix == OpenVinoIr.suffix:
        return b"<net " in bytes(mapped(file)[:256])
    if file.suffix != Pir.suffix or file.with_suffix(pdiparams.SUFFIX).exists():
        return True
    return b'"base_code"' in bytes(mapped(file)[:64])
