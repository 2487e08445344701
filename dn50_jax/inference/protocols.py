"""The two ways of making a noisy picture and scoring its result."""

import dataclasses
import io
from pathlib import Path

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.images import Picture, read_picture, write_picture
from dn50_jax.noise import add_noise
from dn50_jax.pixels import (
    LUMA_WEIGHTS,
    MAX_FLOAT_SAMPLE,
    as_pixels,
    is_float,
    split_alpha,
    to_unit,
)
from dn50_jax.value_range import ValueRange, find_range, full_range


@dataclasses.dataclass(frozen=True)
class Protocol:
    name: str
    # Pictures are cropped, at the bottom and right, to multiples of this.
    multiple: int
    clipped: bool
    # Pixels at each edge that the scores leave out.
    border: int
    # Whether clean pictures are turned grey.
    grey: bool = False

    @property
    def suffix(self) -> str:
        """The suffix of a saved noisy picture.

        JPEG would change the noise, and only floats avoid clipping.
        """
        return ".png" if self.clipped else ".npy"

    def __str__(self) -> str:
        crop = f"cropped to multiples of {self.multiple}" if self.multiple > 1 else "whole images"
        return f"{self.name} protocol ({crop}, border of {self.border} left out)"

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        height, width = (side - side % self.multiple for side in pixels.shape[:2])
        return pixels[:height, :width]

    def read(self, path: Path) -> np.ndarray:
        """Reads a picture's grey or RGB channels in their own type, and crops them.

        A .npy file has white at 1.
        """
        if path.suffix != ".npy":
            pixels = read_picture(path).pixels
        else:
            try:
                pixels = np.atleast_3d(as_pixels(np.load(path)))
            except ValueError, EOFError:
                raise UserError(f"{path} is not a NumPy array of pixels; write it again") from None
        color, _ = split_alpha(self.crop(pixels))
        if is_float(color.dtype) and not np.isfinite(color).all():
            raise UserError(f"{path} holds NaN or infinity, which cannot be scored")
        return color

    def read_clean(self, path: Path) -> np.ndarray:
        return self._as_clean(self.read(path), path)

    def corrupt(self, clean: np.ndarray, path: Path, sigma: float, seed: int) -> np.ndarray:
        try:
            return add_noise(clean, sigma, seed=seed, name=path.stem, clipped=self.clipped)
        except UserError:
            raise UserError(
                f"{path} has no white to measure σ by; noise can be added to uint8, uint16, "
                "or floats in [0, 1], and other pictures need --noisy"
            ) from None

    def save_noisy(self, source: Path, target: Path, sigma: float, seed: int) -> None:
        """Writes the very picture that an evaluation with this σ and seed would denoise."""
        picture = read_picture(source)
        color, alpha = split_alpha(self.crop(picture.pixels))
        noisy = self.corrupt(self._as_clean(color, source), source, sigma, seed)
        if not self.clipped:
            np.save(buffer := io.BytesIO(), noisy)
            write_atomically(target, buffer.getvalue())
        elif is_float(noisy.dtype):
            raise UserError(f"{source} holds floats, which PNG cannot; add --protocol academic")
        else:
            pixels = np.concatenate([noisy, alpha], -1)
            # A colour profile does not describe a grey picture.
            write_picture(target, Picture(pixels) if self.grey else picture.with_pixels(pixels))

    def _as_clean(self, color: np.ndarray, path: Path) -> np.ndarray:
        if not color.size:
            raise UserError(f"{path} is too small; it is under {self.multiple} pixels a side")
        if not self.grey or color.shape[-1] == 1:
            return color
        # MATLAB's rgb2gray and OpenCV, with which papers made their grey sets, use these weights.
        return _rounded(color @ LUMA_WEIGHTS, color.dtype)[..., None]


PROTOCOLS = {
    "ntire": Protocol("ntire", multiple=8, clipped=True, border=4),
    "academic": Protocol("academic", multiple=1, clipped=False, border=0),
}


def find_protocol(name: str, *, grey: bool) -> Protocol:
    return dataclasses.replace(PROTOCOLS[name], grey=grey)


def scoring_range(clean: np.ndarray) -> ValueRange:
    """The black and white for PSNR: 0 and 255 for 8 bits, and otherwise the range in use."""
    return full_range(clean.dtype) if clean.dtype == np.uint8 else find_range([clean])


def in_unit_of(samples: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Rescales samples to the clean picture's white, if both types have a fixed white."""
    if samples.dtype == clean.dtype or not (_has_white(samples) and _has_white(clean)):
        return samples
    return to_unit(samples) * np.float32(full_range(clean.dtype).white)


def in_type_of(samples: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Converts samples to the clean picture's unit and type, as saving them would."""
    return _rounded(in_unit_of(samples, clean), clean.dtype)


def _has_white(samples: np.ndarray) -> bool:
    if is_float(samples.dtype):
        return bool(np.abs(samples).max() < MAX_FLOAT_SAMPLE)
    return samples.dtype in (np.uint8, np.uint16)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype != dtype and not is_float(dtype):
        values = np.rint(values).clip(*full_range(dtype))
    return values.astype(dtype, copy=False)
