"""The estimators on the exact backend."""

import scipy.optimize
from cases import case
from inputs import SEED, fitted, random_states

import cirq_subpure as sp

TOPIC = "Fitting and classifying"


@case("Fit {}, depth {}", ("scrambled:11:3", 3), ("ising:8", "auto"))
@case("Fit {0}, {2}", ("digits", None, "dense"))
def fit(data, depth, ansatz="ladder"):
    X = sp.datasets.resolve(data, seed=SEED).X
    return lambda: sp.SubsystemEncoder(ansatz, depth=depth, random_state=SEED).fit(X)


def conjugate_gradients(objective, angles):
    return scipy.optimize.minimize(objective.value_and_gradient, angles, jac=True, method="CG").x


@case("Fit {}: own optimiser, callback and subsystem", ("scrambled:8:2", [0, 2, 5, 7]))
def fit_with_hooks(data, subsystem):
    hooks = {"optimizer": conjugate_gradients, "callback": lambda step: None}
    return lambda: fitted(data, depth=2, subsystem=subsystem, **hooks)


@case("Fit, evaluate, classify {:,} 16×16 images", (1310,), (131_068,))
def whole_job(n_samples, size=16):
    X, y = sp.datasets.bars_and_stripes(size, n_samples, random_state=SEED)

    def job():
        model = sp.CompressedClassifier(sp.SubsystemEncoder(depth=5), random_state=SEED).fit(X, y)
        return model.encoder_.evaluate(X), model.encoder_.transform(X), model.predict(X)

    return job


@case("Transform and invert {:,} {}-qubit states", (20_000, 10))
def round_trip(n_samples, n_qubits):
    X = random_states(n_samples, n_qubits)
    encoder = sp.SubsystemEncoder(depth=3, restarts=1, max_steps=2, random_state=SEED).fit(X[:100])
    return lambda: encoder.inverse_transform(encoder.transform(X))


@case("Classifier on {}, via JSON", ("digits",))
def classify(data):
    encoder, X, y = fitted(data, depth=3)
    model = sp.CompressedClassifier(encoder, random_state=SEED)

    def job():
        sp.to_json(model.fit(X, y), "model.json")
        return sp.read_json("model.json").predict_proba(X)

    return job
