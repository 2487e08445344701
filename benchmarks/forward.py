"""Forward passes: beside the peers', and against the machine's own limit."""

import copy
import functools
import tempfile
from pathlib import Path

import jax
import numpy as np
from torch._inductor.utils import fresh_cache

from benchmarks.peers import in_pytorch, twins
from benchmarks.pictures import picture
from benchmarks.timing import compiled, matrix_product_rate, race, seconds
from dn50_jax.models import ARCHITECTURES, configure
from dn50_jax.models.cost import multiply_accumulates
from dn50_jax.ops.verdicts import proven_kernels

DEFAULT_NETWORKS = ("Restormer", "NAFNet", "SCUNet", "FFDNet")
# The rest are so slow that `forward` times them only if they are named.
PEERS = (*DEFAULT_NETWORKS, "SwinIR", "HAT", "RCAN")
# The first suits no network's windows or strides. It is even only because FFDNet's peer cannot pad.
SIZES = ((202, 310), (320, 480))
# What the peers that cannot pad, or pad otherwise than their authors, are given.
MULTIPLES = {"Restormer": 8, "SCUNet": 64, "HAT": 16}
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.25}


def ours_on(network, image):
    """From the host and back, as PyTorch's side is."""
    network.set_mode(kernels=proven_kernels(network, training=False))
    call, compilation = compiled(lambda network, x: network(x), network, image)
    return lambda: np.asarray(call()), compilation


def padded(image, name, network):
    multiple = MULTIPLES.get(name, 1)
    margins = (0, 0), *((0, -side % multiple) for side in image.shape[1:3]), (0, 0)
    return np.pad(image, margins, network.config.padding)


def in_best_layout(network, precision):
    """PyTorch in its default layout or channels-last, whichever is faster on a small image."""
    calls = [
        in_pytorch(copy.deepcopy(network), channels_last=last, precision=precision)
        for last in (False, True)
    ]
    times = race({call: functools.partial(call, picture(128, 128)) for call in calls})
    return min(times, key=times.get)


def in_runtimes(network, name, shape, options):
    if jax.default_backend() != "cpu":
        return {}
    from benchmarks.runtimes import exported, in_onnx_runtime, in_openvino

    with tempfile.TemporaryDirectory() as temporary:
        path = Path(options.exports or temporary, f"{name}-{shape[1]}x{shape[2]}.onnx")
        exported(network, shape, path)
        runtimes = {"OpenVINO": in_openvino(path, options.precision)}
        # It has no bfloat16 on CPUs.
        if options.precision == "float32":
            runtimes["ONNX Runtime"] = in_onnx_runtime(path)
    return runtimes


def check_agreement(ours, peers, precision):
    """This also warms every side up."""
    expected = ours()
    _, height, width, _ = expected.shape
    for name, peer in peers.items():
        difference = np.abs(peer()[:, :height, :width] - expected).max()
        assert difference < TOLERANCES[precision], f"{name} differs by {difference}"


def forward(options):
    """One forward pass, beside PyTorch and, on a CPU, OpenVINO and ONNX Runtime."""
    precision = options.precision
    for name in options.networks or DEFAULT_NETWORKS:
        theirs, ours = twins(name)
        ours.set_mode(precision=precision)
        pytorch = in_best_layout(theirs, precision)
        for size in options.sizes or SIZES:
            call, compilation = ours_on(ours, image := picture(*size))
            image = padded(image, name, ours)
            peers = {"PyTorch": pytorch} | in_runtimes(theirs, name, image.shape, options)
            peers = {peer: functools.partial(run, image) for peer, run in peers.items()}
            check_agreement(call, peers, precision)
            times = race({"Ours": call} | peers, warm=True)
            operations = 2 * multiply_accumulates(ours, 256) * size[0] * size[1] / 256**2
            yield {
                "Network": name,
                "Size": "{}×{}".format(*size),
                **{f"{side}, s": time for side, time in times.items()},
                "Ratio": min(times[peer] for peer in peers) / times["Ours"],
                "Roofline, s": operations / matrix_product_rate(precision),
                "Compiling, s": compilation,
            }


def torch_compile(options):
    """One 256² forward pass, beside `torch.compile` with channels-last."""
    for name in options.networks or ("Restormer", "Hybrid"):
        (theirs, ours), image = twins(name), picture(256, 256)
        call, compilation = ours_on(ours.set_mode(precision=options.precision), image)
        peer = in_pytorch(theirs, channels_last=True, precision=options.precision, compiled=True)
        with fresh_cache():
            first = seconds(peer := functools.partial(peer, image))
        check_agreement(call, {"torch.compile": peer}, options.precision)
        times = race({"ours": call, "theirs": peer}, warm=True)
        yield {
            "Network": name,
            "Ours, s": times["ours"],
            "PyTorch, s": times["theirs"],
            "Ratio": times["theirs"] / times["ours"],
            "Our compiling, s": compilation,
            "Its compiling, s": first - times["theirs"],
        }


def others(options):
    """The networks without a peer, at 128²: their arithmetic's share of the product rate."""
    with_peers = {name.lower() for name in (*PEERS, "Hybrid")}
    for name in options.networks or [name for name in ARCHITECTURES if name not in with_peers]:
        network = configure(name).build().set_mode(precision=options.precision)
        image = jax.device_put(picture(128, 128))
        network.set_mode(kernels=proven_kernels(network, training=False))
        call, compilation = compiled(lambda network, x: network.one_pass(x), network, image)
        time = min(seconds(call) for _ in range(2))
        rate = 2 * multiply_accumulates(network, 128) / time
        share = 100 * rate / matrix_product_rate(options.precision)
        yield {"Network": name, "Ours, s": time, "Share, %": share, "Compiling, s": compilation}
