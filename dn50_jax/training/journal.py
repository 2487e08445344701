"""A run's record: lines in metrics.jsonl, and TensorBoard's curves and pictures."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from dn50_jax import hosts
from dn50_jax.files import append, write_atomically


class Journal:
    """Only the leading host writes."""

    def __init__(self, workdir: Path, run: str, resumed_at: int) -> None:
        self._path, self._run, self._writes = workdir / "metrics.jsonl", run, hosts.is_leader()
        hosts.on_leader(lambda: self._forget_after(resumed_at))
        directory = os.fspath(workdir / "tensorboard" / run)
        self._board = SummaryWriter(
            directory, purge_step=resumed_at + 1, write_to_disk=self._writes
        )

    def _forget_after(self, step: int) -> None:
        """Drops the lines of steps that will be run again, and a line that a crash cut short."""
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        entries = ((line, json.loads(line)) for line in lines if line.endswith(b"\n"))
        kept = (line for line, e in entries if e["run"] != self._run or e["step"] <= step)
        write_atomically(self._path, b"".join(kept))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        if self._writes:
            line = json.dumps({"run": self._run, "step": step} | finite)
            append(self._path, f"{line}\n".encode())
        for name, value in finite.items():
            if value is not None:
                self._board.add_scalar(name, value, step)

    def show(self, step: int, picture: np.ndarray) -> None:
        self._board.add_image("noisy_denoised_clean", picture, step, dataformats="HWC")
        self._board.flush()

    def close(self) -> None:
        self._board.close()
