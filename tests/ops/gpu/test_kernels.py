"""Holds every fused kernel to its reference in Triton's interpreter, in values and gradients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

pytest.importorskip("triton", reason="Triton is published for Linux only")

from benchmarks.kernels.cases import (
    bare_windows,
    channel_attention,
    draw,
    expansion,
    feed_forward,
    mix_channels,
    mix_pixels,
    perceptron,
    selective_scan,
    wider_windows,
    windows,
)  # fmt: skip
from benchmarks.kernels.interpreter import interpreting
from dn50_jax.ops import gpu, nafnet, restormer, scan, swin
from dn50_jax.ops.activations import identity, silu
from dn50_jax.ops.arrays import Norm
from dn50_jax.ops.forms import FusedOp
from dn50_jax.ops.mode import Mode

FUSED, EXACT = Mode(backend="gpu"), Mode(backend="reference")
SURVIVAL = np.float32([0, 1.25])
QUICK = {
    "channel attention": channel_attention((2, 3, 9, 6), heads=2),
    "feed-forward": feed_forward((2, 3, 9, 6), hidden=15),
    "mix pixels": mix_pixels((2, 9, 3, 6), silu),
    "mix channels": mix_channels((2, 3, 5, 6), silu),
    "shifted windows": windows((2, 3, 6, 6), heads=2, window=3, shift=1, penalty=-np.inf),
    "windows with no norm": bare_windows((1, 4, 8, 6), heads=1, window=4),
    "wider windows": wider_windows(3, 4, 9, width=6, heads=2),
    "perceptron": perceptron((2, 3, 5, 6), hidden=10),
    "scan": selective_scan(11, 2, 5, 3),
}
THOROUGH = {
    "channel attention, one pixel": channel_attention((1, 1, 1, 4), heads=1),
    "channel attention, several shares": channel_attention((1, 19, 17, 8), heads=1, bias=False),
    "feed-forward, one row": feed_forward((1, 1, 17, 8), hidden=16, bias=False),
    "feed-forward, one column": feed_forward((1, 17, 1, 8), hidden=33),
    "mix channels, pooled locally": mix_channels((2, 13, 11, 6), is_local=True),
    "windows, unshifted": windows((1, 8, 24, 6), heads=1, window=4, shift=0),
    "windows, dropped": windows((2, 4, 4, 6), heads=1, window=4, shift=2, survival=SURVIVAL),
    "windows of 7": windows((1, 7, 14, 6), heads=1, window=7, shift=3),
    "windows of 16, masked": windows((1, 16, 16, 6), heads=1, window=16, shift=8, penalty=-np.inf),
    "perceptron, dropped": perceptron((2, 3, 5, 6), hidden=10, survival=SURVIVAL),
    "scan, long memory": selective_scan(35, 1, 33, 16, rate=0.01),
    "scan, short memory": selective_scan(35, 1, 3, 16, rate=30),
    **{
        f"Restormer's and PromptIR's attention at {width} in {heads}": channel_attention(
            (1, 2, 3, width), heads, bias=False
        )
        for width, heads in [
            (48, 1),
            (96, 1),
            (96, 2),
            (192, 4),
            (384, 8),
            (160, 4),
            (320, 4),
            (704, 4),
        ]
    },
    **{
        f"Restormer's and PromptIR's feed-forward at {width}": feed_forward(
            (1, 2, 3, width), int(2.66 * width), bias=False
        )
        for width in (48, 96, 160, 192, 320, 384, 704)
    },
    **{
        f"NAFNet's {half.__name__} at {width}": half((1, 2, 3, width))
        for half in (mix_pixels, mix_channels)
        for width in (32, 64, 128, 256, 512, 1024)
    },
    **{
        f"Swin's attention at {width}": windows((1, 8, 8, width), heads, window=8, shift=4)
        for width, heads in [(32, 1), (64, 2), (128, 4), (180, 6), (256, 8)]
    },
    **{
        f"Swin's perceptron at {width}": perceptron((1, 2, 3, width), times * width)
        for width, times in [(32, 4), (64, 4), (128, 4), (180, 2), (256, 4)]
    },
    "HAT's overlapping windows": wider_windows(1, 256, 576, width=30, heads=1),
    "MambaIRv2's attention": bare_windows((1, 16, 16, 58), heads=2, window=16),
    "MambaIRv2's scan": selective_scan(5, 1, 348, 16),
}


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    monkeypatch.setattr("dn50_jax.ops.gpu.selective_scan.CHUNK", 4)
    with interpreting() as launched:
        yield launched


def outputs_and_gradients(function, arrays):
    def weighted(arrays):
        outputs = jax.tree.leaves(function(*arrays))
        cotangents = (np.random.default_rng(1).standard_normal(y.shape) for y in outputs)
        return sum(map(jnp.vdot, outputs, cotangents, strict=True)), outputs

    return jax.tree.leaves(jax.jit(jax.grad(weighted, has_aux=True))(arrays))


def assert_close(actual, expected):
    for ours, exact in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=0, atol=2e-5 * max(1, np.abs(exact).max()))


def both_forms(op, options):
    return (
        lambda *arrays: gpu.FORMS[op](FUSED, *arrays, *options),
        lambda *arrays: op(EXACT, *arrays, *options),
    )


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in THOROUGH)]
)
def test_a_kernel_agrees_with_the_reference(name, launches):
    op, arrays, options = (QUICK | THOROUGH)[name]
    assert_close(*(outputs_and_gradients(form, arrays) for form in both_forms(op, options)))
    assert launches
    for launch in launches:
        # Programs run in any order, so no two may write one value. The scan reuses its own.
        most = 2 if launch.name == "scan_gradient_kernel" else 1
        assert max(buffer.writes.max() for buffer in launch.buffers) <= most


def test_every_kernel_has_a_case():
    marked = {
        op
        for module in (nafnet, restormer, scan, swin)
        for op in vars(module).values()
        if isinstance(op, FusedOp)
    }
    assert {op for op, *_ in QUICK.values()} == set(gpu.FORMS) == marked


@pytest.mark.parametrize("mapped", ["images", "weights"])
def test_vmap(mapped, launches):
    op, arrays, options = mix_channels((2, 2, 3, 4))
    axes = (0, None, None, None) if mapped == "images" else (None, None, None, 0)
    stacked = [
        array if axis is None else jax.tree.map(lambda x: np.stack([x, x / 2, -x]), array)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    assert_close(*(jax.jit(jax.vmap(form, axes))(*stacked) for form in both_forms(op, options)))
    assert len(launches) == (3 if mapped == "images" else 9)


def test_a_stray_address_is_caught(monkeypatch):
    monkeypatch.setattr("dn50_jax.ops.gpu.linear.Affine.is_per_image", property(lambda _: True))
    op, arrays, options = perceptron((6, 1, 1, 6), hidden=6)
    with pytest.raises(Exception, match="outside its arrays"):
        jax.block_until_ready(both_forms(op, options)[0](*arrays))


@pytest.mark.parametrize(
    "case",
    [
        (*feed_forward((1, 2, 2, 4), 4)[:2], (jax.nn.leaky_relu,)),
        (
            nafnet.mix_pixels,
            (draw(2, 2, 2, 4), expansion(4, 8)._replace(norm=Norm(draw(2, 1, 1, 4), None))),
            (identity,),
        ),
        windows((1, 17, 17, 4), heads=1, window=17, shift=0),
        selective_scan(3, 1, 2, 33),
    ],
    ids=["activation", "norm for each image", "large window", "many states"],
)
def test_what_no_kernel_covers_runs_in_xla(case, monkeypatch):
    op, arrays, options = case
    monkeypatch.setenv("DN50_KERNELS", "on")
    call = functools.partial(op, Mode("bfloat16", backend="gpu"))
    assert "callback" not in str(jax.make_jaxpr(lambda: call(*arrays, *options))())
