"""The picture formats: their suffixes, what each can hold, and advice on unsupported ones."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from dn50_jax.errors import UserError

# Above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 250_000_000


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    # The largest bit depth of an unsigned sample. Only TIFF also holds signed and float samples.
    bits: int
    has_alpha: bool = True
    is_lossy: bool = False
    longest_side: int = 2**31 - 1

    @property
    def codec(self) -> ModuleType:
        """Its module, with `size`, `decode`, `read_metadata`, `cannot_hold` and `encode`.

        It is imported on first use, so that a command pays only for the formats that it meets.
        """
        return importlib.import_module(f"dn50_jax.images.codecs.{self.name.lower()}")


PNG = Format("PNG", (".png",), 16)
JPEG = Format(
    "JPEG",
    (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    8,
    has_alpha=False,
    is_lossy=True,
    longest_side=65_500,
)
TIFF = Format("TIFF", (".tif", ".tiff", ".btf", ".tf2", ".tf8"), 64)
WEBP = Format("WebP", (".webp",), 8, longest_side=16_383)
BMP = Format("BMP", (".bmp",), 8)
HEIC = Format("HEIC", (".heic", ".heif", ".hif"), 12, is_lossy=True, longest_side=32_768)
AVIF = Format("AVIF", (".avif",), 12, is_lossy=True, longest_side=32_768)
FORMATS = (PNG, JPEG, TIFF, WEBP, BMP, HEIC, AVIF)
FORMAT_NAMES = "PNG, JPEG, TIFF, WebP, BMP, HEIC or AVIF"
SUPPORTED = {suffix: format for format in FORMATS for suffix in format.suffixes}

RAW_ADVICE = "camera RAW is not supported; develop it to a 16-bit TIFF, in darktable for example"
# These are reported as unsupported, since skipping them silently would look like success.
_ADVICE = {
    RAW_ADVICE: "3fr arw cr2 cr3 crw dcr dng erf fff gpr iiq kdc mef mos mrw nef nrw orf ori pef "
    "raf raw rw2 rwl sr2 srf srw x3f",
    "this instrument's format is not supported; export it as OME-TIFF, in Fiji for example": "bif "
    "czi dcm dicom dm3 dm4 dv fit fits fts ims lif lsm mrc mrxs nd2 ndpi nii nii.gz nrrd oib oif "
    "oir qptiff scn stk svs vsi zvi",
    "this format is not supported; save it as PNG or TIFF": "apng avifs dds dpx exr gif hdr heics "
    "j2k jp2 jpf jpx jxl jxr pam pbm pcx pfm pgm pnm ppm psb psd qoi tga xcf",
}
UNSUPPORTED = {f".{name}": advice for advice, names in _ADVICE.items() for name in names.split()}


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UserError(f"it is {width}×{height}, past the limit of {limit}; cut it into parts")


def check_one_frame(count: int) -> None:
    if count > 1:
        raise UserError(f"it is animated or has {count} pages; save them as a TIFF stack")


@contextlib.contextmanager
def blaming(
    path: Path | str, failure: str = "is damaged, or not a readable image"
) -> Iterator[None]:
    """Turns whatever a library raises into one line that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except UserError as error:
        raise UserError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    # A damaged file can make a decoder raise an exception of any type.
    except Exception as error:
        raise UserError(f"{path} {failure} ({cause_of(error)})") from None


def cause_of(error: Exception) -> str:
    """The most specific line of a library's message."""
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    return lines[-1].strip() if lines else type(error).__name__
