"""The one place that picks which form of an op runs."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Concatenate, NamedTuple

from dn50_jax.errors import UserError
from dn50_jax.ops.mode import Mode


class Call(NamedTuple):
    op: Op
    arguments: tuple
    keywords: dict[str, Any]

    @property
    def kernel(self) -> str:
        """Its name in `Mode.kernels`. Kernels are compiled, and so are proved, for each width."""
        first = self.arguments[0]
        features = first[0] if isinstance(first, tuple) else first
        return f"{self.op.name} {features.shape[-1]}"


_fused_calls: ContextVar[list[Call] | None] = ContextVar("fused_calls", default=None)


@contextlib.contextmanager
def collecting_fused_calls() -> Iterator[list[Call]]:
    """While this lasts, every fused kernel is allowed, and the calls that take one are listed."""
    calls: list[Call] = []
    token = _fused_calls.set(calls)
    try:
        yield calls
    finally:
        _fused_calls.reset(token)


def kernels_override() -> bool | None:
    """What DN50_KERNELS says, if it is set."""
    setting = os.getenv("DN50_KERNELS", "").strip().lower()
    if setting not in ("", "on", "off"):
        raise UserError(f"DN50_KERNELS must be on or off, or unset; it is {setting!r}")
    return setting == "on" if setting else None


def _may_fuse(mode: Mode, call: Call) -> bool:
    if not mode.suits_kernels:
        return False
    if _fused_calls.get() is not None:
        return True
    override = kernels_override()
    if override and not importlib.util.find_spec("triton"):
        raise UserError("DN50_KERNELS is on, but Triton is missing; install dn50_jax[cuda]")
    return call.kernel in mode.kernels if override is None else override


def _packages(mode: Mode, call: Call) -> tuple[str, ...]:
    """The packages in which to look for a form, best first. Each has a table called `FORMS`."""
    if mode.backend == "reference":
        return ()
    if mode.on_cpu:
        return ("cpu", "xla")
    return ("gpu", "xla") if call.op.has_kernel and _may_fuse(mode, call) else ("xla",)


class Op[**Arguments, Result]:
    """Decorates a reference form. A call runs the best form that the mode's backend has."""

    # Whether `gpu/` has a form of it, which is known without importing Triton.
    has_kernel = False

    def __init__(self, reference: Callable[Concatenate[Mode, Arguments], Result]) -> None:
        self.reference, self.name = reference, reference.__name__
        functools.update_wrapper(self, reference)

    def __call__(self, mode: Mode, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        call = Call(self, args, kwargs)
        for package in _packages(mode, call):
            # The packages import the ops, so they are imported here and not above.
            form = importlib.import_module(f"dn50_jax.ops.{package}").FORMS.get(self)
            if form and (result := form(mode, *args, **kwargs)) is not None:
                if package == "gpu" and (calls := _fused_calls.get()) is not None:
                    calls.append(call)
                return result
        return self.reference(mode, *args, **kwargs)

    def __reduce__(self) -> str:
        """Pickled by name, like a function."""
        return self.name


class FusedOp[**Arguments, Result](Op[Arguments, Result]):
    """Decorates the reference form of an op that has a fused kernel."""

    has_kernel = True
