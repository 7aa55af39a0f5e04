"""Prepared states and ansätze as Cirq JSON."""

import json
from pathlib import Path

import cirq
import cirq_google
import numpy as np
import pytest
import sympy

import cirq_subpure as sp
from cirq_subpure.runs.cirq_files import read_ansatz, read_states
from tests.cli.test_commands import subpure  # noqa: F401
from tests.runs.test_objects import LINE, PHASES, PREPARE, TIMES, UNDO, T

STATES = {"circuit": PREPARE, "sweep": cirq.Points("t", list(TIMES)), "labels": list(PHASES)}
# Python that leaves a trace if anything evaluates it.
CODE = "__import__('pathlib').Path('evaluated').touch()"


def written(content):
    return cirq.to_json(content).encode()


@pytest.mark.slow
def test_files_give_the_run_of_their_objects_and_are_named_by_content(subpure):  # noqa: F811
    def run(*arguments):
        return json.loads(subpure(*arguments, "--json")[1])

    for prefix in ("", "copy_of_"):
        cirq.to_json(STATES, f"{prefix}states.json")
        cirq.to_json(UNDO, f"{prefix}ansatz.json")
    row = run("run", "states.json", "--ansatz", "ansatz.json")
    states = sp.PreparedStates(PREPARE, STATES["sweep"])
    given = sp.run({"data": states, "labels": PHASES, "ansatz": UNDO}, "other.db")
    for name in ("input_purity", "purity", "test_accuracy", "baseline_accuracy"):
        assert row[name] == given[name]
    assert (row["data"], row["ansatz"]) == ("states.json", "ansatz.json")
    assert run("run", "copy_of_states.json", "--ansatz", "copy_of_ansatz.json") == row
    assert run("plan", "states.json", "--ansatz", "ansatz.json")["n_angles"] == 1
    assert run("apply", row["run_id"], "states.json")["predicted"] == list(PHASES)
    cirq.to_json(UNDO[:1] + cirq.X(LINE[0]), "ansatz.json")
    assert run("run", "states.json", "--ansatz", "ansatz.json")["run_id"] != row["run_id"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.json", "no file at absent.json"),
        ("run bas:4 --ansatz absent.json", "no ansatz file at absent.json"),
        ("run ansatz.json", "holds a Circuit. Write it with"),
        ("run bas:4 --ansatz states.json", "an ansatz is a circuit"),
        ("run states.json --label t", "no table. Leave out label"),
        ("run bas:4 --qubits 4,3", "Write a qubit as ROW_COLUMN"),
        ("apply 1234 bas:4 --repetitions 5", "--repetitions has no effect on the exact"),
        ("apply 1234 bas:4 --backend shots --no-twirl", "--twirl has no effect on the shots"),
    ],
)
def test_a_mistake_is_one_line_and_nothing_is_written(arguments, message, subpure):  # noqa: F811
    cirq.to_json(STATES, "states.json")
    cirq.to_json(UNDO, "ansatz.json")
    assert message in subpure(*arguments.split())[0]
    assert not Path("runs.db").exists()


@pytest.mark.parametrize(
    "sweep",
    [
        cirq.Linspace(T, 0.1, 0.3, 3),
        cirq.Concat(cirq.Points("t", [0.1]), cirq.Points("t", [0.2, 0.3])) * cirq.UnitSweep,
        cirq.ListSweep([{"t": 0.1}, {"t": 0.2}, {"t": 0.3}]),
        [cirq.ParamResolver({T: 0.1}), {"t": 0.2}, {"t": 0.3}],
    ],
)
def test_ordinary_circuits_and_sweeps_are_read(sweep):
    a, b, c = qubits = cirq.NamedQubit.range(3, prefix="spin")
    circuit = cirq.Circuit(
        cirq.H.on_each(qubits),
        cirq.rz(T * sympy.pi / 3 + 0.5).on(a).with_tags("drive"),
        cirq_google.SYC(a, b),
        cirq.MatrixGate(cirq.testing.random_unitary(2, random_state=0)).on(c),
        cirq.CircuitOperation(cirq.FrozenCircuit(cirq.FSimGate(T, 0.2)(b, c)), repetitions=2),
        cirq.ry(T).on(a).controlled_by(c),
        cirq.PauliStringPhasor(cirq.X(a) * cirq.Y(c), exponent_neg=T),
    )
    states, _ = read_states(written({"circuit": circuit, "sweep": sweep}), "states.json")
    for vector, t in zip(states.vectors, (0.1, 0.2, 0.3), strict=True):
        expected = cirq.final_state_vector(circuit, param_resolver={"t": t}, dtype=complex)
        assert abs(np.vdot(vector, expected)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"label": [1]}, "unknown entry 'label'. Did you mean 'labels'"),
        ({"circuit": None}, "has no circuit"),
        ({"sweep": [0.1, 0.2]}, "has no sweep"),
        ({"sweep": cirq.Points("s", [1])}, "no value for the symbol t"),
        ({"sweep": cirq.Linspace("t", 0, 1, 10**12)}, "over 10,000,000 points"),
        ({"circuit": PREPARE + cirq.measure(LINE[0])}, "cannot be prepared"),
        ({"circuit": PREPARE + cirq.X(LINE[0]) ** np.inf}, "must be finite"),
        ({"circuit": {"cirq_type": "LineQubit", "x": 70.0}}, "decimal point"),
        ({"labels": "early"}, "Give a list"),
    ],
)
def test_bad_states_are_explained(changed, message):
    with pytest.raises(ValueError, match=message):
        read_states(written(STATES | changed), "states.json")


def resolver(key, value):
    return {"cirq_type": "ParamResolver", "param_dict": [[key, value]]}


@pytest.mark.parametrize(
    "sweep",
    [
        {"cirq_type": "sympy.Indexed", "args": ["a", CODE]},
        {"cirq_type": "sympy.Add", "args": [CODE, 1]},
        {"cirq_type": "pandas.DataFrame", "data": [[1]]},
        {"cirq_type": "Points", "key": "t", "points": [CODE]},
        {"cirq_type": "Points", "key": "t", "points": {CODE: 1}},
        {"cirq_type": "Points", "key": "t", "points": resolver(CODE, 1)},
        {
            "cirq_type": "Points",
            "key": "t",
            "points": [{"cirq_type": "VAL", "key": 0, "val": CODE}],
        },
        {"cirq_type": "ListSweep", "resolver_list": [{"t": CODE}]},
        resolver("t", CODE),
        [{"t": CODE}],
    ],
)
def test_text_never_reaches_a_formula(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = json.loads(written(STATES)) | {"sweep": sweep}
    with pytest.raises(ValueError, match=r"holds text|only gates|has no sweep|cannot be prepared"):
        read_states(json.dumps(content).encode(), "states.json")
    assert not Path("evaluated").exists()


def test_a_symbol_s_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol(CODE) ** 2).on_each(LINE), cirq.CZ(*LINE[1:3]))
    cirq.to_json({"circuit": circuit, "sweep": cirq.Linspace(CODE, 0.5, 1, 5)}, "states.json")
    cirq.to_json(circuit, "ansatz.json")
    sp.run({"data": "states.json", "ansatz": "ansatz.json", "restarts": 1, "max_steps": 2})
    assert read_ansatz(written(circuit), "ansatz.json").names == (CODE,)
    assert not Path("evaluated").exists()
