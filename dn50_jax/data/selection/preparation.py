"""Resizes, crops and scales a picture as an encoder's preprocessor_config.json says."""

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveInt

# A number in older files; in newer ones a height and a width, or a shortest edge.
type Size = PositiveInt | dict[str, PositiveInt]


class Preparation(BaseModel):
    size: Size = 224
    crop_size: Size | None = None
    do_center_crop: bool | None = None
    resample: Image.Resampling = Image.Resampling.BILINEAR
    image_mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    image_std: tuple[float, float, float] = (0.5, 0.5, 0.5)

    @property
    def side(self) -> int:
        """The side of the square that the network sees."""
        return _side(self.crop_size if self.do_center_crop and self.crop_size else self.size)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        picture, size = Image.fromarray(rgb), _side(self.size)
        width, height = (size * length // min(picture.size) for length in picture.size)
        # Encoders that crop keep the picture's proportions; the others squeeze it.
        shape = (width, height) if self.do_center_crop else (size, size)
        left, top = ((length - self.side) // 2 for length in shape)
        square = picture.resize(shape, self.resample).crop(
            (left, top, left + self.side, top + self.side)
        )
        return ((np.asarray(square) / 255 - self.image_mean) / self.image_std).astype(np.float32)


def _side(size: Size) -> int:
    return min(size.values()) if isinstance(size, dict) else size
