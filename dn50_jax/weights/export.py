"""Adjusts weights, and writes them in the format that a path's suffix names."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from dn50_jax.errors import UserError
from dn50_jax.models import architecture_of, configure
from dn50_jax.plain_data import as_plain, from_plain
from dn50_jax.plan import InferencePlan
from dn50_jax.weights.file_format import Trained, Weights, save_weights
from dn50_jax.weights.state_dict import to_state_dict, torch_buffers, with_config
from dn50_jax.weights.torch_writer import write_torch_file


def export(weights: Weights, path: Path) -> None:
    if path.suffix.lower() == ".safetensors":
        save_weights(weights, path)
    else:
        network = weights.only("the checkpoint").network
        write_torch_file(path, to_state_dict(network) | torch_buffers(network))


def ensemble(
    parts: Sequence[Weights], shares: Sequence[float], fusion: Literal["mean", "edges"]
) -> Weights:
    """Joins weights into one plan.

    Each member keeps its tiling, self-ensemble and training noise.
    """
    if len(shares) != len(parts):
        raise UserError(f"there are {len(parts)} weights but {len(shares)} shares; give one each")
    networks, members = {}, []
    for number, (part, share) in enumerate(zip(parts, shares, strict=True), 1):
        if part.plan.fusion != "mean":
            raise UserError("weights that are fused by edges cannot join another ensemble")
        total = sum(member.weight for member in part.plan.members)
        for member in part.plan.members:
            name = f"{member.name}-{number}"
            networks[name] = part.networks[member.name]
            members.append(
                as_plain(member) | {"name": name, "weight": share * member.weight / total}
            )
    plan = from_plain(InferencePlan, {"members": members, "fusion": fusion}, "the ensemble")
    return Weights(networks, plan)


def adjusted(
    weights: Weights, *, options: Mapping[str, Any] | None = None, patch: int | None = None
) -> Weights:
    """The same weights with what tensors cannot show: network options and the training patch."""
    if not options and patch is None:
        return weights
    trained = weights.only("the checkpoint")
    config = trained.network.config
    changed = configure(
        architecture_of(config), sizes={**dataclasses.asdict(config), **(options or {})}
    )
    trained_for = dataclasses.replace(trained.trained_for, patch=patch or trained.trained_for.patch)
    networks = dict.fromkeys(
        weights.networks, Trained(with_config(trained.network, changed), trained_for)
    )
    return Weights(networks, weights.plan)
