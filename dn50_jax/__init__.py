"""Image denoising in JAX. The public names load on first use, so that importing is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dn50_jax.errors import UserError
    from dn50_jax.inference.denoiser import Denoiser, Noisy, load
    from dn50_jax.metrics import psnr, ssim
    from dn50_jax.noise import add_noise
    from dn50_jax.noise.level import estimate_sigma

__version__ = "0.6.0"
__all__ = ["Denoiser", "Noisy", "UserError", "add_noise", "estimate_sigma", "load", "psnr", "ssim"]

_HOMES = {
    "Denoiser": "inference.denoiser",
    "Noisy": "inference.denoiser",
    "load": "inference.denoiser",
    "UserError": "errors",
    "add_noise": "noise",
    "estimate_sigma": "noise.level",
    "psnr": "metrics",
    "ssim": "metrics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
