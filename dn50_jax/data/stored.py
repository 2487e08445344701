"""A training image, wherever it is kept."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.files import is_remote, on_disk
from dn50_jax.images import read_rgb


class Pixels(Protocol):
    """What a patch is cut from: an array, or something that reads only the part asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, region: tuple[slice, slice], /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, slots=True)
class StoredImage:
    # Its path from the folder that was named, that folder included. It survives a move.
    name: str = dataclasses.field(compare=False)
    height: int
    width: int

    # Whether a part costs no more to read than its share of the whole.
    is_tiled: ClassVar[bool] = False

    def fits(self, patch: int) -> bool:
        return min(self.height, self.width) >= patch

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2]

    def read(self) -> np.ndarray:
        """All of it, as 8-bit RGB. One that is broken raises a UserError."""
        raise NotImplementedError

    def read_deep(self) -> np.ndarray:
        """As `read`, but with 16 bits if it has them."""
        return self.read()

    def sites(self) -> list[Pixels]:
        """The parts that patches may be cut from."""
        return [self.read()]

    def reference(self) -> tuple[str, ...]:
        """How a list names it: by its file, or by its collection and its name there."""
        raise NotImplementedError

    def stamp(self) -> str:
        """Changes when its content may have."""
        return f"{self.reference()} {self.height} {self.width}"


@dataclasses.dataclass(frozen=True, slots=True)
class ImageFile(StoredImage):
    path: Path

    def read(self) -> np.ndarray:
        return self._decoded(read_rgb)

    def read_deep(self) -> np.ndarray:
        return self._decoded(functools.partial(read_rgb, keep_depth=True))

    def _decoded(self, decode: Callable[[Path], np.ndarray]) -> np.ndarray:
        try:
            with on_disk(self.path) as path:
                return decode(path)
        except FileNotFoundError:
            raise UserError(f"{self.path} is no longer there") from None

    def reference(self) -> tuple[str, ...]:
        return (os.fspath(self.path),)

    def stamp(self) -> str:
        status = self.path.stat()
        version = status if is_remote(self.path) else (status.st_size, status.st_mtime_ns)
        return f"{self.path} {version}"
