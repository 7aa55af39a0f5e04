import pytest

from cirq_subpure.cli import display
from cirq_subpure.figures import FIGURES, HEADLINES, Figure, FigureSpec, to_columns


def test_the_table_refers_only_to_its_own_rows():
    named = set(HEADLINES)
    for spec in FIGURES.values():
        named |= {*spec.companions, *spec.baselines}
        if spec.costs is not None:
            named |= {f"{spec.costs}{each}_per_decode" for each in ("copies", "gates")}
    assert named <= FIGURES.keys()


def test_columns_come_in_the_order_of_the_table():
    columns = to_columns(
        {"n_qubits": 4, "fidelity": Figure(), "purity": Figure(0.9, 0.1), "accuracy": None}
    )
    assert list(columns.items())[:4] == [
        ("purity", 0.9),
        ("purity_stderr", 0.1),
        ("fidelity", None),
        ("fidelity_stderr", None),
    ]
    assert list(columns).index("evaluated_on") + 1 == list(columns).index("n_qubits")
    assert (columns["evaluated_on"], columns["n_qubits"]) == (None, 4)


def test_a_figure_with_no_row_is_refused():
    with pytest.raises(KeyError, match="purety"):
        to_columns({"purety": Figure(0.9, 0.1)})


def test_a_new_row_is_stored_and_printed(monkeypatch, capsys):
    monkeypatch.setitem(FIGURES, "overlap", FigureSpec("Overlap", format=".2f"))
    display.show("", to_columns({"overlap": Figure(0.5, 0.25)}), [])
    assert "Overlap 0.50 ± 0.25" in " ".join(capsys.readouterr().out.split())
