"""The one table of other people's checkpoints."""

import dataclasses
import hashlib
from pathlib import Path

from dn50_jax.plan import TrainedFor

_KAIR = "https://github.com/cszn/KAIR/releases/download/v1.0"
_UNCLIPPED_50 = TrainedFor(clipped=False)


@dataclasses.dataclass(frozen=True)
class Published:
    architecture: str
    trained_for: TrainedFor
    licence: str
    url: str
    size: int | None = None
    sha256: str | None = None


PUBLISHED = {
    "ffdnet": Published(
        "ffdnet",
        TrainedFor((0, 75), clipped=False),
        "MIT (Kai Zhang)",
        f"{_KAIR}/ffdnet_color.pth",
        3_411_551,
        "286f04f7e3a20254c067ba95efb5d3339f4fc8a09a365a93cd469184d4cdb279",
    ),
    "ffdnet-clip": Published(
        "ffdnet",
        TrainedFor((0, 75), clipped=True),
        "MIT (Kai Zhang)",
        f"{_KAIR}/ffdnet_color_clip.pth",
        3_411_551,
        "99a5081e32afdaa25df3ded11aa16447556692e550906caed320db31324af5ce",
    ),
    "scunet-50": Published(
        "scunet",
        _UNCLIPPED_50,
        "Apache-2.0 (Kai Zhang et al.)",
        f"{_KAIR}/scunet_color_50.pth",
        71_982_757,
        "11f6839726c10dad327a75ce578be661a3e208f01fd7ab6d3eb763a5464bfdfe",
    ),
    "restormer-50": Published(
        "restormer",
        dataclasses.replace(_UNCLIPPED_50, patch=384),
        "academic, non-commercial (Zamir et al.)",
        "https://github.com/swz30/Restormer/releases/download/v1.0/"
        "gaussian_color_denoising_sigma50.pth",
    ),
    "swinir-50": Published(
        "swinir",
        _UNCLIPPED_50,
        "Apache-2.0 (Jingyun Liang et al.)",
        "https://github.com/JingyunLiang/SwinIR/releases/download/v0.0/"
        "005_colorDN_DFWB_s128w8_SwinIR-M_noise50.pth",
    ),
}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identify(path: Path) -> Published | None:
    """The entry whose hash this file has."""
    size = path.stat().st_size
    candidates = [entry for entry in PUBLISHED.values() if entry.size == size]
    digest = sha256_of(path) if candidates else None
    return next((entry for entry in candidates if entry.sha256 == digest), None)
