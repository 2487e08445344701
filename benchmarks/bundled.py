"""The bundled denoiser with its defaults, uint8 to uint8, beside FFDNet's bare forward pass.

python -m benchmarks.bundled [HEIGHTxWIDTH ...]
"""

import sys

import numpy as np

import dn50_jax
from benchmarks.peers import in_pytorch, peer
from benchmarks.timing import race


def compare(denoiser, height, width):
    noisy = dn50_jax.add_noise(np.full((height, width, 3), 128, np.uint8), 50)
    floats = noisy[None] / np.float32(255)
    eager, channels_last = (
        in_pytorch(peer("FFDNet"), channels_last=last) for last in (False, True)
    )
    contenders = {
        "ours": lambda: denoiser(noisy),
        "eager": lambda: eager(floats),
        "channels-last": lambda: channels_last(floats),
    }
    ours, *others = (median for _, median in race(contenders, 7).values())
    cells = " | ".join(f"{time:.3f} s, {time / ours:.1f}×" for time in others)
    print(f"| {height}×{width} | {ours:.3f} s | {cells} |", flush=True)


if __name__ == "__main__":
    print("| Picture | Ours | FFDNet, eager | FFDNet, channels-last |\n|---|---|---|---|")
    bundled = dn50_jax.load()
    for size in sys.argv[1:] or ["320x480", "512x768", "1356x2040"]:
        compare(bundled, *map(int, size.split("x")))
