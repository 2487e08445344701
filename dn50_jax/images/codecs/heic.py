"""HEIC, and what its container shares with AVIF's."""

import dataclasses
import io
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.images import xmp
from dn50_jax.images.formats import HEIC, Format, check_one_frame
from dn50_jax.images.picture import Metadata, Picture, present, rescaled
from dn50_jax.pixels import split_alpha

QUALITY, LOSSLESS = 80, -1
# The H.273 codes of the primaries and transfer curves that viewers show as sRGB. 2 is "not stated".
SRGB_PRIMARIES, SRGB_CURVES = (1, 2), (1, 2, 6, 13)
# The decoder's fields that are passed back to the encoder, besides EXIF, XMP and the profile.
CARRIED = (
    "ambient_viewing_environment", "chroma", "content_light_level", "icc_profile_type",
    "mastering_display_colour_volume", "metadata", "nclx_profile",
    "nominal_diffuse_white_luminance", "pixel_aspect_ratio", "thumbnails", "tiling",
)  # fmt: skip
CLIP_BOX = b"mpvd"


@dataclasses.dataclass(frozen=True)
class Template:
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_premultiplied: bool = False
    clip: bytes = b""


def library() -> ModuleType:
    try:
        import pillow_heif
    except ImportError:
        raise UserError("HEIC and AVIF need an extra: pip install 'dn50_jax[heif]'") from None
    return pillow_heif


def open_container(file: BinaryIO) -> Any:
    return library().open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def size(file: BinaryIO) -> tuple[int, int]:
    container = open_container(file)
    check_one_frame(len(container))
    return container.size[::-1]


def decode(file: BinaryIO) -> np.ndarray:
    """Decodes the picture, which the decoder rotates upright."""
    container = open_container(file)
    return filling_its_type(np.array(container), container.info["bit_depth"])


def filling_its_type(samples: np.ndarray, bits: int) -> np.ndarray:
    return rescaled(samples, bits, 8 * samples.itemsize)


def as_stored(picture: Picture) -> tuple[np.ndarray, int]:
    """The samples rescaled to the file's bit depth, and that depth."""
    full = 8 * picture.pixels.itemsize
    bits = min(picture.metadata.bits or full, full)
    return np.ascontiguousarray(rescaled(picture.pixels, full, bits)), bits


def is_translucent(picture: Picture) -> bool:
    """Whether any pixel is not opaque.

    Such a picture is saved losslessly, since the encoders have one quality for colour and alpha,
    and alpha must not change.
    """
    _, alpha = split_alpha(picture.pixels)
    return bool((alpha < np.iinfo(alpha.dtype).max).any())


def read_metadata(file: BinaryIO) -> Metadata:
    return describe(HEIC, file)


def describe(format: Format, file: BinaryIO) -> Metadata:
    """The file's metadata, with its orientation reset, because the pixels are decoded upright."""
    container = open_container(file)
    library().set_orientation(info := container.info)
    file.seek(0)
    clip, announced = _clip(content := file.read()), xmp.attachments(info.get("xmp") or b"")
    layers = [kind.lower() for kind in info.get("aux", {})]
    # A standard gain map adds the brand `tmap` to the file's first box.
    has_gain_map = b"tmap" in content[: int.from_bytes(content[:4])]
    lost = {
        xmp.GAIN_MAP: has_gain_map or any("gainmap" in kind for kind in layers),
        xmp.MOTION_CLIP: announced[xmp.MOTION_CLIP] and not clip,
        "depth map": info["depth_images"],
        "auxiliary layers": any("gainmap" not in kind for kind in layers),
    }
    code = info.get("nclx_profile", {})
    primaries, curve = code.get("color_primaries", 1), code.get("transfer_characteristics", 1)
    is_srgb = primaries in SRGB_PRIMARIES and curve in SRGB_CURVES
    metadata = Metadata.from_info(
        format,
        info,
        color_code=None if is_srgb or info.get("icc_profile") else (primaries, curve),
        bits=info["bit_depth"] if info["bit_depth"] > 8 else None,
        template=Template(
            {name: info[name] for name in CARRIED if name in info},
            container.premultiplied_alpha,
            clip,
        ),
        extras=present({xmp.MOTION_CLIP: clip}),
        lost=present(lost),
    )
    if clip:
        return metadata
    return dataclasses.replace(metadata, xmp=xmp.without_attachments(metadata.xmp))


def _clip(content: bytes) -> bytes:
    """A motion photo's clip: the file's last box, which starts with its length and its name."""
    start = content.rfind(CLIP_BOX) - 4
    # A length of 1 means that the real length follows the name.
    lengths = content[start : start + 4], content[start + 8 : start + 16]
    is_last_box = start > 0 and len(content) - start in map(int.from_bytes, lengths)
    return content[start:] if is_last_box else b""


def cannot_hold(picture: Picture) -> tuple[str, ...]:
    library()
    return present({"resolution": picture.metadata.dpi and not picture.metadata.exif})


def encode(picture: Picture) -> bytes:
    metadata, template = picture.metadata, picture.metadata.template or Template()
    samples, bits = as_stored(picture)
    height, width, channels = samples.shape
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1] + (f";{bits}" if bits > 8 else "")
    mode = mode.replace("A", "a") if template.is_premultiplied else mode
    quality = LOSSLESS if is_translucent(picture) else QUALITY
    options = template.options | metadata.pillow_options() | {"quality": quality, "bit_depth": bits}
    if metadata.color_code and not metadata.template:
        options["color_primaries"], options["transfer_characteristics"] = metadata.color_code
    # The next slower preset takes three times as long, for a file that is a twelfth smaller.
    options["enc_params"] = {"preset": "ultrafast"}
    library().encode(mode, (width, height), samples.tobytes(), file := io.BytesIO(), **options)
    return file.getvalue() + template.clip
