"""Fused kernels for NVIDIA GPUs, written in Triton. docs/kernels.md describes them.

They run in bfloat16, and have reverse-mode derivatives only.
"""

from dn50_jax.ops import nafnet, restormer, scan, swin
from dn50_jax.ops.gpu import blocks, selective_scan

FORMS = {
    restormer.transposed_attention: blocks.transposed_attention,
    restormer.gated_feed_forward: blocks.gated_feed_forward,
    nafnet.mix_pixels: blocks.mix_pixels,
    nafnet.mix_channels: blocks.mix_channels,
    swin.attend: blocks.attend,
    swin.window_attention: blocks.window_attention,
    swin.add_window_attention: blocks.add_window_attention,
    swin.add_perceptron: blocks.add_perceptron,
    scan.selective_scan: selective_scan.selective_scan,
}
