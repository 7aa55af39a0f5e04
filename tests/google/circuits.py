"""Every kind of circuit that a backend sends, and the checks that a compiled one must pass."""

import cirq
import cirq_google
import numpy as np
import scipy.stats

import cirq_subpure as sp
from cirq_subpure.backends.sampled.purity import SwapTest
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.circuits.measuring import basis_change, measured
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Fold, amplified, symbolic_fold
from cirq_subpure.circuits.written import OURS


def states(n_qubits, count=2, *, product=False, is_complex=False, seed=0):
    rng = np.random.default_rng(seed)

    def draw(n):
        real, imaginary = rng.normal(size=(2, count, 2**n))
        return real + 1j * imaginary if is_complex else real

    if not product:
        return States.of(draw(n_qubits))
    a, b = draw(n_qubits // 2), draw(n_qubits - n_qubits // 2)
    return States.of((a[:, :, None] * b[:, None, :]).reshape(count, -1))


def swap_test(ansatz, **kinds):
    n_qubits = ansatz.n_qubits
    backend = sp.Sampled(sp.SweepSimulator(), light_cone=False)
    test = SwapTest(backend, states(n_qubits, **kinds), ansatz, Cut.of(n_qubits).halves)
    return test.loaded().circuit


def encoding(n_qubits, depth=2, *, matrices=False):
    """A loader and a fitted ladder, with the alignment of the exact backend if asked."""
    ansatz = ladder_ansatz(n_qubits, depth)
    encoder = ansatz.resolve(np.random.default_rng(1).uniform(-3, 3, len(ansatz.names)))
    for half in Cut.of(n_qubits).halves if matrices else ():
        matrix = scipy.stats.ortho_group.rvs(2 ** len(half), random_state=half.start)
        encoder.append(cirq.MatrixGate(matrix).on(*map(cirq.LineQubit, half)))
    return [states(n_qubits, product=True).preparation().circuit, encoder]


def stage_two(before, cut):
    """The circuits that follow an encoder, by name."""
    qubits, folded = cirq.LineQubit.range(cut.n_qubits), [cut.index, *cut.a, *cut.b]
    fold = [before, symbolic_fold(cut)]
    circuits = {
        "pilot": measured(before, qubits),
        "alignment": measured([before, basis_change(qubits)], qubits),
        "fold": measured(fold, folded),
        "remedy": measured([before, symbolic_fold(cut, remedy=True)], folded),
        "phase": measured([fold, basis_change([cut.index])], folded),
        "amplified": measured(amplified(fold, Fold(cut), 1), folded),
        "round trip": Fold(cut).round_trip(before, [], symbolic_fold(cut)),
    }
    for kind in ("split", "indexed", "joint"):
        readout = Readout(kind, Fold(cut), 2)
        form = RotationForm(readout.circuit, readout.names, "v")
        circuits[kind] = measured(
            [fold if kind == "joint" else before, form.circuit], readout.qubits
        )
    return circuits


def distribution(circuit, resolver):
    """The outcome probabilities without noise, from Cirq's own state vector."""
    read = circuit[-1].operations[0].qubits
    order = [*read, *sorted(circuit.all_qubits() - set(read))]
    body = cirq.resolve_parameters(circuit[:-1], resolver)
    vector = body.final_state_vector(qubit_order=order, dtype=np.complex128)
    return (np.abs(vector) ** 2).reshape(2 ** len(read), -1).sum(axis=1)


def assert_compiles(backend, logical):
    """Valid, equal to `logical` before and after serialisation, and in calibrated gates only."""
    compiled = backend.compile(logical.with_tags(OURS))
    backend.chip.device.validate_circuit(compiled)
    names = sorted(cirq.parameter_names(logical))
    assert sorted(cirq.parameter_names(compiled)) == names
    assert len(compiled.all_qubits()) == len(logical.all_qubits())
    gates = {op.gate for op in compiled[:-1].all_operations()}
    assert all(isinstance(g, cirq.PhasedXZGate) or g == backend.chip.entangler for g in gates)

    values = np.random.default_rng(2).uniform(-3, 3, len(names))
    resolver = cirq.ParamResolver(dict(zip(names, values.tolist(), strict=True)))
    expected = distribution(logical, resolver)
    np.testing.assert_allclose(distribution(compiled, resolver), expected, atol=1e-7)
    serializer = cirq_google.CIRCUIT_SERIALIZER
    received = serializer.deserialize(serializer.serialize(compiled))
    np.testing.assert_allclose(distribution(received, resolver), expected, atol=1e-5)
    return compiled
