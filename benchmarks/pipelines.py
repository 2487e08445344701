"""Whole jobs, through Python and through the command line."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import dn50_jax
from benchmarks.peers import in_pytorch, peer, twins
from benchmarks.pictures import SIZE_2K, mosaic, saved
from benchmarks.timing import race, seconds
from dn50_jax.images import read_rgb
from dn50_jax.inference.destinations import Transfer
from dn50_jax.inference.folders import denoise_files
from dn50_jax.inference.tiling import Grid
from dn50_jax.plan import InferencePlan, Member, Tiling, TrainedFor
from dn50_jax.weights.file_format import Trained, Weights

# A full-size Restormer would take the two sides most of an hour on two cores.
SMALL_RESTORMER = {"dim": 16, "num_blocks": [1] * 4, "num_refinement_blocks": 1}
TILED = {"FFDNet": {}, "Restormer": SMALL_RESTORMER}
GRID = Grid(512, 64, "uniform")


def tile_loop(network, source, target):
    """What a PyTorch user would write."""
    noisy = np.asarray(Image.open(source), np.float32) / 255
    total, count = np.zeros_like(noisy), np.zeros_like(noisy)
    for rows, columns in GRID.tiles(*noisy.shape[:2]):
        region = rows.extent, columns.extent
        for turns in range(4):
            for flip in (1, -1):
                view = np.rot90(noisy[region], turns)[::flip]
                total[region] += np.rot90(network(view[None].copy())[0][::flip], -turns)
                count[region] += 1
    Image.fromarray((255 * (total / count).clip(0, 1)).round().astype(np.uint8)).save(target)


def watch_network(denoiser):
    """A list that gets the start and the end of each call of the network, and its batch's shape."""
    calls = []

    def timed(run, program, tiles, sigmas):
        started = perf_counter()
        outputs = run(program, tiles, sigmas)
        calls.append((started, perf_counter(), tiles.shape))
        return outputs

    for member in denoiser.members.planned:
        member.runner.run = functools.partial(timed, member.runner.run)
    return calls


def covered(calls):
    """The time within at least one of them."""
    total = reached = 0
    for start, end, _ in sorted(calls):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def tiled(options):
    """A 2K PNG, file to file: tiles of 512, overlap 64, eight views."""
    for name in options.networks or TILED:
        theirs, ours = twins(name, **TILED.get(name, {}))
        trained = Trained(ours.set_mode(precision=options.precision), TrainedFor())
        plan = InferencePlan((Member(name, 1, (Tiling(512, 64, "uniform"),), 8),))
        denoiser = dn50_jax.Denoiser(Weights({name: trained}, plan), sigma=50)
        network = in_pytorch(theirs, channels_last=True, precision=options.precision)
        noisy = dn50_jax.add_noise(mosaic(*SIZE_2K), 50)
        denoiser(noisy[:512, :512]), network(noisy[None, :512, :512] / np.float32(255))

        busy = watch_network(denoiser)
        with tempfile.TemporaryDirectory() as folder:
            source, first, second = (Path(folder, f"{n}.png") for n in range(3))
            saved(source, noisy)
            time = seconds(lambda: list(denoise_files(denoiser, [Transfer(source, first)])))  # noqa: B023
            their_time = seconds(functools.partial(tile_loop, network, source, second))
            assert dn50_jax.psnr(read_rgb(first), read_rgb(second)) > 40
        yield {
            "Network": name,
            "Ours, s": time,
            "PyTorch, s": their_time,
            "Ratio": their_time / time,
            "Outside the network, %": 100 * (1 - covered(busy) / time),
        }


def bundled(options):
    """The bundled denoisers from uint8 to uint8, beside FFDNet's bare channels-last pass."""
    denoisers = {name: dn50_jax.load(name) for name in ("default", "fast")}
    ffdnet = in_pytorch(peer("FFDNet"), channels_last=True)
    for size in ((320, 480), (512, 768), SIZE_2K):
        noisy = dn50_jax.add_noise(mosaic(*size), 50)
        calls = {name: functools.partial(denoiser, noisy) for name, denoiser in denoisers.items()}
        for call in calls.values():
            call()
        times = race(calls | {"FFDNet": functools.partial(ffdnet, noisy[None] / np.float32(255))})
        yield {"Size": "{}×{}".format(*size)} | {f"{name}, s": time for name, time in times.items()}


def small_pictures(options):
    """Two megapixels as small pictures, in one list and in a call for each."""
    denoiser = dn50_jax.load()
    for side in (64, 128, 256, 512):
        pictures = [dn50_jax.add_noise(mosaic(side, side), 25)] * (2**21 // side**2)
        ways = {
            "In a list, s": functools.partial(denoiser, pictures),
            "One by one, s": lambda pictures=pictures: [denoiser(each) for each in pictures],
        }
        for way in ways.values():
            way()
        yield {"Pictures": f"{len(pictures)} of {side}²"} | race(ways)


def metrics(options):
    """PSNR and SSIM of a 2K picture, beside scikit-image."""
    clean = mosaic(*SIZE_2K)
    noisy = dn50_jax.add_noise(clean, 20)
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    for name, ours, theirs in (
        ("PSNR", dn50_jax.psnr, peak_signal_noise_ratio),
        ("SSIM", dn50_jax.ssim, functools.partial(structural_similarity, **settings)),
    ):
        assert abs(ours(noisy, clean) - theirs(noisy, clean)) < 1e-9
        first, second = race(
            {f: functools.partial(f, noisy, clean) for f in (ours, theirs)}
        ).values()
        yield {"Score": name, "Ours, s": first, "scikit-image, s": second, "Ratio": second / first}


def commands(options):
    """The command line, with a warm cache."""

    def dn50(*arguments):
        command = [sys.executable, "-m", "dn50_jax.cli", *arguments]
        return lambda: subprocess.run(command, check=True, capture_output=True).returncode

    with tempfile.TemporaryDirectory() as folder:
        source = saved(Path(folder, "in.png"), dn50_jax.add_noise(mosaic(512, 512), 50))
        jobs = {
            "`dn50 --help`": dn50("--help"),
            "`dn50 denoise`, one 512² picture": dn50("denoise", source, "-o", f"{folder}/out.png"),
        }
        for name, time in race(jobs).items():
            yield {"Command": name, "Time, s": time}


def scaling(options):
    """Ten times the work, file to file, with the bundled denoiser."""
    calls = watch_network(denoiser := dn50_jax.load())
    with tempfile.TemporaryDirectory() as folder:

        def job(side, files):
            noisy = dn50_jax.add_noise(mosaic(side, side), 50)
            source = saved(Path(folder, f"{side}.png"), noisy)
            transfers = [Transfer(source, Path(folder, f"out{n}.png")) for n in range(files)]
            denoiser(noisy[:512, :512])
            return lambda: len(list(denoise_files(denoiser, transfers)))

        for name, small, large in (
            ("Pixels: 1200² and 3795²", job(1200, 1), job(3795, 1)),
            ("Files of 512²: 5 and 50", job(512, 5), job(512, 50)),
        ):
            first, second = race({0: small, 1: large}).values()
            row = {"Work": name, "Small, s": first, "Large, s": second, "Factor": second / first}
            # One shape means one program, and so the same memory on the device.
            yield row | {"Shapes of batch": len({shape for *_, shape in calls})}
