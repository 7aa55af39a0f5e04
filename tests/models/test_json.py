"""Fitted models as plain JSON."""

import json
import pickle

import cirq
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cirq_subpure as sp
from cirq_subpure.datasets.scaling import Scaler
from tests.reference import random_states

X, COMPLEX = random_states(12, 4), random_states(12, 4, is_complex=True)
Y = np.array(["é", "b", "c"] * 4)
QUICK = {"depth": 1, "restarts": 1, "max_steps": 3, "random_state": 0}


def encoder(*ansatz, **settings):
    return sp.SubsystemEncoder(*ansatz, **QUICK | settings)


def classifier(**settings):
    return sp.CompressedClassifier(encoder(subsystem=[0, 2]), **QUICK | settings)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (encoder(), pd.DataFrame(X + 0.3).add_prefix("x")),
        (encoder(depth="auto"), X),
        (encoder("dense"), COMPLEX),
        (encoder(sp.brick_ansatz(4, 1).circuit, subsystem={cirq.q(3)}, blocks=1), X),
        (encoder(optimizer=lambda loss, angles: angles + 1, initial_angles=np.ones(4)), X),
        (encoder(callback=lambda step: None, backend=sp.Exact()), X),
        (classifier(), COMPLEX),
        (classifier(readout="joint", read_qubits=1, optimizer=lambda loss, angles: angles), X),
        (sp.RepeatedEncoder(encoder(subsystem=[1, 2]), min_fidelity=0), X),
        (sp.RepeatedEncoder(encoder(), min_fidelity=1), X),
        (make_pipeline(Scaler(standardize=True, keep_norm=True), classifier()), COMPLEX),
    ],
)
def test_a_model_comes_back_bit_for_bit(model, data, tmp_path):
    text = sp.to_json(model.fit(data, Y), tmp_path / "model.json")
    for source in (text, tmp_path / "model.json", str(tmp_path / "model.json")):
        again = sp.read_json(source)
        assert type(again) is type(model)
        assert sp.to_json(again) == text
    for method in ("transform", "predict", "predict_proba", "evaluate"):
        if hasattr(model, method):
            np.testing.assert_array_equal(
                getattr(again, method)(data), getattr(model, method)(data)
            )


def test_a_stored_runs_pipeline_is_saved(tmp_path):
    pd.DataFrame(X[:, :3]).add_prefix("x").assign(label=Y).to_csv(tmp_path / "x.csv", index=False)
    settings = {"data": tmp_path / "x.csv", "label": "label", "standardize": True, "depth": 1}
    row = sp.run(settings | {"baselines": False, "max_steps": 3}, tmp_path / "runs.db")
    model = sp.load_model(tmp_path / "runs.db", row["run_id"])
    again = sp.read_json(sp.to_json(model))
    np.testing.assert_array_equal(again.predict_proba(X[:, :3]), model.predict_proba(X[:, :3]))


@pytest.fixture(scope="module")
def text():
    return classifier().fit(X, Y).to_json()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_be_saved_again_by_an_editor(text, encoding, tmp_path):
    again = json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    (tmp_path / "model.json").write_text(again, encoding=encoding, newline="\r\n")
    assert sp.read_json(tmp_path / "model.json").to_json() == text


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["version"], 3, "version 3 of the format"),
        (["model"], {}, "lacks 'encoder'"),
        (["model", "clasifier"], {}, "has a part 'clasifier'"),
        (["model", "encoder", "angles", "real"], [1.0], "4 symbols, got 1 angles"),
        (["model", "encoder", "subsystem"], [1], "does not have n_a = 2"),
        (["model", "encoder", "blocks"], [2, 3], "Its data has 4 qubits"),
        (["model", "encoder", "settings", "ansatz"], "Ladder", "must be one of"),
        (["model", "classifier", "classes"], ["a", "b"], "must have shapes"),
        (["model", "classifier", "settings", "readout"], "splat", "must be one of"),
        (["model", "classifier", "angles", "real", 0], None, "not a finite number"),
    ],
)
def test_a_damaged_model_is_refused(text, keys, value, message):
    document = inner = json.loads(text)
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    with pytest.raises(ValueError, match=message):
        sp.read_json(json.dumps(document))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not JSON"),
        (pickle.dumps({"a": 1}), "is not JSON"),
        (b'{"format": "cirq_subpure mo', "is not JSON"),
        (cirq.to_json(cirq.Circuit()).encode(), "not a model"),
        (b"[1]", "not a model"),
    ],
)
def test_another_file_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ValueError, match=f"other.*{message}"):
        sp.read_json(tmp_path / "other")


def test_only_this_packages_fitted_models_are_saved():
    for model in (encoder(), classifier(), sp.RepeatedEncoder()):
        with pytest.raises(NotFittedError):
            model.to_json()
    with pytest.raises(ValueError, match="got StandardScaler then SubsystemEncoder"):
        sp.to_json(make_pipeline(StandardScaler(), encoder()).fit(X))
