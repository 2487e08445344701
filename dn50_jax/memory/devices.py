"""How much memory a device has, and how much a compiled program takes."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import psutil

GIB = 2**30
# A container's own limit, which the system's total does not reflect. It reads "max" if it has none.
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def compiled_peak(program: jax.stages.Compiled) -> int:
    """The bytes that XLA assigns to a program on each device, with its arguments and results."""
    sizes: Any = program.memory_analysis()
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + results


def device_memory(device: Any) -> int | None:
    """The bytes that JAX may allocate on a local device, whatever is in use at present.

    It is None for an accelerator that does not say, as under XLA_PYTHON_CLIENT_ALLOCATOR=platform.
    """
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit")
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int(CONTAINER_LIMIT.read_text()))
    return total // jax.local_device_count(backend="cpu")
