"""Finding, reading and writing image files."""

from dn50_jax.images.finding import find_images, images_at
from dn50_jax.images.picture import SUPPORTED, Picture
from dn50_jax.images.reading import read_picture, read_rgb, read_size
from dn50_jax.images.writing import check_writable, encode, write_picture

__all__ = [
    "SUPPORTED", "Picture", "check_writable", "encode", "find_images", "images_at", "read_picture",
    "read_rgb", "read_size", "write_picture",
]  # fmt: skip
