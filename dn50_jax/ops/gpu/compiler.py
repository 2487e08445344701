"""jax-triton, with its compiled kernels kept on disk.

JAX's own cache is consulted only after Triton has compiled every kernel, which takes a second each.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
from pathlib import Path
from typing import Any

import triton
from jax.interpreters import partial_eval

from dn50_jax.errors import UserError
from dn50_jax.files import write_atomically
from dn50_jax.runtime import cache_directory

try:
    import jax_triton
    from jax_triton import triton_lib
except ImportError as error:
    raise UserError(f"the fused kernels need dn50_jax[cuda]; install it ({error})") from None

# Triton warns unless it is told whether to fuse multiplications with additions.
triton_call = functools.partial(jax_triton.triton_call, backend_options={"enable_fp_fusion": True})

_compile = triton_lib.compile_ttir_inplace


def _read_or_compile(program: Any, backend: Any, options: Any, target: Any) -> Any:
    facts = jax_triton.__version__, triton.__version__, str(program), options.hash(), target
    path = Path(cache_directory(), "triton", hashlib.sha256(repr(facts).encode()).hexdigest())
    with contextlib.suppress(OSError, ValueError, TypeError):
        return triton_lib.CompilationResult(**json.loads(path.read_bytes()))
    result = _compile(program, backend, options, target)
    with contextlib.suppress(OSError):
        write_atomically(path, json.dumps(dataclasses.asdict(result)).encode())
    return result


def _prefer_own_assembler() -> None:
    """XLA takes the kernels' assembler from PATH, where a system's may be too old for Triton."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("nvidia-cuda-nvcc") or ():
            if file.name == "ptxas":
                folder = os.path.dirname(str(file.locate()))
                os.environ["PATH"] = os.pathsep.join([folder, *os.get_exec_path()])


_prefer_own_assembler()
triton_lib.compile_ttir_inplace = _read_or_compile
# jax-triton's rule for dead code lacks an argument that JAX 0.12 passes. JAX's default rule is
# right for kernels that only write their results.
del partial_eval.dce_rules[triton_lib.triton_kernel_call_p]
