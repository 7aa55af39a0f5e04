import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.models.readout_fit import frequencies_like
from cirq_subpure.training.classification import LogLoss
from tests.reference import finite_differences, random_states


def test_the_log_loss_has_its_gradient():
    rng, readout = np.random.default_rng(0), Readout("split", Fold(Cut.of(3)), 1)
    probe = sp.Exact().readout_probe(States.of(random_states(9, 3)), [], readout)
    angles, weights = rng.normal(size=len(readout.names)), np.linspace(0.2, 1.8, 9)
    loss = LogLoss(probe, angles, np.arange(9) % 3, weights, 100, rng)
    point = rng.normal(size=len(loss.start))
    assert loss(point)[1] == pytest.approx(
        finite_differences(lambda x: loss(x)[0], point), abs=1e-6
    )


def test_imitated_frequencies_have_the_noise_of_the_measured_ones():
    rng = np.random.default_rng(0)
    ideal, others = rng.dirichlet(np.ones(4), 300), rng.dirichlet(np.ones(4), 50)
    confusion = 0.7 * np.eye(4) + 0.3 * rng.dirichlet(np.ones(4), 4)
    draws = frequencies_like(rng.multinomial(1000, ideal @ confusion) / 1000, ideal, others, rng)
    misses = draws - others @ confusion
    # 1000 shots of an outcome near 1/4 scatter by 0.013, and a mean of 32 draws by 0.0023.
    assert misses.std() == pytest.approx(0.013, rel=0.15)
    assert abs(misses.mean(axis=0)).max() < 0.012
