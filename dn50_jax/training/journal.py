"""A run's log: lines in metrics.jsonl, and TensorBoard's curves and pictures."""

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from dn50_jax import hosts
from dn50_jax.files import append, exists, is_remote, write_atomically


class Journal:
    """Writes a run's metrics. On any host but the leader it does nothing."""

    def __init__(self, workdir: Path, run: str, resumed_at: int) -> None:
        self._path, self._run = workdir / "metrics.jsonl", run
        self.boards = workdir / "tensorboard" / run
        self._events: EventsWriter | None = None
        hosts.on_leader(lambda: self._open(resumed_at))

    def _open(self, resumed_at: int) -> None:
        # A run that starts afresh validates step 0 again.
        first_new_step = resumed_at and resumed_at + 1
        self._forget_from(first_new_step)
        self.boards.mkdir(parents=True, exist_ok=True)
        # Not SummaryWriter, whose thread dies on a full disk and leaves its caller hanging.
        self._events = EventsWriter(os.fspath(self.boards / "events"), f".{resumed_at}")
        # This tells TensorBoard to forget the later steps too.
        self._record(first_new_step, session_log=SessionLog(status=SessionLog.START))

    def _forget_from(self, step: int) -> None:
        """Drops the lines of steps that will be run again, and any that a crash has damaged."""
        kept = []
        for line in self._path.read_bytes().splitlines() if exists(self._path) else []:
            with contextlib.suppress(ValueError):
                entry = json.loads(line)
                if entry["run"] != self._run or entry["step"] < step:
                    kept.append(line + b"\n")
        write_atomically(self._path, b"".join(kept))

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._events is None:
            return
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        line = json.dumps({"run": self._run, "step": step} | finite)
        append(self._path, f"{line}\n".encode())
        for name, value in finite.items():
            if value is not None:
                self._record(step, summary=summary.scalar(name, value))
        # In a bucket, each flush would upload the whole file again.
        if not is_remote(self._path):
            self._events.flush()

    def show(self, step: int, picture: np.ndarray) -> None:
        if self._events is not None:
            image = summary.image("noisy_denoised_clean", picture, dataformats="HWC")
            self._record(step, summary=image)
            self._events.flush()

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def _record(self, step: int, **content: Any) -> None:
        if self._events is not None:
            self._events.write_event(Event(wall_time=time.time(), step=step, **content))
