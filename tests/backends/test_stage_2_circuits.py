"""The closed forms of the exact backend against cirq.Simulator on the circuits."""

import cirq
import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.backends.encoded import EncodedVectors
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import stage_2
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.readout import Readout
from tests.reference import amplitudes_in_order, final_state, overlap, random_states

CASES = {
    "real": (random_states(1, 4, 1), 2),
    "complex": (random_states(1, 4, 2, is_complex=True), 2),
    "odd": (random_states(1, 5, 3, is_complex=True), 2),
    "larger A": (random_states(1, 4, 4), 3),
    "disjoint": (sp.amplitude_encode([0, 1, 0, 0]), 1),
    "disjoint and complex": (sp.amplitude_encode(np.kron([1, 2j, 0, 0], [0, 0, -3, 1j])), 2),
    "beyond the smaller half": (sp.amplitude_encode(np.kron([1, 2], [0, 0, 0, 1])), 1),
}


class Case:
    def __init__(self, states, n_a):
        loader = sp.amplitude_loader(states)
        self.states, self.loader, self.cut = states, loader.circuit, Cut.of(loader.n_qubits, n_a)
        self.encoder = sp.SubsystemEncoder(depth=0, n_a=n_a, align=False, fold="per-sample")
        self.compact = self.encoder.fit_transform(states)
        self.figures = self.encoder.evaluate(states).iloc[0]
        self.stage_2 = stage_2.Fold(self.cut)
        outcome, flip, angle = EncodedVectors(states).choice(self.stage_2)
        self.outcome, self.remedy = int(outcome[0]), bool(flip[0])
        table = loader.table.beside(stage_2.fold_table(self.cut, angle, np.zeros(1), flip))
        table = table.beside(stage_2.bit_table("outcome", outcome, self.cut.width))
        self.values = dict(zip(table.names, table.values[0], strict=True))
        self.gates = stage_2.symbolic_fold(self.cut, remedy=self.remedy)
        self.fold = [self.loader, self.gates]
        # As the phase pilot would find it.
        between = np.vdot(*self.simulate(self.fold)[:, self.outcome].reshape(2, -1))
        self.values["ancilla_phase"] = -np.angle(between.round(12) + 0)

    def simulate(self, operations, qubits=None, **values):
        qubits = qubits or [*self.stage_2.compact, *self.stage_2.discarded]
        state = final_state(operations, len(qubits), 0, self.values | values)
        return amplitudes_in_order(state, qubits).reshape(-1, 2**self.cut.width)


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return Case(*request.param)


def test_fold_leaves_the_compact_state_with_the_stated_acceptance(case):
    kept = case.simulate(case.fold)[:, case.outcome]
    assert np.vdot(kept, kept).real == pytest.approx(case.figures["acceptance"])
    assert overlap(kept, case.compact[0]) == pytest.approx(1)
    first, second = kept.reshape(2, -1)
    assert np.linalg.norm(first) == pytest.approx(np.linalg.norm(second))
    assert np.vdot(first, second) == pytest.approx(abs(np.vdot(first, second)))


def test_remedy_is_used_only_for_disjoint_supports():
    used = {name for name, arguments in CASES.items() if Case(*arguments).remedy}
    assert used == {"disjoint", "disjoint and complex", "beyond the smaller half"}


def test_decoder_circuit_measures_the_fidelity(case):
    cut = case.cut
    circuit = case.stage_2.round_trip(case.loader, [], case.gates)
    order = list(circuit[-1].operations[0].qubits)
    padding = sorted(set(cirq.LineQubit.range(4 * cut.width + 2)) - set(order))
    weights = np.abs(case.simulate(circuit, padding + order)) ** 2
    heralds = case.outcome << cut.width | case.outcome
    kept = weights.reshape(2 ** len(padding), 2**cut.n_qubits, -1).sum(axis=0)[:, heralds]
    assert kept[0] / kept.sum() == pytest.approx(case.figures["fidelity"])
    decoded = case.encoder.inverse_transform(case.compact)[0]
    assert overlap(decoded, case.states[0]) == pytest.approx(case.figures["fidelity"])


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1, 2])
def test_amplification_follows_the_sine_law(case, rounds):
    kept = case.simulate(stage_2.amplified(case.fold, case.stage_2, rounds))[:, case.outcome]
    angle = np.arcsin(np.sqrt(min(1, case.figures["acceptance"])))
    assert np.vdot(kept, kept).real == pytest.approx(np.sin((2 * rounds + 1) * angle) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["split", "indexed", "joint"])
def test_readout_distribution_is_the_circuits(case, kind):
    readout = Readout(kind, case.stage_2, 2, complex_gates=np.iscomplexobj(case.states))
    angles = np.random.default_rng(0).uniform(0, 6, len(readout.names))
    before = case.fold if kind == "joint" else case.loader
    values = dict(zip(readout.names, angles, strict=True))
    weights = np.abs(case.simulate([before, readout.circuit], readout.qubits, **values)) ** 2
    expected = {
        "joint": weights[:, case.outcome],
        "indexed": weights.sum(axis=1),
        "split": np.concatenate([weights.sum(axis=1), weights.sum(axis=0)]),
    }[kind]
    probe = sp.Exact().readout_probe(States.of(case.states), cirq.Circuit(), readout)
    found = probe.distributions(angles[None], None, None)[0, 0]
    assert found == pytest.approx(expected / expected.sum(), abs=1e-10)
