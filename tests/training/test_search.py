import cirq
import numpy as np
import pytest
import sympy

import cirq_subpure as sp

X, _ = sp.datasets.scrambled_products(4, 1, 60, random_state=1)
TRAIN, TEST = X[:40], X[40:]


@pytest.mark.parametrize("optimizer", ["lbfgs", "gd", "adam", "spsa", "rotosolve"])
def test_each_optimizer_purifies_exactly(optimizer):
    encoder = sp.SubsystemEncoder(depth=1, optimizer=optimizer, restarts=3, random_state=0).fit(
        TRAIN
    )
    frame = encoder.evaluate(TEST)
    assert frame["input_purity"].mean() < 0.9
    assert frame["purity"].mean() > 1 - 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adaptive", "gd", "adam", "spsa", "rotosolve"])
def test_each_optimizer_purifies_from_shots(optimizer):
    backend = sp.Sampled(sp.SweepSimulator(seed=0), max_repetitions=2_000_000)
    encoder = sp.SubsystemEncoder(
        depth=1, optimizer=optimizer, restarts=4, backend=backend, random_state=0
    )
    assert encoder.fit(TRAIN).evaluate(TEST, backend=sp.Exact())["purity"].mean() > 0.98
    assert encoder.history_["total_repetitions"].is_monotonic_increasing


def test_gradient_descent_is_the_plain_rule():
    circuit = cirq.Circuit(
        cirq.ry(sympy.Symbol("t")).on(cirq.q(0)), cirq.CNOT(cirq.q(0), cirq.q(1))
    )
    settings = {"optimizer": "gd", "restarts": 1, "learning_rate": 0.3, "random_state": 0}
    one, two = (
        sp.SubsystemEncoder(circuit, max_steps=n, **settings).fit([1, 0, 0, 0]) for n in (1, 2)
    )
    # 1 − purity is sin²t / 2.
    step = 0.3 * np.sin(2 * one.angles_) / 2
    assert two.angles_ == pytest.approx(one.angles_ - step)
    assert two.history_["movement"].iloc[-1] == pytest.approx(abs(step[0]))


def test_restarts_stop_at_the_first_success_and_otherwise_finish_the_best():
    solved = sp.SubsystemEncoder(depth=1, random_state=0).fit(TRAIN).history_
    assert solved["restart"].max() < 5
    hopeless = np.random.default_rng(0).normal(size=(40, 16))
    history = sp.SubsystemEncoder(depth=2, restarts=6, random_state=0).fit(hopeless).history_
    screened = history[~history["final"]].groupby("restart")["loss"].last()
    assert len(screened) == 6
    assert history["loss"].iloc[-1] <= screened.min() + 1e-12


def test_restarts_end_under_noise_that_keeps_purity_from_one():
    sampler = sp.SweepSimulator(seed=0, noise=cirq.depolarize(0.01))
    encoder = sp.SubsystemEncoder(depth=1, restarts=3, backend=sp.Sampled(sampler), random_state=0)
    assert encoder.fit(TRAIN).score(TEST) < 0.85
    assert encoder.evaluate(TEST, backend=sp.Exact())["purity"].mean() > 0.97


def test_unsuitable_optimizers_are_refused():
    with pytest.raises(ValueError, match="sampled backend optimizer must be"):
        sp.SubsystemEncoder(optimizer="lbfgs", backend=sp.Sampled(cirq.Simulator())).fit(TRAIN)
    shared = cirq.Circuit(cirq.ry(sympy.Symbol("t")).on_each(cirq.LineQubit.range(4)))
    shared.append(cirq.CZ(cirq.q(1), cirq.q(2)))
    with pytest.raises(ValueError, match="rotosolve needs"):
        sp.SubsystemEncoder(shared, optimizer="rotosolve").fit(TRAIN)
