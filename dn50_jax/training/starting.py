"""Suits a run to the noise that its pictures bring with them."""

from collections.abc import Sequence

from dn50_jax.data.reader import Reader
from dn50_jax.data.sources import Catalog, Pool, by_lot
from dn50_jax.errors import UserError
from dn50_jax.noise.own import OwnNoise
from dn50_jax.recipe import Recipe, Run
from dn50_jax.training.default_weights import Place, weights_by_place, with_default_as
from dn50_jax.training.job import config_of
from dn50_jax.weights.loading import BUNDLED, load_weights
from dn50_jax.weights.state_dict import torch_shapes

# The noise of this many images is taken to span that of all the data.
SAMPLE_SIZE = 32
# Texture makes up to half of all pictures with faint shot noise seem to have another kind.
MAX_OTHER_SHARE = 2 / 3


def sample_noise(pools: Sequence[Pool], reader: Reader) -> list[OwnNoise]:
    return reader.own_noise(by_lot([i for pool in pools for i in pool.images])[:SAMPLE_SIZE])


def with_best_starts(recipe: Recipe, catalog: Catalog | None, begun: Recipe | None) -> Recipe:
    """Replaces `default` by the name of one bundled network, which the work directory then stores.

    A run that has begun keeps its network. Otherwise it is the one that suits the run's images.
    """
    earlier = weights_by_place(begun) if begun else {}
    # Checked whatever the runs start from, since this also refuses noise that one cannot learn.
    own_noise = [run for run in recipe.runs if run.data.holds != "clean" and not begun]
    real = [run for run in own_noise if catalog and _has_real_noise(run, catalog)]

    def chosen(place: Place, runs: list[Run]) -> str:
        if (name := earlier.get(place)) and name in BUNDLED:
            return name
        if any(run in real for run in runs):
            return "real"
        return "fast" if any(map(_has_the_fast_sizes, runs)) else "medium"

    return with_default_as(recipe, chosen)


def _has_the_fast_sizes(run: Run) -> bool:
    """Whether the run names a network, or has a part, that only the `fast` weights fill."""
    if run.model is None or run.grow:
        return False
    fast = load_weights("fast").only("fast").network
    network = config_of(run.model).declare()
    candidates = [getattr(network, part, network) for part in run.parts] or [network]
    return torch_shapes(fast) in map(torch_shapes, candidates)


def _has_real_noise(run: Run, catalog: Catalog) -> bool:
    """Whether most images have noise that is not white. Raises if the run cannot learn it."""
    kinds = [noise.kind for noise in sample_noise(catalog.pools(run.data), Reader())]
    if run.data.holds == "noisy" and kinds.count("other") > MAX_OTHER_SHARE * len(kinds):
        raise UserError(
            f"run {run.name}: noisy pictures alone can teach only white or shot noise, and these "
            "have another kind or none, as after a camera's processing or JPEG; use `dn50 denoise` "
            "as it is, or --config paired with clean partners"
        )
    return 2 * kinds.count("white") < len(kinds)
