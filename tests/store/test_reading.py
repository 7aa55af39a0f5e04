import csv

import numpy as np
import pandas as pd
import pytest

from cirq_subpure.store import Store
from tests.store.test_record import begin, some_counts

TABLES = ["runs", "steps", "samples", "jobs", "counts", "circuits"]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "runs.db")


def add(store, settings, metrics=None, **samples):
    with store.record(settings, "") as record:
        if samples:
            frame = pd.DataFrame(samples)
            record.add_samples("test", frame.assign(sample=frame.index))
        record.finish(metrics or {})
    return record.run_id


def test_tables_have_the_same_columns_and_types_when_empty(store, tmp_path):
    with store.record({}, "") as record:
        step = {"step": 0, "restart": 0, "loss": 1, "movement": 0, "total_repetitions": 0.0}
        record.add_step("encoder", step)
        record.add_samples("test", pd.DataFrame({"sample": [0], "purity": [0.5]}))
        begin(record, "a")
        record.finish_job("a", some_counts())
    (tmp_path / "empty.db").touch()
    for table in TABLES:
        full, empty = getattr(store, table)(), getattr(Store(tmp_path / "empty.db"), table)()
        assert len(full) > 0
        pd.testing.assert_frame_equal(empty, full.iloc[:0])


def test_runs_are_chosen_by_unique_prefixes(store):
    ids = [add(store, {"seed": seed}) for seed in range(17)]
    assert store.runs()["run_id"].tolist() == ids
    assert store.runs([ids[5][:8], ids[2], ids[5]])["seed"].tolist() == [5, 2, 5]
    initials = [run_id[0] for run_id in ids]
    with pytest.raises(ValueError, match="Several runs begin with"):
        store.steps(max(initials, key=initials.count))
    for unknown in ("xyz", "%", ""):
        with pytest.raises(ValueError, match="has no run"):
            store.samples(unknown)
    with pytest.raises(ValueError, match="no job 'a'"):
        store.counts(ids[0], "a")
    with pytest.raises(ValueError, match="no circuit"):
        store.circuit("a")


def test_a_setting_and_a_metric_of_one_name_both_survive(store):
    add(store, {"depth": 1, "status": 2, "purity": 3}, {"depth": 4, "metric_depth": 5, "purity": 6})
    add(store, {}, {"seconds": 7})
    first, second = store.runs().to_dict("records")
    assert (first["depth"], first["setting_status"], first["setting_purity"]) == (1, 2, 3)
    assert (first["metric_metric_depth"], first["metric_depth"], first["purity"]) == (4, 5, 6)
    assert (first["status"], second["metric_seconds"]) == ("done", 7)


def test_whole_numbers_are_never_rounded(store):
    add(store, {"seed": 2**60 + 1, "entropy": 2**100 + 1, "mixed": 2**60 + 1})
    add(store, {"mixed": 0.5})
    runs = store.runs()
    assert [int(runs[name][0]) for name in ("seed", "entropy", "mixed")] == [
        *(2**60 + 1, 2**100 + 1, 2**60 + 1)
    ]


def test_labels_keep_their_type_beside_other_runs(store):
    columns = [["01", "NA"], [1, -1], [True, False], [0.5, 1.0]]
    ids = [add(store, {"n": n}, label=labels) for n, labels in enumerate(columns)]
    add(store, {}, purity=[1.0])
    expected = [repr(label) for labels in columns for label in labels]
    assert [repr(label) for label in store.samples()["label"][:-1]] == expected
    assert store.samples(ids[1])["label"].dtype == np.int64


def test_a_file_name_that_is_not_unicode_does_not_spoil_the_store(store, tmp_path):
    add(store, {"data": "\udcff.csv"})
    assert store.runs()["data"][0] == "\udcff.csv"
    assert r"\udcff.csv" in store.export(tmp_path / "out")[0].read_text()


def test_a_split_is_replaced_whole(store):
    add(store, {}, purity=[0.1, 0.2])
    add(store, {}, purity=[0.3])
    assert store.samples()["purity"].tolist() == [0.3]


def test_csv_keeps_formulas_as_text_and_negative_numbers_as_numbers(store, tmp_path):
    formulas = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    plain = ["<script>", "-1", "a=b", "a\r=1", "é"]
    add(store, {"=name": "=1+1", "shift": -2.5}, {"=name": [1]}, label=formulas + plain)
    add(store, {}, label=[-1])
    store.export(tmp_path / "out")

    def read(name):
        with (tmp_path / "out" / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    labels = [row["label"] for row in read("samples.csv")]
    assert labels == [f"'{text}" for text in formulas] + plain + ["-1"]
    run = read("runs.csv")[0]
    assert (run["'=name"], run["shift"], run["metric_=name"]) == ("'=1+1", "-2.5", "[1]")


def test_parquet_keeps_values_as_they_are(store, tmp_path):
    pytest.importorskip("pyarrow")
    add(store, {"g": [1, 2], "entropy": 2**100}, {"purity": 0.1}, label=["=1+1"])
    add(store, {"g": "auto"}, label=[-1])
    paths = store.export(tmp_path / "out", format="parquet")
    tables = {path.stem: pd.read_parquet(path) for path in paths}
    assert list(tables) == TABLES
    assert tables["samples"]["label"].tolist() == ["=1+1", "-1"]
    assert tables["runs"]["g"].tolist() == ["[1,2]", "auto"]
    assert tables["runs"]["purity"][0] == 0.1


def test_an_unknown_format_writes_nothing(store, tmp_path):
    add(store, {})
    with pytest.raises(ValueError, match="'csv' or 'parquet'"):
        store.export(tmp_path / "out", format="xls")
    assert not (tmp_path / "out").exists()
