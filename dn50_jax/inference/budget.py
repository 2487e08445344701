"""Chooses batch sizes for inference, and explains it to the user when memory runs out."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from dn50_jax.errors import UserError
from dn50_jax.memory import GIB, device_memory

# The most pixels in one device's batch. Larger batches are no faster per pixel, and on a CPU they
# overflow the cache and are slower.
CPU_PIXELS, ACCELERATOR_PIXELS = 256**2, 2048**2
# The fraction of memory that a batch may use. The rest covers the estimate's error, and the batches
# that are being copied in and out.
MEMORY_SHARE = 0.5
# The memory assumed for an accelerator that does not report its own.
ASSUMED_MEMORY = 8 * GIB
# Padding a batch up to this many pixels on each device costs far less than compiling another.
CHEAP_PIXELS = 256**2


def passes_at_once(device: Any, pixels: int, estimate: Callable[[], tuple[int, int]]) -> int:
    """How many images of `pixels` pixels a device should process at once: a power of two.

    `estimate` returns the bytes that the parameters take, and those that one image's pass takes.
    """
    if device.platform == "cpu":
        # So few pixels always fit in memory, and an estimate would only delay the start.
        passes = CPU_PIXELS // pixels
    else:
        parameters, one_pass = estimate()
        room = int(MEMORY_SHARE * ((device_memory(device) or ASSUMED_MEMORY) - parameters))
        passes = min(ACCELERATOR_PIXELS // pixels, room // one_pass)
    return _power_of_two_within(passes)


def padded_count(tiles: int, pixels: int) -> int:
    """The batch size that one device's tiles are padded to.

    Few are used, since each is compiled.
    """
    if tiles == 1:
        return 1
    return _power_of_two_within(max(2 * tiles - 1, CHEAP_PIXELS // pixels))


def check_fits(device: Any, needed: int) -> None:
    """Raises `MemoryError` if `needed` bytes do not fit on the device.

    Linux would grant more memory than it has, and then kill the process for using it.
    """
    if needed > (device_memory(device) or needed):
        raise MemoryError


@contextlib.contextmanager
def explaining_exhaustion(message: str) -> Iterator[None]:
    """Turns running out of memory, on the host or on a device, into a `UserError`."""
    try:
        yield
    except MemoryError:
        raise UserError(message) from None
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower():
            raise UserError(message) from None
        raise


def _power_of_two_within(count: int) -> int:
    return 1 << (max(1, count).bit_length() - 1)
