"""A host's process, which meets with an accident at a chosen step.

python -m tests.pod.host [RUN:STEP:ACCIDENT,...] MODULE ARGUMENT ...

With several accidents, it starts afresh for each, and prints each start's exit status.
"""

import functools
import importlib
import os
import resource
import signal
import sys
import time

from jax._src import xla_bridge
from orbax.checkpoint._src.path import atomicity

from dn50_jax.training import trainer  # noqa: F401  Imported once for all the starts.
from dn50_jax.training.journal import Journal

# Gloo would otherwise listen on the address of the machine's name.
xla_bridge._jax.make_gloo_tcp_collectives = functools.partial(
    xla_bridge._jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
)


def kill(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)
    # JAX looks for the signal once a second, and the rest of this run takes less than that.
    time.sleep(4 if "DN50_PROCESSES" in os.environ else 0)


def kill_within_the_next_save():
    atomicity.AtomicRenameTemporaryPath.finalize = kill


def fill_the_disk():
    """Leaves room for the logs, but not for a checkpoint's arrays."""
    time.sleep(0.5)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))


def start(accident, module, arguments):
    write = Journal.write

    def write_and_suffer(journal, step, values):
        write(journal, step, values)
        where, _, name = accident.rpartition(":")
        if where == f"{journal._run}:{step}":
            globals()[name]()

    Journal.write = write_and_suffer
    importlib.import_module(module).main(arguments)


if __name__ == "__main__":
    accidents, module, *arguments = sys.argv[1:]
    for accident in (accidents := accidents.split(",")):
        if len(accidents) == 1 or not (child := os.fork()):
            start(accident, module, arguments)
            break
        print("status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
