"""Takes one picture from noisy to denoised. A failure affects no other picture."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.inference.batching import Tile
from dn50_jax.inference.blending import Blend, Place
from dn50_jax.inference.budget import explaining_exhaustion
from dn50_jax.inference.finishing import Strength, finish
from dn50_jax.inference.members import LoadedMember, Members
from dn50_jax.inference.preparation import Kind, Noisy, prepare
from dn50_jax.pixels import to_unit


class Result(NamedTuple):
    pixels: np.ndarray
    # The picture's σ: the one given, or else its estimate.
    sigma: float
    warnings: list[str]
    # The RMS of the change, on the same scale as σ. It is 0 only if no sample changed.
    removed: float
    kind: Kind
    # What 1 on that scale is in the pixels' own unit: 1 for 8 bits, and 257 for 16.
    unit: float
    # The networks that took part.
    members: tuple[LoadedMember, ...] = ()


class Job:
    def __init__(self, noisy: Noisy, members: Members, strength: Strength) -> None:
        self.outcome: Result | UserError | None = None
        self._strength, self._added = strength, 0
        with self._failing_alone():
            members.check_given_sigma(noisy.sigma)
            self._picture = picture = prepare(noisy, members.abilities)
            self._shares = {} if strength == Strength(0, 0) else members.shares(picture)
            if self._shares:
                self._blend = Blend(picture, self._shares, by_edges=members.fuses_by_edges)
            else:
                self.outcome = self._result(picture.original.copy(), 0.0)

    def tiles(self) -> Iterator[tuple[Place, Tile]]:
        """Yields the tiles to denoise, and stops early if the picture has failed."""
        for placed in () if self.outcome else self._blend.tiles:
            yield placed
            if self.outcome:
                return

    def add(self, place: Place, output: np.ndarray | UserError) -> float:
        """Adds the next tile's result, and returns the fraction of the work that it was."""
        self._added += 1
        with self._failing_alone():
            if isinstance(output, UserError):
                raise output
            self._blend.add(place, output)
            if self._added == len(self._blend.tiles):
                denoised = self._blend.take()
                self.outcome = self._result(*finish(self._picture, denoised, self._strength))
        return 1 / len(self._blend.tiles)

    def corrects_clipping(self) -> bool:
        """Whether a network needs the clipping correction, and the picture has clipped samples."""
        if self.outcome or not any(member.corrects_clipping for member in self._shares):
            return False
        stretched = self._picture.stretched
        darkest, brightest = to_unit(np.array([stretched.min(), stretched.max()]))
        return bool(darkest == 0 or brightest == 1)

    def _result(self, pixels: np.ndarray, removed: float) -> Result:
        picture = self._picture
        warnings = sorted({text for member in self._shares for text in member.warnings(picture)})
        sigma = picture.given_sigma or picture.noise.sigma / picture.sigma_scale
        was_clean = picture.noise.is_diagnosed and self._shares and not removed
        kind, unit = picture.noise.kind, picture.value_range.span * picture.sigma_scale / 255
        kind = "none" if was_clean else kind
        return Result(pixels, sigma, warnings, removed, kind, unit, tuple(self._shares))

    @contextlib.contextmanager
    def _failing_alone(self) -> Iterator[None]:
        cure = "out of memory for a picture of this size; free some, or denoise it in parts"
        try:
            with explaining_exhaustion(cure):
                yield
        except UserError as error:
            self.outcome = error
