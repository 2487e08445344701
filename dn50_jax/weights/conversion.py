"""Recognises the network in a PyTorch checkpoint, and loads it."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.models import ARCHITECTURES, Config, Network, architecture_of, checked, config_class
from dn50_jax.models.shapes import Shapes
from dn50_jax.weights.state_dict import StateDict, load_state_dict

# Where a checkpoint keeps its weights, best first.
CONTAINERS = ("params_ema", "params", "state_dict", "model_state_dict", "stateDictEG", "model")
MAX_WRAPPERS = 4
# Added at any depth by DataParallel and torch.compile.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_AVERAGED = re.compile(r"(?<![a-z])ema|ema(?![a-z])|EMA|Ema")
# Tensors that the networks derive from their sizes, and a training script's running scores.
_NOT_WEIGHTS = re.compile(
    r"(^|\.)(relative_position_index\w*|attn_mask|beta_schedule|sqrt_\w*beta"
    r"|(current|best)_val_metric|best_iter|n_averaged)$"
)
# As BasicSR, and the original EDSR and RCAN, name theirs.
_UPSAMPLER = re.compile(r"(upsample\.\d+|conv_up\d|tail\.0\.0)\.weight$")


def convert(tensors: Mapping[str, np.ndarray], arch: str | None, subject: str) -> Network:
    unaided = [kind for kind in ARCHITECTURES.values() if kind.is_recognized_unaided]
    cleaned = {_WRAPPERS.sub("", key): tensor for key, tensor in tensors.items()}
    if not cleaned:
        raise UserError(f"{subject} holds no state dict; save the model's state_dict()")
    found = list(_search(cleaned, "", [config_class(arch)] if arch else unaided, subject))
    if not found:
        wanted = arch or "a supported network (`dn50 models` lists them)"
        raise UserError(f"{subject} is not {wanted}; its keys start {', '.join(list(cleaned)[:3])}")
    averaged = [entry for entry in found if _AVERAGED.search(entry.prefix)]
    (prefix, state, config), *others = found = averaged or found
    if others:
        prefixes = " and ".join(entry.prefix.rstrip(".") for entry in found)
        raise UserError(f"{subject} holds several networks, {prefixes}; save one on its own")
    if prefix:
        log.info("%s: the weights are those under %s", subject, prefix.rstrip("."))
    _check_supported(state, config, subject)
    network = config.declare()
    weights = {key: tensor for key, tensor in state.items() if not _NOT_WEIGHTS.search(key)}
    load_state_dict(network, weights, f"{subject}, read as {architecture_of(config)}")
    return network


class _Found(NamedTuple):
    prefix: str
    state: StateDict
    config: Config


def _search(
    state: StateDict, prefix: str, kinds: Sequence[type[Config]], subject: str
) -> Iterator[_Found]:
    """The network that `state` is, or else those under its prefixes, such as Lightning's `net.`."""
    if any(map(_UPSAMPLER.match, state)):
        raise UserError(f"{subject} is for super-resolution; only denoisers are supported")
    for kind in kinds:
        if config := _recognize(kind, state, subject):
            yield _Found(prefix, state, config)
            return
    if prefix.count(".") == MAX_WRAPPERS:
        return
    counts = collections.Counter(key.partition(".")[0] for key in state if key.count(".") > 1)
    best = [name for name in CONTAINERS if name in counts][:1]
    for name in [n for n in counts if not best or n in best or _AVERAGED.search(n)]:
        # Two tensors are a layer, and looking inside each one of a large file would be slow.
        if counts[name] > 2:
            inner = {k[len(name) + 1 :]: v for k, v in state.items() if k.startswith(f"{name}.")}
            yield from _search(inner, f"{prefix}{name}.", kinds, subject)


def _recognize(kind: type[Config], state: StateDict, subject: str) -> Config | None:
    try:
        config = kind.from_shapes(Shapes({key: tensor.shape for key, tensor in state.items()}))
        return config and checked(config)
    except KeyError as error:
        problem = f"the tensors do not fit; missing: {error.args[0]}"
    except UserError as error:
        problem = str(error)
    except (IndexError, ValueError, ZeroDivisionError):
        problem = "the tensors' shapes contradict each other"
    name = next(name for name, other in ARCHITECTURES.items() if other is kind)
    raise UserError(f"{subject}, read as {name}: {problem}")


def _check_supported(state: StateDict, config: Config, subject: str) -> None:
    name = architecture_of(config)
    first_layers = "patch_embed.proj", "intro", "conv_first", "m_head.0", "enc1.0", "head.0"
    first = next(
        (state[key] for layer in first_layers if (key := f"{layer}.weight") in state), None
    )
    if first is not None and first.ndim == 4 and first.shape[1] != 3:
        raise UserError(
            f"{subject} is a {first.shape[1]}-channel {name}; only RGB networks are supported"
        )
