"""The default search from shots: its measurements, its prices, and when it stops."""

import inspect
import traceback

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold
from cirq_subpure.execution.target import Target
from cirq_subpure.training.optimizers import survivors
from cirq_subpure.training.search import race_sizes
from tests.reference import final_state, random_states, reduced

X, Y = sp.datasets.scrambled_products(4, 1, 80, random_state=1)
TRAIN, TEST = X[:60], X[60:]
HOPELESS = random_states(40, 4)


class TimedTarget(Target):
    def seconds(self, circuit, n_points, repetitions):
        return 1.5 + n_points * (0.2 + 5e-5 * repetitions)


class Timed(sp.Sampled):
    """A simulator that charges as a processor does."""

    def __init__(self, sampler, max_seconds=None):
        super().__init__(sampler)
        self.max_seconds = max_seconds
        self._connect(TimedTarget(sampler))


def _steps(backend, purpose="purity gradient"):
    return [job for job, _ in backend.jobs if job.purpose == purpose]


def _exact_purity(encoder):
    return encoder.evaluate(TEST, backend=sp.Exact())["purity"].mean()


@pytest.mark.parametrize("blocks", [None, 1])
def test_each_sample_is_measured_at_its_own_angles(blocks):
    states, ansatz = random_states(3, 4), sp.ladder_ansatz(4, 2)
    points, samples = np.random.default_rng(0).uniform(0, 6, (2, 4, 8)), np.array([2, 0, 2, 1])
    backend = sp.Sampled(sp.SweepSimulator(seed=0))
    objective = sp.PurityObjective(ansatz, states, blocks=blocks, backend=backend)
    losses = objective.point_losses(points, samples, 40_000)
    for start, turn in np.ndindex(losses.shape):
        state = final_state(ansatz.resolve(points[start, turn]), 4, states[samples[turn]])
        rhos = [reduced(state, block) for block in Cut.of(4).blocks(blocks)]
        purity = np.mean([np.trace(rho @ rho).real for rho in rhos])
        # Four standard errors.
        assert losses[start, turn] == pytest.approx(1 - purity, abs=0.02)
    (job,) = _steps(backend)
    assert job.detail.sample == [2, 0, 2, 1] * 2


@pytest.mark.parametrize("kind", ["split", "indexed", "joint"])
def test_each_sample_is_read_out_at_its_own_angles(kind):
    states, readout = States.of(random_states(3, 2, seed=4)), Readout(kind, Fold(Cut.of(2)), 1)
    angles = np.random.default_rng(0).uniform(0, 6, (4, len(readout.names)))
    samples = np.array([2, 0, 2, 1])
    probe = sp.Sampled(sp.SweepSimulator(seed=0), 40_000).readout_probe(
        states, cirq.Circuit(), readout
    )
    together = probe.point_distributions(angles, samples, 40_000)
    for own, sample, frequencies in zip(angles, samples, together, strict=True):
        alone = probe.distributions(own[None], np.array([sample]), 40_000)[0, 0]
        # Over four standard errors of the difference, with half of the shots kept.
        assert frequencies == pytest.approx(alone, abs=0.025)


@pytest.mark.parametrize("strength", [0, 0.002, 0.005])
def test_the_floor_is_the_loss_that_noise_gives_a_solution(strength):
    solved = sp.SubsystemEncoder(depth=1, random_state=0).fit(TRAIN)
    sampler = sp.SweepSimulator(seed=0, noise=cirq.depolarize(strength / 2))
    objective = sp.PurityObjective(solved.ansatz_, TEST, backend=sp.Sampled(sampler))
    score = objective.score(solved.angles_, None, 4000)
    assert score.loss >= 10 * strength
    assert score.floor == pytest.approx(score.loss, rel=0.3)


def test_heavy_noise_has_no_floor():
    sampler = sp.SweepSimulator(seed=0, noise=cirq.depolarize(0.02))
    objective = sp.PurityObjective(sp.ladder_ansatz(4, 1), TEST, backend=sp.Sampled(sampler))
    assert objective.score(np.zeros(4), None, 200).floor is None


def test_the_search_stops_at_a_good_start_under_noise():
    backend = sp.google.virtual("willow_pink", seed=0)
    encoder = sp.SubsystemEncoder(depth=1, backend=backend, random_state=0).fit(TRAIN)
    assert encoder.history_["loss"].min() > 0.01
    assert encoder.history_["restart"].max() < 2
    assert _exact_purity(encoder) > 0.99


def test_starts_share_their_jobs_and_the_worse_are_dropped():
    backend = Timed(sp.SweepSimulator(seed=0))
    settings = {"depth": 2, "restarts": 5, "batch_size": 3, "max_steps": 6, "random_state": 0}
    sp.SubsystemEncoder(backend=backend, **settings).fit(HOPELESS)
    starts = [job.points / (2 * 3) for job in _steps(backend)]
    assert starts == [1] * 6 + [4, 4, 2, 2, 1, 1] + [1] * 6


@pytest.mark.parametrize("optimizer", ["auto", "adam"])
def test_points_that_take_time_get_more_shots(optimizer):
    free, dear = sp.Sampled(sp.SweepSimulator(seed=0)), Timed(sp.SweepSimulator(seed=0))
    for backend in (free, dear):
        settings = {"optimizer": optimizer, "restarts": 1, "max_steps": 1, "random_state": 0}
        sp.SubsystemEncoder(depth=2, backend=backend, **settings).fit(TRAIN)
    (cheap_step,), (dear_step,) = _steps(free), _steps(dear)
    assert dear_step.repetitions > 5 * cheap_step.repetitions
    assert dear_step.points < cheap_step.points or optimizer == "adam"


@pytest.mark.parametrize("optimizer", ["auto", "spsa"])
@pytest.mark.parametrize("seconds", [150, 500])
def test_the_search_fits_itself_into_a_budget_of_seconds(optimizer, seconds):
    backend = Timed(sp.SweepSimulator(seed=0), max_seconds=seconds)
    encoder = sp.SubsystemEncoder(
        depth=2,
        optimizer=optimizer,
        align=False,
        fold="per-sample",
        backend=backend,
        random_state=0,
    )
    with pytest.warns(ConvergenceWarning, match="max_seconds"):
        encoder.fit(HOPELESS)
    assert 0.4 * seconds < backend.used.seconds <= 0.6 * seconds


def test_the_same_seed_and_shots_give_the_same_angles():
    first, second = (
        sp.SubsystemEncoder(depth=1, backend=Timed(sp.SweepSimulator(seed=0)), random_state=3)
        .fit(TRAIN)
        .angles_
        for _ in range(2)
    )
    assert (first == second).all()


def test_v_learns_the_papers_observable_and_is_left_alone_if_it_is_not_needed():
    a, b = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 60)) + Y[:60] * np.pi / 4 + np.pi / 4
    halves = [np.column_stack([np.cos(turn), np.sin(turn)]) for turn in (a, b)]
    products = np.einsum("si,sj->sij", *halves).reshape(60, 4)
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(products)
    for observable, is_trained in [("z", True), ("fitted", False)]:
        backend = Timed(sp.SweepSimulator(seed=0))
        model = sp.CompressedClassifier(
            encoder, observable=observable, backend=backend, random_state=0
        )
        # With these labels, Z has every sign wrong at angles of 0.
        assert model.fit(products, Y[:60]).score(products, Y[:60]) == 1
        assert bool(_steps(backend, "read-out gradient")) == is_trained


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": "auto", "observable": "z"}])
def test_a_shot_on_a_processor_is_at_most_25_frames_deep(options, tmp_path):
    depths = []

    class Recording(sp.SweepSimulator):
        def run_sweep(self, *args, **kwargs):
            depths.append(len(list(traceback.walk_stack(inspect.currentframe()))))
            return super().run_sweep(*args, **kwargs)

    willow = sp.google.virtual("willow_pink")
    backend = sp.google.Processor(
        Recording(seed=0), willow.chip.device, willow.calibration, 100, name="own", check=False
    )
    settings = {"data": X[:12], "labels": Y[:12], "backend": backend, "restarts": 2, "max_steps": 2}
    sp.run(settings | options | {"baselines": False}, tmp_path / "runs.db")
    assert max(depths) - len(list(traceback.walk_stack(inspect.currentframe()))) <= 25


@given(st.integers(1, 100))
def test_every_start_runs_in_one_race_that_leaves_one(n_starts):
    sizes = race_sizes(n_starts)
    assert sum(sizes) == n_starts
    for size in sizes:
        assert (survivors(size, 0), survivors(size, 0.99)) == (size, 1)
