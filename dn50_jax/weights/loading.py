"""Turns whatever `--weights` names into networks and their plan."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16, which safetensors asks it for.
import safetensors

from dn50_jax.console import NOTE, log
from dn50_jax.errors import UserError
from dn50_jax.files import as_path, exists, on_disk
from dn50_jax.models import Config, architecture_of
from dn50_jax.models.base import CHALLENGE_SIGMA
from dn50_jax.plan import TrainedFor
from dn50_jax.runtime import cache_directory
from dn50_jax.weights.conversion import convert
from dn50_jax.weights.export import adjusted
from dn50_jax.weights.file_format import METADATA_KEY, Trained, Weights, restore_weights
from dn50_jax.weights.published import PUBLISHED, Published, identify, namesake
from dn50_jax.weights.state_dict import StateDict
from dn50_jax.weights.torch_reader import read_torch_file

EXPORT_NAME = "model.safetensors"
_FILES = {"default": "swift_medium", "medium": "swift_medium", "fast": "swift", "real": "real"}
BUNDLED = {name: Path(__file__).with_name(f"{stem}.safetensors") for name, stem in _FILES.items()}
# What networks that read σ are usually trained for.
USUAL_SIGMA_RANGE = (0.0, 75.0)

TrainedOn = Literal["clipped", "unclipped", "real"]


def load_weights(
    source: str | os.PathLike[str] | None = None,
    *,
    arch: str | None = None,
    sigma: float | None = None,
    trained_on: TrainedOn | None = None,
    options: Mapping[str, Any] | None = None,
) -> Weights:
    """The keywords supply what a PyTorch checkpoint cannot say of itself."""
    if trained_on not in (None, *get_args(TrainedOn)):
        raise UserError(f"trained_on must be clipped, unclipped or real, got {trained_on!r}")
    name = "default" if source is None else os.fspath(source)
    found, known = _locate(source)
    with on_disk(found) as path:
        is_downloaded = known and not known.linked_file
        tensors, metadata = _read_or_discard(path) if is_downloaded else _read(path)
        if METADATA_KEY in metadata:
            if arch or trained_on or sigma is not None:
                log.log(
                    NOTE, "%s describes itself, so what was said of its training is not used", name
                )
            return adjusted(restore_weights(tensors, metadata, name), options=options)
        known = known or identify(path)

    network = convert(tensors, arch or (known.architecture if known else None), name, options or ())
    if known and sigma is not None:
        log.log(NOTE, "%s is a published file, whose σ is known; --sigma is not used", name)
    trained_for = known.trained_for if known else _assume(network.config, found.stem, sigma)
    if trained_on:
        trained_for = dataclasses.replace(
            trained_for,
            clipped=trained_on != "unclipped",
            noise="real" if trained_on == "real" else "white",
        )
    if not known and not (arch and trained_on and sigma is not None):
        _report_assumptions(name, network.config, trained_for)
    return adjusted(Weights.single(Trained(network, trained_for)), options=options)


def is_at_hand(name: str) -> bool:
    """Whether the weights can be loaded without a download."""
    return name in BUNDLED or (_cached(name) if name in PUBLISHED else as_path(name)).exists()


def _cached(published_name: str) -> Path:
    return Path(cache_directory(), "weights", f"{published_name}.pth")


def _locate(source: str | os.PathLike[str] | None) -> tuple[Path, Published | None]:
    """The file, and its entry if it is published. A `Path` is never taken for a known name."""
    if source is None:
        return BUNDLED["default"], None
    name = os.fspath(source)
    if isinstance(source, str) and name in (*BUNDLED, *PUBLISHED):
        if Path(name).is_file() or Path(name, EXPORT_NAME).exists():
            raise UserError(
                f"{name} names both known weights and yours in this folder; "
                f"write ./{name} for yours, or rename them"
            )
        return (BUNDLED[name], None) if name in BUNDLED else (_fetched(name), PUBLISHED[name])
    path = as_path(name)
    if path.is_dir():
        if not exists(path / EXPORT_NAME):
            raise UserError(
                f"{path} has no {EXPORT_NAME}; if it is still training, "
                "use a best.safetensors from its runs folder"
            )
        return path / EXPORT_NAME, None
    if not exists(path):
        raise UserError(f"{name} is no file, and none of {', '.join([*BUNDLED, *PUBLISHED])}")
    return path, None


def _fetched(published_name: str) -> Path:
    from dn50_jax.weights.download import download

    entry, path = PUBLISHED[published_name], _cached(published_name)
    log.log(NOTE, "%s is under its authors' licence: %s", published_name, entry.licence)
    if entry.linked_file is None:
        download(entry.url, path, entry.sha256)
    elif not path.exists() or (entry.sha256 and identify(path) != entry):
        raise UserError(
            f"{published_name} cannot be fetched by a program; download {entry.file_name} through "
            f"{entry.url}, and give that file, or save it as {path}"
        )
    return path


def _read_or_discard(downloaded: Path) -> tuple[StateDict, dict[str, str]]:
    try:
        return _read(downloaded)
    except UserError:
        # A proxy's error page, say, that no hash could catch. It must not stay in the cache.
        downloaded.unlink()
        raise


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


def _assume(config: Config, stem: str, sigma: float | None) -> TrainedFor:
    # Mirrors and other tools save published weights again, which changes the hash but not the name.
    if sigma is None and (entry := namesake(stem, architecture_of(config))):
        return entry.trained_for
    level = CHALLENGE_SIGMA if sigma is None else sigma
    levels = USUAL_SIGMA_RANGE if sigma is None and config.takes_sigma else (level, level)
    return TrainedFor(levels, config.usually_clipped, grey_noise=config.channels == 1)


def _report_assumptions(name: str, config: Config, trained_for: TrainedFor) -> None:
    log.log(
        NOTE,
        "%s is taken as %s, trained on %s; "
        "--arch, --trained-on and `dn50 convert --sigma` say otherwise",
        name,
        architecture_of(config),
        describe_noise(trained_for),
    )


def describe_noise(trained_for: TrainedFor) -> str:
    if trained_for.noise == "real":
        return "real noise"
    levels = " to ".join(f"{level:g}" for level in dict.fromkeys(trained_for.sigma_range))
    return f"{'clipped' if trained_for.clipped else 'unclipped'} noise of σ = {levels}"
