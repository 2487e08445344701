"""The PyTorch networks that ours are checked and timed against."""

import importlib
import re
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import torch

# spandrel imports torchvision for other networks than these.
for module in ("", ".transforms", ".transforms.functional", ".ops", ".models"):
    sys.modules.setdefault(f"torchvision{module}", MagicMock(__spec__=ModuleSpec("", None)))
# Another of its networks is decorated with this, which PyTorch no longer has.
vars(torch.jit).setdefault("script", lambda function: function)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Float32 means float32 on both sides.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

# From the original RCAN's keys, which spandrel keeps, to BasicSR's.
RCAN_NAMES = {
    r"^head\.0": "conv_first",
    r"^tail\.1": "conv_last",
    r"^body\.10": "conv_after_body",
    r"\.body\.20": ".conv",
    r"\.body\.(\d+)\.body": r".residual_group.\1.rcab",
    r"conv_du\.0": "attention.1",
    r"conv_du\.2": "attention.3",
}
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


class Hybrid(torch.nn.Module):
    """spandrel's two networks, joined as ours are."""

    def __init__(self, restormer=(), nafnet=()):
        super().__init__()
        self.srhnet = peer("Restormer", **dict(restormer))
        self.srcnet = peer("NAFNet", **dict(nafnet))
        self.beta, self.gamma = (torch.nn.Parameter(torch.ones(1, 3, 1, 1)) for _ in range(2))

    def forward(self, x):
        denoised = self.beta * self.srhnet(x)
        return denoised + self.gamma * (self.srcnet(denoised) - denoised)


def peer(name, **changes):
    """The network at its published size, but for `changes`, in evaluation mode."""
    if name in ("FFDNet", "Hybrid"):
        return globals()[name](**changes).eval()
    package = "spandrel_extra_arches" if name == "Restormer" else "spandrel"
    network = getattr(importlib.import_module(f"{package}.architectures.{name}"), name)
    sizes = {"scale": 1, "norm": False} if name == "RCAN" else PUBLISHED_SIZES[name]
    return network(**sizes | changes).eval()


def twins(name, **changes):
    """PyTorch's network and ours, with the same random weights."""
    from dn50_jax.weights.conversion import convert

    torch.manual_seed(0)
    theirs, state = peer(name, **changes), {}
    for key, parameter in theirs.named_parameters():
        # NAFNet starts with its blocks switched off, which would hide a wrong one.
        if key.endswith(("beta", "gamma")):
            torch.nn.init.constant_(parameter, 0.1)
    for key, tensor in theirs.state_dict().items():
        for pattern, replacement in RCAN_NAMES.items() if name == "RCAN" else ():
            key = re.sub(pattern, replacement, key)
        state[key] = tensor.numpy()
    return theirs, convert(state, None, name)


def placed(network, *, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return network.to(DEVICE, memory_format=layout)


def as_tensor(images, *, channels_last):
    return placed(torch.from_numpy(images).permute(0, 3, 1, 2), channels_last=channels_last)


def autocast(precision):
    return torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16")


def on_device(network, *, channels_last=False, precision="float32", compiled=False):
    """The network as a function of tensors that are already placed. It waits for its result."""
    network = placed(network, channels_last=channels_last)
    # Frozen weights are packed once, and a CUDA graph launches all kernels with one call.
    fastest = {"freezing": True, "triton.cudagraphs": DEVICE == "cuda"}
    network = torch.compile(network, options=fastest) if compiled else network

    @torch.inference_mode()
    def call(tensor):
        with autocast(precision):
            output = network(tensor)
        torch.get_device_module(DEVICE).synchronize()
        return output

    return call


def as_images(tensor):
    return tensor.float().permute(0, 2, 3, 1).cpu().numpy()


def in_pytorch(network, *, channels_last=False, **settings):
    """The network as a function of NHWC arrays."""
    call = on_device(network, channels_last=channels_last, **settings)
    return lambda images: as_images(call(as_tensor(images, channels_last=channels_last)))


def compile_blocks(network):
    """Compiles each kind of block once, where a whole training step would take many minutes."""
    torch._dynamo.config.recompile_limit = 64
    for module in network.modules():
        if type(module).__name__.endswith("Block"):
            module.compile(dynamic=False)
