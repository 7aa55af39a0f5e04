import itertools

import cirq
import cirq_google
import hypothesis
import hypothesis.strategies as st
import matplotlib.figure
import networkx as nx
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.circuits import measuring
from cirq_subpure.circuits.measuring import measured
from cirq_subpure.errors import LimitError
from cirq_subpure.google.chip import Chip
from cirq_subpure.google.compiler import pipeline
from cirq_subpure.google.compiler.placement import best_placement, embeddings
from tests.google.circuits import assert_compiles, swap_test

CIRCUIT = swap_test(sp.ladder_ansatz(4, 3), product=True)
CZ_ERROR = "two_qubit_parallel_cz_gate_xeb_pauli_error_per_cycle"


def couplers(circuit):
    return {frozenset(op.qubits) for op in circuit[:-1].all_operations() if len(op.qubits) == 2}


def willow_with(change):
    metrics = cirq_google.engine.load_median_device_calibration("willow_pink")
    metrics = {name: dict(values) for name, values in metrics.items()}
    change(metrics)
    device = cirq_google.engine.create_device_from_processor_id("willow_pink")
    calibration = cirq_google.Calibration(metrics=metrics)
    return sp.google.Processor(cirq.Simulator(), device, calibration, name="changed")


@pytest.mark.parametrize("graph", [nx.ladder_graph(4), nx.path_graph(5), nx.star_graph(3)])
def test_the_search_finds_the_best_of_all_embeddings(graph):
    chip = sp.google.virtual("weber").chip
    rng = np.random.default_rng(0)
    gates = nx.to_numpy_array(graph) * rng.integers(1, 5, (len(graph),) * 2)
    gates += gates.T
    site_errors = np.outer(rng.random(len(graph)), chip.readout_error)

    def error(sites):
        on_couplers = sum(
            gates[a, b] * chip.coupler_error[sites[a], sites[b]] for a, b in graph.edges
        )
        return on_couplers + sum(site_errors[wire, sites[wire]] for wire in graph)

    matcher = nx.isomorphism.GraphMatcher(nx.Graph(np.isfinite(chip.coupler_error)), graph)
    every = ({w: s for s, w in each.items()} for each in matcher.subgraph_monomorphisms_iter())
    assert error(best_placement(chip, gates, site_errors)) == pytest.approx(min(map(error, every)))


def test_a_qubit_or_coupler_that_goes_bad_is_avoided():
    usual = sp.google.virtual("willow_pink").compile(CIRCUIT)
    qubit, coupler = min(usual.all_qubits()), tuple(min(map(sorted, couplers(usual))))

    def misread(metrics):
        metrics["single_qubit_p11_error"][qubit,] = [0.4]

    def uncalibrated(metrics):
        del metrics["single_qubit_idle_t1_micros"][qubit,]

    def noisy(metrics):
        metrics[CZ_ERROR].pop(coupler[::-1], None)
        metrics[CZ_ERROR][coupler] = [0.2]

    for change in (misread, uncalibrated):
        assert qubit not in willow_with(change).compile(CIRCUIT).all_qubits()
    assert frozenset(coupler) not in couplers(willow_with(noisy).compile(CIRCUIT))


def test_qubits_can_be_pinned_and_excluded():
    block = cirq.GridQubit.rect(2, 4, top=6, left=7)
    pinned = sp.google.virtual("willow_pink", qubits=[(q.row, q.col) for q in block])
    assert pinned.compile(CIRCUIT).all_qubits() == set(block)

    usual = sp.google.virtual("willow_pink").compile(CIRCUIT)
    without = sp.google.virtual("willow_pink", exclude=usual.all_qubits()).compile(CIRCUIT)
    assert without.all_qubits().isdisjoint(usual.all_qubits())
    without = sp.google.virtual("willow_pink", exclude=couplers(usual)).compile(CIRCUIT)
    assert couplers(without).isdisjoint(couplers(usual))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "sycamore"}, "no virtual processor 'sycamore'. Choose from .*willow_pink"),
        ({"qubits": [(0, 0)]}, r"no qubit \(0, 0\)"),
        ({"qubits": []}, "qubits must list qubits"),
        ({"qubits": 8}, "Cannot read '8' in qubits"),
        ({"exclude": (6, 6)}, "Cannot read '6' in exclude"),
        ({"qubits": [(6, 6)], "exclude": cirq.GridQubit(6, 6)}, "No calibrated qubit is left"),
        ({"exclude": [((6, 6), (8, 8))]}, "no coupler"),
        ({"mitigate": "no"}, "true or false"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sp.google.virtual(**options)


def test_too_few_connected_qubits_are_refused():
    apart = [*cirq.GridQubit.rect(2, 3, top=4, left=4), *cirq.GridQubit.rect(1, 4, top=8, left=4)]
    with pytest.raises(LimitError, match=r"needs 8 connected qubits.* has 6"):
        sp.google.virtual("willow_pink", qubits=apart).compile(CIRCUIT)


def test_weber_is_not_compiled_to_the_cz_that_it_accepts_but_never_tuned():
    device = cirq_google.engine.create_device_from_processor_id("weber")
    assert cirq.CZ in device.metadata.gateset
    calibration = cirq_google.engine.load_median_device_calibration("weber")
    assert Chip.of(device, calibration).entangler == cirq_google.SYC


def test_everything_that_changes_results_changes_the_description():
    changes = [
        *({}, {"name": "weber"}, {"seed": 1}, {"repetitions": 10}, {"mitigate": False}),
        *({"max_repetitions": 10**6}, {"exclude": [(6, 6)]}, {"exclude": [((6, 6), (6, 7))]}),
        {"qubits": cirq.GridQubit.rect(2, 4, top=6, left=7)},
    ]
    described = [sp.google.virtual(**{"seed": 0} | change).describe() for change in changes]
    assert all(a != b for a, b in itertools.combinations(described, 2))
    assert sp.google.virtual(seed=0).describe() == described[0]


def test_the_plot_numbers_the_measured_qubits():
    backend = sp.google.virtual("willow_pink", exclude=[(6, 6)])
    ax = matplotlib.figure.Figure().subplots()
    assert sp.plotting.placement(backend, CIRCUIT, ax) is ax
    read = backend.compile(CIRCUIT)[-1].operations[0].qubits
    assert [(t.get_text(), t.get_position()) for t in ax.texts] == [
        (str(bit), (qubit.col, qubit.row)) for bit, qubit in enumerate(read)
    ]
    assert len(ax.collections[0].get_segments()) == 10


def lattice_step(qubits, n_columns):
    """One Trotter step on qubits that are read as rows of a lattice."""
    right = [(i, i + 1) for i in range(len(qubits)) if (i + 1) % n_columns]
    down = [(i, i + n_columns) for i in range(len(qubits) - n_columns)]
    couplings = [cirq.CZ(qubits[i], qubits[j]) for i, j in sorted(right + down)]
    return [cirq.H.on_each(qubits), couplings, cirq.rx(sympy.Symbol("t")).on_each(qubits)]


def test_a_circuit_on_the_devices_qubits_stays_on_them():
    block = cirq.GridQubit.rect(2, 3, top=2, left=4)
    circuit = measured(lattice_step(block, 3), block[::-1])
    backend = sp.google.virtual("willow_pink", seed=0)
    compiled = assert_compiles(backend, circuit)
    assert compiled[-1] == circuit[-1]
    assert couplers(compiled) == couplers(circuit)

    backend.run_sweep(circuit, {"t": 0.3}, 10)
    assert backend.jobs[0][0].circuit[-1] == circuit[-1]

    for exclude in (block[0], (block[0], block[1])):
        other = sp.google.virtual("willow_pink", exclude=[exclude])
        moved = assert_compiles(other, circuit)
        assert frozenset(block[:2]) not in couplers(moved)
        assert other.figures(circuit).two_qubit_gates == 7


def test_a_circuit_that_needs_swaps_anywhere_is_routed_among_its_own_qubits():
    row = cirq.GridQubit.rect(1, 3, top=2, left=4)
    triangle = [(cirq.ry(1).on(a), cirq.CZ(a, b)) for a, b in itertools.combinations(row, 2)]
    circuit = measured([cirq.H.on_each(row), triangle, cirq.H.on_each(row)], row)
    assert assert_compiles(sp.google.virtual("willow_pink"), circuit).all_qubits() == set(row)


@pytest.mark.slow
@pytest.mark.parametrize("graph", [nx.path_graph(95), nx.grid_2d_graph(7, 7), nx.cycle_graph(80)])
def test_a_graph_that_embeds_gets_no_swap(graph):
    line = dict(zip(graph, cirq.LineQubit.range(len(graph)), strict=True))
    circuit = measured([cirq.CZ(line[a], line[b]) for a, b in graph.edges], list(line.values()))
    assert sp.google.virtual("willow_pink").figures(circuit).two_qubit_gates == len(graph.edges)


@hypothesis.given(st.integers(0, 999), st.integers(4, 9))
def test_backtracking_finds_an_embedding_just_if_there_is_one(seed, n_edges):
    graph, grid = nx.gnm_random_graph(8, n_edges, seed), nx.grid_2d_graph(3, 3)
    wires, sites = (nx.to_numpy_array(each) > 0 for each in (graph, grid))
    found = next(embeddings(wires, sites), None)
    exists = nx.isomorphism.GraphMatcher(grid, graph).subgraph_is_monomorphic()
    assert (found is not None) == exists
    if exists:
        assert len(set(found)) == 8
        assert sites[np.ix_(found, found)][wires].all()


@pytest.mark.slow
def test_two_copies_of_a_lattice_keep_their_shape_until_they_are_joined():
    step = lattice_step(cirq.LineQubit.range(12), 4)
    circuit = measuring.swap_test(step, step, 12)
    compiled = sp.google.virtual("willow_pink").compile(circuit)
    # 17 edges a copy, 12 joins, and three SWAPs to interleave each of four rows of 3 + 3.
    assert sum(len(op.qubits) == 2 for op in compiled.all_operations()) <= 46 + 36


@pytest.mark.slow
def test_copies_that_are_joined_last_keep_their_outcomes(monkeypatch):
    step = [lattice_step(cirq.LineQubit.range(6), 3), cirq.ry(1).on(cirq.LineQubit(1))]
    circuit, backend = measuring.swap_test(step, step, 6), sp.google.virtual("willow_pink")
    on_two_lines = backend.figures(circuit).two_qubit_gates
    monkeypatch.setattr(pipeline, "_MOST_KEPT_APART", 0)
    assert_compiles(backend, circuit)
    assert backend.figures(circuit).two_qubit_gates <= 2 * 7 + 6 + 3 * 3 < on_two_lines


def test_what_does_not_fit_is_told_the_widest_that_does():
    backend = sp.google.virtual("willow_pink", qubits=cirq.GridQubit.rect(2, 4, top=6, left=7))
    with pytest.raises(LimitError) as refusal:
        backend.compile(swap_test(sp.ladder_ansatz(6, 1), product=True))
    # Three CZs along each copy, and two pairs joined.
    assert "swap test that fits has 4 qubits a copy" in str(refusal.value)
    assert "8 two-qubit gates and 0.2 µs" in str(refusal.value)
    assert "fold that fits has 6 + 1 qubits" in str(refusal.value)
