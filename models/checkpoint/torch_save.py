"""Reads both formats of `torch.save`: the zip archive, and the stream from before torch 1.6.

`torch.load(weights_only=True)` would not do. It refuses a file for any other object beside the
weights, such as a NumPy scalar or a configuration, and from torch 2.16 it refuses the stream.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import torch
from torch import Tensor

_ZIP_MAGIC = b"PK\x03\x04"
_STREAM_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_COUNT_BYTES = 8

# By the names of the typed storage and tensor classes, such as FloatStorage.
_DTYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "ComplexDouble": torch.complex128,
    "ComplexFloat": torch.complex64,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
    "Untyped": torch.uint8,
}


@dataclass
class _Storage:
    read_bytes: Callable[[], Tensor]
    dtype: torch.dtype
    offset: int  # In elements. The oldest files have storages that are views of others.


class StoredTensor:
    """A tensor that is read from the file only on demand, so that optimizer state is never read.

    `layout` is its storage, storage offset, size and stride.
    """

    def __init__(self, *layout: Any) -> None:
        self.layout = layout

    def __setstate__(self, layout: tuple[Any, ...]) -> None:  # As torch 0.2 fills a tensor.
        self.layout = layout

    @property
    def ndim(self) -> int:
        """The number of dimensions, which is known without reading the values."""
        return len(self.layout[2])

    def read(self) -> Tensor:
        """Reads the tensor onto the CPU. The file must still be open."""
        storage, offset, size, stride = self.layout
        values: Tensor = storage.read_bytes().view(storage.dtype)
        return values.as_strided(size, stride, storage.offset + offset)  # It checks the bounds.


class _Inert(dict[Any, Any]):
    """A harmless stand-in for every other class and function that a file names. It keeps items."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object) -> "_Inert":
        return _Inert()

    __setstate__ = append = extend = add = __call__


def read_torch_save(file: IO[bytes]) -> object:
    """Unpickles a `torch.save` file, without importing or calling anything that it names.

    Tensors come as `StoredTensor`, and can be read as long as `file` is open. Objects of unknown
    classes come as plain placeholders.
    """
    start = file.read(32)
    file.seek(0)
    if start.startswith(_ZIP_MAGIC):
        return _read_zip(zipfile.ZipFile(file))
    if _STREAM_MAGIC in start:
        return _read_stream(file)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("is a Git LFS pointer; fetch the file with `git lfs pull`")
    raise ValueError("is not a PyTorch checkpoint or a safetensors file")


def _read_zip(archive: zipfile.ZipFile) -> object:
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise ValueError("is a TorchScript model, not a checkpoint; save its `state_dict()`")
    if "data.pkl" not in entries:
        raise ValueError("is a zip archive, but not a PyTorch checkpoint")
    for entry in entries.values():
        if entry.CRC == 0:  # Saved without a checksum; zipfile skips the check for None.
            entry.CRC = None  # type: ignore[assignment]
    if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
        raise ValueError("is big-endian; load it with torch and save it again")
    with archive.open(entries["data.pkl"]) as content:
        return _Unpickler(content, lambda key: archive.read(entries[f"data/{key}"])).load()


def _read_stream(file: IO[bytes]) -> object:
    """Reads the legacy format: five pickles, and then each storage as a count and its values."""
    spans: dict[str, tuple[int, int]] = {}

    def read_storage(key: str) -> bytes:
        start, size = spans[key]
        file.seek(start)
        return file.read(size)

    unpicklers = [_Unpickler(file, read_storage) for _ in range(5)]
    _magic, _version, _system, saved, keys = (unpickler.load() for unpickler in unpicklers)
    position = file.tell()
    end = file.seek(0, 2)
    for key in keys:
        file.seek(position)
        size = int.from_bytes(file.read(_COUNT_BYTES), "little") * unpicklers[3].item_bytes[key]
        spans[key] = position + _COUNT_BYTES, size
        position += _COUNT_BYTES + size
        if position > end:
            raise EOFError("a storage reaches past the end")
    return saved


class _Unpickler(pickle.Unpickler):
    """Resolves a file's names only to `OrderedDict`, dtypes and this module's stand-ins."""

    def __init__(self, file: IO[bytes], read_storage: Callable[[str], bytes]) -> None:
        super().__init__(file, encoding="latin-1")  # Python 2's strings may hold any bytes.
        self.item_bytes: dict[str, int] = {}
        self._read_bytes = cache(lambda key: _to_tensor(read_storage(key)))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module.partition(".")[0] != "torch":
            return _Inert
        if name.endswith("Storage"):
            return _DTYPES.get(name.removesuffix("Storage"), _Inert)
        if module in ("torch", "torch.cuda") and name.removesuffix("Tensor") in _DTYPES:
            return StoredTensor
        if isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        return _REBUILDERS.get(name, _Inert)

    def persistent_load(self, saved: Any) -> object:
        if saved[0] != "storage":
            return _Inert  # The class of a module that was saved whole.
        _, dtype, key, _device, _count, *view = saved
        if not isinstance(dtype, torch.dtype):
            raise ValueError("holds quantized tensors, which no bundled model takes")
        self.item_bytes[key] = dtype.itemsize
        return _Storage(lambda: self._read_bytes(key), dtype, view[0][1] if any(view) else 0)


def _to_tensor(content: bytes) -> Tensor:
    if not content:  # frombuffer refuses it.
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _tensor(storage: _Storage, offset: int, size: Any, stride: Any, *rest: Any) -> StoredTensor:
    """Rebuilds a tensor. `rest` is requires_grad, hooks, and maybe a dtype and conj or neg bits."""
    for extra in rest[2:]:
        if isinstance(extra, torch.dtype):
            storage = _Storage(storage.read_bytes, extra, 0)
        elif extra:
            raise ValueError("holds a lazily negated or conjugated tensor; clone it before saving")
    return StoredTensor(storage, offset, size, stride)


def _data(tensor: object, *_: object) -> object:
    return tensor


_REBUILDERS: dict[str, Callable[..., object]] = {
    "_rebuild_tensor": _tensor,
    "_rebuild_tensor_v2": _tensor,
    "_rebuild_tensor_v3": _tensor,
    "_rebuild_parameter": _data,
    "_rebuild_parameter_with_state": _data,
    "_rebuild_device_tensor_from_cpu_tensor": _data,
    # A tensor with attributes. `rebuild` too can only be one of the stand-ins.
    "_rebuild_from_type_v2": lambda rebuild, _type, arguments, _state: rebuild(*arguments),
}
