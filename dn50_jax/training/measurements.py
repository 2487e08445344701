"""What was measured of a recipe before step 0. It is kept, so that resumed runs do the same."""

import dataclasses
import json
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from dn50_jax.errors import UserError
from dn50_jax.files import exists, write_atomically
from dn50_jax.plain_data import as_plain, from_plain, record
from dn50_jax.training.step import MemorySettings

MEASUREMENTS_NAME, MEASUREMENTS_VERSION = "measurements.json", 1


@record
class Fit:
    """How a phase's step saves memory on a kind of device, and the bytes that it then needs."""

    device: str
    remat: bool
    accumulation: PositiveInt
    peak: NonNegativeInt
    # Otherwise the peak is an estimate.
    is_compiled: bool

    @property
    def settings(self) -> MemorySettings:
        return MemorySettings(self.remat, self.accumulation)


@record
class Measurements:
    format_version: int = MEASUREMENTS_VERSION
    # The FLOP of training on one patch, by "RUN PATCH".
    arithmetic: dict[str, NonNegativeInt] = dataclasses.field(default_factory=dict)
    # By "RUN PATCHES_PER_DEVICExPATCH". " over DEVICES" follows if the state is sharded, and
    # " fused HASH" if the step has fused kernels.
    memory: dict[str, Fit] = dataclasses.field(default_factory=dict)
    # The fused kernels that were proved, by "RUN SETUP": a hash of the GPUs' kind and the software.
    kernels: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)


def read_measurements(workdir: Path) -> Measurements:
    path = workdir / MEASUREMENTS_NAME
    if not exists(path):
        return Measurements()
    try:
        stored = dict(json.loads(path.read_bytes()))
    except TypeError, ValueError:
        raise UserError(f"{path} is damaged; delete it, and it is measured again") from None
    if stored.get("format_version") != MEASUREMENTS_VERSION:
        raise UserError(f"{path} has a newer format; upgrade dn50_jax")
    return from_plain(Measurements, stored, str(path))


def write_measurements(workdir: Path, measurements: Measurements) -> None:
    text = json.dumps(as_plain(measurements), indent=1)
    write_atomically(workdir / MEASUREMENTS_NAME, text.encode())
