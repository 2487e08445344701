"""Stacks, folders and large pictures through `dn50 denoise`: the files' share of time, and memory.

`python -m benchmarks.files` runs it without PyTorch, and `--memory` runs a 4 GiB stack.
"""

import argparse
import contextlib
import functools
import io
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import tifffile

import dn50_jax
from benchmarks.pictures import mosaic, saved


def noisy(height, width, seed=0):
    return dn50_jax.add_noise(mosaic(height, width, seed), 25, seed=seed)


def stack(folder, count, side, noisy_planes=None, **options):
    """Twelve bits in sixteen, as a microscope's camera gives them. The later planes are blank."""
    plane = noisy(side, side)[..., 1].astype(np.uint16) * 16
    planes = (np.roll(plane, n, 1) * (n < (noisy_planes or count)) for n in range(count))
    layout = {"shape": (count, side, side), "dtype": np.uint16, "metadata": {"axes": "TYX"}}
    tifffile.imwrite(path := folder / "stack.tif", planes, imagej=True, **layout, **options)
    return path


def small_files(folder):
    pictures = [noisy(128, 128, seed) for seed in range(10)]
    for number in range(3000):
        saved(folder / "small" / f"{number}.png", pictures[number % len(pictures)])
    return folder / "small"


def photograph(folder, suffix):
    return saved(folder / f"photo{suffix}", noisy(4000, 6000))


# Each function writes its input into a folder, and returns its path.
TIMED = {
    "A stack of 24 × 1024², 16 bits": functools.partial(stack, count=24, side=1024),
    "3,000 PNGs of 128²": small_files,
    "A 24-megapixel JPEG": functools.partial(photograph, suffix=".jpg"),
    "A 24-megapixel PNG": functools.partial(photograph, suffix=".png"),
    "A 24-megapixel TIFF": functools.partial(photograph, suffix=".tif"),
    "A 24-megapixel HEIC": functools.partial(photograph, suffix=".heic"),
}


class Replay:
    """Stands in for the denoiser with the results that it gave earlier."""

    sigma = None

    def __init__(self, transfers):
        from dn50_jax.images import read_planes

        self.planes = [plane for _, result in transfers for plane in read_planes(result)]

    def stream(self, pictures, on_progress):
        from dn50_jax.inference.denoiser import Result

        for picture, plane in zip(pictures, self.planes, strict=True):
            yield picture, Result(plane, 25, [], 25, "white", 1)


def clocked(work):
    """The seconds on the clock, and those of all cores."""
    started, used = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - started, time.process_time() - used


def run_command(source, output):
    from dn50_jax.cli import main

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        # With the faster network, the files are a larger part of the time.
        command = ["denoise", source, "-o", output, "--weights", "fast"]
        seconds, cpu = clocked(lambda: main(map(str, command)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, cpu, peak / (2**30 if sys.platform == "darwin" else 2**20)


def run_files_alone(source, output):
    """Reads the inputs and writes the same results again, with no denoising in between."""
    from dn50_jax.inference.destinations import plan_transfers
    from dn50_jax.inference.folders import denoise_files

    replay = Replay(plan_transfers([source], output))
    transfers = plan_transfers([source], output.with_name("again"))
    return clocked(lambda: list(denoise_files(replay, transfers)))


def in_new_process(function, *arguments):
    """A process inherits its parent's peak memory, so the parent touches no pictures."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def files(options=None, word=""):
    """The command with the bundled denoiser, and the part of it that is reading and writing."""
    for name in (name for name in TIMED if word in name):
        with tempfile.TemporaryDirectory() as folder:
            job = in_new_process(TIMED[name], Path(folder)), Path(folder, "out")
            seconds, cpu, peak = in_new_process(run_command, *job)
            files_seconds, files_cpu = in_new_process(run_files_alone, *job)
        yield {
            "Input": name,
            "Command, s": seconds,
            "Files alone, s": files_seconds,
            "Share of the time, %": 100 * files_seconds / seconds,
            "Share of the CPU time, %": 100 * files_cpu / cpu,
            "Peak memory, GiB": peak,
        }


def large_stack():
    """As ImageJ writes one past 4 GiB. Only six planes are noisy, which spares the network."""
    make = functools.partial(stack, count=512, side=2048, noisy_planes=6, truncate=True)
    with tempfile.TemporaryDirectory() as folder:
        job = in_new_process(make, Path(folder)), Path(folder, "out")
        seconds, _, peak = in_new_process(run_command, *job)
    yield {"Input": "A stack of 512 × 2048²", "Command, s": seconds, "Peak memory, GiB": peak}


if __name__ == "__main__":
    from benchmarks.__main__ import tabulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only the inputs whose name has it")
    parser.add_argument("--memory", action="store_true", help="needs 8 GiB of temporary space")
    given = parser.parse_args()
    list(tabulate(large_stack() if given.memory else files(word=given.word)))
