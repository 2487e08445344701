"""Holds every form of every op to its reference, in values and in gradients."""

import functools
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dn50_jax.ops import cpu, nafnet, restormer, scan, swift, swin, xla
from dn50_jax.ops.activations import gelu
from dn50_jax.ops.arrays import Expansion, Norm, Weights
from dn50_jax.ops.convolution import Geometry, convolve, convolve_into_parts, expand, linear
from dn50_jax.ops.mode import Mode

rng = np.random.default_rng(0)


def draw(*shape):
    return rng.standard_normal(shape, np.float32)


def weights(*shape, bias=True):
    return Weights(
        draw(*shape) / np.prod(shape[:-1]).item() ** 0.5, draw(shape[-1]) if bias else None
    )


def expansion(wide, bias=True):
    norm = Norm(draw(6), draw(6) if bias else None, center=bias)
    return Expansion(norm, weights(1, 1, 6, wide, bias=bias), weights(3, 3, 1, wide, bias=bias))


class Case(NamedTuple):
    op: Any
    # These get gradients.
    arrays: tuple
    options: tuple = ()
    # Thresholds under `dn50_jax.ops`, lowered so that small arrays take the paths of large ones.
    limits: dict = {}


def by_rows(name, op, arrays, options=()):
    """The three ways in which a CPU goes over a feature map."""
    in_strips = {"cpu.strips.MILD_EXPANSION": 0}
    in_many = in_strips | {"cpu.strips.STRIP_VALUES": 1}
    return {
        f"{name}, one strip": Case(op, (TALL, *arrays), options, in_strips),
        f"{name}, many strips": Case(op, (TALL, *arrays), options, in_many),
        f"{name}, wide": Case(op, (SLIVER, *arrays), options, {"cpu.strips.WIDE": 1}),
    }


def winograd(shape, outputs, band_values=2**21):
    names = "NARROW", "WIDE", "PIXELS", "GRADIENT_VALUES"
    limits = {f"cpu.dense.WINOGRAD_{name}": 1 for name in names}
    arrays = draw(*shape), weights(3, 3, shape[-1], outputs)
    return Case(
        convolve, arrays, (Geometry(1),), limits | {"cpu.winograd.BAND_VALUES": band_values}
    )


# The sliver has an odd number of pixels, and fewer than it has channels.
MAP, TALL, SLIVER = draw(2, 8, 12, 6), draw(2, 18, 5, 6), draw(1, 1, 5, 6)
CHUNKED = {"cpu.chunks.CHUNK_VALUES": 1}
FEW_STEPS = {f"xla.selective_scan.{name}": 2 for name in ("TRIPS", "UNROLLED", "SEGMENTS")}
ATTENTION = swin.Attention(weights(6, 18), draw(2, 16, 16), weights(6, 6))
MIXER = nafnet.ChannelMixer(
    weights(1, 1, 6, 6), draw(6), Norm(draw(2, 1, 1, 6), draw(6)), weights(1, 1, 6, 12),
    weights(1, 1, 6, 6), draw(6),
)  # fmt: skip
LONE_MIXER = MIXER._replace(norm=Norm(draw(6), draw(6)))
GATED = swift.GatedLayers(*(weights(size, size, 6, 6, bias=False) for size in (3, 1, 3)))
PERCEPTRON = MAP, Norm(draw(6), draw(6)), weights(6, 10), weights(10, 6)
SEQUENCE = scan.Sequence(draw(11, 2, 5), np.abs(draw(11, 2, 5)), draw(11, 2, 3), draw(11, 2, 3))
BLOCK = jax.tree_util.Partial(lambda x, gain, bias: jnp.sin(x * gain + bias))

CASES = {
    "linear, widening": Case(linear, (MAP, weights(6, 10))),
    "linear, narrowing": Case(linear, (MAP, weights(6, 2, bias=False))),
    "linear, few pixels": Case(linear, (SLIVER, weights(6, 2))),
    **{
        f"convolve {size}×{size}, {geometry}, {groups} groups": Case(
            convolve,
            (draw(2, 9, 10, 6), weights(size, size, 6 // groups, 6)),
            (Geometry(*geometry),),
        )
        for size, groups, *geometry in [
            (1, 1, 0), (2, 1, 0, 2), (3, 1, 1), (3, 1, 1, 2), (4, 1, 1, 2), (3, 1, 5, 1, 5),
            (3, 6, 0), (5, 6, 2), (5, 2, 2),
        ]
    },
    "Winograd, one pixel": winograd((1, 1, 1, 4), 4),
    "Winograd, padded outputs": winograd((2, 7, 10, 4), 70),
    "Winograd, in bands": winograd((2, 22, 9, 8), 4, band_values=1000),
    "depthwise, spare channels": Case(
        convolve, (MAP, weights(3, 3, 1, 6)), (Geometry(1),),
        {"cpu.depthwise.COLLIDING_CHANNELS": 6},
    ),
    "convolve into parts": Case(convolve_into_parts, (MAP, weights(1, 1, 6, 8)), (2,)),
    **by_rows("expand", expand, (expansion(12),), (3,)),
    "channel attention": Case(
        restormer.channel_attention, (*draw(3, 2, 5, 7, 6), draw(2), weights(6, 4))
    ),
    **by_rows(
        "transposed attention",
        restormer.transposed_attention,
        (expansion(18, bias=False), draw(2), weights(1, 1, 6, 6)),
    ),
    **by_rows(
        "gated feed-forward",
        restormer.gated_feed_forward,
        (expansion(30), weights(1, 1, 15, 6)),
        (gelu,),
    ),
    **by_rows("mix pixels", nafnet.mix_pixels, (expansion(12),), (jax.nn.silu,)),
    "mix pixels, bordered": Case(
        nafnet.mix_pixels, (MAP, expansion(12)), (jax.nn.silu,), {"cpu.strips.MIN_BORDERED_SIDE": 1}
    ),
    "mix channels, one image": Case(
        nafnet.mix_channels, (*draw(2, 1, 3, 5, 6), draw(1, 1, 1, 6), LONE_MIXER), (jax.nn.silu,)
    ),
    "mix channels": Case(
        nafnet.mix_channels, (MAP, draw(*MAP.shape), draw(2, 1, 1, 6), MIXER), (jax.nn.silu,)
    ),
    "gated block": Case(swift.gated_block, (MAP, draw(2, 1, 1, 6), GATED)),
    "gated block, by Winograd": Case(
        swift.gated_block, (TALL, draw(2, 1, 1, 6), GATED), (),
        {"cpu.dense.WINOGRAD_NARROW": 1, "cpu.dense.WINOGRAD_PIXELS": 1}
        | {"cpu.winograd.LEAN_BAND_VALUES": 500},
    ),
    "attend to wider windows": Case(
        swin.attend, (draw(3, 4, 6), *draw(2, 3, 9, 6), draw(2, 4, 9)), (), CHUNKED
    ),
    "window attention": Case(swin.window_attention, (MAP, ATTENTION), (0, 4, -100.0)),
    "window attention, shifted": Case(
        swin.window_attention, (MAP, ATTENTION), (2, 4, -np.inf), CHUNKED
    ),
    "perceptron": Case(swin.perceptron, PERCEPTRON, (gelu,)),
    "perceptron, in chunks": Case(swin.perceptron, PERCEPTRON, (gelu,), CHUNKED),
    "selective scan": Case(
        scan.selective_scan, (SEQUENCE, -np.abs(draw(3, 5))), (),
        {"cpu.loops.SEGMENT": 4} | FEW_STEPS,
    ),
    "scan blocks": Case(scan.scan_blocks, (BLOCK, MAP, *draw(2, 3, 6))),
}  # fmt: skip
# These cases differ from others only in thresholds that the CPU's forms read.
ONLY_ON_CPU = "Winograd|many|wide$|in chunks|bordered|spare"


def cotangents(shape):
    """Random, and the same in bfloat16 as in float32."""
    return np.random.default_rng(1).integers(-64, 65, shape).astype(np.float32) / 64


def outputs_and_gradients(case, mode):
    def weighted(arrays):
        outputs = jax.tree.leaves(case.op(mode, *arrays, *case.options))
        return sum((y * cotangents(y.shape)).sum() for y in outputs), outputs

    gradients, outputs = jax.jit(jax.grad(weighted, has_aux=True))(case.arrays)
    return [np.asarray(leaf, np.float32) for leaf in outputs + jax.tree.leaves(gradients)]


@functools.cache
def expected(name):
    return outputs_and_gradients(CASES[name], Mode(backend="reference"))


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("float32", 2e-5), pytest.param("bfloat16", 0.04, marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "cpu") for name in CASES]
    + [(name, "gpu") for name in CASES if not re.search(ONLY_ON_CPU, name)],
)
def test_a_form_agrees_with_the_reference(name, backend, precision, tolerance, monkeypatch):
    for limit, value in CASES[name].limits.items():
        monkeypatch.setattr(f"dn50_jax.ops.{limit}", value)
    actual = outputs_and_gradients(CASES[name], Mode(precision, backend=backend))
    for ours, exact in zip(actual, expected(name), strict=True):
        np.testing.assert_allclose(
            ours, exact, rtol=0, atol=tolerance * max(1, np.abs(exact).max())
        )


def test_every_form_has_a_case():
    assert {case.op for case in CASES.values()} == {*cpu.FORMS, *xla.FORMS}


def test_the_backend_picks_the_form(monkeypatch):
    case = CASES["Winograd, in bands"]
    for limit, value in case.limits.items():
        monkeypatch.setattr(f"dn50_jax.ops.{limit}", value)
    for backend in ("cpu", "gpu", "tpu", "reference"):
        run = functools.partial(convolve, Mode(backend=backend), geometry=Geometry(1))
        program = str(jax.make_jaxpr(run)(*case.arrays))
        assert ("conv_general_dilated" in program) == (backend != "cpu")
