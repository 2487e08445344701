"""One float32 forward pass, ours beside PyTorch's, with the same weights and input.

python -m benchmarks.forward [--side 256] [NETWORK ...]
"""

import argparse
import copy

import jax
import numpy as np
import torch

from benchmarks.peers import PUBLISHED_SIZES, in_pytorch, peer
from benchmarks.timing import matrix_product_rate, race
from dn50_jax.models.cost import multiply_accumulates
from dn50_jax.weights.conversion import convert


def compare(name, side, rounds, peak):
    torch.manual_seed(0)
    theirs = peer(name)
    for key, parameter in theirs.named_parameters():
        # NAFNet starts with its blocks switched off, which would hide a wrong one.
        if key.endswith(("beta", "gamma")):
            torch.nn.init.constant_(parameter, 0.1)
    ours = convert({k: v.numpy() for k, v in theirs.state_dict().items()}, None, name)
    image = np.random.default_rng(0).random((1, side, side, 3), np.float32)
    on_device, call = jax.device_put(image), jax.jit(lambda network, x: network(x))
    eager, channels_last = in_pytorch(theirs), in_pytorch(copy.deepcopy(theirs), channels_last=True)
    contenders = {
        "ours": lambda: call(ours, on_device),
        "eager": lambda: eager(image),
        "channels-last": lambda: channels_last(image),
    }
    times = race(contenders, rounds)
    difference = np.abs(call(ours, on_device) - channels_last(image)).max()
    assert difference < 1e-4, f"{name} differs from PyTorch by {difference}"
    first, median = times.pop("ours")
    others = " | ".join(f"{time:.2f} s, {time / median:.1f}×" for _, time in times.values())
    share = 2 * multiply_accumulates(ours, side) / median / peak
    print(
        f"| {name} | {median:.2f} s | {others} | {first - median:.1f} s | {share:.0%} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks", nargs="*", default=["Restormer"], help=", ".join(PUBLISHED_SIZES)
    )
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    jax.config.update("jax_default_matmul_precision", "highest")
    torch.backends.cudnn.allow_tf32 = False
    peak = matrix_product_rate()
    print(f"{jax.devices()[0].device_kind}, {peak / 1e9:.0f} GFLOP/s in a large matrix product;")
    print(f"jax {jax.__version__}, torch {torch.__version__}, {options.side}²\n")
    print("| Network | Ours | Eager | Channels-last | Our compilation | Share of that rate |")
    print("|---" * 6 + "|")
    for name in options.networks:
        compare(name, options.side, options.rounds, peak)


if __name__ == "__main__":
    main()
