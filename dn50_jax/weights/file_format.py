"""The exported file: safetensors in PyTorch's keys and layouts, with a JSON description."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.models import Network, architecture_of, configure
from dn50_jax.plain_data import from_plain, record
from dn50_jax.plan import InferencePlan, Member, TrainedFor
from dn50_jax.weights.state_dict import StateDict, load_state_dict, to_state_dict

FORMAT_VERSION = 1
METADATA_KEY = "dn50_jax"


@dataclasses.dataclass(frozen=True)
class Trained:
    network: Network
    trained_for: TrainedFor


@dataclasses.dataclass(frozen=True)
class Weights:
    """All that a denoiser needs: a network for each member of a plan."""

    networks: Mapping[str, Trained]
    plan: InferencePlan

    @classmethod
    def single(cls, trained: Trained) -> Self:
        name = architecture_of(trained.network.config)
        return cls({name: trained}, InferencePlan((Member(name),)))

    def only(self, subject: str) -> Trained:
        if len(self.networks) > 1:
            raise UserError(f"{subject} is an ensemble, and this needs a single network")
        return next(iter(self.networks.values()))


@record
class _StoredNetwork:
    architecture: str
    sizes: dict[str, Any]
    trained_for: TrainedFor


@record
class _Description:
    format_version: int
    networks: dict[str, _StoredNetwork]
    plan: InferencePlan

    def __post_init__(self) -> None:
        if {member.name for member in self.plan.members} != set(self.networks):
            raise ValueError("its plan and its networks have different names")

    def prefix(self, name: str) -> str:
        """A lone network keeps its bare keys, so that PyTorch can load the file too."""
        return f"{name}/" if len(self.networks) > 1 else ""


def save_weights(weights: Weights, path: Path) -> None:
    stored = {}
    for name, trained in weights.networks.items():
        config = trained.network.config
        sizes = dataclasses.asdict(config)
        stored[name] = _StoredNetwork(architecture_of(config), sizes, trained.trained_for)
    description = _Description(FORMAT_VERSION, stored, weights.plan)
    tensors = {
        description.prefix(name) + key: tensor
        for name, trained in weights.networks.items()
        for key, tensor in to_state_dict(trained.network).items()
    }
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise UserError(f"the weights hold NaN or infinity, so {path} was not written")
    metadata = {METADATA_KEY: json.dumps(dataclasses.asdict(description))}
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def restore_weights(tensors: StateDict, metadata: Mapping[str, str], subject: str) -> Weights:
    """The weights in the contents of an exported file."""
    description = _read_description(metadata[METADATA_KEY], subject)
    networks = {}
    for name, stored in description.networks.items():
        prefix = description.prefix(name)
        network = configure(stored.architecture, sizes=stored.sizes).declare()
        own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        load_state_dict(network, own, subject)
        networks[name] = Trained(network, stored.trained_for)
    return Weights(networks, description.plan)


def _read_description(text: str, subject: str) -> _Description:
    try:
        plain = json.loads(text)
        is_newer = plain["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{subject}: its description is damaged; export it again") from None
    if is_newer:
        raise UserError(f"{subject} has format {plain['format_version']}; upgrade dn50_jax")
    return from_plain(_Description, plain, subject)
