"""Selection's three stages: resolution, quality, and balance among kinds of scene."""

from collections.abc import Callable, Sequence

import numpy as np

from dn50_jax.console import NOTE, log
from dn50_jax.data.selection import rules
from dn50_jax.data.selection.encoder import Encoder
from dn50_jax.data.selection.outcome import Fate, Outcome, Verdict
from dn50_jax.data.selection.quality import Quality, measure
from dn50_jax.data.selection.survey import survey
from dn50_jax.data.stored import StoredImage
from dn50_jax.errors import UserError
from dn50_jax.recipe import Selection

type Pause = Callable[[], object]
# For each of Quality's scores: the sign that makes lower better, and the fate of failing it.
_SIGNS = -1, 1, 1
_FAILURES = Fate.BLURRED, Fate.DISTORTED, Fate.UNNATURAL


def check(images: Sequence[StoredImage], settings: Selection) -> None:
    """Raises the errors that `select` would, as far as they can be found without scoring."""
    _by_resolution(images, settings.min_side)
    Encoder(settings.encoder)


def select(images: Sequence[StoredImage], settings: Selection, pause: Pause = bool) -> Outcome:
    """Selects images. `pause` is called now and then, and may raise to stop the work."""
    outcome = Outcome(_by_resolution(images, settings.min_side))
    encoder = Encoder(settings.encoder)
    _by_quality(outcome.with_fate(Fate.KEPT), settings.best_share, pause)
    good = outcome.with_fate(Fate.KEPT)
    if settings.count is None or settings.count < len(good):
        _by_scene(good, encoder, settings, pause)
    elif settings.count > len(good):
        message = "only %d images are good enough, not %d; a larger best share admits more"
        log.warning(message, len(good), settings.count)
    return outcome


def _by_resolution(images: Sequence[StoredImage], min_side: int) -> list[Verdict]:
    sides = [min(image.height, image.width) for image in images]
    if (largest := max(sides, default=0)) < min_side:
        raise UserError(
            f"no image is {min_side} pixels or more on both sides (the best has {largest}); "
            "lower the selection's minimum side, or give larger images"
        )
    fates = (Fate.SMALL if side < min_side else Fate.KEPT for side in sides)
    return list(map(Verdict, images, fates, strict=True))


def _by_quality(verdicts: list[Verdict], best_share: float, pause: Pause) -> None:
    scores = survey(
        [verdict.image for verdict in verdicts], "scoring", "quality", measure, pause=pause
    )
    verdicts, table = _readable(verdicts, scores)
    for verdict, row, shares in zip(
        verdicts, table, rules.shares_ahead(table * _SIGNS), strict=True
    ):
        verdict.quality, verdict.standing = Quality(*row.tolist()), float(shares.max())
        if verdict.standing >= best_share:
            verdict.fate = _FAILURES[shares.argmax()]
    best = min(verdicts, key=lambda verdict: verdict.standing)
    if best.fate is not Fate.KEPT:
        message = "no image is in the best %g%% by all three scores, so the nearest is kept"
        log.log(NOTE, message, 100 * best_share)
        best.fate = Fate.KEPT


def _by_scene(verdicts: list[Verdict], encoder: Encoder, settings: Selection, pause: Pause) -> None:
    images = [verdict.image for verdict in verdicts]
    embeddings = survey(images, "embedding", encoder.stamp, encoder.prepare, encoder.embed, pause)
    verdicts, table = _readable(verdicts, embeddings)
    labels = rules.cluster(table, settings.clusters)
    standings = np.array([verdict.standing for verdict in verdicts])
    for verdict, label in zip(verdicts, labels, strict=True):
        verdict.fate, verdict.cluster = Fate.SURPLUS, int(label)
    for index in rules.draw_in_turn(labels, standings, settings.count):
        verdicts[index].fate = Fate.KEPT


def _readable(
    verdicts: list[Verdict], vectors: dict[int, np.ndarray]
) -> tuple[list[Verdict], np.ndarray]:
    """Marks the pictures that a survey could not read. Returns the rest, and their vectors."""
    if not vectors:
        raise UserError("none of the images that are large enough can be read; copy them again")
    for index in set(range(len(verdicts))) - vectors.keys():
        verdicts[index].fate = Fate.UNREADABLE
    return [verdicts[index] for index in vectors], np.stack(list(vectors.values()))
