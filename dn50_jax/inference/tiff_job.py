"""Denoises a TIFF one plane at a time, whatever its axes and channels."""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from tifffile import EXTRASAMPLE

from dn50_jax.images.formats import TIFF, blaming
from dn50_jax.images.rewriting import remarks_on, rewriting
from dn50_jax.images.stacks import Plane, find_planes, open_tiff
from dn50_jax.inference.denoiser import Noisy
from dn50_jax.inference.destinations import Transfer
from dn50_jax.inference.file_jobs import Job, NextResult, PictureJob
from dn50_jax.inference.preparation import find_real_share, surveyed
from dn50_jax.pixels import split_alpha
from dn50_jax.value_range import ValueRange, find_range


def open_tiff_job(transfer: Transfer) -> Job:
    with blaming(transfer.source), open_tiff(transfer.source) as tiff:
        planes = find_planes(tiff)
    if any(plane.has_palette for plane in planes):
        return PictureJob(transfer, TIFF)
    # Pages of one bit per sample have no tones to smooth, and are left as they are.
    return TiffJob(transfer, [plane for plane in planes if plane.layout.bitspersample > 1])


class TiffJob(Job):
    def __init__(self, transfer: Transfer, planes: Sequence[Plane]) -> None:
        super().__init__(transfer, sum(len(plane.channels) for plane in planes))
        self._planes, self.remarks = planes, remarks_on(planes)

    def pictures(self) -> Iterator[Noisy]:
        if not self._planes:
            return
        handle = self._planes[0].layout.parent.filehandle
        with blaming(self.source), handle:
            handle.open()
            shared = self._survey()
            for plane in self._planes:
                stored = plane.read()
                for channel in plane.channels:
                    value_range, real_share = shared.get((plane.key, channel.start), (None, None))
                    pixels = _filled(plane, stored[..., channel])
                    yield Noisy(pixels, None, value_range, tag=stored, real_share=real_share)

    def _survey(self) -> dict[Hashable, tuple[ValueRange, float | None]]:
        """Finds one range and one kind of noise for each channel, so that planes do not flicker."""
        stacks = collections.defaultdict(list)
        for plane in self._planes:
            stacks[plane.key].append(plane)
        shared: dict[Hashable, tuple[ValueRange, float | None]] = {}
        for key, planes in stacks.items():
            for channel in planes[0].channels if planes[1:] else ():
                value_range = find_range(self._colors(planes, channel))
                real_share = find_real_share(self._colors(surveyed(planes), channel), value_range)
                shared[key, channel.start] = value_range, real_share
        return shared

    def _colors(self, planes: Sequence[Plane], channel: slice) -> Iterator[np.ndarray]:
        for plane in itertools.takewhile(lambda _: not self.is_abandoned, planes):
            yield split_alpha(_filled(plane, plane.read()[..., channel]))[0]

    def save(self, next_result: NextResult) -> None:
        with rewriting(self.source, self.target, self._planes) as result_file:
            for plane in self._planes:
                pairs = [next_result() for _ in plane.channels]
                stored = pairs[0][0].tag
                pixels = stored.copy()
                for channel, (_, result) in zip(plane.channels, pairs, strict=True):
                    pixels[..., channel] = result.pixels
                _keep_meaning(plane, pixels, stored)
                with blaming(self.target, "could not be written"):
                    is_changed = any(result.removed for _, result in pairs)
                    result_file.write(plane, pixels, is_changed=is_changed)
        self.is_copied = not result_file.is_changed


def _filled(plane: Plane, pixels: np.ndarray) -> np.ndarray:
    """Fills NaN and no-data samples from the nearest valid one, so the network sees no edge."""
    missing = _unmeasured(plane, pixels)
    if missing is None or not missing.any():
        return pixels
    if missing.all():
        return np.zeros_like(pixels)
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return pixels[tuple(nearest)]


def _unmeasured(plane: Plane, pixels: np.ndarray) -> np.ndarray | None:
    if pixels.dtype.kind == "f":
        marker = np.nan if plane.no_data is None else plane.no_data
        return ~np.isfinite(pixels) | (pixels == pixels.dtype.type(marker))
    return None if plane.no_data is None else pixels == plane.no_data


def _keep_meaning(plane: Plane, pixels: np.ndarray, stored: np.ndarray) -> None:
    """Undoes, in place, new values that the file cannot hold or would read as something else."""
    layout = plane.layout
    if layout.bitspersample < 8 * pixels.itemsize:
        np.minimum(pixels, 2**layout.bitspersample - 1, out=pixels)
    if tuple(layout.extrasamples[:1]) == (EXTRASAMPLE.ASSOCALPHA,):
        # A premultiplied colour must not exceed its alpha, unless it already did.
        colors, alpha = split_alpha(pixels[..., plane.channels[0]])
        np.minimum(colors, np.maximum(alpha, stored[..., : colors.shape[-1]]), out=colors)
    for version in (stored, pixels):
        if (missing := _unmeasured(plane, version)) is not None:
            np.copyto(pixels, stored, where=missing)
