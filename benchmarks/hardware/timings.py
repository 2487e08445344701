"""Our side of the timings."""

import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from benchmarks.hardware.findings import Part, require
from benchmarks.hardware.workloads import (
    PRECISION,
    STEPPED,
    our_result,
    timed_images,
    timed_names,
    timed_patches,
)
from benchmarks.timing import compiled, race
from benchmarks.training import our_program
from dn50_jax.models import configure
from dn50_jax.ops.verdicts import proven_kernels
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.weights.state_dict import load_state_dict, torch_shapes
from tests.parity.seeded import seeded_tensor


def forward_pass(name, preset, settings):
    network = configure(name, preset).declare()
    state = {key: seeded_tensor(key, shape) for key, shape in torch_shapes(network).items()}
    load_state_dict(network, state, name)
    network.set_mode(precision=PRECISION)
    network.set_mode(kernels=proven_kernels(network, training=False))
    arrays, structure = jax.tree.flatten(network)
    images = jax.device_put(timed_images(settings))
    return compiled(lambda arrays, x: structure.unflatten(arrays)(x), arrays, images)[0]


def training_step(name, preset, settings):
    _, step = our_program(name, timed_patches(settings), PRECISION, preset)
    return lambda: step()["loss"]


def prepare(name, settings):
    """The call to time, and the seconds spent proving its kernels and compiling it."""
    started, preset = time.monotonic(), "tiny" if settings.is_rehearsal else None
    call = (training_step if name in STEPPED else forward_pass)(name, preset, settings)
    return call, time.monotonic() - started


def measure(name, prepared, settings):
    call, compiling = prepared.result()
    output, seconds = np.asarray(call()), race({name: call})[name]
    require(np.isfinite(output).all(), "its output holds NaN or infinity")
    np.savez(our_result(settings, name), output=output, seconds=seconds)
    detail = f"{1000 * seconds:.3g} ms, after {compiling:.0f} s of compiling"
    return detail, {"seconds": seconds, "compiling_seconds": compiling}


def main(part):
    part.yield_to_training()
    enable_compilation_cache()
    part.expect(names := timed_names(part.settings))
    with ThreadPoolExecutor() as threads:
        prepared = {name: threads.submit(prepare, name, part.settings) for name in names}
    part.wait_for_a_quiet_device()
    for name in names:
        part.check(name, measure, name, prepared[name], part.settings)


if __name__ == "__main__":
    main(Part.of_this_process())
