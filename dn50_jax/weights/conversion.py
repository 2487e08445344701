"""Recognises the network in a PyTorch checkpoint, and loads it."""

import collections
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dn50_jax.console import log
from dn50_jax.errors import UserError
from dn50_jax.models import ARCHITECTURES, Config, Network, architecture_of, checked, config_class
from dn50_jax.models.shapes import Shapes
from dn50_jax.models.swinir import SwinIRConfig
from dn50_jax.weights.state_dict import StateDict, load_state_dict

# The keys under which checkpoints keep their weights, in order of preference.
CONTAINERS = ("params_ema", "params", "state_dict", "model_state_dict", "stateDictEG", "model")
MAX_WRAPPERS = 4
# Prefixes that DataParallel and torch.compile add to keys, at any depth.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_AVERAGED = re.compile(r"(?<![a-z])ema|ema(?![a-z])|EMA|Ema")
# Buffers that the networks compute from their sizes, and so do not load.
_DERIVED = re.compile(r"(^|\.)(relative_position_index\w*|attn_mask|beta_schedule|sqrt_\w*beta)$")
# Floats that profilers, EMA wrappers and training scripts keep beside the weights.
_COUNTERS = re.compile(
    r"(^|\.)(total_(ops|params)|initted|decay|n_averaged|num_(updates|batches_tracked)"
    r"|(global_)?step|epoch|(current|best)_val_metric|best_iter)$"
)
# The keys of a super-resolution upsampler, in BasicSR and in the original EDSR and RCAN.
_UPSAMPLER = re.compile(r"(upsample\.\d+|conv_up\d|tail\.0\.0)\.weight$")


def convert(
    tensors: Mapping[str, np.ndarray], arch: str | None, subject: str, stated: Collection[str] = ()
) -> Network:
    """Builds the network that a checkpoint's tensors belong to, and loads them into it.

    `subject` names the file in messages. `stated` names the options that the caller will set, which
    therefore need not be inferred from the tensors.
    """
    unaided = [kind for kind in ARCHITECTURES.values() if kind.is_recognized_unaided]
    cleaned = {_WRAPPERS.sub("", k): v for k, v in tensors.items() if not _is_counter(k, v)}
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
    if "training_size" not in stated:
        _check_shifts_are_known(state, config, subject)
    network = config.declare()
    weights = {key: tensor for key, tensor in state.items() if not _DERIVED.search(key)}
    load_state_dict(network, weights, f"{subject}, read as {architecture_of(config)}")
    return network


def _is_counter(key: str, tensor: np.ndarray) -> bool:
    """Whether a tensor is bookkeeping.

    An unknown scalar float is not, as it may be a learnt scale.
    """
    return tensor.size == 1 and (tensor.dtype.kind in "biu" or bool(_COUNTERS.search(key)))


class _Found(NamedTuple):
    prefix: str
    state: StateDict
    config: Config


def _search(
    state: StateDict, prefix: str, kinds: Sequence[type[Config]], subject: str
) -> Iterator[_Found]:
    """Yields the network in `state`, or else those under its prefixes, like Lightning's `net.`."""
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
        # A prefix with only two tensors is one layer, and searching every layer would be slow.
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
    except IndexError, ValueError, ZeroDivisionError:
        problem = "the tensors' shapes contradict each other"
    name = next(name for name, other in ARCHITECTURES.items() if other is kind)
    raise UserError(f"{subject}, read as {name}: {problem}")


def _check_shifts_are_known(state: StateDict, config: Config, subject: str) -> None:
    """Refuses a SwinIR checkpoint that does not show whether its windows shift.

    PyTorch's SwinIR stores an index for every block, and a mask for each block that shifts. Indices
    without masks mean either that no block shifts, or that someone removed the masks to load the
    file at another size. The two networks give different pictures.
    """
    buffers = {key.rpartition(".")[2] for key in state}
    lacks_masks = "relative_position_index" in buffers and "attn_mask" not in buffers
    if isinstance(config, SwinIRConfig) and max(config.blocks) > 1 and lacks_masks:
        raise UserError(
            f"{subject} has no attention masks, so it does not tell whether its windows shift; "
            "give the img_size that it was built with: `dn50 convert --set training_size=N` "
            f"({config.window} never shifts, and the published SwinIR has 128)"
        )
