"""Settings for the whole process, which make JAX start and run faster."""

import atexit
import ctypes
import functools
import gc
import os
import platform

import platformdirs

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
YOUNG_OBJECTS = 200_000


def cache_directory() -> str:
    return os.environ.get("DN50_CACHE") or platformdirs.user_cache_dir("dn50_jax")


@functools.cache
def enable_compilation_cache() -> None:
    """Keeps compiled programs between processes, unless the user has set JAX's cache up."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", os.path.join(cache_directory(), "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def reuse_freed_memory() -> None:
    """Stops glibc from unmapping XLA's scratch memory after each call, to fault it in again.

    It works only before any thread starts, so the commands call it first and the library never.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1), (M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def prepare_command() -> None:
    reuse_freed_memory()
    # Importing and tracing make many lasting objects, which the collector would keep visiting.
    gc.set_threshold(YOUNG_OBJECTS)
    # It would also go through them all, several times, as the process ends.
    atexit.register(gc.freeze)
