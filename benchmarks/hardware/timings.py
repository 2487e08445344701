"""Our side of the timings."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.hardware.findings import Part, require
from benchmarks.hardware.workloads import PRECISION, TIMED, our_result, timed_images
from benchmarks.timing import compiled, race
from dn50_jax.models import configure
from dn50_jax.ops.verdicts import proven_kernels
from dn50_jax.runtime import enable_compilation_cache
from dn50_jax.weights.state_dict import load_state_dict, torch_shapes
from tests.parity.seeded import seeded_tensor


def prepare(name, settings):
    """A call from the host and back, as PyTorch's is, and the seconds spent compiling it."""
    network = configure(name, "tiny" if settings.is_rehearsal else None).declare()
    state = {key: seeded_tensor(key, shape) for key, shape in torch_shapes(network).items()}
    load_state_dict(network, state, name)
    network.set_mode(precision=PRECISION)
    network.set_mode(kernels=proven_kernels(network, training=False))
    call, seconds = compiled(lambda network, x: network(x), network, timed_images(settings))
    return lambda: np.asarray(call()), seconds


def measure(name, prepared, settings):
    call, compiling = prepared.result()
    output, seconds = call(), race({name: call})[name]
    require(np.isfinite(output).all(), "its output holds NaN or infinity")
    np.savez(our_result(settings, name), output=output, seconds=seconds)
    detail = f"{1000 * seconds:.3g} ms, after {compiling:.0f} s of compiling"
    return detail, {"seconds": seconds, "compiling_seconds": compiling}


def main(part):
    part.yield_to_training()
    enable_compilation_cache()
    part.expect(names := part.settings.chosen(TIMED))
    with ThreadPoolExecutor() as threads:
        prepared = {name: threads.submit(prepare, name, part.settings) for name in names}
    part.wait_for_a_quiet_device()
    for name in names:
        part.check(name, measure, name, prepared[name], part.settings)


if __name__ == "__main__":
    main(Part.of_this_process())
