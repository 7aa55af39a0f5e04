import numpy as np
import pytest

from cirq_subpure.datasets import resolve, source_fingerprint
from tests.datasets.reference import INPUTS


@pytest.mark.parametrize(
    ("spec", "options", "shape", "image_shape"),
    [
        ("bas:8", {}, (508, 64), (8, 8)),
        ("BAS:3", {}, (12, 3, 3), (3, 3)),
        ("bas:16", {}, (1000, 256), (16, 16)),
        ("bas:9", {"n_samples": 1020}, (1020, 9, 9), (9, 9)),
        ("bas:6", {"resize": 4}, (124, 16), (4, 4)),
        ("noisy-bas:4:0.3", {}, (1200, 16), (4, 4)),
        ("scrambled:4", {"n_samples": 10}, (10, 16), None),
        ("scrambled:3:2", {}, (500, 8), None),
        ("ising:4", {"n_samples": 8}, (8, 16), None),
        ("digits", {"n_samples": 50, "resize": 6}, (50, 6, 6), (6, 6)),
    ],
)
def test_built_in_names(spec, options, shape, image_shape):
    dataset = resolve(spec, **options)
    assert (dataset.X.shape, dataset.image_shape) == (shape, image_shape)
    assert dataset.y.shape == shape[:1]


def test_the_noise_is_the_one_named():
    # Five standard errors of 19,200 pixels.
    assert np.abs(resolve("noisy-bas:4:0.1").X).std() == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize("classes", [[3, 6], ["3", " 6"], [6.0, "3.0"]])
def test_classes_as_text_or_numbers(classes):
    dataset = resolve("digits", classes=classes, n_samples=40)
    assert sorted(dataset.y) == [3] * 20 + [6] * 20


def test_options_on_a_file():
    dataset = resolve(str(INPUTS / "clean.csv"), label="-1", classes=["Flat"], resize=1)
    assert dataset.X.tolist() == [[1.5], [2.5]]
    assert resolve(INPUTS / "clean.csv").feature_names == list("abcd")


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("bas:eight", {}, "Write bas:SIZE"),
        ("digits:8", {}, "Write digits"),
        ("bas:4", {"label": "y"}, "has its own labels"),
        ("bas:4", {"n_samples": 0}, "n_samples must be"),
        ("bas:4", {"classes": [0]}, "no class 0. Its classes are -1, 1"),
        ("bas:4", {"classes": []}, "classes must be a list"),
        (INPUTS / "clean.csv", {"classes": ["bell"]}, "has no labels"),
        (INPUTS / "clean.csv", {"n_samples": 5}, "has 4 samples"),
    ],
)
def test_options_that_do_not_fit(spec, options, message):
    with pytest.raises(ValueError, match=message):
        resolve(spec, **options)


@pytest.mark.parametrize("function", [resolve, source_fingerprint])
@pytest.mark.parametrize("spec", ["nowhere.csv", "digit", ""])
def test_an_unknown_name_lists_the_known(function, spec):
    with pytest.raises(FileNotFoundError, match=rf"{spec!r}.*bas:SIZE.*ising:QUBITS"):
        function(spec)


def test_a_sources_fingerprint_follows_its_bytes(tmp_path):
    assert source_fingerprint("bas:8") == "bas:8"
    (tmp_path / "cat").mkdir()
    first, copy = tmp_path / "cat" / "a.png", tmp_path / "cat" / "b.png"
    first.write_text("1")
    copy.write_text("1")
    assert source_fingerprint(first) == source_fingerprint(copy)
    folders = {source_fingerprint(tmp_path)}
    copy.write_text("2")
    assert source_fingerprint(first) != source_fingerprint(copy)
    folders.add(source_fingerprint(tmp_path))
    (tmp_path / "cat").rename(tmp_path / "dog")
    assert len(folders | {source_fingerprint(tmp_path)}) == 3
