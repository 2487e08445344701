"""Decides which fused kernels a network may use on this GPU, and remembers the verdicts.

The proofs run in a process of their own, since a faulty kernel can leave a GPU unusable to the
process that launched it.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import jax

from dn50_jax import hosts
from dn50_jax.console import NOTE, log
from dn50_jax.files import write_atomically
from dn50_jax.ops.forms import Call, collecting_fused_calls, kernels_override
from dn50_jax.runtime import cache_directory

# What a network is traced on for its proofs. Halved, the sides are not whole tiles of the kernels.
TRIAL_IMAGES = jax.ShapeDtypeStruct((2, 272, 240, 3), "float32")
# A proof takes seconds, so one that has taken this long is stuck.
SECONDS_PER_PROOF = 180
# A scheduler, a user or a lack of host memory sends these. They say nothing about a kernel.
OUTSIDE_SIGNALS = "SIGHUP", "SIGINT", "SIGKILL", "SIGTERM", "SIGUSR1"
PROVER = "-P", "-m", "dn50_jax.ops.gpu.proof"

# Says whether a kernel `passes`, and why. It is empty if the proof could not be made.
type Verdict = dict[str, Any]


@functools.cache
def setup() -> str | None:
    """A hash of the GPU's kind and of the software. None if kernels cannot run here."""
    device = jax.local_devices()[0]
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        return None
    try:
        versions = [importlib.metadata.version(name) for name in ("jax", "jax-triton", "triton")]
    except importlib.metadata.PackageNotFoundError:
        return None
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    return _hashed(device.device_kind, device.client.platform_version, versions, sources)


def proven_kernels(network: Any, *, training: bool) -> tuple[str, ...]:
    """The value for a network's `Mode.kernels`. For training, their gradients are proved too."""
    if not network.mode.suits_kernels or kernels_override() is not None or not setup():
        return ()
    found = verdicts_on(network, training=training)
    refused = {verdict["kernel"] for verdict in found if not verdict.get("passes")}
    if refused:
        log.info("plain JAX runs in place of these fused kernels: %s", ", ".join(sorted(refused)))
    return tuple(sorted({verdict["kernel"] for verdict in found} - refused))


def verdicts_on(network: Any, *, training: bool) -> list[Verdict]:
    """One for each distinct call of a kernel in the network, from the cache or else proved now."""
    folder = Path(cache_directory(), "kernels")
    calls = {
        folder / f"{_hashed(setup(), training, _described(call))}.json": call
        # A training run also validates, which may call a kernel in another way.
        for is_training in sorted({False, training})
        for call in _fused_calls(network, is_training)
    }
    verdicts = {path: _read(path) for path in calls}
    if missing := [path for path in calls if not verdicts[path]]:
        log.log(NOTE, "testing %d fused kernels on this GPU, which is done once", len(missing))
        proved = _prove([calls[path] for path in missing], training)
        for path, verdict in zip(missing, proved, strict=False):
            if verdict:
                verdicts[path] = {"kernel": calls[path].kernel} | verdict
                with contextlib.suppress(OSError):
                    write_atomically(path, json.dumps(verdicts[path]).encode())
    return [{"kernel": call.kernel} | verdicts[path] for path, call in calls.items()]


def common_to_all_hosts(kernels: tuple[str, ...]) -> tuple[str, ...]:
    """The kernels that every host has proved, so that all run one program. All must call it."""
    return tuple(sorted(set(kernels).intersection(*hosts.gather(kernels))))


def _fused_calls(network: Any, training: bool) -> list[Call]:
    """The network's calls that a kernel would take, with shapes in place of their arrays."""

    def shape_of(leaf: Any) -> Any:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf

    def call(network: Any, images: jax.Array) -> jax.Array:
        return network.set_mode(training=training, remat=False)(images, key=jax.random.key(0))

    with collecting_fused_calls() as calls:
        jax.eval_shape(call, network, TRIAL_IMAGES)
    return [Call(op, *jax.tree.map(shape_of, tuple(arguments))) for op, *arguments in calls]


def _described(call: Call) -> str:
    leaves, structure = jax.tree.flatten(call[1:])
    return repr((call.kernel, structure, [getattr(leaf, "__name__", leaf) for leaf in leaves]))


def _hashed(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _read(path: Path) -> Verdict:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _prove(calls: list[Call], training: bool) -> list[Verdict]:
    """A verdict for each call. Where none could be reached, it is empty or the list ends early."""
    request = jax.local_devices()[0].local_hardware_id, calls, training, SECONDS_PER_PROOF
    # This process may hold most of the GPU's memory, so the other takes only what it uses.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(
        [sys.executable, *PROVER],
        input=pickle.dumps(request),
        capture_output=True,
        env=os.environ | settings,
    )
    output, errors = (text.decode(errors="replace") for text in (ended.stdout, ended.stderr))
    lines = output.splitlines()
    verdicts = [json.loads(line[8:]) for line in lines if line.startswith("verdict ")]
    if len(verdicts) == len(calls):
        return verdicts
    is_stopped = any(-ended.returncode == getattr(signal, name) for name in OUTSIDE_SIGNALS)
    # It is never ready on a GPU that allows only one process.
    if is_stopped or "ready" not in lines:
        reason = "stopped by a signal" if is_stopped else errors.strip().rpartition("\n")[2]
        log.warning("the fused kernels could not all be tested: %s", reason)
        return verdicts
    rest = calls[len(verdicts) + 1 :]
    failure = {"passes": False, "error": errors[-2000:]}
    return [*verdicts, failure, *(_prove(rest, training) if rest else ())]
