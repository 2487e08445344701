"""The settings that say how a network runs."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

Precision = Literal["float32", "bfloat16"]


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a network runs. None of this is stored with its weights."""

    # The type of the operands of products, and on accelerators of activations too. Parameters,
    # norms, softmax and sums stay in float32.
    precision: Precision = "float32"
    training: bool = False
    # Whether the backward pass computes each block again, so that only its input is kept.
    remat: bool = False
    # Whose forms of the ops to use: "cpu", "gpu", "tpu" or "reference", or "xla" for those that
    # suit any device. The default is the backend that JAX runs on.
    backend: str | None = None
    # The fused kernels that have proved themselves on this GPU. DN50_KERNELS overrides it.
    kernels: tuple[str, ...] = ()

    @property
    def on_cpu(self) -> bool:
        return (self.backend or jax.default_backend()) == "cpu"

    @property
    def suits_kernels(self) -> bool:
        return (self.backend or jax.default_backend()) == "gpu" and self.precision == "bfloat16"

    @property
    def activation_type(self) -> Precision:
        """The type that ops return. A CPU's products are fast only when they write float32."""
        return "float32" if self.on_cpu else self.precision

    @property
    def product_precision(self) -> jax.lax.Precision:
        """Left to themselves, GPUs round float32 operands to TF32, and TPUs to bfloat16."""
        is_exact = self.precision == "float32"
        return jax.lax.Precision.HIGHEST if is_exact else jax.lax.Precision.DEFAULT

    def einsum(self, subscripts: str, left: Array, right: Array) -> Array:
        """A matrix product at this precision. The hardware adds its terms up in float32."""
        return jnp.einsum(
            subscripts,
            left.astype(self.precision),
            right.astype(self.precision),
            precision=self.product_precision,
            preferred_element_type=self.activation_type,
        )
