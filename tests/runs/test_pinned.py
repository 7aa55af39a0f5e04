"""Seeded figures of 0.2.0, with its own fold and read-out, which no restructuring may move."""

import warnings

import pytest

import cirq_subpure as sp

X, y = sp.datasets.scrambled_products(4, depth=1, n_samples=40, random_state=1)


def exact_run(store):
    settings = {"data": "noisy-bas:4", "n_samples": 60, "depth": 2, "restarts": 3}
    row = sp.run({**settings, "fold": "per-sample", "baselines": False}, store)
    return [row[name] for name in ("purity", "fidelity", "acceptance")]


def grown(store):
    encoder = sp.SubsystemEncoder(restarts=2, store=store, random_state=0).fit(X)
    return [encoder.depth_, encoder.score(X)]


def trained(backend, store, **options):
    encoder = sp.SubsystemEncoder(depth=1, backend=backend, store=store, random_state=0, **options)
    encoder.set_params(fold="per-sample")
    model = sp.CompressedClassifier(encoder, readout="indexed", max_steps=3, random_state=0)
    model.fit(X, y)
    means = model.encoder_.evaluate(X[:6])[["purity", "stderr", "acceptance"]].mean()
    return [*means, model.decision_function(X[:4]).sum(), backend.spent]


def raced(store):
    return trained(sp.Sampled(sp.SweepSimulator(seed=0), 200), store, restarts=5)


def adaptive(store):
    backend = sp.Sampled(sp.SweepSimulator(seed=1), 200)
    return trained(backend, store, optimizer="adaptive", restarts=2, max_steps=8)


def within_a_budget(store):
    return trained(sp.Sampled(sp.SweepSimulator(seed=2), 200, max_repetitions=40_000), store)


def on_a_processor(store):
    return trained(sp.google.virtual("willow_pink", 200, seed=0), store, restarts=1, max_steps=4)


def trained_exactly(store):
    return trained(sp.google.virtual("willow_pink", 200, seed=1), store, train_on="exact")


FIGURES = {
    exact_run: [0.7959885, 0.8583664, 0.680354],
    grown: [1, 1],
    raced: [1, 0.01379671, 0.5733333, -1.340897, 149984],
    adaptive: [0.9933333, 0.01561572, 0.6266667, 1.868515, 84452],
    within_a_budget: [1, 0.01379671, 0.5541667, -0.8051974, 38220],
    on_a_processor: [1.003398, 0.0167085, 0.4388712, -2.657809, 102200],
    trained_exactly: [1.008442, 0.0161508, 0.6125298, 0.6384781, 39200],
}


@pytest.mark.slow
@pytest.mark.parametrize("work", FIGURES)
def test_seeded_figures_stay(work, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        assert work(tmp_path / "runs.db") == pytest.approx(FIGURES[work], rel=1e-4)
