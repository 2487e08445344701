"""The two ways of making a noisy picture and scoring its result."""

import dataclasses
import io
from pathlib import Path

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.images import read_picture, write_picture
from dn50_jax.noise import add_noise
from dn50_jax.pixels import as_pixels, split_alpha, to_8_bits


@dataclasses.dataclass(frozen=True)
class Protocol:
    name: str
    # Pictures are cropped, at the bottom and right, to multiples of this.
    multiple: int
    clipped: bool
    # Pixels at each edge that the scores leave out.
    border: int

    @property
    def suffix(self) -> str:
        """Of a saved noisy picture. JPEG would change the noise, and only floats keep it whole."""
        return ".png" if self.clipped else ".npy"

    def __str__(self) -> str:
        crop = f"cropped to multiples of {self.multiple}" if self.multiple > 1 else "whole images"
        return f"{self.name} protocol ({crop}, border of {self.border} left out)"

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        height, width = (side - side % self.multiple for side in pixels.shape[:2])
        return pixels[:height, :width]

    def read(self, path: Path) -> np.ndarray:
        """A picture as it is scored: cropped 8-bit grey or RGB, or floats from a .npy file."""
        if path.suffix != ".npy":
            return split_alpha(self.crop(to_8_bits(read_picture(path).pixels)))[0]
        try:
            return split_alpha(self.crop(np.atleast_3d(as_pixels(np.load(path)))))[0]
        except (ValueError, EOFError):
            raise UserError(f"{path} is not a NumPy array of pixels; write it again") from None

    def corrupt(self, clean: np.ndarray, path: Path, sigma: float, seed: int) -> np.ndarray:
        return add_noise(clean, sigma, seed=seed, name=path.stem, clipped=self.clipped)

    def save_noisy(self, source: Path, target: Path, sigma: float, seed: int) -> None:
        """Writes the very picture that an evaluation with this σ and seed would denoise."""
        picture = read_picture(source)
        color, alpha = split_alpha(self.crop(to_8_bits(picture.pixels)))
        if not color.size:
            raise UserError(f"{source} is under {self.multiple} pixels a side, so nothing is left")
        noisy = self.corrupt(color, source, sigma, seed)
        if self.clipped:
            write_picture(target, picture.with_pixels(np.concatenate([noisy, alpha], -1)))
        else:
            np.save(buffer := io.BytesIO(), noisy)
            write_atomically(target, buffer.getvalue())


PROTOCOLS = {
    "ntire": Protocol("ntire", multiple=8, clipped=True, border=4),
    "academic": Protocol("academic", multiple=1, clipped=False, border=0),
}
