"""One exact mean purity with its gradient, beside hand-tuned JAX and PennyLane Lightning.

    python experiments/benchmarks/gradient_peers.py [--size N_QUBITS DEPTH N_STATES] [--seconds 2]

The ladder at random angles, on random real states, in float64. The tools take turns, and `ms` is
the median call. `error` is the largest difference from a plain NumPy adjoint method, in the value
or relative to the largest slope. `setup_ms` is the set-up and the first call, with our
kernels already loaded. The peers need the `lightning` extra.
"""

import argparse
import functools
import importlib.util
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import cirq_subpure as sp
from cirq_subpure.simulation import single_threaded_blas

SIZES = [(6, 3, 400), (8, 5, 1000), (12, 6, 256), (16, 6, 32), (20, 4, 2)]
ROUNDS = 5
# Maps angles of shape (depth, n) to the mean purity and its gradient.
Step = Callable[[np.ndarray], tuple[float, np.ndarray]]


def problem(n, depth, count):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(count, 2**n))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    return states, rng.uniform(0, 2 * np.pi, (depth, n))


def ladder_indices(n):
    """The CNOT ladder as index maps: after = before[forward], before = after[backward]."""
    forward = np.arange(2**n) ^ (np.arange(2**n) >> 1)
    return forward, np.argsort(forward)


def reference(states, angles):
    """The adjoint method in plain NumPy, written for clarity."""
    (depth, n), count = angles.shape, len(states)
    forward, backward = ladder_indices(n)

    def ry(psi, angle, q):
        c, s = np.cos(angle / 2), np.sin(angle / 2)
        a, b = np.moveaxis(psi.reshape(count, 2**q, 2, -1), 2, 0)
        return np.stack([c * a - s * b, s * a + c * b], 2).reshape(count, -1)

    psi = states
    for layer in angles:
        for q, angle in enumerate(layer):
            psi = ry(psi, angle, q)
        psi = psi[:, forward]
    m = psi.reshape(count, 2 ** (n // 2), -1)
    rho = m @ m.transpose(0, 2, 1)
    cotangent, gradient = (4 * rho @ m).reshape(count, -1) / count, np.zeros_like(angles)
    for d in reversed(range(depth)):
        psi, cotangent = psi[:, backward], cotangent[:, backward]
        for q in range(n):
            gradient[d, q] = np.vdot(cotangent, ry(psi, np.pi, q)) / 2
            psi, cotangent = ry(psi, -angles[d, q], q), ry(cotangent, -angles[d, q], q)
    return (rho**2).sum() / count, gradient


def ours(states, n, depth) -> Step:
    return sp.PurityObjective(sp.ladder_ansatz(n, depth), states).value_and_gradient


def jax_hand(states, n, depth) -> Step:
    """No quantum library: real arithmetic, Ry fused four qubits at a time, CNOTs as a gather."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    forward, backward = ladder_indices(n)

    @jax.custom_vjp
    def entangle(psi):
        return psi[forward]

    entangle.defvjp(lambda psi: (psi[forward], None), lambda _, g: (g[backward],))

    def purity(angles, psi):  # psi has shape (2**n, N)
        c, s = jnp.cos(angles / 2), jnp.sin(angles / 2)
        for layer in jnp.stack([c, -s, s, c], -1).reshape(depth, n, 2, 2):
            for q in range(0, n, 4):
                block = functools.reduce(jnp.kron, layer[q : q + 4])
                psi = jnp.einsum("ab,ibj->iaj", block, psi.reshape(2**q, len(block), -1))
            psi = entangle(psi.reshape(2**n, -1))
        m = psi.T.reshape(len(states), 2 ** (n // 2), -1)
        return ((m @ m.transpose(0, 2, 1)) ** 2).sum() / len(states)

    step, columns = jax.jit(jax.value_and_grad(purity)), jax.device_put(states.T.copy())
    return lambda angles: tuple(map(np.asarray, step(angles, columns)))  # asarray waits for JAX.


def lightning(states, n, depth) -> Step:
    """Its adjoint takes only expectation values: one run finds rho, the next derives <2 rho>."""
    import pennylane as qml

    device = qml.device("lightning.qubit", wires=n)
    config = device.setup_execution_config(qml.devices.ExecutionConfig(gradient_method="adjoint"))
    trainable = list(range(1, depth * n + 1))

    def step(angles):
        gates, value, gradient = [], 0.0, 0.0
        for layer in angles:
            gates += [qml.RY(angle, q) for q, angle in enumerate(layer)]
            gates += [qml.CNOT([q, q + 1]) for q in range(n - 1)]
        for state in states:
            operations = [qml.StatePrep(state, wires=range(n)), *gates]
            psi = device.execute(qml.tape.QuantumScript(operations, [qml.state()]))
            m = np.ascontiguousarray(psi.real).reshape(2 ** (n // 2), -1)
            rho = m @ m.T
            observable = qml.expval(qml.Hermitian(2 * rho, wires=range(n // 2)))
            tape = qml.tape.QuantumScript(operations, [observable], trainable_params=trainable)
            value += (rho**2).sum()
            gradient = gradient + np.array(device.compute_derivatives(tape, config))
        return value / len(states), gradient / len(states)

    return step


# Each tool, with the module that it needs.
TOOLS = {
    "ours": (ours, "cirq_subpure"),
    "jax-hand": (jax_hand, "jax"),
    "lightning": (lightning, "pennylane_lightning"),
}


def times(function, seconds):
    """The times of calls that fill about `seconds`, and of one at least."""
    spent, end = [], time.perf_counter() + seconds
    while not spent or time.perf_counter() < end:
        start = time.perf_counter()
        function()
        spent.append(time.perf_counter() - start)
    return spent


def compare(n, depth, count, *, seconds=2.0, tools=tuple(TOOLS)) -> pd.DataFrame:
    """A row for each of `tools` that is installed. `ratio` is its time over ours."""
    states, angles = problem(n, depth, count)
    with single_threaded_blas():
        true_value, true_gradient = reference(states, angles)
    steps, setups, errors = {}, {}, {}
    for name, (make, module) in TOOLS.items():
        if name not in ("ours", *tools) or not importlib.util.find_spec(module):
            continue
        if name == "ours":
            make(states, n, depth)(angles)  # Loads the kernels, which serve every circuit.
        start = time.perf_counter()
        steps[name] = make(states, n, depth)
        value, gradient = steps[name](angles)
        setups[name] = 1e3 * (time.perf_counter() - start)
        slope_error = np.abs(np.ravel(gradient) - true_gradient.ravel()).max()
        errors[name] = max(abs(float(value) - true_value), slope_error / abs(true_gradient).max())
    spent = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            spent[name] += times(functools.partial(step, angles), seconds / ROUNDS)
    median = pd.Series({name: np.median(calls) for name, calls in spent.items()})
    columns = {"ms": 1e3 * median, "ratio": median / median["ours"], "error": pd.Series(errors)}
    frame = pd.DataFrame({"qubits": n, "depth": depth, "states": count, **columns})
    return frame.assign(setup_ms=pd.Series(setups)).rename_axis("tool").reset_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, nargs=3, action="append")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each tool and size")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    options = parser.parse_args()
    frames = [
        compare(*size, seconds=options.seconds, tools=options.tools)
        for size in options.size or SIZES
    ]
    print(pd.concat(frames).to_string(index=False, na_rep="", float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
