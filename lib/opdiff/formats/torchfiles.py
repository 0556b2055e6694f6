"""What torch.save writes: a pickle of views, and the storages that they look into."""

import copy
import io
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np

from ..core import dtypes
from ..core.arrays import require_fits
from ..core.errors import InputError
from . import numpy_pickles, packed_tensors, pickles, python_pickles
from .pickles import Pickled
from .stored import Stored, dtype_named

LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGES = {
    **{"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"},
    **{"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64"},
    **{"ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8"},
    **{"QInt8": "int8", "QUInt8": "uint8", "QInt32": "int32"},
}


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.split("/")[1:] == ["data.pkl"]), None)


def read_zip(archive: zipfile.ZipFile, member: str, limit: int) -> Any:
    folder = member.removesuffix("data.pkl")
    if f"{folder}byteorder" in archive.namelist():
        with _opened(archive, f"{folder}byteorder") as order:
            if order.read(3) == b"big":
                raise InputError("was written on a big-endian machine; load and save it again on this one")

    def fetch(key: str, size: int) -> bytes:
        with _opened(archive, f"{folder}data/{key}") as stream:
            return stream.read(size)

    require_fits(archive.getinfo(member).file_size, limit)
    with _opened(archive, member) as stream:
        return pickles.load(stream, BUILDERS, _Storages(fetch, limit).declare)


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """After set_crc32_options(False), PyTorch writes 0 for each checksum. Any other is still checked."""
    member = copy.copy(archive.getinfo(name))
    if member.CRC == 0:
        member.CRC = None  # type: ignore[assignment]
    return archive.open(member)


def read_legacy(file: IO[bytes], limit: int) -> Any:
    """Five pickles, then each storage after its length. The default before PyTorch 1.6."""
    starts: dict[str, int] = {}

    def fetch(key: str, size: int) -> bytes:
        file.seek(starts[key])
        return file.read(size)

    for _ in ("magic number", "version", "system"):
        pickles.load(file, {})
    storages = _Storages(fetch, limit)
    tree = pickles.load(file, BUILDERS, storages.declare)
    for key in pickles.load(file, {}):
        starts[key] = file.seek(8, os.SEEK_CUR)
        file.seek(storages.sizes[key], os.SEEK_CUR)
    return tree


@dataclass
class _Storages:
    """Each is read once, when a tensor first needs it."""

    fetch: Callable[[str, int], bytes]
    limit: int
    sizes: dict[str, int] = field(default_factory=dict)
    held: dict[str, bytes] = field(default_factory=dict)
    total: int = 0

    def declare(self, identity: tuple[Any, ...]) -> Any:
        if identity[0] == "module":  # the class of a whole pickled model
            return identity[1]
        _, kind, key, _, count, *view = identity
        name = kind.name.rpartition(".")[2].removesuffix("Storage")
        if name not in _STORAGES:
            raise pickles.refusal(kind.name)
        if not isinstance(key, str) or not isinstance(count, int) or count < 0 or any(view):
            raise ValueError("not a storage")
        dtype = dtypes.BY_NAME[_STORAGES[name]]
        self.sizes.setdefault(key, count * dtype.itemsize)
        return Stored([count], dtype, lambda: np.frombuffer(self._read(key), dtype), "torch")

    def _read(self, key: str) -> bytes:
        if key not in self.held:
            self.total += self.sizes[key]  # a small view can look into a large storage
            require_fits(self.total, self.limit)
            self.held[key] = self.fetch(key, self.sizes[key])
        if len(self.held[key]) < self.sizes[key]:
            raise EOFError
        return self.held[key]


def _tensor(call: Pickled) -> Stored:
    storage, offset, shape, strides, *rest = call.args or ()
    dtype, flags = storage.dtype, rest[2:]
    if call.name.endswith("v3"):  # newer dtypes have no storage class of their own
        dtype, flags = dtype_named(rest[2].name.removeprefix("torch.")), rest[3:]
    lazy = (flags and flags[0]) or {}
    if not all(isinstance(step, int) and step >= 0 for step in (offset, *strides)):
        raise ValueError("not a view")

    def read() -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, dtype)
        data = storage.read().view(np.uint8)
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if (last + 1) * dtype.itemsize > data.nbytes:
            raise InputError("the file is damaged: a tensor reaches outside its storage")
        steps = [step * dtype.itemsize for step in strides]
        view: np.ndarray = np.ndarray(shape, dtype, data, offset * dtype.itemsize, steps)
        view = view.conj() if lazy.get("conj") else view
        return -view if lazy.get("neg") else view

    return Stored(shape, dtype, read, "torch")


def _quantized(call: Pickled) -> Stored:
    *view, (_, scales, zero_points, *axis) = (call.args or ())[:5]
    return packed_tensors.dequantized(_tensor(Pickled(call.name, tuple(view))), scales, zero_points, *axis)


def _sparse(call: Pickled) -> Stored:
    layout, parts = call.args or ()
    return packed_tensors.dense(layout.removeprefix("torch.sparse_"), parts)


def _from_another_device(call: Pickled) -> Stored:
    """A tensor of XLA's, for one, is saved as its copy on the CPU."""
    return replace(python_pickles.first(call), framework="torch")


def _storage_in_bytes(call: Pickled) -> Any:
    """A plain pickle holds each storage as a small file in the legacy format."""
    data = python_pickles.first(call)
    data = data.encode("latin-1") if isinstance(data, str) else data
    return read_legacy(io.BytesIO(data), len(data))


def _with_attributes(call: Pickled) -> Any:
    """A tensor of a subclass, or with attributes. One that only wraps others has them among those."""
    function, kind, args, state = call.args or ()
    if function.name == "torch._utils._rebuild_wrapper_subclass":
        return pickles.contents(Pickled(kind.name, (), state))
    if not function.name.startswith("torch._utils.") or function.name not in BUILDERS:
        raise pickles.refusal(function.name)
    return BUILDERS[function.name](Pickled(function.name, args))


def _state_dict(call: Pickled) -> dict[Any, Any]:
    """A model's own state dict has the versions of its layers as an attribute."""
    entries = python_pickles.BUILDERS[call.name](call)
    if not isinstance(call.state, dict) or "_metadata" not in call.state:
        return entries
    return {key: replace(x, is_layers=True) if isinstance(x, Stored) else x for key, x in entries.items()}


BUILDERS: pickles.Builders = {
    **python_pickles.BUILDERS,
    **numpy_pickles.BUILDERS,
    "collections.OrderedDict": _state_dict,
    **{f"torch._utils._rebuild_tensor{version}": _tensor for version in ("", "_v2", "_v3")},
    **{f"torch._utils._rebuild_parameter{kind}": python_pickles.first for kind in ("", "_with_state")},
    "torch._utils._rebuild_qtensor": _quantized,
    "torch._utils._rebuild_sparse_tensor": _sparse,
    "torch._utils._rebuild_sparse_csr_tensor": _sparse,  # before 2.0
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_another_device,
    "torch._utils._rebuild_device_tensor_from_numpy": _from_another_device,
    "torch._utils._rebuild_meta_tensor_no_storage": pickles.mention,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch.storage._load_from_bytes": _storage_in_bytes,
    **dict.fromkeys(
        ["torch.Size", "torch.device", "torch.torch_version.TorchVersion", "torch.serialization._get_layout"],
        python_pickles.first,
    ),
    "torch.return_types.*": python_pickles.first,
}
