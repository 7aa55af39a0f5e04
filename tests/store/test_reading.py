import csv

import numpy as np
import pandas as pd
import pytest

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import Store, database, export, frames
from tests.store.stores import add_run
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
        record.end_job("a", some_counts())
    (tmp_path / "empty.db").touch()
    for table in TABLES:
        full, empty = getattr(store, table)(), getattr(Store(tmp_path / "empty.db"), table)()
        assert len(full) > 0
        pd.testing.assert_frame_equal(empty, full.iloc[:0], check_categorical=False)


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
    assert store.runs()["data"][0] == r"\udcff.csv"
    assert store.settings(store.runs()["run_id"][0])["data"] == "\udcff.csv"
    assert r"\udcff.csv" in store.export(tmp_path / "out")[0].read_text()


def test_a_split_is_replaced_whole(store):
    for purity in ([0.1, 0.2], [0.3]):
        with store.record({}, "") as record:
            record.add_samples("test", pd.DataFrame({"purity": purity}).reset_index(names="sample"))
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


def test_the_columns_say_which_are_settings_and_which_are_metrics(store):
    add(store, {"depth": 1, "n_points": 2, "tags": 3}, {"depth": 4, "n_points": 5})
    runs = store.runs()
    assert runs.attrs["settings"] == ("depth", "setting_n_points", "setting_tags")
    assert {"metric_depth", "n_points", "raw_purity", "n_jobs"} <= set(runs.attrs["metrics"])
    assert runs[["setting_n_points", "n_points", "tags"]].to_numpy().tolist() == [[2, 5, ""]]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_export_in_many_batches_is_the_same_as_in_one(store, tmp_path, monkeypatch, format):
    for number, label in enumerate([[1, 2], [3], None]):
        add_run(store, number, n_bits=4 + 50 * number, done=number < 2)
        add(
            store,
            {"n": number},
            purity=[0.5] * len(label or [0]),
            **({"label": label} if label else {}),
        )
    with store.record({}, "") as record:
        begin(record, "unanswered")
        for step, extra in enumerate([{"rate": 1}, {"rate": 0.5, "late": 7}, {}]):
            record.add_step("encoder", {"step": step, **extra})
    whole = store.export(tmp_path / "whole", format=format)
    monkeypatch.setattr(export, "BATCH_BYTES", 1)
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 40)
    for one, many in zip(whole, store.export(tmp_path / "many", format=format), strict=True):
        if format == "csv":
            assert many.read_bytes() == one.read_bytes()
        else:
            pd.testing.assert_frame_equal(pd.read_parquet(many), pd.read_parquet(one))
        read = pd.read_csv if format == "csv" else pd.read_parquet
        assert len(read(many)) == len(getattr(store, many.stem)())


def test_a_run_can_write_while_an_export_is_under_way(store, monkeypatch):
    add_run(store, 0)
    monkeypatch.setattr(export, "BATCH_BYTES", 1)
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 0)
    batches = export.in_batches(store.path, frames.COUNTS)
    first, expected = next(batches), len(store.counts())
    add_run(store, 1)
    assert len(first) < len(first) + sum(map(len, batches)) == expected


def test_an_export_that_fails_leaves_no_part_of_a_table(tmp_path):
    def parts():
        yield pd.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export.write(parts(), tmp_path / "a.csv")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("widths", [[63], [64], [4, 1100]])
def test_outcomes_of_any_width_come_back_exactly(store, tmp_path, widths):
    expected = []
    with store.record({}, "") as record:
        for n_bits in widths:
            bits = np.random.default_rng(0).integers(0, 2, (5, 1, n_bits))
            bits[0], bits[1] = 0, 1
            expected += [int("".join(map(str, shot)), 2) for shot in bits[:, 0]]
            begin(record, str(n_bits))
            record.end_job(str(n_bits), Counts.from_bits(bits))
    assert store.counts()["outcome"].tolist() == expected
    assert store.job(record.run_id, str(n_bits)).counts.outcome.tolist() == expected[-5:]
    for format in ("csv", "parquet"):
        store.export(tmp_path, format=format)
    from_csv = pd.read_csv(tmp_path / "counts.csv", dtype={"outcome": str})
    for frame in (from_csv, pd.read_parquet(tmp_path / "counts.parquet")):
        assert list(map(int, frame["outcome"])) == expected


def test_an_empty_store_exports_its_columns(tmp_path):
    (tmp_path / "empty.db").touch()
    store = Store(tmp_path / "empty.db")
    for format, read in [("csv", pd.read_csv), ("parquet", pd.read_parquet)]:
        for path in store.export(tmp_path, format=format):
            assert list(read(path)) == list(getattr(store, path.stem)())
