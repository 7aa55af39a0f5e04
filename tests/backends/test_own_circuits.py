"""A sampled backend as a `cirq.Sampler`."""

import cirq
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp

T = sympy.Symbol("t")
A, B, C = cirq.NamedQubit.range(3, prefix="spin")


def shots():
    return sp.Sampled(sp.SweepSimulator(seed=0))


@given(st.permutations([A, B, C]), st.lists(st.booleans(), min_size=6, max_size=6))
def test_keys_qubits_and_masks_are_those_of_plain_cirq(order, flags):
    circuit = cirq.Circuit(
        [cirq.X(qubit) ** (T if flag else 0) for qubit, flag in zip(order, flags, strict=False)],
        cirq.measure(order[0], key="early", invert_mask=(flags[3],)),
        cirq.CNOT(*order[1:]),
        cirq.measure(order[2], order[1], key="late", invert_mask=tuple(flags[4:])),
    )
    sweep = cirq.Points("t", [0, 1])
    assert shots().run_sweep(circuit, sweep, 3) == cirq.Simulator().run_sweep(circuit, sweep, 3)


def test_shots_come_in_no_order():
    coin = cirq.Circuit(cirq.H(A), cirq.measure(A, key="m"))
    bits = shots().run(coin, repetitions=10_000).measurements["m"][:, 0]
    # Four standard errors.
    assert np.mean(bits[1:] != bits[:-1]) == pytest.approx(0.5, abs=0.02)


def test_a_circuit_is_compiled_and_placed_for_a_processor():
    circuit = cirq.Circuit(
        cirq.ry(2 * T)(A), cirq.CNOT(A, C), cirq.TOFFOLI(A, C, B), cirq.measure(A, B, C, key="m")
    )
    backend = sp.google.virtual("willow_pink", seed=0)
    frame = backend.sample(circuit, params=cirq.Points("t", [0.3, 1.2]), repetitions=4000)
    all_ones = (frame["m"] == 7).groupby(frame["t"]).mean()
    np.testing.assert_allclose(all_ones, np.sin([0.3, 1.2]) ** 2, atol=0.1)
    ((job, _),) = backend.jobs
    backend.chip.device.validate_circuit(job.circuit)


def test_nothing_is_sent_past_the_budget():
    backend = sp.Sampled(sp.SweepSimulator(), max_repetitions=1000)
    circuit = cirq.Circuit(cirq.X(A) ** T, cirq.measure(A))
    with pytest.raises(sp.BudgetError, match="60,000 shots"):
        backend.run_sweep(circuit, cirq.Linspace("t", 0, 1, 60), 1000)
    assert backend.spent == 0


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([cirq.H(A)], "no measurement"),
        ([cirq.measure(A), cirq.H(A)], "last operation"),
        ([cirq.measure(A, key="m"), cirq.X(B).with_classical_controls("m")], "controlled"),
        ([cirq.X(A) ** T, cirq.measure(A)], r"\bt\b"),
    ],
)
def test_what_cannot_be_sampled_is_refused(operations, message):
    with pytest.raises(ValueError, match=message):
        shots().run_sweep(cirq.Circuit(operations), None)


class Flip(cirq.testing.SingleQubitGate):
    def _unitary_(self):
        return cirq.unitary(cirq.X)

    def __eq__(self, other):
        return isinstance(other, Flip)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        (cirq.KrausChannel(cirq.kraus(cirq.bit_flip(0.3))), 0.3),
        (cirq.MixedUnitaryChannel.from_mixture(cirq.bit_flip(0.3)), 0.3),
        (cirq.StatePreparationChannel(np.array([0.6, 0.8])), 0.64),
        (Flip(), 1),
    ],
)
def test_a_gate_needs_no_hash(gate, expected, tmp_path):
    circuit = cirq.Circuit(gate(A), cirq.measure(A, key="m"))
    states = sp.PreparedStates(cirq.Circuit(gate(A), cirq.CNOT(A, B)), None)
    # The CNOT leaves A with these two weights and no coherence.
    purity = expected**2 + (1 - expected) ** 2
    cirqs = sp.Sampled(cirq.DensityMatrixSimulator(seed=0), 10_000)
    for backend in (shots(), cirqs, sp.google.virtual(seed=0)):
        with sp.experiment("gate", store=tmp_path / "runs.db", backend=backend) as run:
            bits = run.backend.run(circuit, repetitions=10_000).measurements["m"]
        # Four standard errors, and the processor's readout error.
        assert bits.mean() == pytest.approx(expected, abs=0.03)
        frame = sp.PurityObjective(cirq.Circuit(), states, backend=backend).estimate([])
        assert frame["purity"][0] == pytest.approx(purity, abs=0.12)
