"""The networks of a plan, ready to run, and the part that each plays in a picture."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.inference.preparation import Abilities, Prepared
from dn50_jax.inference.runner import Runner
from dn50_jax.inference.tiling import Grid
from dn50_jax.noise.clipping import as_trained
from dn50_jax.plan import Member
from dn50_jax.weights.file_format import Trained, Weights

Noise = Literal["auto", "white", "real"]
# How far σ may be outside the weights' range, as a factor, before the user is told.
SIGMA_TOLERANCE = 1.25


class LoadedMember:
    def __init__(self, trained: Trained, member: Member, *, correct_clipping: bool) -> None:
        self.network, self.trained_for = trained.network, trained.trained_for
        self.config, self._precision = trained.network.config, trained.network.mode.precision
        self.weight, self.views = member.weight, member.self_ensemble
        tile = self.config.preferred_tile(self.trained_for.patch)
        self.grids = [Grid.resolve(tiling, tile) for tiling in member.tilings]
        self.corrects_clipping = correct_clipping and self.trained_for.needs_clipping_correction
        self.is_for_real_noise = self.trained_for.noise == "real"
        self.knows_grey_noise = self.trained_for.grey_noise or self.config.channels == 1
        self.runner = Runner(trained.network, member.self_ensemble)

    def describe(self, has_met_clipping: bool) -> str:
        tiles = " and ".join(map(str, self.grids))
        correction = ", clipping corrected" if self.corrects_clipping and has_met_clipping else ""
        return f"{tiles}, self-ensemble ×{self.views}, {self._precision}{correction}"

    def sigma_for(self, picture: Prepared) -> float:
        low, high = self.trained_for.sigma_range
        if self.is_for_real_noise:
            return low
        # Weights for one σ expect that σ, whatever the picture seems to have.
        if picture.given_sigma is None and low == high and not self.config.takes_sigma:
            return low
        return self.config.sigma_for(picture.stretched, picture.noise.sigma)

    def finds_nothing_in(self, picture: Prepared) -> bool:
        """Never true of a blind network, which may know noise that the estimate misses."""
        is_told = self.config.takes_sigma and not self.is_for_real_noise
        return picture.noise.kind == "none" and is_told and not self.sigma_for(picture)

    def as_trained(self, tile: np.ndarray, sigma: float) -> np.ndarray:
        if self.trained_for.needs_clipping_correction and not self.corrects_clipping:
            return tile
        return as_trained(tile, sigma, self.trained_for)

    def warnings(self, picture: Prepared) -> list[str]:
        warnings, sigma, (low, high) = [], picture.noise.sigma, self.trained_for.sigma_range
        is_known = low / SIGMA_TOLERANCE <= sigma <= high * SIGMA_TOLERANCE
        if not (is_known or self.is_for_real_noise):
            known = f"{low:g}" if low == high else f"{low:g} to {high:g}"
            where = "" if picture.sigma_scale == 1 else " in the picture's own range"
            warnings.append(f"σ is about {sigma:.0f}{where}, but these weights are for σ = {known}")
        if picture.is_grey and sigma > 0 and not self.knows_grey_noise:
            warnings.append("the picture is grey, but these weights know only colour noise")
        return warnings


class Members:
    """A plan's members, and perhaps a companion that stands in for them on real noise."""

    def __init__(
        self,
        weights: Weights,
        load_companion: Callable[[], Weights] | None,
        noise: Noise,
        *,
        correct_clipping: bool,
    ) -> None:
        if noise not in get_args(Noise):
            raise UserError(f"noise must be auto, white or real, got {noise!r}")
        self._load_companion, self._correct_clipping = load_companion, correct_clipping
        self._noise, self.planned = noise, self._loaded(weights)
        self._companions: list[LoadedMember] = []
        self.fuses_by_edges = weights.plan.fusion == "edges"
        white = [member for member in self.planned if not member.is_for_real_noise]
        kind = "white" if white else "real"
        if load_companion:
            real_share = {"auto": None, "white": 0, "real": 1}[noise]
        elif noise in ("auto", kind):
            real_share = 0 if white else 1
        else:
            raise UserError(f"these weights are for {kind} noise; leave the kind of noise at auto")
        sigma_ranges = [member.trained_for.sigma_range for member in white]
        grey_noise = all(member.knows_grey_noise for member in self.planned)
        self.abilities = Abilities(sigma_ranges, grey_noise, real_share)

    def check_given_sigma(self, sigma: float | None) -> None:
        if sigma is not None and self._noise == "real":
            raise UserError("a σ means white noise; leave it out to remove real noise")

    def shares(self, picture: Prepared) -> dict[LoadedMember, float]:
        """Each network's weight in this image's result. Empty if there is no noise to remove."""
        if any(member.finds_nothing_in(picture) for member in self.planned):
            return {}
        if not (self._load_companion and (real_share := picture.noise.real_share)):
            return _divided(1, self.planned)
        self._companions = self._companions or self._loaded(self._load_companion())
        return _divided(1 - real_share, self.planned) | _divided(real_share, self._companions)

    def describe(self, has_met_clipping: bool) -> str:
        planned = [member.describe(has_met_clipping) for member in self.planned]
        others = [f"real noise: {member.describe(has_met_clipping)}" for member in self._companions]
        return "; ".join(planned + others)

    def _loaded(self, weights: Weights) -> list[LoadedMember]:
        return [
            LoadedMember(weights.networks[m.name], m, correct_clipping=self._correct_clipping)
            for m in weights.plan.members
        ]


def _divided(share: float, members: Sequence[LoadedMember]) -> dict[LoadedMember, float]:
    total = sum(member.weight for member in members)
    return {member: share * member.weight / total for member in members if share}
