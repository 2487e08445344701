"""PyTorch's side of one network's timing. It stays apart from JAX, whose CUDA may be another."""

import functools
import time

import numpy as np

from benchmarks.hardware.findings import Part, Skipped
from benchmarks.hardware.workloads import (
    PRECISION,
    STEPPED,
    TIMED,
    compare,
    our_result,
    timed_images,
    timed_patches,
)
from benchmarks.timing import race
from benchmarks.training import their_step
from tests.parity.seeded import seeded_tensor


def forward_pass(name, sizes, settings):
    import torch

    from benchmarks import peers

    network = peers.peer(name, **sizes)
    for key, parameter in network.named_parameters():
        parameter.data = torch.from_numpy(seeded_tensor(key, parameter.shape))
    call = peers.on_device(network, channels_last=True, precision=PRECISION, compiled=True)
    return functools.partial(call, peers.as_tensor(timed_images(settings), channels_last=True))


def training_step(name, sizes, settings):
    patches = timed_patches(settings)
    return their_step(name, patches, PRECISION, channels_last=True, compiled=True, **sizes)[0]


def measure(name, part):
    settings, peer = part.settings, (TIMED | STEPPED)[name]
    prepare = training_step if name in STEPPED else forward_pass
    try:
        import torch

        from benchmarks import peers

        if peers.DEVICE == "cpu" and not settings.is_rehearsal:
            raise Skipped(f"torch {torch.__version__} finds no GPU")
        call = prepare(peer.name, peer.tiny if settings.is_rehearsal else {}, settings)
    except ModuleNotFoundError as error:
        raise Skipped(f"{error.name} is missing; the [benchmark] extra has it") from None
    started = time.monotonic()
    call()
    compiling = time.monotonic() - started
    part.wait_for_a_quiet_device()
    seconds, version = race({name: call})[name], torch.__version__
    detail = f"{1000 * seconds:.3g} ms, after {compiling:.0f} s of compiling, in torch {version}"
    figures = {"seconds": seconds, "compiling_seconds": compiling}
    if (path := our_result(settings, name)).exists():
        with np.load(path) as ours:
            figures["ratio"], output = seconds / float(ours["seconds"]), ours["output"]
        detail += f"; ours is {figures['ratio']:.2f} times as fast"
        # Two training steps draw different noise, so there is nothing to compare.
        if name in TIMED:
            theirs = peers.as_images(call())
            agreement, error = compare(output, theirs, timed_images(settings), PRECISION)
            detail, figures = f"{detail}, with a {agreement}", figures | error
    return detail, figures


def main(part):
    part.yield_to_training()
    part.expect([name := part.name.removeprefix("torch-")])
    part.check(name, measure, name, part)


if __name__ == "__main__":
    main(Part.of_this_process())
