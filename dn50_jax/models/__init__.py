"""The table of networks."""

import difflib
from collections.abc import Mapping
from typing import Any

from dn50_jax.errors import UserError
from dn50_jax.models.akdt import AKDTConfig
from dn50_jax.models.base import Config, Network
from dn50_jax.models.ctmp import CTMPConfig
from dn50_jax.models.deep_ensemble import DeepEnsembleConfig
from dn50_jax.models.dncnn import DnCNNConfig
from dn50_jax.models.drunet import DRUNetConfig
from dn50_jax.models.ffdnet import FFDNetConfig
from dn50_jax.models.hat import HATConfig
from dn50_jax.models.hnnformer import HNNFormerConfig
from dn50_jax.models.hybrid import HybridConfig
from dn50_jax.models.mambairv2 import MambaIRv2Config
from dn50_jax.models.nafnet import NAFNetConfig
from dn50_jax.models.optdenoiser import OptDenoiserConfig
from dn50_jax.models.optimaldiff import OptiMalDiffConfig
from dn50_jax.models.promptir import PromptIRConfig, PromptIRDn50Config
from dn50_jax.models.pureformer import PureformerConfig
from dn50_jax.models.rcan import RCANConfig
from dn50_jax.models.refusion import RefusionConfig
from dn50_jax.models.restormer import RestormerConfig
from dn50_jax.models.scunet import SCUNetConfig
from dn50_jax.models.sgn import SGNConfig
from dn50_jax.models.swift import SwiftConfig
from dn50_jax.models.swinir import SwinIRConfig
from dn50_jax.models.time_unet import TimeUNetConfig
from dn50_jax.models.unet import UNetConfig
from dn50_jax.models.unet_chain import UNetChainConfig
from dn50_jax.models.xformer import XformerConfig
from dn50_jax.plain_data import as_plain, from_plain, locations

__all__ = [
    "ARCHITECTURES",
    "Config",
    "Network",
    "architecture_of",
    "checked",
    "config_class",
    "configure",
    "register",
]

# The limit on any width, depth or window size. It is far above the published ones.
MAX_SIZE = 16_384

# A state dict goes to the first config that recognises it, so a variant comes before its parent.
ARCHITECTURES: dict[str, type[Config]] = {
    "swift": SwiftConfig,
    "hybrid": HybridConfig,
    "deep_ensemble": DeepEnsembleConfig,
    "hnnformer": HNNFormerConfig,
    "xformer": XformerConfig,
    "ctmp": CTMPConfig,
    "promptir": PromptIRConfig,
    "promptir_dn50": PromptIRDn50Config,
    "pureformer": PureformerConfig,
    "akdt": AKDTConfig,
    "restormer": RestormerConfig,
    "refusion": RefusionConfig,
    "optimaldiff": OptiMalDiffConfig,
    "nafnet": NAFNetConfig,
    "mambairv2": MambaIRv2Config,
    "hat": HATConfig,
    "swinir": SwinIRConfig,
    "scunet": SCUNetConfig,
    "optdenoiser": OptDenoiserConfig,
    "time_unet": TimeUNetConfig,
    "rcan": RCANConfig,
    "unet_chain": UNetChainConfig,
    "unet": UNetConfig,
    "sgn": SGNConfig,
    "drunet": DRUNetConfig,
    "dncnn": DnCNNConfig,
    "ffdnet": FFDNetConfig,
}
_BUILT_IN = frozenset(ARCHITECTURES)


def register(architecture: str, kind: type[Config]) -> None:
    """Makes a network of your own known to recipes and to weight files, in this process."""
    if architecture in _BUILT_IN:
        raise UserError(f"a network is already called {architecture!r}; choose another name")
    ARCHITECTURES[architecture] = kind


def config_class(architecture: str) -> type[Config]:
    if architecture not in ARCHITECTURES:
        close = "".join(
            f"try {m}; " for m in difflib.get_close_matches(architecture, ARCHITECTURES)
        )
        raise UserError(
            f"no network is called {architecture!r}; {close}`dn50 models` lists them, "
            "and `dn50 --networks FILE.py` or importing that file adds your own"
        )
    return ARCHITECTURES[architecture]


def configure(
    architecture: str, preset: str | None = None, sizes: Mapping[str, Any] | None = None
) -> Config:
    """A network's published config, changed first by `sizes` and then by `preset`."""
    config = from_plain(config_class(architecture), sizes or {}, architecture)
    if preset is not None and preset not in config.presets:
        raise UserError(f"{architecture} has no preset {preset!r}; try {', '.join(config.presets)}")
    return checked(config.preset(preset) if preset else config)


def checked(config: Config) -> Config:
    """Returns the config, or refuses it if no network can be built with its sizes."""
    try:
        for location, value in locations(as_plain(config)):
            field = ".".join(map(str, location))
            if type(value) is int and not (0 if "blocks" in field else 1) <= value <= MAX_SIZE:
                raise ValueError(f"{field} cannot be {value}")
        config.declare()
    except (ValueError, ArithmeticError, IndexError) as error:
        raise UserError(f"impossible sizes for {architecture_of(config)}: {error}") from None
    return config


def architecture_of(config: Config) -> str:
    return next(name for name, kind in ARCHITECTURES.items() if kind is type(config))
