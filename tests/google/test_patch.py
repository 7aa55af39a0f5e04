"""Data on grid qubits stays there, and its ansätze follow the couplers between them."""

import itertools

import cirq
import numpy as np
import pytest
import sympy

import cirq_subpure as sp

WILLOW = sp.google.virtual("willow_pink")
# Poor enough that the compiler would not choose it.
SQUARE = cirq.GridQubit.rect(2, 2, top=7, left=8)
OBLONG = cirq.GridQubit.rect(3, 2, top=6, left=7)


def trotter_step(qubits, n_samples=4):
    """Each qubit starts at an angle of its own."""
    bonds = [(a, b) for a, b in itertools.combinations(qubits, 2) if a.is_adjacent(b)]
    names = [f"a{i}" for i in range(len(qubits))]
    start = [cirq.ry(sympy.Symbol(name)).on(q) for name, q in zip(names, qubits, strict=True)]
    circuit = cirq.Circuit(start, (cirq.ZZ**0.3).on_each(bonds), (cirq.X**0.2).on_each(qubits))
    angles = np.random.default_rng(0).uniform(0.5, 2.5, (n_samples, len(qubits)))
    return sp.PreparedStates(circuit, [dict(zip(names, row, strict=True)) for row in angles])


def on_a_line(states):
    return sp.PreparedStates(states.circuit, states.parameters)


def noiseless(repetitions=100, **options):
    device, sampler = WILLOW.chip.device, sp.SweepSimulator(seed=0)
    options = {"name": "lab", "check": False, "twirl": False} | options
    return sp.google.Processor(sampler, device, WILLOW.calibration, repetitions, **options)


def where_it_is_loaded(circuit):
    """The qubits whose gates have each symbol."""
    found = {}
    for operation in circuit.all_operations():
        for name in cirq.parameter_names(operation):
            found.setdefault(name, set()).update(operation.qubits)
    return found


def assert_at_home(backend, qubits, purposes):
    jobs = [job for job, _ in backend.jobs if "readout" not in job.purpose]
    assert {job.purpose for job in jobs} >= set(purposes)
    for job in jobs:
        loaded = where_it_is_loaded(job.circuit)
        kept = [i for i in range(len(qubits)) if f"x_{i}" in loaded]
        assert kept, job.purpose
        assert all(qubits[i] in loaded[f"x_{i}"] for i in kept), job.purpose


def joins_only_neighbours(circuit, qubits):
    pairs = [op.qubits for op in circuit.all_operations() if len(op.qubits) > 1]
    return bool(pairs) and all(qubits[a.x].is_adjacent(qubits[b.x]) for a, b in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("subsystem", [None, SQUARE[1::2]])
def test_every_circuit_of_a_fold_starts_on_the_users_qubits(subsystem):
    states, backend = trotter_step(SQUARE), noiseless()
    options = {"max_steps": 1, "restarts": 1, "backend": backend, "random_state": 0}
    encoder = sp.SubsystemEncoder(depth=1, fold="per-sample", subsystem=subsystem, **options)
    encoder.fit(states).evaluate(states, decode=True, observables={"z": cirq.Z(cirq.q(1))})
    purposes = "purity gradient", "alignment", "pilot", "purity", "fold", "round trip", "observable"
    assert_at_home(backend, SQUARE, purposes)


def test_an_autoencoder_and_its_classifier_start_there_too():
    states, backend = trotter_step(SQUARE), noiseless()
    encoder = sp.TrashAutoencoder(depth=1, max_steps=1, restarts=1, random_state=0)
    model = sp.CompressedClassifier(encoder, max_steps=1, backend=backend, random_state=0)
    model.fit(states, [0, 1, 0, 1]).encoder_.evaluate(states, backend=backend, decode=True)
    assert_at_home(backend, SQUARE, ["trash training", "read-out", "fold", "round trip"])


@pytest.mark.slow
@pytest.mark.parametrize("exclude", [[], [OBLONG[:2]]])
def test_circuits_routed_round_the_data_give_the_exact_figures(exclude):
    states, backend = trotter_step(OBLONG), noiseless(4000, twirl=True, exclude=exclude)
    encoder = sp.SubsystemEncoder("brick", depth=1, fold="one-outcome", random_state=0).fit(states)
    exact, measured = encoder.evaluate(states), encoder.evaluate(states, backend=backend)
    for name in ("input_purity", "purity", "acceptance"):
        # Four standard errors of a mean of 4000 signs.
        np.testing.assert_allclose(measured[f"raw_{name}"], exact[name], atol=4 / 4000**0.5)
    folds = [job.circuit for job, _ in backend.jobs if job.purpose == "fold"]
    assert folds and all(circuit.all_qubits() > set(OBLONG) for circuit in folds)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("qubits", "options", "reason"),
    [
        (cirq.GridQubit.rect(2, 2), {}, r"the device has no cirq.GridQubit\(0, 0\)"),
        (SQUARE, {"exclude": SQUARE[:1]}, r"GridQubit\(7, 8\) may not be used"),
        (SQUARE, {"qubits": [*SQUARE, *cirq.GridQubit.rect(2, 4, 3, 3)]}, "no way was found"),
    ],
)
def test_data_that_cannot_stay_is_moved_with_a_warning(qubits, options, reason):
    states = trotter_step(qubits)
    encoder = sp.SubsystemEncoder(depth=1, random_state=0).fit(states)
    moved, homeless = noiseless(**options), noiseless(**options)
    with pytest.warns(RuntimeWarning, match=f"data was moved.*{reason}"):
        encoder.score(states, backend=moved)
    encoder.score(on_a_line(states), backend=homeless)
    assert [job.circuit for job, _ in moved.jobs] == [job.circuit for job, _ in homeless.jobs]


def test_a_plain_sampler_and_the_fingerprint_see_no_homes():
    states = trotter_step(SQUARE)
    encoder, sent = sp.SubsystemEncoder(depth=1, random_state=0).fit(states), []
    for each in (states, on_a_line(states)):
        backend = sp.Sampled(sp.SweepSimulator(seed=0), 10)
        encoder.evaluate(each, backend=backend)
        sent.append([each.fingerprint(rounded=True), *(job.circuit for job, _ in backend.jobs)])
    assert sent[0] == sent[1]


@pytest.mark.filterwarnings("ignore:The stored shots")
def test_a_store_keeps_the_same_states_on_other_qubits_apart(tmp_path):
    here, there = trotter_step(SQUARE), trotter_step(cirq.GridQubit.rect(2, 2, 4, 4))
    store = sp.Store(tmp_path / "runs.db")
    encoder = sp.SubsystemEncoder(depth=1, store=store, random_state=0).fit(here)
    for states in (here, there, on_a_line(here)):
        encoder.score(states, backend=sp.Sampled(sp.SweepSimulator(seed=0), 10, name="lab"))
        sp.run({"data": states, "depth": 1, "baselines": False}, store)
    assert len(store.runs()) == 7
    assert set(store.runs()["data_qubits"].dropna()) == {"7_8,7_9,8_8,8_9", "4_4,4_5,5_4,5_5"}


@pytest.mark.parametrize("ansatz", ["ladder", "brick", "complex-brick", "wall", "cone"])
@pytest.mark.parametrize("subsystem", [None, OBLONG[::2]])
def test_named_ansatzes_and_the_alignment_join_only_neighbours(ansatz, subsystem):
    options = {"subsystem": subsystem, "restarts": 1, "max_steps": 5, "random_state": 0}
    encoder = sp.SubsystemEncoder(ansatz, depth=2, fold="one-outcome", **options)
    assert joins_only_neighbours(encoder.fit(trotter_step(OBLONG, 1)).circuit_, OBLONG)


def test_an_alignment_on_a_patch_reaches_a_state_that_its_couplers_can_make():
    patch = cirq.GridQubit.rect(4, 2)
    pairs = [(patch[i], patch[i + 2]) for i in (0, 1, 4, 5)]
    bells = cirq.Circuit([cirq.H(a), cirq.CNOT(a, b)] for a, b in pairs)
    states = sp.PreparedStates(bells, {})
    for backend in (sp.Exact(), sp.Sampled(sp.SweepSimulator(seed=0))):
        encoder = sp.SubsystemEncoder(cirq.Circuit(), fold="one-outcome", random_state=0)
        encoder.fit(states, backend=backend)
        assert joins_only_neighbours(encoder.circuit_, patch)
        assert encoder.evaluate(states)["acceptance"].item() > 0.9


def test_the_autoencoders_wall_joins_only_neighbours():
    encoder = sp.TrashAutoencoder(depth=1, restarts=1, max_steps=5).fit(trotter_step(OBLONG))
    assert joins_only_neighbours(encoder.circuit_, OBLONG)


def test_the_cone_narrows_on_the_whole_seam():
    patch = cirq.GridQubit.rect(8, 3)
    couplers = trotter_step(patch).couplers
    for depth in (1, 2, 3):
        cone = sp.cone_ansatz(24, depth, couplers=couplers).circuit
        assert cone.all_qubits() == set(cirq.LineQubit.range(12 - 3 * depth, 12 + 3 * depth))
        for column in range(3):
            last = list(cone.findall_operations(lambda op, x=9 + column: cirq.q(x) in op.qubits))
            assert last[-1][1] == cirq.CZ(cirq.q(9 + column), cirq.q(12 + column))


@pytest.mark.parametrize(
    ("couplers", "message"),
    [([(0, 4)], "from 0 to 3"), ([(1, 1)], "from 0 to 3"), ([(0, 1), (2, 3)], "No coupler joins")],
)
def test_couplers_that_make_no_cone_are_refused(couplers, message):
    with pytest.raises(ValueError, match=message):
        sp.cone_ansatz(4, couplers=couplers)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "subsystem"), [((4, 3), None), ((3, 3), [0, 1, 3]), ((11, 3), None)]
)
def test_a_default_fit_undoes_a_trotter_step_along_the_seam(shape, subsystem):
    patch = cirq.GridQubit.rect(*shape)
    states = trotter_step(patch, 16)
    encoder = sp.SubsystemEncoder(subsystem=subsystem, random_state=0).fit(states[:12])
    held_out = encoder.evaluate(states[12:], figures=["input_purity", "purity"])
    assert held_out["input_purity"].mean() < 0.8 and held_out["purity"].min() > 0.999
    assert joins_only_neighbours(encoder.circuit_, patch)


@pytest.mark.parametrize("qubits", [cirq.GridQubit.rect(1, 4), [*SQUARE[:2], *OBLONG[:2]]])
def test_a_row_or_a_patch_in_pieces_gets_the_ansatz_of_a_line(qubits):
    encoder = sp.SubsystemEncoder(depth=2, restarts=1, max_steps=1).fit(trotter_step(qubits))
    assert encoder.ansatz_.circuit == sp.ladder_ansatz(4, 2, complex_gates=True).circuit
