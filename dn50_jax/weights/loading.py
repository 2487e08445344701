"""Turns whatever `--weights` names into networks and their plan."""

import dataclasses
import os
from pathlib import Path
from typing import Literal

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16, which safetensors asks it for.
import safetensors

from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.files import as_path, on_disk
from dn50_jax.models import Config, architecture_of
from dn50_jax.models.base import CHALLENGE_SIGMA
from dn50_jax.plan import TrainedFor
from dn50_jax.runtime import cache_directory
from dn50_jax.weights.conversion import convert
from dn50_jax.weights.file_format import METADATA_KEY, Trained, Weights, restore_weights
from dn50_jax.weights.published import PUBLISHED, Published, identify
from dn50_jax.weights.state_dict import StateDict
from dn50_jax.weights.torch_reader import read_torch_file

EXPORT_NAME = "model.safetensors"
BUNDLED = {"default": Path(__file__).with_name("swift.safetensors")}
BUNDLED["fast"] = BUNDLED["default"]
# What networks that read σ are usually trained for.
USUAL_SIGMA_RANGE = (0.0, 75.0)


def load_weights(
    source: str | os.PathLike[str] | None = None,
    *,
    arch: str | None = None,
    sigma: float | None = None,
    trained_on: Literal["clipped", "unclipped"] | None = None,
) -> Weights:
    """The keywords supply what a PyTorch checkpoint cannot say of itself."""
    if trained_on not in (None, "clipped", "unclipped"):
        raise UserError(f"trained_on must be clipped or unclipped, got {trained_on!r}")
    name = "default" if source is None else os.fspath(source)
    found, known = _locate(name)
    with on_disk(found) as path:
        return _load(path, name, known, arch, sigma, trained_on)


def is_at_hand(name: str) -> bool:
    """Whether the weights can be loaded without a download."""
    return name in BUNDLED or (_cached(name) if name in PUBLISHED else as_path(name)).exists()


def _cached(published_name: str) -> Path:
    return Path(cache_directory(), "weights", f"{published_name}.pth")


def _load(
    path: Path,
    name: str,
    known: Published | None,
    arch: str | None,
    sigma: float | None,
    trained_on: str | None,
) -> Weights:
    try:
        tensors, metadata = _read(path)
    except UserError:
        # A proxy's error page, say, that no hash could catch. It must not stay in the cache.
        if known:
            path.unlink()
        raise
    if METADATA_KEY in metadata:
        if arch or trained_on or sigma is not None:
            log.log(NOTE, "%s describes itself, so what was said of its training is not used", name)
        return restore_weights(tensors, metadata, name)

    known = known or identify(path)
    network = convert(tensors, arch or (known.architecture if known else None), name)
    trained_for = known.trained_for if known else _assume(network.config, sigma)
    if trained_on:
        trained_for = dataclasses.replace(trained_for, clipped=trained_on == "clipped")
    if not known and not (arch and trained_on and sigma is not None):
        _report_assumptions(name, network.config, trained_for)
    return Weights.single(Trained(network, trained_for))


def _locate(name: str) -> tuple[Path, Published | None]:
    if name in BUNDLED:
        return BUNDLED[name], None
    if name in PUBLISHED:
        from dn50_jax.weights.download import download

        entry, path = PUBLISHED[name], _cached(name)
        log.log(NOTE, "%s is under its authors' licence: %s", name, entry.licence)
        download(entry.url, path, entry.sha256)
        return path, entry
    path = as_path(name)
    if path.is_dir():
        if not (path / EXPORT_NAME).exists():
            raise UserError(
                f"{path} has no {EXPORT_NAME}; if it is still training, "
                "use a best.safetensors from its runs folder"
            )
        return path / EXPORT_NAME, None
    if not path.exists():
        raise UserError(f"{name} is no file, and none of {', '.join([*BUNDLED, *PUBLISHED])}")
    return path, None


def _read(path: Path) -> tuple[StateDict, dict[str, str]]:
    with path.open("rb") as file:
        # The length of a safetensors header takes eight bytes, and then its JSON opens.
        is_safetensors = file.read(9)[8:] == b"{"
    if not is_safetensors:
        return read_torch_file(path), {}
    try:
        with safetensors.safe_open(path, "np") as stored:
            names = stored.keys()
            return {name: stored.get_tensor(name) for name in names}, stored.metadata() or {}
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged or cut short ({error}); copy it again") from None


def _assume(config: Config, sigma: float | None) -> TrainedFor:
    if sigma is None and config.takes_sigma:
        return TrainedFor(USUAL_SIGMA_RANGE, config.usually_clipped)
    level = CHALLENGE_SIGMA if sigma is None else sigma
    return TrainedFor((level, level), config.usually_clipped)


def _report_assumptions(name: str, config: Config, trained_for: TrainedFor) -> None:
    levels = " to ".join(f"{level:g}" for level in dict.fromkeys(trained_for.sigma_range))
    log.log(
        NOTE,
        "%s is taken as %s, trained on %s noise of σ = %s; "
        "--arch, --trained-on and `dn50 convert --sigma` say otherwise",
        name,
        architecture_of(config),
        "clipped" if trained_for.clipped else "unclipped",
        levels,
    )
