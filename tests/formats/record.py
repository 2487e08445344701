"""Writes the sample files of a new format version. Those of older versions never change.

python -m tests.formats.record FOLDER
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import dn50_jax
from dn50_jax.data.packing import pack
from dn50_jax.data.scanning import scan
from dn50_jax.data.sources import demo_catalog
from dn50_jax.recipe import InferencePlan, Member, Model, Optimizer, Phase, Recipe, Tiling
from dn50_jax.training.trainer import train
from tests.helpers import photo, save, small_run

STACKED = Model("rcan", sizes={"width": 4, "groups": 1, "blocks": 2, "squeezed_width": 2})
RECIPE = Recipe(
    runs=(
        small_run(name="adamw", phases=(Phase(16, 2, 2),), optimizer=Optimizer(clip_norm=1)),
        small_run(name="muon", model=STACKED, optimizer=Optimizer("muon"), ema=0.5),
    ),
    inference=InferencePlan((Member("adamw", 2, (Tiling(16, 4),), 4), Member("muon"))),
)
PICTURE = photo(20, 24) / np.float32(255)
# More than one tile each way.
PACKED = (np.indices((130, 140, 3)).T @ [7, 3, 50]).T.astype(np.uint8)


def record_pack(folder):
    with tempfile.TemporaryDirectory() as temporary:
        pack(scan(str(save(Path(temporary, "photos/ramp.png"), PACKED).parent)), folder / "pack")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    record_pack(folder)
    with tempfile.TemporaryDirectory() as workdir:
        model = train(RECIPE, demo_catalog(), Path(workdir))
        # Without its exported weights, a run can finish only from its checkpoint.
        extras = shutil.ignore_patterns("*.safetensors", "*.txt", "*.jsonl", "tensorboard", ".lock")
        shutil.copytree(workdir, folder / "workdir", ignore=extras)
        shutil.copy(model, folder)
        np.save(folder / "denoised.npy", dn50_jax.load(model, sigma=50)(PICTURE))
