"""Finds an image encoder's files, in a folder or on Hugging Face, and reads them."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.numpy
from huggingface_hub.errors import EntryNotFoundError

from dn50_jax.errors import UserError
from dn50_jax.weights.state_dict import StateDict
from dn50_jax.weights.torch_reader import read_torch_file

# Older repositories, such as those of OpenAI's CLIP, may have only the second.
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"


def find_file(encoder: str, *names: str) -> Path:
    """The first of `names` that the encoder has, downloaded if need be."""
    if (folder := Path(encoder).expanduser()).is_dir():
        if found := [folder / name for name in names if (folder / name).is_file()]:
            return found[0]
        raise UserError(f"{encoder} has no {' or '.join(names)}; copy all of the encoder's files")
    for name in names:
        try:
            return Path(huggingface_hub.hf_hub_download(encoder, name))
        except Exception as error:  # The exception types depend on the client's HTTP library.
            failure = error
            if not isinstance(error, EntryNotFoundError):
                break
    raise UserError(
        f"the encoder {encoder} is not a folder, and its {name} could not be fetched from "
        f"Hugging Face ({type(failure).__name__}); check the name, or run "
        f"`hf download {encoder} --local-dir DIR` where there is a connection and give DIR instead"
    )


def read_settings(encoder: str, name: str) -> dict[str, Any]:
    path = find_file(encoder, name)
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError, TypeError:
        raise UserError(f"{path} is not a JSON object; copy it again") from None


def read_weights(path: Path) -> StateDict:
    if path.suffix == ".bin":
        return read_torch_file(path)
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged or cut short ({error}); copy it again") from None
