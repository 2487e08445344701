"""The steps between runs that narrow a run's data: selection, and the mining of hard patches."""

import bisect
import collections
import itertools
import json
from collections.abc import Iterator, Sequence

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.data.derived import Cells
from dn50_jax.data.sources import Pool, by_lot
from dn50_jax.data.stored import StoredImage
from dn50_jax.files import exists, write_atomically
from dn50_jax.recipe import Run, Source
from dn50_jax.training.job import Job
from dn50_jax.training.mining import hardest_cells
from dn50_jax.training.workdir import CHOICE_NAME


def curated_pools(job: Job, run: Run) -> list[Pool]:
    """A run's pools of images, after selection and hard mining.

    The choice is made once and stored, so that a resumed run has the same data.
    """
    data = run.data
    if not (data.hardest or any(source.selection for source in data.sources)):
        return job.catalog.pools(data)
    path = job.folder(run.name) / CHOICE_NAME
    choice = hosts.ask_leader(lambda: exists(path) and json.loads(path.read_bytes()))
    if not choice:
        choice = [_choose(job, run, source) for source in data.sources]
        hosts.on_leader(lambda: write_atomically(path, json.dumps(choice).encode()))
    side, unit, chosen = run.largest_patch, "patches" if data.hardest else "images", []
    for source, kept in zip(data.sources, choice, strict=True):
        corners = {
            i: kept[key] for i, key in _keys(job.catalog.images(source)).items() if key in kept
        }
        images = list(corners)
        if data.hardest:
            mined = (Cells(i.name, side, side, i, tuple(map(tuple, corners[i]))) for i in images)
            # An image is listed once for each of its cells, so that all cells are equally likely.
            images = [image for image in mined for _ in image.corners]
        log.info("run %s: %s keeps %d %s", run.name, source.name, len(images), unit)
        chosen.append(images)
    return job.catalog.pools(data, chosen)


def _choose(job: Job, run: Run, source: Source) -> dict[str, list[tuple[int, int]]]:
    """The images to keep, each with the corners of its hard cells if the run mines them."""
    images = job.catalog.images(source)
    keys = _keys(images)
    if source.selection:
        from dn50_jax.data.selection import select

        images = select(images, source.selection, job.stop_if_asked).kept
    if not (share := run.data.hardest):
        return {keys[image]: [] for image in images}

    side = run.largest_patch
    images = by_lot([image for image in images if image.fits(side)])
    # Only enough images are searched to give one hard cell for each patch that the run uses.
    counts = itertools.accumulate((i.height // side) * (i.width // side) for i in images)
    wanted = sum(phase.steps * phase.batch for phase in run.phases) / share
    images = images[: bisect.bisect(list(counts), wanted) + 1]
    network = job.starting_network(run).set_mode(precision=run.precision)
    corners: dict[str, list[tuple[int, int]]] = {}
    for cell in hardest_cells(
        network, images, side, run.noise, share, job.reader, job.stop_if_asked
    ):
        corners.setdefault(keys[images[cell.image]], []).append((cell.top, cell.left))
    return corners


def _keys(images: Sequence[StoredImage]) -> dict[StoredImage, str]:
    """A key for each image that survives moving its folder. Equal names are numbered."""
    seen: collections.defaultdict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    names = (f"{i.name.partition('/')[2]} {i.width}x{i.height}" for i in images)
    return {image: f"{name} {next(seen[name])}" for image, name in zip(images, names, strict=True)}
