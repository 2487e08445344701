"""Shows each kernel's verdict on this GPU, with its time beside that of the plain JAX form."""

import sys

from benchmarks.__main__ import tabulate
from benchmarks.kernels.assembly import NETWORKS
from dn50_jax.models import configure
from dn50_jax.ops import verdicts


def rows(name):
    network = configure(name).declare().set_mode(precision="bfloat16", backend="gpu")
    for training in (False, True):
        for verdict in verdicts.verdicts_on(network, training=training):
            times = (verdict.get(key) for key in ("seconds", "xla_seconds"))
            ours, plain = (f"{1e6 * seconds:.0f}" if seconds else "" for seconds in times)
            yield {
                "Network": name,
                "Kernel": verdict["kernel"],
                "Gradients": "yes" if training else "no",
                "Agrees": str(
                    verdict.get("agrees", "crashed" if "error" in verdict else "untried")
                ),
                "Fused, µs": ours,
                "Plain JAX, µs": plain,
            }


def main(names):
    if not verdicts.setup():
        sys.exit("this needs an NVIDIA GPU and the [cuda] extra")
    list(tabulate(row for name in names or NETWORKS for row in rows(name)))
