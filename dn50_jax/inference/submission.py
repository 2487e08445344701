"""The challenge's submission: a flat zip of PNGs, and a readme with the measured runtime."""

import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path

import jax

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.files import nearest_existing, replacing
from dn50_jax.images import read_planes
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.destinations import Transfer
from dn50_jax.inference.folders import denoise_files

README = """\
runtime per image [s] : {seconds:.3g}
CPU[1] / GPU[0] : {is_cpu:d}
Extra Data [1] / No Extra Data [0] : {extra_data:d}
Other description : The runtime is the mean over {count} images, from file to file, after one \
image of warm-up, on {devices} x {device}.
"""


def write_submission(
    denoiser: Denoiser, entries: Sequence[Transfer], path: Path, *, extra_data: bool
) -> None:
    """Denoises the entries into a zip, under their targets' names.

    If any fails, nothing is written.
    """
    # A warm-up, so that the runtime does not include compilation.
    (first,) = read_planes(entries[0].source, [0])
    denoiser.run(first)
    # The system's temporary folder may be too small.
    with tempfile.TemporaryDirectory(prefix=".", dir=nearest_existing(path.parent)) as folder:
        transfers = [Transfer(source, folder / name) for source, name in entries]
        started = time.perf_counter()
        done = len(list(denoise_files(denoiser, transfers)))
        seconds = (time.perf_counter() - started) / len(entries)
        if failures := len(entries) - done:
            raise UserError(
                f"{failures} of {len(entries)} pictures failed, so {path} is not written"
            )
        readme = README.format(
            seconds=seconds,
            is_cpu=jax.default_backend() == "cpu",
            extra_data=extra_data,
            count=done,
            devices=jax.local_device_count(),
            device=jax.local_devices()[0].device_kind,
        )
        with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            for _, result in transfers:
                archive.write(result, result.name)
            archive.writestr("readme.txt", readme)
    log.info("readme.txt: %s", "; ".join(readme.splitlines()[:3]))
