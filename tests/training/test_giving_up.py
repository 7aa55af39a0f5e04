"""An exact descent ends early when it has stalled, or is behind the earlier starts."""

import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.training import optimizers
from cirq_subpure.training.optimizers import Descent


@pytest.mark.slow
def test_a_search_takes_under_two_thirds_of_the_steps_for_the_same_purity(monkeypatch):
    X = sp.datasets.digits()[0][:200]

    def fits():
        encoders = [sp.SubsystemEncoder(depth=5, random_state=seed).fit(X) for seed in range(3)]
        return np.mean([(len(each.history_), each.score(X)) for each in encoders], axis=0)

    steps, purity = fits()
    monkeypatch.setattr(optimizers, "_EVALUATIONS_TO_STALL", 10**9)
    monkeypatch.setattr(Descent, "is_behind", False)
    all_steps, best = fits()
    assert steps < 2 / 3 * all_steps
    # Seeds differ by about this much.
    assert purity > best - 0.01


def test_a_loss_that_can_reach_zero_is_followed_all_the_way():
    X, _ = sp.datasets.scrambled_products(6, 4, 100, random_state=5)
    assert 1 - sp.SubsystemEncoder(depth=4, random_state=5).fit(X).score(X) < 1e-13
