"""Checks a new accelerator in under ten minutes: parity, a short training run, and timings."""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.hardware import report
from benchmarks.hardware.findings import PASSED, Settings
from benchmarks.hardware.processes import Process, run_together
from benchmarks.hardware.workloads import timed_names
from dn50_jax.console import command_line, log
from dn50_jax.errors import UserError
from dn50_jax.runtime import cache_directory, core_count

# Parts that take turns divide whatever time is left in these proportions.
SHARES = {"parity": 3, "training": 4, "timings": 2}
# The trainer fills whatever memory it is given. JAX refuses to have both of these names set.
TRAINERS_MEMORY = {"XLA_CLIENT_MEM_FRACTION": "0.45", "XLA_PYTHON_CLIENT_MEM_FRACTION": ""}


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(SHARES)}")
    parser.add_argument("-o", "--output", type=Path, help="a new folder; default: one in runs/")
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit; default: 9.5")
    parser.add_argument("--networks", nargs="+", help="only these, for parity and timings")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny networks")
    parser.add_argument(
        "--in-turn", action="store_true", help="for a device that takes one process, as a TPU does"
    )
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(SHARES):
        parser.error(f"there is no part {unknown.pop()}")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")
    return options


def environment(settings, takes_turns):
    """Nothing is downloaded, and the processes leave each other memory and cores."""
    # Kernels that were tuned on a busy device must not reach a real run through its cache.
    cache = Path(cache_directory(), "hardware-check", "in-turn" if takes_turns else "side-by-side")
    values = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"} | {
        "DN50_CACHE": os.path.abspath(cache),
        "TORCHINDUCTOR_CACHE_DIR": os.path.abspath(cache / "torch"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": str(max(1, core_count() // 4)),
    }
    if settings.is_rehearsal:
        hurried = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        return values | hurried | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if (platforms := values.get("JAX_PLATFORMS")) and "cpu" not in platforms:
        # Some networks are compared with the CPU.
        values["JAX_PLATFORMS"] += ",cpu"
    return values


def check(options, settings, processes, deadline):
    """Adds each process to `processes` before it starts, so that all of them are reported."""

    def planned(name, module=None, **changes):
        values = environment(settings, takes_turns) | changes
        processes.append(Process(name, module or name, settings, values))
        return processes[-1]

    takes_turns = options.in_turn
    run_together([device := planned("device")], deadline)
    (found,) = device.findings()
    if found.verdict != PASSED:
        raise UserError(f"the check cannot start: {found.detail}")
    backend = found.figures["backend"]
    if backend == "cpu" and not settings.is_rehearsal:
        raise UserError(
            "JAX finds no accelerator; install the [cuda] or [tpu] extra, or add --rehearse"
        )
    log.info("%s", found.detail)

    takes_turns |= backend == "tpu"
    memory = {} if takes_turns else TRAINERS_MEMORY
    stages = []
    for part in SHARES:
        has_work = part != "timings" or timed_names(settings)
        if not (has_work and part in (options.parts or SHARES)):
            continue
        stages.append(([planned(part, **memory if part == "training" else {})], SHARES[part]))
        if part == "timings" and backend != "tpu":
            for name in timed_names(settings):
                stages.append(
                    ([planned(f"torch-{name}", "torch_timings", JAX_PLATFORMS="cpu")], SHARES[part])
                )
    if not takes_turns:
        # Nearly all the time goes into compiling, which needs cores and not the device.
        stages = [([process for group, _ in stages for process in group], 1)]
    for number, (group, share) in enumerate(stages):
        now, shares_left = time.monotonic(), sum(share for _, share in stages[number:])
        run_together(group, now + (deadline - now) * share / shares_left)


def main(arguments=None):
    started, options = time.monotonic(), parse(arguments)
    folder = options.output or Path("runs", time.strftime("hardware-%Y%m%d-%H%M%S"))
    with command_line(), contextlib.ExitStack() as cleanup:
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{folder} is not empty; choose another output")
        (folder / "logs").mkdir(parents=True)
        # The processes have groups of their own, which a signal to this one would not reach.
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                cleanup.callback(signal.signal, number, signal.SIG_DFL)
        scratch = cleanup.enter_context(tempfile.TemporaryDirectory(dir=folder))
        settings = Settings(
            os.path.abspath(folder), os.path.abspath(scratch), options.rehearse, options.networks
        )
        processes = []
        try:
            check(options, settings, processes, started + 60 * options.minutes)
        finally:
            findings = [finding for process in processes for finding in process.findings()]
            text = report.write(folder, findings, time.monotonic() - started, options.rehearse)
        print(text)
        log.info("the report and the logs are in %s", folder)
    if not report.all_is_well(findings):
        sys.exit(1)


if __name__ == "__main__":
    main()
