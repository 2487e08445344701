"""Writes a state dict that `torch.load` reads, without PyTorch."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dn50_jax.files import replacing
from dn50_jax.weights.torch_reader import STORAGE_TYPES


def write_torch_file(path: Path, state: Mapping[str, np.ndarray]) -> None:
    # `pickle` cannot refer to a class that it cannot import, so the opcodes are assembled by hand.
    items = (_value(key) + _tensor(str(i), array) for i, (key, array) in enumerate(state.items()))
    program = pickle.EMPTY_DICT + pickle.MARK + b"".join(items) + pickle.SETITEMS
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.PROTO + b"\x02" + program + pickle.STOP)
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/version", "3\n")
        for index, array in enumerate(state.values()):
            archive.writestr(f"archive/data/{index}", array.tobytes())


def _tensor(key: str, array: np.ndarray) -> bytes:
    kind = next(name for name, dtype in STORAGE_TYPES.items() if array.dtype == dtype)
    storage = _tuple(
        _value("storage"), _name("torch", kind), _value(key), _value("cpu"), _value(array.size)
    )
    strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
    no_hooks = _name("collections", "OrderedDict") + _tuple() + pickle.REDUCE
    layout = map(_value, (0, array.shape, strides, False))
    arguments = _tuple(storage + pickle.BINPERSID, *layout, no_hooks)
    return _name("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _value(value: Any) -> bytes:
    """A plain value's pickle, without the opening PROTO and the closing STOP."""
    return pickle.dumps(value, protocol=2)[2:-1]


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
