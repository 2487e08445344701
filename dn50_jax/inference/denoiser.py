"""The Denoiser: pictures in, pictures out."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.inference.axes import arranged, guess_axes, pictures_of
from dn50_jax.inference.batching import Tile, run_in_batches
from dn50_jax.inference.blending import Place
from dn50_jax.inference.finishing import Strength
from dn50_jax.inference.job import Job, Result
from dn50_jax.inference.members import Members, Noise
from dn50_jax.inference.preparation import Noisy
from dn50_jax.inference.tiling import Grid
from dn50_jax.layers.base import Precision
from dn50_jax.models import Network
from dn50_jax.models.ensemble import WeightedMean
from dn50_jax.noise import check_sigma
from dn50_jax.pixels import as_array, is_pillow_image
from dn50_jax.plain_data import from_plain
from dn50_jax.plan import Member, Tiling
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.weights.file_format import Trained, Weights
from dn50_jax.weights.loading import BUNDLED, load_weights

__all__ = ["Denoiser", "Noisy", "Result", "load"]


class Denoiser:
    """Made by `load`. Call it on pictures, or use `model` in JAX code of your own."""

    def __init__(
        self,
        weights: Weights,
        *,
        load_companion: Callable[[], Weights] | None = None,
        noise: Noise = "auto",
        sigma: float | None = None,
        strength: float = 1.0,
        brightness_strength: float | None = None,
        color_strength: float | None = None,
        correct_clipping: bool = True,
    ) -> None:
        """`load_companion` gives weights for real noise, when a picture first needs them."""
        parts = [
            strength if part is None else part for part in (brightness_strength, color_strength)
        ]
        for value in (strength, *parts):
            if not 0 <= value <= 1:
                raise UserError(f"strength must be from 0 to 1, got {value}")
        self.weights, self.sigma, self.strength = weights, check_sigma(sigma), Strength(*parts)
        self.members = Members(weights, load_companion, noise, correct_clipping=correct_clipping)
        self.members.check_given_sigma(sigma)
        networks = [member.network for member in self.members.planned]
        shares = [member.weight for member in self.members.planned]
        self.model: Network | WeightedMean = (
            WeightedMean(networks, shares) if networks[1:] else networks[0]
        )
        self._has_met_clipping = False

    def __call__(
        self,
        noisy: Any,
        sigma: float | None = None,
        *,
        axes: str | None = None,
        value_range: tuple[float, float] | None = None,
    ) -> Any:
        """Denoises an array or a Pillow image, or a list of them, into the same shape and type.

        Args:
            noisy: Integers or floats in any range. HW and HWC are pictures, whose alpha passes
                through, and NHWC is a batch.
            sigma: The deviation of white noise, from 0 to 255. By default it is estimated.
            axes: A capital for each axis: Y and X, S for the colours of a pixel, C for channels
                that are not colours, N for unrelated pictures, and any other for a stack.
            value_range: Black and white, in the samples' unit. By default they are found.
        """
        is_list = isinstance(noisy, list | tuple) and all(map(_is_picture, noisy))
        results: list[np.ndarray] = []

        def pictures() -> Iterator[Noisy]:
            for array in map(as_array, noisy if is_list else [noisy]):
                results.append(np.empty_like(array))
                named = guess_axes(array.shape) if axes is None else axes
                source, target = arranged(array, named), arranged(results[-1], named)
                for picture in pictures_of(source, named, value_range):
                    yield picture._replace(sigma=sigma, tag=target[picture.tag])

        warned: set[str] = set()
        for picture, result in self.stream(pictures()):
            if isinstance(result, UserError):
                raise result
            picture.tag[...] = result.pixels
            for warning in sorted(set(result.warnings) - warned):
                log.warning("%s", warning)
                warned.add(warning)
        return results if is_list else results[0]

    def run(
        self,
        noisy: ArrayLike,
        sigma: float | None = None,
        on_progress: Callable[[float], object] = lambda share: None,
        *,
        value_range: tuple[float, float] | None = None,
    ) -> Result:
        """Denoises one picture, reporting each share of the work, and says what was found."""
        picture = Noisy(noisy, sigma, value_range)
        ((_, result),) = self.stream([picture], lambda _, share: on_progress(share))
        if isinstance(result, UserError):
            raise result
        return result

    def stream(
        self,
        pictures: Iterable[Noisy],
        on_progress: Callable[[Noisy, float], object] = lambda picture, share: None,
    ) -> Iterator[tuple[Noisy, Result | UserError]]:
        """Yields each picture, in order, with its result or with the reason that it has none.

        Batches are filled across pictures, so it reads a few ahead of those that it has yielded.
        """
        for (picture, job, place), output in run_in_batches(self._tiles(pictures)):
            if place is None or output is None:
                on_progress(picture, 1.0)
            elif job.outcome:
                # This tile was on its way when an earlier one failed.
                continue
            else:
                on_progress(picture, job.add(place, output))
            if job.outcome:
                yield picture, job.outcome

    def describe(self) -> str:
        """The settings that a score depends on."""
        return self.members.describe(self._has_met_clipping)

    def _tiles(
        self, pictures: Iterable[Noisy]
    ) -> Iterator[tuple[tuple[Noisy, Job, Place | None], Tile | None]]:
        for picture in pictures:
            asked = picture._replace(sigma=self.sigma) if picture.sigma is None else picture
            job = Job(asked, self.members, self.strength)
            if not self._has_met_clipping and job.corrects_clipping():
                self._has_met_clipping = True
                log.log(
                    NOTE,
                    "these weights learnt unclipped noise, so the clipping correction is applied "
                    "to black and white samples; --no-clip-correction turns it off",
                )
            if job.outcome:
                yield (picture, job, None), None
            for place, tile in job.tiles():
                yield (picture, job, place), tile


def _is_picture(item: Any) -> bool:
    """Whether a list item is a picture, and not one row of a picture written as nested lists."""
    return is_pillow_image(item) or getattr(item, "ndim", 0) >= 2


def load(
    weights: str | os.PathLike[str] | None = None,
    *,
    precision: Precision = "float32",
    tile: int | None = None,
    overlap: int | None = None,
    self_ensemble: bool | None = None,
    noise: Noise = "auto",
    sigma: float | None = None,
    strength: float = 1.0,
    brightness_strength: float | None = None,
    color_strength: float | None = None,
    correct_clipping: bool = True,
    arch: str | None = None,
    trained_on: Literal["clipped", "unclipped", "real"] | None = None,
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
        noise: The kind of noise: white, or a camera's. The bundled denoiser finds it by default.
        sigma: The deviation of white noise, from 0 to 255. By default it is estimated.
        strength: 1 is the denoised picture, 0 the noisy one.
        brightness_strength: In place of `strength`, for the noise in brightness alone.
        color_strength: In place of `strength`, for the noise in colour alone.
        correct_clipping: Whether weights that learnt unclipped noise get the clipping correction.
        arch: The network of a PyTorch checkpoint, where its keys do not settle that.
        trained_on: The noise that a PyTorch checkpoint learnt.
        options: Changes to the network's config that keep its weights, such as `tlc_window`.
    """
    if precision not in get_args(Precision):
        raise UserError(f"precision must be float32 or bfloat16, got {precision!r}")
    asked = from_plain(Tiling, {"size": tile, "overlap": overlap}, "tile")
    enable_compilation_cache()

    def as_asked(loaded: Weights) -> Weights:
        for trained in loaded.networks.values():
            trained.network.set_mode(precision=precision)
        members = tuple(
            _member_as_asked(member, loaded.networks[member.name], asked, self_ensemble)
            for member in loaded.plan.members
        )
        return Weights(loaded.networks, dataclasses.replace(loaded.plan, members=members))

    is_default = weights in (None, "default", "medium", "fast")
    return Denoiser(
        as_asked(load_weights(weights, arch=arch, trained_on=trained_on, options=options)),
        load_companion=(lambda: as_asked(load_weights(BUNDLED["real"]))) if is_default else None,
        noise=noise,
        sigma=sigma,
        strength=strength,
        brightness_strength=brightness_strength,
        color_strength=color_strength,
        correct_clipping=correct_clipping,
    )


def _member_as_asked(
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
