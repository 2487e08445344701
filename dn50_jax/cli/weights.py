"""`dn50 convert`, `dn50 ensemble` and `dn50 models`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dn50_jax.cli import options
from dn50_jax.console import printable
from dn50_jax.errors import UserError


def convert(
    checkpoint: Annotated[str, Argument(help=options.WEIGHTS_HELP)],
    output: Annotated[
        Path, Option("--output", "-o", help="FILE.safetensors, or FILE.pth to go back to PyTorch.")
    ],
    arch: options.Arch = None,
    sigma: Annotated[float | None, Option(help="The σ that the checkpoint was trained on.")] = None,
    trained_on: options.TrainedOn = None,
    patch: Annotated[
        int | None,
        Option(min=1, help="Its training patch size, which can set the default tile size."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="FIELD=VALUE", help="A network option, such as tlc_window=384."),
    ] = None,
) -> None:
    """Convert a PyTorch checkpoint to a dn50 weight file, or back."""
    options.check_result_path(output, ".safetensors", ".pth", ".pt")
    check_spared(checkpoint, output)

    from dn50_jax.noise import check_sigma
    from dn50_jax.plain_data import parse_value
    from dn50_jax.weights.export import adjusted, export
    from dn50_jax.weights.loading import load_weights

    parts = (assignment.partition("=") for assignment in assignments or ())
    changes = {field: parse_value(text) for field, _, text in parts}
    weights = load_weights(
        checkpoint, arch=arch, sigma=check_sigma(sigma), trained_on=trained_on, options=changes
    )
    export(adjusted(weights, patch=patch), output)
    print(printable(str(output)))


def ensemble(
    members: Annotated[list[str], Argument(help=options.WEIGHTS_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="FILE.safetensors")],
    shares: Annotated[
        list[float] | None,
        Option("--share", help="A member's weight in the mean; give one each. Default: equal."),
    ] = None,
    fusion: Annotated[
        Literal["mean", "edges"],
        Option(
            help="How results are combined. edges takes the mean of two, but uses only the second "
            "on edges that only the first shows."
        ),
    ] = "mean",
) -> None:
    """Join several denoisers into one file that blends their results."""
    options.check_result_path(output, ".safetensors")
    for member in members:
        check_spared(member, output)

    from dn50_jax.weights import export
    from dn50_jax.weights.loading import load_weights

    parts = [load_weights(member) for member in members]
    export.export(export.ensemble(parts, shares or [1] * len(parts), fusion), output)
    print(printable(str(output)))


def check_spared(source: str, output: Path) -> None:
    """Refuses an output that would overwrite the weights being read."""
    from dn50_jax.weights.loading import EXPORT_NAME

    path = Path(source) / EXPORT_NAME if Path(source).is_dir() else Path(source)
    if output.exists() and path.exists() and output.samefile(path):
        raise UserError(f"{output} is the checkpoint itself; choose another output")


def models() -> None:
    """List the networks, their sizes, and the weights known by name."""
    from dn50_jax.layers.parameters import count_parameters
    from dn50_jax.models import ARCHITECTURES, architecture_of
    from dn50_jax.models.cost import multiply_accumulates
    from dn50_jax.weights.loading import BUNDLED, describe_noise, load_weights
    from dn50_jax.weights.published import PUBLISHED

    print(f"{'network':<15}{'parameters':>12}{'GMAC at 256²':>14}")
    for name, kind in ARCHITECTURES.items():
        network = kind().declare()
        cost = multiply_accumulates(network, 256) / 1e9
        print(f"{name:<15}{count_parameters(network):>12,}{cost:>14.1f}")

    def print_weights(name: str, network: str, noise: str, terms: str) -> None:
        print(f"{name:<17}{network:<11}{noise:<34}{terms}")

    print()
    print_weights("weights", "network", "trained for", "licence")
    for name, path in BUNDLED.items():
        trained = load_weights(path).only(name)
        architecture = architecture_of(trained.network.config)
        print_weights(name, architecture, describe_noise(trained.trained_for), "bundled")
    for name, entry in PUBLISHED.items():
        print_weights(name, entry.architecture, describe_noise(entry.trained_for), entry.licence)
