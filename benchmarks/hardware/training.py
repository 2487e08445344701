"""Trains the hybrid by its usual command, stops it as a scheduler would, and resumes it."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from benchmarks.hardware.findings import Part, require
from benchmarks.hardware.processes import last_line
from dn50_jax.main import STOPPED_STATUS
from dn50_jax.photos import PHOTOS

RECIPE = Path(__file__).with_name("short_hybrid.py")
TINY = "--config.model.preset=tiny", "--config.patch=32", "--config.batch=2", "--config.rate=2e-3"
# In dB, for a device whose sums are not in a fixed order.
MAX_DIFFERENCE = 0.1


class Trainer:
    def __init__(self, settings, name):
        self.workdir = Path(settings.scratch, name)
        self._log = Path(settings.folder, "logs", f"training-{name}.log")
        self._command = [sys.executable, "-m", "dn50_jax.main", "--config", RECIPE]
        self._command += ["--data", PHOTOS, "--workdir", self.workdir]
        self._command += TINY if settings.is_rehearsal else ()

    def start(self):
        with self._log.open("ab") as output:
            # Proving the fused kernels' gradients would take much of the check's ten minutes.
            settings = {"DN50_KERNELS": "off"} | os.environ
            return subprocess.Popen(
                self._command, stdout=output, stderr=subprocess.STDOUT, env=settings
            )

    def finish(self, process, expected_status=0):
        status = process.wait()
        complaint = f"the trainer ended with status {status}: {last_line(self._log)}"
        require(status == expected_status, complaint)

    def output(self):
        return self._log.read_text(errors="replace")

    def journal(self):
        return [json.loads(line) for line in self._metrics.read_text().splitlines()]

    def has_trained(self):
        return self._metrics.exists() and self._metrics.stat().st_size > 0

    def weights(self):
        return load_file(self.workdir / "model.safetensors")

    @property
    def _metrics(self):
        return self.workdir / "metrics.jsonl"


def stop(trainer):
    started, process = time.monotonic(), trainer.start()
    while process.poll() is None and not trainer.has_trained():
        time.sleep(0.01)
    process.terminate()
    asked = time.monotonic()
    trainer.finish(process, STOPPED_STATUS)
    figures = {"start_seconds": asked - started, "stop_seconds": time.monotonic() - asked}
    detail = "the first steps took {start_seconds:.0f} s, and saving {stop_seconds:.1f} s"
    return detail.format(**figures), figures


def resume(trainer):
    saved = trainer.journal()[-1]["step"]
    trainer.finish(trainer.start())
    require(f"resuming at step {saved}\n" in trainer.output(), f"it did not resume at step {saved}")
    first, *_, last = trainer.journal()
    require(not last["skipped_steps"], f"{last['skipped_steps']} steps gave NaN or infinity")
    change = f"the loss went from {first['loss']:.3g} to {last['loss']:.3g}"
    require(last["loss"] < first["loss"], change)
    psnr = last["validation_psnr"]
    detail = f"from step {saved} to {last['step']}; {change}; validation {psnr:.2f} dB"
    return detail, {"validation_psnr": psnr}


def repeat(trainer, resumed):
    # Its checkpoint is some gigabytes.
    shutil.rmtree(resumed.workdir / "runs")
    trainer.finish(trainer.start())
    ours, theirs = trainer.weights(), resumed.weights()
    difference = max(float(np.abs(ours[key] - theirs[key]).max()) for key in ours)
    gap = abs(trainer.journal()[-1]["validation_psnr"] - resumed.journal()[-1]["validation_psnr"])
    outcome = (
        f"weights up to {difference:.1e} and {gap:.3f} dB apart" if difference else "same bits"
    )
    require(gap <= MAX_DIFFERENCE, outcome)
    speed = statistics.median(line["steps_per_second"] for line in trainer.journal())
    figures = {"largest_difference": difference, "steps_per_second": speed}
    return f"{outcome}; {speed:.3g} steps/s", figures


def main(part):
    stopped, unbroken = (Trainer(part.settings, name) for name in ("stopped", "unbroken"))
    checks = {
        "stop": (stop, stopped),
        "resume": (resume, stopped),
        "an unbroken run": (repeat, unbroken, stopped),
    }
    part.expect(checks)
    for title, work in checks.items():
        if not part.check(title, *work):
            break


if __name__ == "__main__":
    main(Part.of_this_process())
