"""Fetches the challenge's data sets, an archive at a time, into folders that `--data` takes."""

import dataclasses
import json
from pathlib import Path

import filelock
from huggingface_hub import get_token

from dn50_jax.console import NOTE, log
from dn50_jax.data.unpack import unpack
from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.weights.download import Refused, Token, download


@dataclasses.dataclass(frozen=True)
class DataSet:
    title: str
    homepage: str
    # The address of the folder that holds the archives.
    url: str
    # The archives' names, each with its SHA-256 if known. The small validation set comes first.
    archives: dict[str, str | None]
    needs_login: bool = False


_DIV2K = "https://data.vision.ee.ethz.ch/cvl/DIV2K"
_LSDIR = "https://huggingface.co/ofsoundof/LSDIR"

_DIV2K_TRAINING_SUM = "9d0b9c463f6e35b6c62cc6a930ee2224f670b34c1df841a57670f9acf0f6c335"
_DIV2K_VALIDATION_SUM = "20dd31fd84d777bc1cf5d6b7654a3f569c0aec74458ae094122ad1d0489900fc"
DATA_SETS = {
    "div2k": DataSet(
        "DIV2K",
        _DIV2K,
        _DIV2K,
        {"DIV2K_valid_HR.zip": _DIV2K_VALIDATION_SUM, "DIV2K_train_HR.zip": _DIV2K_TRAINING_SUM},
    ),
    "lsdir": DataSet(
        "LSDIR",
        _LSDIR,
        f"{_LSDIR}/resolve/main",
        dict.fromkeys(["val1.tar.gz", *(f"shard-{index:02}.tar.gz" for index in range(17))]),
        needs_login=True,
    ),
}


def download_data_set(
    name: str, output: Path, mirror: str | None = None, keep_archives: bool = False
) -> Path:
    """Downloads and unpacks a data set, and returns its folder. Calling it again resumes."""
    data_set = DATA_SETS[name]
    if mirror is not None:
        if not mirror.startswith(("http://", "https://")):
            raise UserError("--mirror must start with http:// or https://")
        # The Hugging Face token must not be sent to a mirror.
        data_set = dataclasses.replace(data_set, url=mirror.rstrip("/"), needs_login=False)
    log.log(NOTE, "%s is under its authors' terms: %s", data_set.title, data_set.homepage)

    folder = output / data_set.title
    for number, archive_name in enumerate(data_set.archives, 1):
        archive = folder / "archives" / archive_name
        archive.parent.mkdir(parents=True, exist_ok=True)
        receipt = archive.with_name(f"{archive_name}.json")
        with filelock.FileLock(f"{receipt}.lock"):
            if not _is_unpacked(receipt, folder):
                log.info("%s (%d of %d)", archive_name, number, len(data_set.archives))
                _fetch(data_set, archive)
                write_atomically(receipt, json.dumps(unpack(archive, folder)).encode())
                if not keep_archives:
                    archive.unlink()
    return folder


def _is_unpacked(receipt: Path, folder: Path) -> bool:
    """Whether every picture that an archive's receipt lists is still there."""
    return receipt.exists() and all(
        (folder / name).exists() for name in json.loads(receipt.read_bytes())
    )


def _fetch(data_set: DataSet, archive: Path) -> None:
    secret = get_token() if data_set.needs_login else None
    url, sha256 = f"{data_set.url}/{archive.name}", data_set.archives[archive.name]
    try:
        # PNG files do not compress, so unpacking an archive doubles the space that it takes.
        download(url, archive, sha256, Token(secret) if secret else None, copies=2)
    except Refused:
        if not data_set.needs_login:
            raise
        cause = "did not accept your Hugging Face token" if secret else "needs a Hugging Face login"
        raise UserError(
            f"{data_set.title} {cause}; accept its terms at {data_set.homepage}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from None
