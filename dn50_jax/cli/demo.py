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
    sigma: Annotated[float, Option(help="The σ of the white noise to add, 0 to 255.")] = 50.0,
    overwrite: options.Overwrite = False,
) -> None:
    """Denoise a sample photograph. It is given white noise, and then a simulated phone's."""
    import numpy as np

    from dn50_jax import add_noise, psnr
    from dn50_jax.images import Picture, check_writable, read_rgb, write_picture
    from dn50_jax.inference.own_results import check_replaceable, remember
    from dn50_jax.noise.camera import in_dim_light
    from dn50_jax.photos import DEMO_PHOTO

    check_writable(output)
    check_replaceable([] if overwrite else [output])
    clean, denoiser = read_rgb(DEMO_PHOTO), dn50_jax.load(weights)
    white, real = add_noise(clean, sigma), in_dim_light(clean)
    result, developed = denoiser.run(white), denoiser(real)
    rows = [np.hstack([white, result.pixels]), np.hstack([real, developed])]
    write_picture(output, Picture(np.vstack(rows)))
    remember(output)
    print(f"noisy:    {psnr(white, clean):.2f} dB (σ = {sigma:g}, clipped and rounded, seed 0)")
    print(f"denoised: {psnr(result.pixels, clean):.2f} dB (σ estimated as {result.sigma:.1f})")
    print(f"phone:    {psnr(real, clean):.2f} dB (a simulated sensor in dim light)")
    print(f"denoised: {psnr(developed, clean):.2f} dB")
    print(printable(f"picture:  {output}"))
