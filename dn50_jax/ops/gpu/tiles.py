"""The pieces that the Triton kernels are made of.

Every array is a row-major matrix. A feature map has a row for each pixel of each image, and a
column for each channel. The sides of Triton's tiles are powers of two, so masks cut them to size.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from dn50_jax.ops.activations import gelu, identity, silu
from dn50_jax.ops.arrays import Activation

# The names by which `activate` knows them.
ACTIVATIONS: dict[Activation, str] = {identity: "identity", gelu: "gelu", silu: "silu"}
# The shortest side that Triton's matrix product takes.
MIN_SIDE = 16


def covering(length: int, at_most: int | None = None) -> int:
    """The side of the smallest tile that covers this length."""
    side = max(MIN_SIDE, triton.next_power_of_2(length))
    return min(side, at_most or side)


def step_for(length: int, at_most: int) -> int:
    """The longest step through this length whose last tile wastes little."""
    step = covering(length, at_most)
    while step > MIN_SIDE and -length % step > length / 8:
        step //= 2
    return step


@triton.jit
def image() -> tensor:
    """In 64 bits, since a batch may have more than 2³¹ values."""
    return tl.program_id(1).to(tl.int64)


@triton.jit
def split_program(BLOCKS: constexpr) -> tuple:
    """A program's tile of pixels and block of channels. Neighbours share their pixels in cache."""
    return tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS


@triton.jit
def load_tile(
    matrix: tensor, rows: tensor, has_row: tensor, columns: tensor, WIDTH: constexpr
) -> tensor:
    """With zeros outside the matrix."""
    mask = has_row[:, None] & (columns < WIDTH)[None, :]
    return tl.load(matrix + rows[:, None] * WIDTH + columns[None, :], mask, 0.0)


@triton.jit
def store_tile(
    matrix: tensor, rows: tensor, has_row: tensor, columns: tensor, WIDTH: constexpr, tile: tensor
) -> None:
    mask = has_row[:, None] & (columns < WIDTH)[None, :]
    tl.store(matrix + rows[:, None] * WIDTH + columns[None, :], tile, mask)


@triton.jit
def load_row(matrix: tensor, row: tensor, columns: tensor, WIDTH: constexpr) -> tensor:
    """As a tile of one row, which broadcasts over others."""
    return tl.load(matrix + row * WIDTH + columns[None, :], (columns < WIDTH)[None, :], 0.0)


@triton.jit
def store_column_sums(
    matrix: tensor, row: tensor, columns: tensor, WIDTH: constexpr, tile: tensor
) -> None:
    tl.store(matrix + row * WIDTH + columns, tl.sum(tile, 0), columns < WIDTH)


@triton.jit
def mean_and_scale(total: tensor, squares: tensor, WIDTH: constexpr, EPS: constexpr) -> tuple:
    """A layer norm's mean and reciprocal deviation, from each row's sum and sum of squares."""
    mean = total[:, None] / WIDTH
    return mean, tl.rsqrt(tl.maximum(squares[:, None] / WIDTH - mean * mean, 0.0) + EPS)


@triton.jit
def activate(x: tensor, ACTIVATION: constexpr) -> tuple:
    """The value and the slope. The compiler drops a slope that is not used."""
    if ACTIVATION == "gelu":
        share = 0.5 + 0.5 * tl.erf(x * 0.5**0.5)
        value, slope = x * share, share + x * tl.exp(-0.5 * x * x) * 0.3989422804014327  # 1/√2π
    elif ACTIVATION == "silu":
        share = tl.sigmoid(x)
        value, slope = x * share, share * (1 + x * (1 - share))
    else:
        value, slope = x, 1.0
    return value, slope


@triton.jit
def pixel_tile(index: tensor, height: tensor, width: tensor, PIXELS: constexpr) -> tuple:
    """A patch of an image, 8 pixels across, so that most of a 3×3 filter's reads are in cache.

    Returns the patch's rows in the feature map, which of them exist, and what `neighbors` needs.
    """
    across, pixels = tl.cdiv(width, 8), tl.arange(0, PIXELS)
    y, x = index // across * (PIXELS // 8) + pixels // 8, index % across * 8 + pixels % 8
    rows = (image() * height + y) * width + x
    return rows, (y < height) & (x < width), (rows, y, x, height, width)


def count_tiles(height: int, width: int, pixels: int) -> int:
    """How many of `pixel_tile`'s patches cover an image."""
    return triton.cdiv(height, pixels // 8) * triton.cdiv(width, 8)


@triton.jit
def neighbors(
    features: tensor, patch: tl.tuple, dy: tensor, dx: tensor, columns: tensor, WIDTH: constexpr
) -> tensor:
    """The pixels at this offset from those of a patch, in float32. Outside the image they are 0."""
    rows, y, x, height, width = patch
    is_inside = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
    shifted = features + (dy * width + dx) * WIDTH
    return load_tile(shifted, rows, is_inside, columns, WIDTH).to(tl.float32)


@triton.jit
def filtered(
    features: tensor, taps: tensor, patch: tl.tuple, columns: tensor, WIDTH: constexpr
) -> tensor:
    """A depthwise 3×3 convolution. `taps` has a row for each tap, and a tenth for the bias."""
    total = tl.zeros((patch[0].shape[0], columns.shape[0]), tl.float32)
    # Unrolled, the loop would load all nine taps at once, which takes too many registers.
    for row in range(3):
        for column in tl.static_range(3):
            read = neighbors(features, patch, row - 1, column - 1, columns, WIDTH)
            total += read * load_row(taps, 3 * row + column, columns, WIDTH)
    return total + load_row(taps, 9, columns, WIDTH)
