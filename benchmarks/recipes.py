"""Runs recipes bare, at demo scale, and scores each on a photograph that it never saw.

python -m benchmarks.recipes [RECIPE ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dn50_jax
from dn50_jax.images import read_rgb
from dn50_jax.photos import DEMO_PHOTO

LEAST_GAIN_DB = 3


def gain(name):
    with tempfile.TemporaryDirectory() as workdir:
        started = time.perf_counter()
        command = [sys.executable, "-m", "dn50_jax.main", "--config", name, "--workdir", workdir]
        subprocess.run(command, check=True, capture_output=True)
        seconds, denoiser = time.perf_counter() - started, dn50_jax.load(workdir)
    clean = read_rgb(DEMO_PHOTO)[:128, 160:288]
    noisy = dn50_jax.add_noise(clean, 50)
    gained = dn50_jax.psnr(denoiser(noisy), clean) - dn50_jax.psnr(noisy, clean)
    print(f"| {name} | {seconds:.0f} s | {gained:+.1f} dB |", flush=True)
    return gained


if __name__ == "__main__":
    shipped = sorted(path.stem for path in (Path(__file__).parents[1] / "configs").glob("*.py"))
    gains = [gain(name) for name in sys.argv[1:] or shipped]
    sys.exit(min(gains) < LEAST_GAIN_DB)
