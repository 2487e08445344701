"""Adjusts weights, and writes them in the format that a path's suffix names."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dn50_jax.models import architecture_of, configure
from dn50_jax.weights.file_format import Trained, Weights, save_weights
from dn50_jax.weights.state_dict import to_state_dict, torch_buffers, with_config
from dn50_jax.weights.torch_writer import write_torch_file


def export(weights: Weights, path: Path) -> None:
    if path.suffix.lower() == ".safetensors":
        save_weights(weights, path)
    else:
        network = weights.only("the checkpoint").network
        write_torch_file(path, to_state_dict(network) | torch_buffers(network))


def adjusted(
    weights: Weights, *, options: Mapping[str, Any] | None = None, patch: int | None = None
) -> Weights:
    """The same tensors with what they cannot tell: a network's options, and its training patch."""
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
