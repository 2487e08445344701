"""Settings for the whole process, which make JAX start and run faster."""

import atexit
import ctypes
import functools
import gc
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
YOUNG_OBJECTS = 200_000
# With more cores than this, threads would queue for the lock of a single malloc arena.
MAX_CORES_FOR_ONE_ARENA = 16


def core_count() -> int:
    """The cores that this process may use, which under a scheduler are not all of the host's."""
    return os.process_cpu_count() or 1


def cache_directory() -> str:
    return os.environ.get("DN50_CACHE") or platformdirs.user_cache_dir("dn50_jax")


@functools.cache
def enable_compilation_cache() -> None:
    """Keeps compiled programs on disk, unless the user has already configured JAX's cache."""
    import jax
    from jax._src import compilation_cache

    # Only process 0 writes the cache. If it alone found a program there, it would skip its share of
    # the autotuning, and the other hosts would wait for that for ever.
    has_other_hosts = jax.distributed.is_initialized() and jax.process_count() > 1
    if jax.config.values["jax_compilation_cache_dir"] is None and not has_other_hosts:
        folder = Path(cache_directory(), "compiled")
        jax.config.update("jax_compilation_cache_dir", os.fspath(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.get_executable_and_time = functools.partial(
            _read_or_discard, compilation_cache.get_executable_and_time, folder
        )


def _read_or_discard(read: Callable[..., Any], folder: Path, key: str, *arguments: Any) -> Any:
    """Reads an entry of JAX's compilation cache, and deletes it if it is broken.

    JAX neither writes entries atomically nor replaces them, so a broken one would stay for ever.
    """
    try:
        return read(key, *arguments)
    except Exception:
        (folder / f"{key}-cache").unlink(missing_ok=True)
        return None, None


def reuse_freed_memory() -> None:
    """Makes glibc keep freed memory, so that XLA's buffers cause no page faults at each call.

    This works only before any thread starts. So the commands call it first, and the library never
    does.
    """
    if platform.libc_ver()[0] == "glibc":
        arenas = 1 if core_count() <= MAX_CORES_FOR_ONE_ARENA else core_count()
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1), (M_ARENA_MAX, arenas)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Returns free heap memory to the system. Otherwise a long job grows to twice what it uses."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def prepare_command() -> None:
    reuse_freed_memory()
    # Importing and tracing make many long-lived objects, which the garbage collector would keep
    # scanning.
    gc.set_threshold(YOUNG_OBJECTS)
    # It would also scan them all, several times, as the process ends.
    atexit.register(gc.freeze)
