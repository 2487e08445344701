"""Runs the Triton kernels on a CPU, checks every address, and counts what they read and compute.

Set TRITON_INTERPRET=1 before anything imports Triton.
"""

import collections
import contextlib
import threading
from unittest import mock

import numpy as np
import triton.language as tl
from jax.experimental.buffer_callback import buffer_callback
from ml_dtypes import bfloat16
from triton.runtime import interpreter

from dn50_jax.ops.gpu import launch

# The interpreter keeps its state in globals, and XLA may call back from several threads.
ONE_AT_A_TIME = threading.Lock()
TYPES = {"float32": tl.float32, "bfloat16": tl.bfloat16, "int32": tl.int32}


class Buffer:
    """One operand or result, and how often each of its values was read and written."""

    def __init__(self, array):
        self.array, self.start = array, array.ctypes.data
        self.reads, self.writes = np.zeros((2, array.size), int)

    def pointer(self):
        kind = tl.pointer_type(TYPES[self.array.dtype.name])
        return tl.tensor(interpreter.TensorHandle(np.array([self.start], np.uint64), kind), kind)


class Launch:
    """What one launch of a kernel did."""

    def __init__(self, name, buffers):
        self.name, self.buffers = name, buffers
        self.operations = collections.Counter()

    def touch(self, pointers, mask, counter):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)].astype(np.int64)
        if not addresses.size:
            return
        for buffer in self.buffers:
            places = (addresses - buffer.start) // buffer.array.itemsize
            if places.min() >= 0 and places.max() < buffer.array.size:
                np.add.at(getattr(buffer, counter), places, 1)
                return
        raise IndexError(f"{self.name} {counter} outside its arrays")

    @contextlib.contextmanager
    def watching(self):
        def load(pointers, mask, *_):
            self.touch(pointers, mask, "reads")

        def store(pointers, values, mask, *_):
            self.touch(pointers, mask, "writes")

        def dot(left, right, *_):
            self.operations["matrix"] += 2 * left.data.size * right.data.shape[-1]

        def elementwise(operand, *_):
            if operand.data.dtype == np.float32:
                self.operations["other"] += operand.data.size

        watchers = {
            "create_masked_load": load,
            "create_masked_store": store,
            "create_dot": dot,
            "binary_op": elementwise,
            "unary_op": elementwise,
        }
        with contextlib.ExitStack() as stack:
            stack.enter_context(_with_bfloat16())
            for name, watcher in watchers.items():
                stack.enter_context(_watched(name, watcher))
            yield


def _with_bfloat16():
    """The interpreter holds bfloat16 as bits, which it truncates and multiplies as integers."""
    builder = interpreter.interpreter_builder
    cast, dot = builder.cast_impl, builder.create_dot

    def widened(x):
        if x.dtype.scalar != tl.bfloat16:
            return x
        return interpreter.TensorHandle(x.data.view(bfloat16).astype(np.float32), tl.float32)

    def rounding_cast(x, wanted):
        if wanted.scalar != tl.bfloat16:
            return cast(widened(x), wanted)
        return interpreter.TensorHandle(x.data.astype(bfloat16).view(np.uint16), tl.bfloat16)

    return mock.patch.multiple(
        builder,
        cast_impl=rounding_cast,
        create_dot=lambda left, right, *others: dot(widened(left), widened(right), *others),
    )


def _watched(name, watcher):
    original = getattr(interpreter.interpreter_builder, name)

    def method(*arguments, **keywords):
        watcher(*arguments)
        return original(*arguments, **keywords)

    return mock.patch.object(interpreter.interpreter_builder, name, method)


@contextlib.contextmanager
def interpreting():
    """Programs that are traced inside this run their kernels in the interpreter.

    It gives a list, to which each launch is added when it has run.
    """
    launches = []

    def run(kernel, arrays, sizes, shapes, grid, constants):
        def on_host(_, outputs, *arrays):
            operands = [Buffer(np.asarray(array).copy()) for array in arrays]
            # A value that no program writes stays NaN.
            results = [Buffer(np.full(shape.shape, np.nan, shape.dtype)) for shape in shapes]
            record = Launch(kernel.__name__, operands + results)
            with ONE_AT_A_TIME, record.watching():
                first, last = (
                    [buffer.pointer() for buffer in each] for each in (operands, results)
                )
                kernel[grid](*first, *sizes, *last, **constants)
            if any(buffer.writes.any() for buffer in operands):
                raise IndexError(f"{record.name} writes to an operand")
            launches.append(record)
            for output, buffer in zip(outputs, results, strict=True):
                np.asarray(output)[...] = buffer.array

        # `pure_callback` copies large arrays on XLA's threads, and so can wait for itself.
        return buffer_callback(on_host, shapes)(*arrays)

    with mock.patch.object(launch, "run", run):
        yield launches
