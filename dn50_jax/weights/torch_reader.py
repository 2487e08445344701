"""Reads what `torch.save` wrote, without PyTorch and without running anything from the file."""

import collections
import dataclasses
import functools
import io
import math
import pickle
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from dn50_jax.errors import UserError

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
STORAGE_TYPES: dict[str, Any] = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
    "UntypedStorage": np.uint8,
    "ComplexFloatStorage": np.complex64,
    "ComplexDoubleStorage": np.complex128,
}
# PyTorch's functions whose first argument is already the tensor.
_TENSOR_WRAPPERS = (
    "_rebuild_parameter",
    "_rebuild_parameter_with_state",
    "_rebuild_device_tensor_from_cpu_tensor",
)


class Foreign:
    """A harmless stand-in for any class or function that is not a tensor's.

    It keeps only dict items.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self)[key] = value

    def _ignore(self, *arguments: Any) -> None:
        pass

    __call__ = __setstate__ = append = extend = add = _ignore


@dataclasses.dataclass(frozen=True)
class _Storage:
    key: str
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def view(self, content: bytes) -> np.ndarray:
        dtype = self.storage.dtype
        if math.prod(self.shape) * dtype.itemsize > len(content):
            # No weight is a broadcast view like this, and copying one could exhaust memory.
            return np.zeros(0, dtype)
        strides = [stride * dtype.itemsize for stride in self.strides]
        # NumPy checks that the view lies within the buffer.
        return np.ndarray(self.shape, dtype, content, self.offset * dtype.itemsize, strides)


# This is the pure-Python unpickler, because the C one would allocate a memo table as large as a
# damaged index asks for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Functions and classes are made afresh, because a pickle can set their attributes.
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module.partition(".")[0] == "torch":
            if name in STORAGE_TYPES:
                return name
            if name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
                return lambda *arguments: _Tensor(*arguments[:4])
            if name in _TENSOR_WRAPPERS:
                return lambda tensor, *rest: tensor
            if name in ("_rebuild_from_type", "_rebuild_from_type_v2"):
                # A tensor subclass, or a tensor with attributes, wraps the call for a plain tensor.
                return lambda rebuild, kind, arguments, attributes: rebuild(*arguments)
        return type("Foreign", (Foreign,), {})

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] != "storage" or pid[1] not in STORAGE_TYPES:
            # The older format refers to the classes of modules this way.
            return type("Foreign", (Foreign,), {})
        return self.storages.setdefault(pid[2], _Storage(pid[2], np.dtype(STORAGE_TYPES[pid[1]])))


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Every tensor in the file's nested dicts and lists, keyed by its dotted path."""
    content = path.read_bytes()
    try:
        root, read_storage = (_open_zip if content.startswith(b"PK") else _open_legacy)(content)
        tensors = _flatten(root, "", set())
        return {
            key: tensor.view(read_storage(tensor.storage.key)) for key, tensor in tensors.items()
        }
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError(
            f"{path} is not a PyTorch or safetensors file, or is damaged or cut short "
            f"({type(error).__name__}); copy or download it again"
        ) from None


def _open_zip(content: bytes) -> tuple[Any, Callable[[str], bytes]]:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = archive.namelist()
    if sum(entry.file_size for entry in archive.infolist()) > 4 * len(content) + 2**24:
        raise UserError("it is a compressed archive, not a checkpoint; unpack it first")
    if not any(entry.CRC for entry in archive.infolist()):
        # PyTorch can be told to write zeros for checksums. Deleting them makes zipfile skip them.
        for entry in archive.infolist():
            del entry.CRC
    folder = names[0].partition("/")[0]
    if f"{folder}/constants.pkl" in names:
        raise UserError("it is a TorchScript program; save the model's state_dict() instead")
    if f"{folder}/byteorder" in names and archive.read(f"{folder}/byteorder") != b"little":
        raise UserError("it is big-endian; save it again on a little-endian machine")
    root = _Unpickler(io.BytesIO(archive.read(f"{folder}/data.pkl"))).load()
    return root, functools.cache(lambda key: archive.read(f"{folder}/data/{key}"))


def _open_legacy(content: bytes) -> tuple[Any, Callable[[str], bytes]]:
    """Reads PyTorch's format from before zip files.

    It has three pickles of preamble, the object, its storages' keys, and then each storage.
    """
    file = io.BytesIO(content)
    if _Unpickler(file).load() != LEGACY_MAGIC:
        raise ValueError("no magic number")
    _protocol, _system = _Unpickler(file).load(), _Unpickler(file).load()
    unpickler = _Unpickler(file)
    root, contents = unpickler.load(), {}
    for key in _Unpickler(file).load():
        (count,) = struct.unpack("<Q", file.read(8))
        size = count * unpickler.storages[key].dtype.itemsize
        contents[key] = file.read(size)
        if len(contents[key]) < size:
            raise EOFError
    return root, contents.__getitem__


def _flatten(node: Any, key: str, seen: set[int]) -> dict[str, _Tensor]:
    if isinstance(node, _Tensor):
        return {key: node}
    if not isinstance(node, dict | list | tuple | Foreign) or id(node) in seen:
        return {}
    seen.add(id(node))
    tensors: dict[str, _Tensor] = {}
    node = vars(node) if isinstance(node, Foreign) else node
    for name, child in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(name, str | int):
            tensors |= _flatten(child, f"{key}.{name}" if key else str(name), seen)
    return tensors
