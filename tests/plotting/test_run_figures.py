import numpy as np
import pytest
from PIL import Image

from cirq_subpure import plotting
from cirq_subpure.store import Store
from tests.plotting.stores import add_run, sample_frame


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "runs.db")


def saved(store, tmp_path, **run):
    paths = plotting.save_run_figures(store, add_run(store, {}, **run), tmp_path / "a" / "b")
    assert set(paths) == set((tmp_path / "a" / "b").glob("*"))
    for path in paths:
        with Image.open(path) as image:
            assert np.asarray(image.convert("L")).std() > 10
    return [path.stem for path in paths]


# Matplotlib 3.9 calls pyparsing by its old names.
@pytest.mark.filterwarnings("error", "ignore:.*( deprecated - |argument is deprecated, )use ")
def test_a_whole_run(store, tmp_path):
    names = saved(
        store,
        tmp_path,
        steps={"encoder": [0.5, 1e-9, 0, -1e-16], "classifier": [1.0]},
        samples={"train": sample_frame(20_000), "test": sample_frame(5000, [*"abcdefgh猫", "$^$"])},
        pictures=np.random.default_rng(0).normal(size=(8, 4, 4)),
    )
    assert names == [
        *("training_encoder", "training_classifier"),
        *("purity", "acceptance", "reconstructions", "confusion"),
    ]


def test_only_what_was_measured_is_drawn(store, tmp_path):
    samples = {"test": sample_frame(3).assign(acceptance=np.nan)}
    assert saved(store, tmp_path, steps={"encoder": [np.nan]}, samples=samples) == ["purity"]


def test_a_run_with_nothing_to_draw(store, tmp_path):
    assert saved(store, tmp_path) == []


def test_any_stage_name_gives_a_plain_file_name(store, tmp_path):
    assert saved(store, tmp_path, steps={"warm/cold $^$": [1, 0.5]}) == ["training_stage0"]
