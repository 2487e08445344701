import numpy as np
import pytest

from dn50_jax.recipe import Optimizer, Schedule
from dn50_jax.training.optimizers import learning_rate, make_optimizer


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Schedule(2, "constant"), [2, 2, 2, 2]),
        (Schedule(2, "linear", warmup=0.5), [1, 2, 2, 1]),
        (Schedule(2, "linear", hold=0.25, floor=0.25), [2, 2, 1.5, 1]),
        (Schedule(2, "constant", drops=(0.25, 0.75)), [2, 0.2, 0.2, 0.02]),
        (Schedule(2, "cosine"), [2, 1 + 0.5**0.5, 1, 1 - 0.5**0.5]),
        (Schedule(2, "cosine", cycles=2), [2, 1, 2, 1]),
    ],
)
def test_schedules(schedule, rates):
    assert [learning_rate(schedule, step, 4) for step in range(4)] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("name", "expected"),
    # The first step is the gradient's sign. Adam's decay joins the gradient, and may turn it.
    [("adam", [-1, -1]), ("adamw", [-1.5, 0.5]), ("lion", [-1.5, 0.5])],
)
def test_the_first_update(name, expected):
    optimizer, weights = make_optimizer(Optimizer(name, weight_decay=0.5), None), np.ones(2)
    update, _ = optimizer.update(np.array([3, -0.25]), optimizer.init(weights), weights)
    np.testing.assert_allclose(update, expected, rtol=1e-4)
