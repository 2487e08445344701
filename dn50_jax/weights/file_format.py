"""The weight file: safetensors with PyTorch's keys and layouts, and a JSON description."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.models import Config, Network, architecture_of, checked, config_class
from dn50_jax.plain_data import as_plain, from_plain, locations, record
from dn50_jax.plan import InferencePlan, Member, TrainedFor
from dn50_jax.weights.state_dict import StateDict, load_state_dict, to_state_dict

# Version 2 added fields whose defaults describe every file of version 1.
FORMAT_VERSION = 2
METADATA_KEY = "dn50_jax"
# Matches the config fields that count how often a part of a network repeats.
_COUNTS = re.compile(r"(blocks|\b(layers|groups|scales|links))(\.\d+)?$")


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
        """The prefix of a network's keys.

        A lone network has none, so that PyTorch can load the file.
        """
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
    """Rebuilds the weights from a weight file's tensors and metadata."""
    description = _read_description(metadata[METADATA_KEY], subject)
    networks = {}
    for name, stored in description.networks.items():
        prefix = description.prefix(name)
        own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        stated = from_plain(config_class(stored.architecture), stored.sizes, subject)
        _check_counts(stated, len(own), subject)
        network = checked(stated).declare()
        load_state_dict(network, own, subject)
        networks[name] = Trained(network, stored.trained_for)
    return Weights(networks, description.plan)


def _check_counts(config: Config, tensors: int, subject: str) -> None:
    """Refuses more blocks than there are tensors, since even declaring them could take minutes."""
    for location, value in locations(as_plain(config)):
        field = ".".join(map(str, location))
        count = len(value) if isinstance(value, list) else value if _COUNTS.search(field) else 0
        if isinstance(count, int) and count > tensors:
            raise UserError(
                f"{subject}: the tensors do not fit; its description counts {count} under "
                f"{field}, and it holds {tensors} tensors"
            )


def _read_description(text: str, subject: str) -> _Description:
    try:
        plain = json.loads(text)
        is_newer = plain["format_version"] > FORMAT_VERSION
    except ValueError, KeyError, TypeError:
        raise UserError(f"{subject}: its description is damaged; export it again") from None
    if is_newer:
        raise UserError(f"{subject} has format {plain['format_version']}; upgrade dn50_jax")
    return from_plain(_Description, plain, subject)
