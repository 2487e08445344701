"""The PyTorch networks that ours are checked and timed against."""

import importlib
import sys
from unittest.mock import MagicMock

import torch

# spandrel imports torchvision for other networks than these.
for module in ("", ".transforms", ".transforms.functional", ".ops", ".models"):
    sys.modules.setdefault(f"torchvision{module}", MagicMock())

SWIN_SIZES = {"embed_dim": 180, "depths": [6] * 6, "num_heads": [6] * 6, "mlp_ratio": 2}
PUBLISHED_SIZES = {
    "Restormer": {"LayerNorm_type": "BiasFree"},
    "NAFNet": {
        "width": 64,
        "enc_blk_nums": [2, 2, 4, 8],
        "middle_blk_num": 12,
        "dec_blk_nums": [2, 2, 2, 2],
    },
    "SwinIR": SWIN_SIZES | {"window_size": 8, "img_size": 128},
    "HAT": SWIN_SIZES | {"window_size": 16},
    "SCUNet": {},
    "FFDNet": {},
}


class FFDNet(torch.nn.Module):
    """spandrel has none. For even sides, at σ = 50."""

    def __init__(self, width=96, layers=12):
        super().__init__()
        widths = [13, *[width] * (layers - 1), 12]
        convs = [torch.nn.Conv2d(*widths[i : i + 2], 3, padding=1) for i in range(layers)]
        links = [link for conv in convs for link in (conv, torch.nn.ReLU(inplace=True))]
        self.model = torch.nn.Sequential(*links[:-1])

    def forward(self, x):
        pixels = torch.pixel_unshuffle(x, 2)
        level = torch.full_like(pixels[:, :1], 50 / 255)
        return torch.pixel_shuffle(self.model(torch.cat([pixels, level], 1)), 2)


def peer(name, **changes):
    """The network at its published size, but for `changes`, in evaluation mode."""
    if name == "FFDNet":
        return FFDNet(**changes).eval()
    package = "spandrel_extra_arches" if name == "Restormer" else "spandrel"
    network = getattr(importlib.import_module(f"{package}.architectures.{name}"), name)
    return network(**PUBLISHED_SIZES[name] | changes).eval()


def in_pytorch(network, *, channels_last=False):
    """The network as a function of NHWC arrays, on a GPU if there is one."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layout = torch.channels_last if channels_last else torch.contiguous_format
    network = network.to(device, memory_format=layout)

    @torch.inference_mode()
    def call(images):
        x = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        return network(x).permute(0, 2, 3, 1).cpu().numpy()

    return call
