"""Checks that what `dn50 convert` writes loads strictly in the PyTorch classes, buffers and all.

python -m benchmarks.round_trip
"""

import tempfile
from pathlib import Path

import torch

from benchmarks.peers import PUBLISHED_SIZES, peer
from dn50_jax.weights.export import export
from dn50_jax.weights.loading import load_weights

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = Path(folder, "theirs.pth"), Path(folder, "ours.pth")
        for name in PUBLISHED_SIZES:
            network = peer(name)
            torch.save({"params": network.state_dict()}, theirs)
            export(load_weights(theirs), ours)
            returned = torch.load(ours, weights_only=True)
            torch.testing.assert_close(returned, dict(network.state_dict()), rtol=0, atol=0)
            print(name, network.load_state_dict(returned, strict=True))
