"""Counts a network's arithmetic from its traced program."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from dn50_jax.models.base import Network


def multiply_accumulates(network: Network, side: int) -> int:
    """In the convolutions and matrix products of one square image."""
    image = jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32)
    # Only these forms show every product once, as a product.
    standard = jax.tree.map(lambda leaf: leaf, network).set_mode(backend="xla")
    return count_products(
        jax.make_jaxpr(lambda network, x: network.one_pass(x))(standard, image).jaxpr
    )


def count_products(program: Any) -> int:
    """The multiply-accumulates in a jaxpr's convolutions and matrix products."""
    total = 0
    for operation in program.eqns:
        name, settings = operation.primitive.name, operation.params
        if name == "dot_general":
            (summed_axes, _), _ = settings["dimension_numbers"]
            terms = math.prod(operation.invars[0].aval.shape[axis] for axis in summed_axes)
            total += terms * operation.outvars[0].aval.size
        elif name == "conv_general_dilated":
            kernel, outputs = operation.invars[1].aval, operation.outvars[0].aval.size
            terms = kernel.size // kernel.shape[settings["dimension_numbers"].rhs_spec[0]]
            # The zeros that a transposed convolution puts between its inputs are no work.
            total += terms * outputs // math.prod(settings["lhs_dilation"])
        else:
            repeats = settings["length"] if name == "scan" else 1
            total += repeats * sum(map(count_products, jaxprs_in_params(settings)))
    return total
