"""Finds the rematerialisation and accumulation with which each phase fits the device.

Gradient accumulation costs little while a microbatch still fills the device, whereas `remat`
repeats the forward pass. So it tries the fewest microbatches first, and `remat` only if a single
patch does not fit.
"""

import math
import zlib
from collections.abc import Iterator
from typing import Any

import jax

from dn50_jax import hosts
from dn50_jax.console import log
from dn50_jax.memory import GIB, compiled_peak, peak_of
from dn50_jax.memory.targets import Target
from dn50_jax.ops.forms import kernels_override
from dn50_jax.ops.mode import Mode
from dn50_jax.recipe import Phase, Run
from dn50_jax.training.measurements import Fit
from dn50_jax.training.parts import even_parts
from dn50_jax.training.step import MemorySettings, Stepper
from dn50_jax.training.tracing import abstract_step, program_key, stepper_for

# A step is given this share of the memory. The rest is for the next batch, validation and
# fragmentation, and is drawn on only when there is no other way to fit.
STEP_SHARE = 0.9
# The factor by which the estimator may be out.
ESTIMATE_ERROR = 1.25


class Fitter:
    def __init__(self, target: Target, known: dict[str, Fit]) -> None:
        """`known` holds earlier choices, and gets the new ones. Every host must call this."""
        self.target, self._known = target, known
        self._memory = min(hosts.gather(target.memory or math.inf))
        self._by_program: dict[tuple[str, int, int], Fit] = {}

    def fit(self, stepper: Stepper, phase: Phase) -> Fit:
        """The fastest settings that fit the memory or, if none does, those that need least."""
        run, share, side = stepper.run, phase.batch // stepper.mesh.size, max(phase.patches)
        name = f"{run.name} {share}x{side}" + f" over {stepper.mesh.size}" * run.shard_state
        name += _kernels_label(stepper.network.mode)
        choices, kept = list(_choices(run, share)), self._known.get(name)
        is_allowed = kept and kept.settings in choices
        if not (kept and is_allowed and kept.device == self.target.name and self.holds(kept)):
            key = program_key(run, stepper.network.config), share, side
            found = self._by_program.get(key) or self._search(stepper, share, side, choices)
            self._known[name] = self._by_program[key] = found
        return self._known[name]

    def holds(self, fit: Fit) -> bool:
        """Whether the step fits in memory. An estimated peak may exceed it by `ESTIMATE_ERROR`."""
        return fit.peak <= self._memory * (1 if fit.is_compiled else ESTIMATE_ERROR)

    def refusal(self, run: Run, phase: Phase, fit: Fit) -> str:
        patches = phase.batch // len(self.target.devices) // fit.accumulation
        cures = ["leave remat and accumulation unset"] * (patches > 1 or not fit.remat)
        cures = cures or ["use a smaller --config.patch"]
        cures += ["--config.precision=bfloat16"] * (run.precision == "float32")
        return (
            f"run {run.name}: {patches} × {max(phase.patches)}² at a time needs "
            f"{'' if fit.is_compiled else 'about '}{fit.peak / GIB:.1f} GiB, and JAX may use "
            f"{self._memory / GIB:.1f} of the {self.target.name}'s memory; {', or '.join(cures)}"
        )

    def _search(
        self, stepper: Stepper, share: int, side: int, choices: list[MemorySettings]
    ) -> Fit:
        room = STEP_SHARE * self._memory / (1 if self.target.compiles else ESTIMATE_ERROR)
        state, last = _bytes(stepper.shapes), None
        for choice in choices:
            is_leanest = choice == choices[-1]
            # Memory falls at best in proportion to the microbatch, which rules most choices out.
            if last and last.remat == choice.remat and not is_leanest:
                least = state + (last.peak - state) * last.accumulation / choice.accumulation
                if least > room:
                    continue
            peak, compiled = self.estimate(stepper, share, side, choice), None
            worth_compiling = ESTIMATE_ERROR * self._memory if is_leanest else room
            if self.target.compiles and peak <= worth_compiling:
                peak = compiled = self._compile(stepper, share, side, choice)
            last = Fit(self.target.name, choice.remat, choice.accumulation, peak, bool(compiled))
            if peak <= room:
                break
        assert last
        return last

    def estimate(self, stepper: Stepper, share: int, side: int, choice: MemorySettings) -> int:
        """The peak on each device, when each has this share of the batch."""
        devices, run = stepper.mesh.size, stepper.run
        if devices > 1:
            network = stepper.network
            stepper = stepper_for(run, network.config, self.target.backend)
            stepper.network.set_mode(kernels=network.mode.kernels)
        program = stepper.step.trace(*abstract_step(stepper, share, side, choice)).jaxpr.jaxpr
        state = stepper.shapes
        divided = _bytes((state.moments, state.average)) * run.shard_state
        peak = peak_of(program, donated=len(jax.tree.leaves(state)))
        return peak - divided + divided // devices

    def _compile(self, stepper: Stepper, share: int, side: int, choice: MemorySettings) -> int:
        """The compiled peak. Training reuses the program, so on real hardware no time is lost."""
        batch, name = share * stepper.mesh.size, self.target.name
        log.info("run %s: compiling %d × %d² for the %s", stepper.run.name, batch, side, name)
        lowered = stepper.step.lower(*abstract_step(stepper, batch, side, choice))
        try:
            peak = compiled_peak(lowered.compile(self.target.compiler_options))
        except jax.errors.JaxRuntimeError as error:
            # A TPU's compiler refuses a program that is too large, and so may a GPU's autotuner.
            if "RESOURCE_EXHAUSTED" not in str(error) or math.isinf(self._memory):
                raise
            peak = int(self._memory) + 1
        return max(hosts.gather(peak))


def _kernels_label(mode: Mode) -> str:
    """Fused kernels store less, so a fit that was found with them does not hold without them."""
    override = kernels_override()
    kernels = mode.kernels if override is None else override
    return f" fused {zlib.crc32(repr(kernels).encode())}" if kernels and mode.suits_kernels else ""


def _choices(run: Run, share: int) -> Iterator[MemorySettings]:
    """The settings that the recipe allows, from the fastest to the least memory."""
    at_least = [run.accumulation] if run.accumulation else range(1, share + 1)
    for remat in (False, True) if run.remat is None else (run.remat,):
        for parts in sorted({even_parts(share, count) for count in at_least}):
            yield MemorySettings(remat, parts)


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
