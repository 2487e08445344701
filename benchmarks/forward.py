"""Forward passes: beside PyTorch's, and against the machine's own limit."""

import copy
import functools

import jax
import numpy as np
from torch._inductor.utils import fresh_cache

from benchmarks.peers import in_pytorch, twins
from benchmarks.pictures import picture
from benchmarks.timing import compiled, matrix_product_rate, race, seconds
from dn50_jax.models import ARCHITECTURES, configure
from dn50_jax.models.cost import multiply_accumulates

PEERS = ("Restormer", "NAFNet", "SCUNet", "SwinIR", "HAT", "RCAN", "FFDNet")
# The last suits no network's windows or strides. It is even only because FFDNet's peer cannot pad.
SIZES = ((256, 256), (512, 512), (202, 310))
# What the peers that cannot pad, or pad otherwise than their authors, are given.
MULTIPLES = {"Restormer": 8, "SCUNet": 64, "HAT": 16}


def ours_on(network, image):
    """From the host and back, as PyTorch's side is."""
    call, compilation = compiled(lambda network, x: network(x), network, image)
    return lambda: np.asarray(call()), compilation


def padded(call, network, multiple):
    def on_any_size(image):
        height, width = image.shape[1:3]
        margins = (0, 0), (0, -height % multiple), (0, -width % multiple), (0, 0)
        return call(np.pad(image, margins, network.config.padding))[:, :height, :width]

    return on_any_size


def kept(results, name, work):
    return lambda: results.update({name: work()})


def forward(options):
    """One forward pass, beside the faster of PyTorch's default and channels-last layouts."""
    precision = options.precision
    for name in options.networks or PEERS:
        theirs, ours = twins(name)
        ours.set_mode(precision=precision)
        modes = {
            mode: in_pytorch(copy.deepcopy(theirs), channels_last=last, precision=precision)
            for mode, last in (("default", False), ("channels-last", True))
        }
        modes = {mode: padded(call, ours, MULTIPLES.get(name, 1)) for mode, call in modes.items()}
        probe = picture(128, 128)
        mode = min(
            (times := race({m: functools.partial(f, probe) for m, f in modes.items()})),
            key=times.get,
        )
        for size in options.sizes or SIZES:
            image, outputs = picture(*size), {}
            call, compilation = ours_on(ours, image)
            sides = {"ours": call, "theirs": functools.partial(modes[mode], image)}
            times = race({side: kept(outputs, side, work) for side, work in sides.items()})
            difference = np.abs(outputs["ours"] - outputs["theirs"]).max()
            assert difference < (1e-4 if precision == "float32" else 0.25), (name, difference)
            operations = 2 * multiply_accumulates(ours, 256) * size[0] * size[1] / 256**2
            yield {
                "Network": name,
                "Size": "{}×{}".format(*size),
                "Ours, s": times["ours"],
                "PyTorch, s": times["theirs"],
                "Its mode": mode,
                "Ratio": times["theirs"] / times["ours"],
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
        assert np.abs(call() - peer()).max() < (1e-4 if options.precision == "float32" else 0.25)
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
        call, compilation = compiled(lambda network, x: network.one_pass(x), network, image)
        time = min(seconds(call) for _ in range(2))
        rate = 2 * multiply_accumulates(network, 128) / time
        share = 100 * rate / matrix_product_rate(options.precision)
        yield {"Network": name, "Ours, s": time, "Share, %": share, "Compiling, s": compilation}
