import os
from pathlib import Path

import chex
import hypothesis
import jax
import pytest

# Triton reads this as it is imported. The fused GPU kernels then run in its interpreter.
os.environ["TRITON_INTERPRET"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Some mirrors ask the hub's client to wait for years, and over 24 days overflows a socket's timer.
if seconds := os.getenv("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(seconds), 86_400))

# The tests' programs are small and run once, so compiling is most of their time.
jax.config.update("jax_disable_most_optimizations", True)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DN50_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        patch.delenv("DN50_DATA", raising=False)
        yield


@pytest.fixture(scope="session")
def reference_data():
    if not (folder := os.environ.get("DN50_REFERENCE_DATA")):
        pytest.skip("DN50_REFERENCE_DATA does not name the reference images and checkpoints")
    return Path(folder)


@pytest.fixture(autouse=True)
def fresh_trace_counts():
    chex.clear_trace_counter()


@pytest.fixture
def optimized():
    """For the tests whose time goes into running a network, and not into compiling it."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
