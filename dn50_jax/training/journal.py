"""A run's record: lines in metrics.jsonl, and TensorBoard's curves and pictures."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from dn50_jax.files import write_atomically


class Journal:
    def __init__(self, workdir: Path, run: str, resumed_at: int) -> None:
        self._path, self._run = workdir / "metrics.jsonl", run
        self._forget_after(resumed_at)
        directory = workdir / "tensorboard" / run
        self._board = SummaryWriter(str(directory), purge_step=resumed_at + 1)

    def _forget_after(self, step: int) -> None:
        """Drops the lines of steps that will be run again, and a line that a crash cut short."""
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        entries = ((line, json.loads(line)) for line in lines if line.endswith(b"\n"))
        kept = (line for line, e in entries if e["run"] != self._run or e["step"] <= step)
        write_atomically(self._path, b"".join(kept))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self._path.open("a") as file:
            file.write(json.dumps({"run": self._run, "step": step} | finite) + "\n")
        for name, value in finite.items():
            if value is not None:
                self._board.add_scalar(name, value, step)

    def show(self, step: int, picture: np.ndarray) -> None:
        self._board.add_image("noisy_denoised_clean", picture, step, dataformats="HWC")
        self._board.flush()

    def close(self) -> None:
        self._board.close()
