"""The Denoiser: pictures in, pictures out."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.inference.edge_fusion import fuse_by_edges
from dn50_jax.inference.runner import Runner
from dn50_jax.inference.tiling import Grid
from dn50_jax.layers.base import Precision
from dn50_jax.models import Network
from dn50_jax.models.ensemble import WeightedMean
from dn50_jax.noise import check_sigma
from dn50_jax.noise_level import estimate_sigma
from dn50_jax.pixels import as_pixels, from_unit, is_grey, split_alpha, to_unit
from dn50_jax.plain_data import from_plain
from dn50_jax.plan import Member, Tiling
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.weights.export import adjusted
from dn50_jax.weights.file_format import Trained, Weights
from dn50_jax.weights.loading import load_weights

# How far σ may be outside the weights' range, as a factor, before the user is told.
SIGMA_TOLERANCE = 1.25
BAND_ROWS = 256


class Result(NamedTuple):
    pixels: np.ndarray
    # The picture's σ: the one given, or else its estimate.
    sigma: float
    warnings: list[str]


class Denoiser:
    """Made by `load`. Call it on a picture, or use `model` in JAX code of your own."""

    def __init__(
        self,
        weights: Weights,
        *,
        sigma: float | None = None,
        strength: float = 1.0,
        correct_clipping: bool = True,
    ) -> None:
        if not 0 <= strength <= 1:
            raise UserError(f"strength must be from 0 to 1, got {strength}")
        self.weights, self.sigma, self.strength = weights, check_sigma(sigma), strength
        members = weights.plan.members
        self._runners = [
            Runner(weights.networks[member.name], member, correct_clipping=correct_clipping)
            for member in members
        ]
        networks = [weights.networks[member.name].network for member in members]
        self.model: Network | WeightedMean = (
            WeightedMean(networks, [m.weight for m in members]) if networks[1:] else networks[0]
        )
        self._has_met_clipping = False

    def __call__(self, noisy: ArrayLike, sigma: float | None = None) -> np.ndarray:
        """Denoises HW or HWC pixels: uint8, uint16, or floats in [0, 1]. Alpha passes through."""
        result = self.run(noisy, sigma)
        for warning in result.warnings:
            log.warning("%s", warning)
        return result.pixels

    def run(
        self,
        noisy: ArrayLike,
        sigma: float | None = None,
        on_progress: Callable[[float], object] = lambda share: None,
    ) -> Result:
        """As a call, but it reports each share of the work done, and also returns the σ."""
        pixels = as_pixels(noisy)
        color, alpha = split_alpha(np.atleast_3d(pixels))
        sigma = self.sigma if sigma is None else check_sigma(sigma)
        is_estimated = sigma is None
        sigma = estimate_sigma(color) if sigma is None else sigma
        grey = is_grey(color)
        self._note_clipping(color)

        def add(runner: Runner, total: np.ndarray, weight: float) -> np.ndarray:
            used = runner.sigma_to_use(color, sigma, is_estimated=is_estimated)
            runner.accumulate(color, used, total, weight, lambda n: on_progress(n / len(shares)))
            return total

        shares = np.array([runner.member.weight for runner in self._runners])
        shares, shape = (shares / shares.sum()).tolist(), (*color.shape[:2], 3)
        if self.weights.plan.fusion == "edges":
            first, second = (add(r, np.zeros(shape, np.float32), 1) for r in self._runners)
            total = fuse_by_edges(first, second, shares[0])
        else:
            total = np.zeros(shape, np.float32)
            for runner, share in zip(self._runners, shares, strict=True):
                add(runner, total, share)

        result = np.empty_like(np.atleast_3d(pixels))
        result[..., color.shape[-1] :] = alpha
        for top in range(0, len(total), BAND_ROWS):
            band = np.s_[top : top + BAND_ROWS]
            result[band, :, : color.shape[-1]] = self._finish(total[band], color[band], grey=grey)
        return Result(result.reshape(pixels.shape), sigma, self._warnings(sigma, grey=grey))

    def describe(self) -> str:
        """The settings that a score depends on."""
        return "; ".join(runner.describe(self._has_met_clipping) for runner in self._runners)

    def _finish(self, denoised: np.ndarray, noisy: np.ndarray, *, grey: bool) -> np.ndarray:
        if not np.isfinite(denoised).all():
            raise UserError("the network gave NaN or infinity; check the weights and the precision")
        if grey:
            denoised = denoised @ np.full((3, 1), 1 / 3, np.float32)
        if self.strength < 1:
            denoised = self.strength * denoised.clip(0, 1) + (1 - self.strength) * to_unit(noisy)
        return from_unit(denoised, noisy.dtype)

    def _note_clipping(self, color: np.ndarray) -> None:
        if self._has_met_clipping or not any(r.corrects_clipping for r in self._runners):
            return
        darkest, brightest = to_unit(np.array([color.min(), color.max()]))
        if darkest == 0 or brightest == 1:
            self._has_met_clipping = True
            log.log(
                NOTE,
                "these weights learnt unclipped noise, so the clipping correction is applied to "
                "black and white samples; --no-clip-correction turns it off",
            )

    def _warnings(self, sigma: float, *, grey: bool) -> list[str]:
        warnings = []
        for trained_for in {runner.trained_for for runner in self._runners}:
            low, high = trained_for.sigma_range
            if not low / SIGMA_TOLERANCE <= sigma <= high * SIGMA_TOLERANCE:
                known = f"{low:g}" if low == high else f"{low:g} to {high:g}"
                warnings.append(f"σ is about {sigma:.0f}, but these weights are for σ = {known}")
            if grey and sigma > 0 and not trained_for.grey_noise:
                warnings.append("the picture is grey, but these weights know only colour noise")
        return sorted(set(warnings))


def load(
    weights: str | os.PathLike[str] | None = None,
    *,
    precision: Precision = "float32",
    tile: int | None = None,
    overlap: int | None = None,
    self_ensemble: bool | None = None,
    sigma: float | None = None,
    strength: float = 1.0,
    correct_clipping: bool = True,
    arch: str | None = None,
    trained_on: Literal["clipped", "unclipped"] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Denoiser:
    """Loads a denoiser. A setting left at None is the one stored with the weights.

    Args:
        weights: Nothing for the bundled denoiser, or a published name, an exported file, a work
            directory or a PyTorch checkpoint.
        precision: The type of the operands of matrix products and convolutions.
        tile: The side of a tile in pixels. 0 runs each image whole.
        overlap: The pixels that neighbouring tiles share. With `tile`, 64 by default.
        self_ensemble: Whether to average over the eight rotations and mirror images.
        sigma: The noise's deviation, from 0 to 255. By default it is estimated for each picture.
        strength: 1 is the denoised picture, 0 the noisy one.
        correct_clipping: Whether weights that learnt unclipped noise get the clipping correction.
        arch: The network of a PyTorch checkpoint, where its keys do not settle that.
        trained_on: The noise that a PyTorch checkpoint learnt.
        options: Changes to the network's config that keep its weights, such as `tlc_window`.
    """
    if precision not in get_args(Precision):
        raise UserError(f"precision must be float32 or bfloat16, got {precision!r}")
    asked = from_plain(Tiling, {"size": tile, "overlap": overlap}, "tile")
    enable_compilation_cache()
    loaded = load_weights(weights, arch=arch, trained_on=trained_on)
    loaded = adjusted(loaded, options=options)
    for trained in loaded.networks.values():
        trained.network.set_mode(precision=precision)
    members = tuple(
        _as_asked(member, loaded.networks[member.name], asked, self_ensemble)
        for member in loaded.plan.members
    )
    planned = Weights(loaded.networks, dataclasses.replace(loaded.plan, members=members))
    return Denoiser(planned, sigma=sigma, strength=strength, correct_clipping=correct_clipping)


def _as_asked(
    member: Member, trained: Trained, asked: Tiling, self_ensemble: bool | None
) -> Member:
    preferred = trained.network.config.preferred_tile(trained.trained_for.patch)

    def retiled(stored: Tiling) -> Tiling:
        size = Grid.resolve(stored, preferred).size if asked.size is None else asked.size
        return Tiling(size, asked.overlap, stored.blend)

    if asked != Tiling():
        member = dataclasses.replace(
            member, tilings=tuple(dict.fromkeys(map(retiled, member.tilings)))
        )
    if self_ensemble is not None:
        member = dataclasses.replace(member, self_ensemble=8 if self_ensemble else 1)
    return member
