"""Reads sizes off the keys and shapes of a PyTorch state dict."""

import re
from collections.abc import Iterable

from dn50_jax.errors import UserError


def grey_or_rgb(channels: int) -> int:
    if channels not in (1, 3):
        raise ValueError(f"only grey and RGB networks are supported, not {channels}-channel ones")
    return channels


class Shapes(dict[str, tuple[int, ...]]):
    def count(self, prefix: str) -> int:
        """The length of the numbered list of modules at `prefix`."""
        numbered = re.compile(re.escape(prefix) + r"\.(\d{1,3})\.")
        return 1 + max((int(m[1]) for key in self if (m := numbered.match(key))), default=-1)

    def counts(self, pattern: str, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.count(pattern.format(index)) for index in indices)

    def find(self, ending: str) -> tuple[int, ...] | None:
        """The shape of the first tensor whose key ends this way."""
        return next((shape for key, shape in self.items() if key.endswith(ending)), None)

    def has(self, prefix: str) -> bool:
        return any(key.startswith(f"{prefix}.") for key in self)

    def under(self, prefix: str) -> Shapes:
        """The state dict of the module at `prefix`."""
        start = f"{prefix}."
        return Shapes({k.removeprefix(start): v for k, v in self.items() if k.startswith(start)})

    def outputs(self, layer: str) -> int:
        return self[f"{layer}.weight"][0]

    def inputs(self, layer: str) -> int:
        return self[f"{layer}.weight"][1]

    def channels(self, first_layer: str) -> int:
        """The number of image channels, 1 or 3, that a network's first layer takes."""
        try:
            return grey_or_rgb(self.inputs(first_layer))
        except ValueError as error:
            raise UserError(str(error)) from None

    def expansion(self, *contractions: str) -> float:
        """The roundest expansion ratio that gives the hidden width of all the named layers."""
        endings = tuple(f"{name}.weight" for name in contractions)
        widths = {shape[:2] for key, shape in self.items() if key.endswith(endings)}
        lowest = max(hidden / width for width, hidden in widths)
        # Restormer's 2.66 comes first, since in a small network nearby ratios fit too.
        candidates = [2.66, *(round(lowest + 0.49 * 10**-n, n) for n in range(7))]
        fitting = (r for r in candidates if all(int(w * r) == hidden for w, hidden in widths))
        return next(fitting, lowest)
