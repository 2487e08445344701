"""Records a profile of a few training steps, for XProf, TensorBoard or Perfetto."""

import contextlib
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path

import jax

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.files import write_atomically

# The first steps compile the program and fill the loader's buffers.
WARMUP_STEPS = 3


def profiled[T](batches: Iterator[T], steps: int, steps_left: int, folder: Path) -> Generator[T]:
    """Yields the batches, and profiles all that happens while `steps` of them are used."""
    first = max(0, min(WARMUP_STEPS, steps_left - steps))
    with contextlib.ExitStack() as recording:
        for number, batch in enumerate(batches):
            if number == first and steps and hosts.is_leader():
                recording.enter_context(_recording(folder))
            with jax.profiler.StepTraceAnnotation("train", step_num=number):
                yield batch
            if number + 1 == first + steps:
                recording.close()


@contextlib.contextmanager
def _recording(folder: Path) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    # Tracing every Python call would slow the steps, and bury the kernels in the profile.
    options.python_tracer_level = 0
    # The profiler writes to a local folder, and the work directory may be in a bucket.
    with tempfile.TemporaryDirectory() as local:
        jax.profiler.start_trace(local, create_perfetto_trace=True, profiler_options=options)
        try:
            yield
        finally:
            jax.block_until_ready(jax.live_arrays())
            jax.profiler.stop_trace()
            for path in filter(Path.is_file, Path(local).rglob("*")):
                write_atomically(folder / path.relative_to(local).as_posix(), path.read_bytes())
            log.info("the profile is in %s", folder / "plugins" / "profile")
