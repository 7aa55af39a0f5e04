"""Random circuits for the sampler's tests, and their distributions according to plain Cirq."""

import cirq
import numpy as np
import scipy.stats
import sympy

SYMBOLS = sympy.symbols("t_0:4")


def points(rng, count=3, names=SYMBOLS):
    return [{str(name): rng.uniform(-3, 3) for name in names} for _ in range(count)]


def random_matrix_gate(rng, size):
    return cirq.MatrixGate(cirq.testing.random_unitary(size, random_state=int(rng.integers(2**31))))


def random_gates(rng, qubits, count, *, noisy=False):
    """Constant and symbolic gates on one to three qubits, and channels if `noisy`."""
    gates = []
    for _ in range(count):
        t, u = (SYMBOLS[i] for i in rng.integers(len(SYMBOLS), size=2))
        choices = [
            cirq.ry(t),
            cirq.rx(2 * t + 1),
            cirq.Z ** (t * u),
            cirq.PhasedXZGate(x_exponent=t, z_exponent=0.3, axis_phase_exponent=rng.random()),
            random_matrix_gate(rng, 2),
            cirq.H,
            cirq.CNOT,
            cirq.CZ**t,
            cirq.FSimGate(rng.random(), rng.random()),
            random_matrix_gate(rng, 4),
            cirq.CSWAP,
        ]
        if noisy:
            choices += [cirq.amplitude_damp(0.3), cirq.depolarize(0.1, 2), cirq.bit_flip(0.2)]
        choices = [gate for gate in choices if cirq.num_qubits(gate) <= len(qubits)]
        gate = choices[rng.integers(len(choices))]
        gates.append(
            gate.on(*(qubits[i] for i in rng.permutation(len(qubits))[: gate.num_qubits()]))
        )
    return gates


def entangled(rng, qubits, **options):
    """Random gates that are sure to join all the qubits."""
    return [
        [cirq.ry(rng.uniform(0, 3)).on(qubit) for qubit in qubits],
        list(map(cirq.CNOT, qubits, qubits[1:])),
        random_gates(rng, qubits, 3 * len(qubits), **options),
    ]


def bell(a, b):
    return [cirq.CNOT(a, b), cirq.H(a)]


def ladder_swap_test(n, depth, n_pairs=None):
    """The product's swap test, with symbols a_* on one row of a grid and b_* on the next."""
    rows = [cirq.GridQubit.rect(1, n, top=top, left=3) for top in (4, 5)]
    circuit = cirq.Circuit()
    for prefix, row in zip("ab", rows, strict=True):
        for layer in range(depth):
            circuit.append(
                cirq.ry(sympy.Symbol(f"{prefix}_{layer * n + i}")).on(q) for i, q in enumerate(row)
            )
            circuit.append(map(cirq.CNOT, row, row[1:]))
    pairs = list(zip(*rows, strict=True))[:n_pairs]
    circuit.append(bell(*pair) for pair in pairs)
    return circuit + cirq.Circuit(cirq.measure([q for pair in pairs for q in pair], key="m"))


def measurements_of(circuit):
    return [op for op in circuit.all_operations() if cirq.is_measurement(op)]


def by_superoperators(gates, order):
    """The final density matrix's diagonal. Cirq takes a pass for each Kraus operator."""
    n = len(order)
    rho = np.eye(1, 4**n, dtype=complex).reshape([2] * 2 * n)
    for gate in gates:
        axes = [order.index(qubit) + side for side in (0, n) for qubit in gate.qubits]
        matrix = cirq.kraus_to_superoperator(cirq.kraus(gate)).reshape([2] * 2 * len(axes))
        rho = np.tensordot(matrix, rho, (range(len(axes), 2 * len(axes)), axes))
        rho = np.moveaxis(rho, range(len(axes)), axes)
    return rho.reshape(2**n, -1).diagonal().real


def cirq_probabilities(circuit, params=None, noise=None):
    """Simulates all the qubits together, a point at a time."""
    measurements = measurements_of(circuit)
    measured = [qubit for op in measurements for qubit in op.qubits]
    order = measured + sorted(circuit.all_qubits() - set(measured))
    mask = cirq.big_endian_bits_to_int(b for op in measurements for b in op.gate.full_invert_mask())
    rows = []
    for resolver in cirq.to_resolvers(params):
        gates, done = [], set()
        for op in cirq.resolve_parameters(circuit, resolver).with_noise(noise).all_operations():
            if cirq.is_measurement(op):
                done.update(op.qubits)
            elif done.isdisjoint(op.qubits):
                gates.append(op)
        if all(map(cirq.has_unitary, gates)):
            simulator = cirq.Simulator(dtype=np.complex128)
            state = simulator.simulate(cirq.Circuit(gates), qubit_order=order).final_state_vector
            diagonal = abs(state) ** 2
        elif len(order) >= 8:
            diagonal = by_superoperators(gates, order)
        else:
            simulator = cirq.DensityMatrixSimulator(dtype=np.complex128)
            result = simulator.simulate(cirq.Circuit(gates), qubit_order=order)
            diagonal = result.final_density_matrix.diagonal().real
        row = diagonal.reshape(2 ** len(measured), -1).sum(axis=1)
        rows.append(row[np.arange(len(row)) ^ mask])
    return np.array(rows)


def outcomes_of(result, circuit):
    keys = map(cirq.measurement_key_name, measurements_of(circuit))
    bits = np.hstack([result.measurements[key] for key in keys]).astype(int)
    return bits @ 2 ** np.arange(bits.shape[1])[::-1]


def assert_drawn_from(outcomes, probabilities):
    """A chi-squared test that a right sampler fails once in a million times."""
    counts = np.bincount(outcomes, minlength=len(probabilities))
    expected = probabilities * len(outcomes)
    assert not counts[probabilities < 1e-14].any()
    # Rare outcomes are pooled, in order of probability, until each pool expects about 20.
    order = np.argsort(expected)
    pools = np.unique(np.cumsum(expected[order]) // 20, return_inverse=True)[1]
    counts, expected = (np.bincount(np.maximum(pools - 1, 0), x[order]) for x in (counts, expected))
    statistic = ((counts - expected) ** 2 / expected).sum()
    assert scipy.stats.chi2.sf(statistic, max(len(counts) - 1, 1)) > 1e-6
