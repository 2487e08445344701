"""What every export computes: the weighted mean of the networks, each given the noise it learnt."""

from collections.abc import Callable

from jaxtyping import ArrayLike

from dn50_jax.errors import UserError
from dn50_jax.inference.denoiser import Denoiser
from dn50_jax.inference.members import LoadedMember
from dn50_jax.models.base import Images, Network
from dn50_jax.noise.clipping import as_trained

type Call = Callable[[Network, Images, ArrayLike], Images]


class Program:
    """The networks of `denoiser.model`, which it sets to the forms of one backend."""

    def __init__(self, denoiser: Denoiser, backend: str) -> None:
        if denoiser.members.fuses_by_edges:
            raise UserError("fusion by edges runs on the host, and cannot be exported")
        self.members = denoiser.members.planned
        self.channels = max(member.config.channels for member in self.members)
        for member in self.members:
            member.network.set_mode(backend=backend)

    def __call__(self, call: Call, images: Images, sigma: ArrayLike | None) -> Images:
        """`call` runs one network. Without a `sigma`, each gets the σ that it assumes."""
        total, outputs = sum(member.weight for member in self.members), []
        for member in self.members:
            level = assumed_sigma(member) if sigma is None or member.is_for_real_noise else sigma
            output = call(member.network, as_trained(images, level, member.trained_for), level)
            outputs.append(output if member.weight == total else member.weight / total * output)
        return sum(outputs[1:], outputs[0])


def assumed_sigma(member: LoadedMember) -> float:
    """The σ of weights for one σ or for real noise. Otherwise 0, for no clipping correction."""
    low, high = member.trained_for.sigma_range
    return low if low == high or member.is_for_real_noise else 0.0
