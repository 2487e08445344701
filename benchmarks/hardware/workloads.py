"""What both sides of the timings run, and how results are compared. This needs NumPy alone."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.hardware.findings import require

PRECISION = "bfloat16"
MAX_FLOAT32_ERROR = 1e-4
# The error's RMS, as a share of the RMS of what the network changes in its input.
MAX_BFLOAT16_ERROR = 0.05


class Peer(NamedTuple):
    name: str
    # The arguments that give it the sizes of our `tiny` preset.
    tiny: dict


TIMED = {
    "restormer": Peer(
        "Restormer",
        {"dim": 8, "num_blocks": [1, 1, 1, 1], "num_refinement_blocks": 1, "heads": [1, 1, 2, 4]},
    ),
    "nafnet": Peer(
        "NAFNet", {"width": 16, "enc_blk_nums": [1], "middle_blk_num": 1, "dec_blk_nums": [1]}
    ),
    "swinir": Peer("SwinIR", {"embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4}),
}
# Its whole training step is timed. That takes minutes to compile, so it has to be asked for.
STEPPED = {"hybrid": Peer("Hybrid", {part: TIMED[part].tiny for part in ("restormer", "nafnet")})}


def timed_names(settings):
    return settings.chosen(TIMED) + [name for name in STEPPED if name in (settings.networks or ())]


def timed_patches(settings):
    """A batch of the hybrid recipe's first phase."""
    count, side = (2, 32) if settings.is_rehearsal else (8, 256)
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def timed_images(settings):
    side = 32 if settings.is_rehearsal else 512
    return np.random.default_rng(0).random((2, side, side, 3), np.float32)


def our_result(settings, name):
    """Where our side leaves its output and its time, for PyTorch's side to compare with."""
    return Path(settings.scratch, f"{name}.npz")


def compare(actual, expected, given, precision, bfloat16_limit=MAX_BFLOAT16_ERROR):
    """Returns a description and the figures, or raises if the error is too large."""
    errors = np.asarray(actual, np.float64) - expected
    if precision == "float32":
        error, limit = np.abs(errors).max(), MAX_FLOAT32_ERROR
        detail = f"largest error {error:.1e}"
    else:
        error, limit = np.linalg.norm(errors) / np.linalg.norm(expected - given), bfloat16_limit
        detail = f"relative error {error:.1e}"
    require(error <= limit, f"{detail}, where {limit:.0e} is allowed")
    return detail, {"error": float(error)}
