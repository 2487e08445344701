"""One column of a table of scores: a set of pictures, with its noise and its protocol."""

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from dn50_jax import hosts
from dn50_jax.errors import UserError
from dn50_jax.inference.pairing import Pair, pair_results
from dn50_jax.inference.protocols import Protocol, in_type_of
from dn50_jax.metrics import SSIM_WINDOW
from dn50_jax.pixels import is_grey


class Form(NamedTuple):
    """The size and type of a clean picture, as it is scored."""

    pixels: int
    channels: int
    # Whether it has more than 8 bits.
    is_deep: bool


@dataclasses.dataclass(frozen=True)
class Benchmark:
    name: str
    clean: Path
    pairs: Sequence[Pair]
    protocol: Protocol
    # None when the σ of the files is not known.
    sigma: float | None
    seed: int
    # Whether the denoiser must estimate σ although it is known.
    blind: bool = False
    # One for each pair. `checked` fills them in.
    forms: Sequence[Form] = ()

    def __post_init__(self) -> None:
        if len(set(map(tuple, hosts.gather([pair.name for pair in self.pairs])))) > 1:
            raise UserError("the hosts have different pictures; give them all the same")

    def __str__(self) -> str:
        kind = "clipped and rounded" if self.protocol.clipped else "unclipped"
        noise = f"{kind} noise, seed {self.seed}" if self.adds_noise else "noise from files"
        level = "σ" if self.sigma is None else f"σ = {self.sigma:g},"
        told = "estimated by" if self.told_sigma is None else "given to"
        return f"{self.protocol}; {noise}; {level} {told} the denoiser; {self.contents}"

    @property
    def contents(self) -> str:
        images = f"{len(self.pairs)} image{'s' * (len(self.pairs) > 1)} of {self.title}"
        if any(form.is_deep for form in self.forms):
            return f"{images}, scored at their own depth with the range that each uses as the peak"
        return images

    @property
    def title(self) -> str:
        return f"{self.name} in grey" if self.protocol.grey else self.name

    @property
    def heading(self) -> str:
        return self.title if self.sigma is None else f"{self.title}, σ = {self.sigma:g}"

    @property
    def told_sigma(self) -> float | None:
        return None if self.blind else self.sigma

    @property
    def adds_noise(self) -> bool:
        return self.pairs[0].noisy is None and self.sigma is not None

    @property
    def typical(self) -> Pair:
        """The picture of median size."""
        by_size = sorted(range(len(self.pairs)), key=lambda index: self.forms[index].pixels)
        return self.pairs[by_size[len(by_size) // 2]]

    @property
    def for_grey_networks(self) -> Self:
        """The set turned grey, as papers score grey networks.

        A set with noisy files is left as it is.
        """
        if not (self.adds_noise and any(form.channels == 3 for form in self.forms)):
            return self
        return dataclasses.replace(self, protocol=dataclasses.replace(self.protocol, grey=True))

    def read(self, pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        """Reads the clean picture and the noisy one, which has its type or is unclipped floats."""
        clean = self.protocol.read_clean(pair.clean)
        if pair.noisy is None:
            return clean, self.protocol.corrupt(clean, pair.clean, self.sigma or 0, self.seed)
        clean, noisy = self._with_partner(clean, pair.clean, pair.noisy)
        return clean, in_type_of(noisy, clean) if self.protocol.clipped else noisy

    def read_result(self, pair: Pair, result: Path) -> tuple[np.ndarray, np.ndarray]:
        return self._with_partner(self.protocol.read_clean(pair.clean), pair.clean, result)

    def find_results(self, folder: Path) -> dict[Pair, Path]:
        """Finds and checks another program's result for each picture."""
        found = pair_results(self.clean, folder)
        if missing := [pair.name for pair in self.pairs if pair.clean not in found]:
            raise UserError(
                f"{folder} has no result for {len(missing)} of {len(self.pairs)} pictures, such as "
                f"{missing[0]}; a score over part of a set would mislead"
            )
        results = {pair: found[pair.clean] for pair in self.pairs}
        _on_every_pair(lambda pair: self.read_result(pair, results[pair])[0].shape, self.pairs)
        return results

    def checked(self) -> Self:
        """Reads every file, so that a bad one is found before the long work."""
        forms = [Form(*fields) for fields in _on_every_pair(self._check, self.pairs)]
        return dataclasses.replace(self, forms=forms)

    def _check(self, pair: Pair) -> Form:
        has_noise = self.adds_noise or pair.noisy
        clean = self.read(pair)[0] if has_noise else self.protocol.read_clean(pair.clean)
        smallest = SSIM_WINDOW + 2 * self.protocol.border
        if min(clean.shape[:2]) < smallest:
            smallest += -smallest % self.protocol.multiple
            raise UserError(f"{pair.clean} is too small to score; it needs {smallest} a side")
        return Form(clean[..., 0].size, clean.shape[-1], clean.dtype != np.uint8)

    def _with_partner(
        self, clean: np.ndarray, clean_path: Path, path: Path
    ) -> tuple[np.ndarray, np.ndarray]:
        partner = self.protocol.read(path)
        if partner.shape[:2] != clean.shape[:2]:
            raise UserError(f"{path} and {clean_path} differ in size; check the folders")
        if self.protocol.grey and not is_grey(partner):
            raise UserError(f"{path} is in colour; leave out --grey")
        # A grey picture may have been saved as RGB on either side.
        if partner.shape != clean.shape and is_grey(partner) and not is_grey(clean):
            raise UserError(f"{path} is grey and {clean_path} is not; add --grey")
        clean, partner = np.broadcast_arrays(clean, partner)
        return clean, partner


def _on_every_pair(work: Callable[[Pair], tuple[int, ...]], pairs: Sequence[Pair]) -> list[Any]:
    with ThreadPoolExecutor() as threads:
        own = hosts.together(lambda: list(threads.map(work, hosts.own_share(pairs))))
    return hosts.gather_shares(own)
