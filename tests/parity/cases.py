"""Reads the parity files."""

import json
from pathlib import Path

import numpy as np
import safetensors

from tests.parity.seeded import seeded_tensor, sharpened_tensor

HERE = Path(__file__).parent
# Whose key list rebuilds the weights of a full-size case.
KEY_LISTS = {"promptir_dn50": "promptir", "optdenoiser_full": "optdenoiser"}


def published_shapes(name):
    rows = (line.split("\t") for line in (HERE / f"{name}.keys.tsv").read_text().splitlines()[1:])
    return {key: tuple(map(int, shape.split(","))) for key, shape, _ in rows}


def read_case(name):
    """The state dict, and the other tensors with images as NHWC."""
    with safetensors.safe_open(HERE / f"{name}.safetensors", "np") as file:
        names, metadata = file.keys(), file.metadata()
        tensors = {key: file.get_tensor(key) for key in names}
    state = {
        key.removeprefix("state_dict/"): tensors.pop(key)
        for key in names
        if key.startswith("state_dict/")
    }
    if "shapes" in metadata:
        shapes = json.loads(metadata["shapes"])
        state = {key: sharpened_tensor(key, shape) for key, shape in shapes.items()}
    elif metadata.get("weights") == "seeded":
        shapes = published_shapes(KEY_LISTS.get(name, name))
        state = {key: seeded_tensor(key, shape) for key, shape in shapes.items()}
    return state, {k: np.moveaxis(v, 1, -1) if v.ndim == 4 else v for k, v in tensors.items()}
