"""The rule that makes the weights of parity files which store none."""

import math
import zlib

import numpy as np


def seeded_tensor(key, shape):
    draws = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if (fan_in := math.prod(shape[1:])) > 1:
        return (0.5 * draws / math.sqrt(fan_in)).astype(np.float32)
    return (key.endswith(("weight", "temperature")) + 0.1 * draws).astype(np.float32)


def sharpened_tensor(key, shape):
    """For spandrel's files: larger where that keeps attention far from uniform."""
    is_sharpened = "qkv.weight" in key or "relative_position" in key
    return (3 if is_sharpened else 1) * seeded_tensor(key, shape)
