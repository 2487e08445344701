"""Recognises the network in a PyTorch checkpoint, and loads it."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from dn50_jax.errors import UserError
from dn50_jax.models import ARCHITECTURES, Config, Network, architecture_of, config_class
from dn50_jax.models.shapes import Shapes
from dn50_jax.weights.state_dict import StateDict, load_state_dict

# Where a checkpoint keeps its weights, best first.
CONTAINERS = ("params_ema", "params", "state_dict", "model_state_dict", "stateDictEG")
MAX_WRAPPERS = 4
# Added at any depth by DataParallel and torch.compile.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# Tensors that the networks derive from their sizes, and a training script's running scores.
_NOT_WEIGHTS = re.compile(
    r"(^|\.)(relative_position_index\w*|attn_mask|beta_schedule|sqrt_\w*beta"
    r"|(current|best)_val_metric|best_iter)$"
)
# As BasicSR, and the original EDSR and RCAN, name theirs.
_UPSAMPLER = re.compile(r"(upsample\.\d+|conv_up\d|tail\.0\.0)\.weight$")


def convert(tensors: Mapping[str, np.ndarray], arch: str | None, subject: str) -> Network:
    kinds = list(ARCHITECTURES.values()) if arch is None else [config_class(arch)]
    cleaned = {_WRAPPERS.sub("", k): v for k, v in tensors.items()}
    if not cleaned:
        raise UserError(f"{subject} holds no state dict; save the model's state_dict()")
    for state in _candidates(cleaned, MAX_WRAPPERS):
        if any(map(_UPSAMPLER.match, state)):
            raise UserError(f"{subject} is for super-resolution; only denoisers are supported")
        for kind in kinds:
            config = _recognize(kind, state, subject)
            if config and (arch or kind.is_recognized_unaided):
                _check_supported(state, config, subject)
                network = config.declare()
                weights = {k: v for k, v in state.items() if not _NOT_WEIGHTS.search(k)}
                load_state_dict(network, weights, f"{subject}, read as {architecture_of(config)}")
                return network
    wanted = arch or "a supported network (`dn50 models` lists them)"
    raise UserError(f"{subject} is not {wanted}; its keys start {', '.join(list(cleaned)[:3])}")


def _candidates(state: StateDict, depth: int) -> Iterator[StateDict]:
    """The state dict, then what is under each of its prefixes, such as Lightning's `net.`."""
    yield state
    prefixes = dict.fromkeys(key.partition(".")[0] for key in state if key.count(".") > 1)
    containers = [name for name in CONTAINERS if name in prefixes][:1]
    averaged = [name for name in prefixes if "ema" in re.split(r"[^a-z]", name.lower())]
    for prefix in dict.fromkeys(containers or [*averaged, *prefixes]) if depth else ():
        start = f"{prefix}."
        inner = {k.removeprefix(start): v for k, v in state.items() if k.startswith(start)}
        # A wrapper holds a good part of the tensors. A stage of some unknown network does not.
        if containers or 5 * len(inner) >= len(state):
            yield from _candidates(inner, depth - 1)


def _recognize(kind: type[Config], state: StateDict, subject: str) -> Config | None:
    try:
        return kind.from_shapes(Shapes({key: tensor.shape for key, tensor in state.items()}))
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
