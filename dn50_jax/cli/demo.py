"""`dn50 demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dn50_jax
from dn50_jax.cli import options
from dn50_jax.console import printable


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path(
        "dn50_demo.png"
    ),
    weights: options.Weights = None,
    sigma: Annotated[float, Option(help="The deviation of the noise to add.")] = 50.0,
) -> None:
    """Add noise to a packaged photograph, remove it, and write the two side by side."""
    import numpy as np

    from dn50_jax import add_noise, psnr
    from dn50_jax.images import Picture, check_writable, read_rgb, write_picture
    from dn50_jax.photos import DEMO_PHOTO

    check_writable(output)
    clean = read_rgb(DEMO_PHOTO)
    noisy = add_noise(clean, sigma)
    result = dn50_jax.load(weights).run(noisy)
    write_picture(output, Picture(np.hstack([noisy, result.pixels])))
    print(f"noisy:    {psnr(noisy, clean):.2f} dB (σ = {sigma:g}, clipped and rounded, seed 0)")
    print(f"denoised: {psnr(result.pixels, clean):.2f} dB (σ estimated as {result.sigma:.1f})")
    print(printable(f"picture:  {output}"))
