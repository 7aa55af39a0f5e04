"""Shots from matrix product states, against Cirq where it can follow and closed forms beyond."""

import cirq
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure import limits
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.stage_2 import indexed_swap
from cirq_subpure.circuits.table import Table
from cirq_subpure.simulation.sampler.structure import Part
from cirq_subpure.simulation.sampler.wide import MPSOutcomes

T = sympy.Symbol("t")


def scramble(qubits, rng):
    pairs = [qubits[i : i + 2] for start in (0, 1) for i in range(start, len(qubits) - 1, 2)]
    gates = [cirq.MatrixGate(cirq.testing.random_unitary(4, random_state=rng)) for _ in pairs]
    return [gate.on(*pair) for gate, pair in zip(gates, pairs, strict=True)]


def assert_follows_cirq(operations):
    circuit = cirq.Circuit(operations)
    part = Part(tuple(sorted(circuit.all_qubits())), tuple(circuit.all_operations()))
    mps, angles, shots = MPSOutcomes(part), [0.4, 2.0, 0.4], 10_000
    bits = mps.draw(Table(("t",), np.array(angles)[:, None]), shots, np.random.default_rng(0))
    assert not np.array_equal(bits[0], bits[2])
    for angle, own in zip(angles, bits, strict=True):
        resolved = cirq.resolve_parameters(circuit, {"t": angle})
        expected = shots * abs(resolved.final_state_vector(qubit_order=mps.qubits)) ** 2
        counts = np.bincount(own @ 2 ** np.arange(own.shape[1])[::-1], minlength=len(expected))
        # Five standard errors, and a few shots for the rarest outcomes.
        assert (abs(counts - expected) < 5 * np.sqrt(expected) + 4).all()


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(0, 999), st.integers(2, 3), st.booleans())
def test_a_fold_with_gates_before_and_after_it(seed, n_a, is_index_entangled):
    rng, cut = np.random.RandomState(seed), Cut.of(5, n_a)
    line = [*cirq.LineQubit.range(5), *[cut.index] * is_index_entangled]
    before = [scramble(line, rng), cirq.ry(T).on(cut.index)]
    assert_follows_cirq([before, indexed_swap(cut), scramble([cut.index, *cut.a], rng)])


def test_two_folds_of_one_entangled_state():
    line, rng = cirq.LineQubit.range(10), np.random.RandomState(0)
    swaps = [cirq.CSWAP(line[x + 4], line[x + i], line[x + i + 2]) for x in (0, 5) for i in (0, 1)]
    assert_follows_cirq([scramble(line, rng), swaps, cirq.rx(T).on_each(line)])


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.integers(0, 999))
def test_any_circuit_in_any_order_of_qubits(seed):
    line = cirq.LineQubit.range(6)
    domain = {cirq.H: 1, cirq.T: 1, cirq.CNOT: 2, cirq.ISWAP: 2, cirq.CSWAP: 3}
    random = cirq.testing.random_circuit(line, 5, 0.9, domain, random_state=seed)
    assert_follows_cirq([cirq.ry(T).on_each(line), random.all_operations(), cirq.H.on_each(line)])


def test_a_cat_state_of_a_hundred_shuffled_qubits():
    line = [cirq.LineQubit(int(x)) for x in np.random.default_rng(0).permutation(100)]
    circuit = cirq.Circuit(cirq.ry(T).on(line[0]), map(cirq.CNOT, line, line[1:]))
    circuit.append(cirq.measure(line[:3], key="few", invert_mask=(True,)))
    circuit.append(cirq.measure(line[10:], key="rest"))
    results = sp.SweepSimulator(0).run_sweep(circuit, cirq.Points("t", [1, 2]), 2000)
    for angle, result in zip((1, 2), results, strict=True):
        rest = result.measurements["rest"]
        assert (rest == rest[:, :1]).all()
        assert (result.measurements["few"] == rest[:, :3] ^ [1, 0, 0]).all()
        # Four standard errors.
        assert rest.mean() == pytest.approx(np.sin(angle / 2) ** 2, abs=0.045)


@pytest.mark.parametrize(("depth", "message"), [(4, "truncation"), (1, "too entangled to fold")])
def test_too_much_entanglement_is_an_error(monkeypatch, depth, message):
    monkeypatch.setattr(limits, "MAX_BOND", 8)
    cut, rng = Cut.of(40), np.random.RandomState(0)
    gates = [scramble(cirq.LineQubit.range(40), rng) for _ in range(depth)]
    circuit = cirq.Circuit(gates, indexed_swap(cut), cirq.measure(cut.b))
    with pytest.raises(sp.LimitError, match=message):
        sp.SweepSimulator(0).run(circuit)
