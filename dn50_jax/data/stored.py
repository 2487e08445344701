"""A training image, wherever it is kept."""

import contextlib
import dataclasses
import math
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import DTypeLike

from dn50_jax.errors import UserError
from dn50_jax.files import is_remote, on_disk
from dn50_jax.images import list_planes, read_planes
from dn50_jax.pixels import from_unit, to_unit
from dn50_jax.value_range import ValueRange, find_range

# The value range of a stack's channel is found from up to this many evenly spaced planes.
PLANES_FOR_RANGE = 64


class Pixels(Protocol):
    """What a patch is cut from: an array, or something that reads only the part asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, region: tuple[slice, slice], /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, slots=True)
class StoredImage:
    # Its path from the folder that the user named, that folder included. It survives a move.
    name: str = dataclasses.field(compare=False)
    height: int
    width: int

    # Whether a crop can be read without decoding the whole image.
    is_tiled: ClassVar[bool] = False

    def fits(self, patch: int) -> bool:
        return min(self.height, self.width) >= patch

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def file_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def in_bucket(self) -> bool:
        return is_remote(self.reference()[0].removeprefix("tfds:"))

    def read(self) -> np.ndarray:
        """The whole image, as 8-bit RGB. A broken image raises a UserError."""
        raise NotImplementedError

    def read_reduced(self) -> tuple[np.ndarray, bool]:
        """What `read` returns, and whether the image had more than 8 bits."""
        return self.read(), False

    def read_samples(self) -> np.ndarray:
        """The grey or RGB samples, in the type and unit in which they are stored."""
        return self.read()

    def own_range(self, samples: np.ndarray) -> ValueRange:
        """The value range that the denoiser would use, given what `read_samples` returned."""
        return find_range([samples])

    def sites(self) -> list[Pixels]:
        """The areas that patches may be cut from: usually just the whole image."""
        return [self.read()]

    def reference(self) -> tuple[str, ...]:
        """How a list of images names it: by its file, or by its collection and its name there."""
        raise NotImplementedError

    def stamp(self) -> str:
        """A cache key that changes whenever the image's content may have."""
        return f"{self.reference()} {self.height} {self.width}"


@dataclasses.dataclass(frozen=True, slots=True)
class ImageFile(StoredImage):
    path: Path

    def read(self) -> np.ndarray:
        return self.read_reduced()[0]

    def read_reduced(self) -> tuple[np.ndarray, bool]:
        samples = self.read_samples()
        if samples.dtype == np.uint8:
            return _as_rgb(samples), False
        return stretched_rgb(samples, self.own_range(samples), np.uint8), True

    def read_samples(self) -> np.ndarray:
        # Copying an object from a bucket takes one request, and reading it in place takes many.
        with _reporting_loss(self.path), on_disk(self.path) as path:
            (samples,) = read_planes(path, [0])
        return samples

    def reference(self) -> tuple[str, ...]:
        return (os.fspath(self.path),)

    def stamp(self) -> str:
        status = self.path.stat()
        version = status if is_remote(self.path) else (status.st_size, status.st_mtime_ns)
        return f"{self.path} {version}"


class Stack:
    """What the planes of one file share: a value range for each channel."""

    def __init__(self, path: Path, channels: Sequence[int]) -> None:
        """`channels` holds the channel number of each plane."""
        self.channels, self._path = tuple(channels), path
        self._ranges: dict[int, ValueRange] = {}
        self._lock = threading.Lock()

    def range_of(self, plane: int) -> ValueRange:
        channel = self.channels[plane]
        with self._lock:
            if channel not in self._ranges:
                own = [number for number, other in enumerate(self.channels) if other == channel]
                sample = own[:: math.ceil(len(own) / PLANES_FOR_RANGE)]
                self._ranges[channel] = find_range(read_planes(self._path, sample))
            return self._ranges[channel]


@dataclasses.dataclass(frozen=True, slots=True)
class StackPlane(ImageFile):
    """A page or a separate channel of a scientific image, which is trained on by itself."""

    number: int
    stack: Stack = dataclasses.field(compare=False)

    def read_samples(self) -> np.ndarray:
        with _reporting_loss(self.path):
            (samples,) = read_planes(self.path, [self.number])
        return samples

    def own_range(self, samples: np.ndarray) -> ValueRange:
        return self.stack.range_of(self.number)

    def reference(self) -> tuple[str, ...]:
        return os.fspath(self.path), f"plane {self.number}"

    def stamp(self) -> str:
        return f"{ImageFile.stamp(self)} {self.number}"


def images_in_file(name: str, path: Path) -> list[StoredImage]:
    """The file's images, one for each plane. Only its header is read."""
    planes = list_planes(path)
    if len(planes) == 1:
        return [ImageFile(name, planes[0].height, planes[0].width, path)]
    folder, slash, file = name.rpartition("/")
    stack = Stack(path, [plane.channel for plane in planes])
    return [
        StackPlane(f"{folder}{slash}plane {n} of {file}", plane.height, plane.width, path, n, stack)
        for n, plane in enumerate(planes)
    ]


def stretched_rgb(samples: np.ndarray, value_range: ValueRange, dtype: DTypeLike) -> np.ndarray:
    """Converts to RGB in an unsigned type, stretching the range to fill it. NaN becomes black."""
    pixels = value_range.stretch(samples)
    if pixels.dtype != dtype:
        pixels = from_unit(np.nan_to_num(to_unit(pixels), copy=False), np.dtype(dtype))
    return _as_rgb(pixels)


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[-1] == 3 else pixels.repeat(3, -1)


@contextlib.contextmanager
def _reporting_loss(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{path} is no longer there") from None
