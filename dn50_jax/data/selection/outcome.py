"""What became of each picture, and why."""

import dataclasses
import enum

from dn50_jax.data.selection.quality import Quality
from dn50_jax.data.stored import StoredImage


class Fate(enum.Enum):
    KEPT = "kept"
    SMALL = "too small"
    UNREADABLE = "unreadable"
    BLURRED = "low Laplacian variance"
    DISTORTED = "high BRISQUE"
    UNNATURAL = "high NIQE"
    SURPLUS = "enough of its kind"


@dataclasses.dataclass
class Verdict:
    image: StoredImage
    fate: Fate
    quality: Quality | None = None
    # The fraction of pictures that beat it, on the score where it ranks worst.
    standing: float = 1.0
    cluster: int | None = None


@dataclasses.dataclass(frozen=True)
class Outcome:
    # In the order in which the pictures were given.
    verdicts: list[Verdict]

    @property
    def kept(self) -> list[StoredImage]:
        return [verdict.image for verdict in self.with_fate(Fate.KEPT)]

    def with_fate(self, fate: Fate) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.fate is fate]

    def __str__(self) -> str:
        counts = {fate: len(self.with_fate(fate)) for fate in Fate}
        kept = f"kept {counts.pop(Fate.KEPT)} of {len(self.verdicts)} images"
        dropped = ", ".join(f"{fate.value}: {count}" for fate, count in counts.items() if count)
        return f"{kept} ({dropped})" if dropped else kept
