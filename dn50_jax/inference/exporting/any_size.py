"""Pads and crops images whose height and width are symbolic, which JAX's own padding cannot."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from dn50_jax.models.base import Images, Network


def call_at_any_size(network: Network, images: Images, sigma: ArrayLike) -> Images:
    """The same as `network(images, sigma)`, for images of symbolic size."""
    config, padded = network.config, images
    axes = (1, 2) if config.size_multiple > 1 else ()
    for axis in axes:
        padded = extend(padded, axis, config.size_multiple, config.padding)
    output = network(padded, sigma)
    for axis in axes:
        output = _take(output, jax.lax.iota(jnp.int32, images.shape[axis]), axis)
    return output


def extend(x: Array, axis: int, multiple: int, mode: str) -> Array:
    """Pads the end of one axis up to a multiple, as `np.pad` would in that mode."""
    length = x.shape[axis]
    places = jax.lax.iota(jnp.int32, (length + multiple - 1) // multiple * multiple)
    last = jnp.asarray(length, jnp.int32) - 1
    if mode in ("edge", "constant"):
        extended = _take(x, jnp.minimum(places, last), axis)
        is_inside = jnp.expand_dims(places <= last, [a for a in range(x.ndim) if a != axis])
        return extended if mode == "edge" else extended * is_inside.astype(x.dtype)
    # "reflect" mirrors about the last sample, and "symmetric" repeats it.
    repeats_edge = int(mode == "symmetric")
    period = jnp.maximum(2 * (last + repeats_edge), 1)
    # This is `places % period`, which jax2onnx cannot convert for arrays of unknown length.
    phase = places - jax.lax.div(places, period) * period
    return _take(x, jnp.minimum(phase, period - repeats_edge - phase), axis)


def _take(x: Array, places: Array, axis: int) -> Array:
    return x.at[(slice(None),) * axis + (places,)].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )
