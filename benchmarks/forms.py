"""Each layer that has a form for CPUs, in that form and in XLA's standard one."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from benchmarks.timing import compiled, race
from dn50_jax.layers.linear import Conv
from dn50_jax.layers.parameters import initialize
from dn50_jax.layers.restormer_block import RestormerBlock
from dn50_jax.layers.swin_block import SwinBlock, Variation
from dn50_jax.models.mambairv2 import Scan

WIDTH = 96
# By name: the layer, and how to call it.
LAYERS = {
    "3×3 convolution: Winograd": (Conv(WIDTH, 2 * WIDTH, 3), lambda layer, x: layer(x)),
    "Depthwise convolution: shifted sums": (Conv.depthwise(WIDTH), lambda layer, x: layer(x)),
    "Restormer's block: strips": (
        RestormerBlock(WIDTH, 2, expansion=2.66, conv_bias=False, norm_bias=False),
        lambda layer, x: layer(x),
    ),
    "Swin's block: chunks": (SwinBlock(WIDTH, 3, 8, 2), lambda layer, x: layer(x, Variation(4))),
    "Selective scan: in order": (
        Scan(WIDTH, 16),
        lambda layer, x: layer(x.reshape(len(x), -1, WIDTH), 0),
    ),
}


def forms(options):
    """Each CPU form beside the standard one that accelerators use, on 96 channels."""
    shape = (1, 96, 96) if jax.default_backend() == "cpu" else (8, 256, 256)
    x = jnp.asarray(np.random.default_rng(0).standard_normal((*shape, WIDTH), np.float32))
    for name, (layer, call) in LAYERS.items():
        initialize(layer, 0)
        gradient = jax.grad(lambda layer, x, call=call: jnp.square(call(layer, x)).sum(), (0, 1))
        contenders = {}
        for form, backend in (("CPU form", "cpu"), ("Standard", "xla")):
            layer = nnx.clone(layer).set_mode(precision=options.precision, backend=backend)
            contenders[f"{form}, ms"] = compiled(call, layer, x)[0]
            contenders[f"{form} with gradients, ms"] = compiled(gradient, layer, x)[0]
        yield {"Layer": name} | {key: 1000 * time for key, time in race(contenders).items()}
