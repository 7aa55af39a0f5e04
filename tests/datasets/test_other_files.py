import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cirq_subpure.datasets import load, read, source_fingerprint
from tests.datasets.reference import CLEAN_X, CLEAN_Y

FRAME = pd.DataFrame(CLEAN_X, columns=list("abcd")).assign(kind=CLEAN_Y)
PIXELS = np.arange(30, dtype=np.uint8).reshape(5, 6)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_clean(dataset):
    np.testing.assert_array_equal(dataset.X, CLEAN_X)
    assert dataset.y.tolist() == CLEAN_Y


def test_npy_rows_vectors_images_and_records():
    np.save("rows.npy", np.column_stack([CLEAN_X * 1j, [0, 1, 1, 0]]))
    X, y = load("rows.npy", -1)
    np.testing.assert_array_equal(X, CLEAN_X * 1j)
    assert (y.tolist(), y.dtype) == ([0, 1, 1, 0], np.int64)
    np.save("vector.npy", np.array([3, 4, 12], ">i2"))
    assert load("vector.npy")[0].tolist() == [[3, 4, 12]]
    np.save("images.npy", [PIXELS, PIXELS])
    assert read("images.npy").image_shape == (5, 6)
    assert load("images.npy", resize=4)[0].shape == (2, 16)
    np.save("records.npy", FRAME.to_records(index=False, column_dtypes={"kind": "U4"}))
    assert_clean(read("records.npy", "kind"))


def test_npz_takes_the_only_table_and_names_the_rest():
    np.savez("t.npz", energy=np.ones((4, 1)), states=CLEAN_X, kind=CLEAN_Y, info={"a": 1})
    dataset = read("t.npz", "Kind")
    assert_clean(dataset)
    assert dataset.notes[1] == "Read the array 'states', and left out 'energy', 'info'."
    assert read("t.npz").y is None
    with pytest.raises(ValueError, match="no array 'y'"):
        read("t.npz", "y")
    with pytest.raises(ValueError, match="pickled objects"):
        read("t.npz", "info")


def test_npz_with_two_tables_needs_a_choice():
    np.savez_compressed("t.npz", train=CLEAN_X, test=CLEAN_X[:3], kind=CLEAN_Y)
    with pytest.raises(ValueError, match=r"'train', 'test'.* t\.npz:train"):
        read("t.npz", "kind")
    assert_clean(read("t.npz:train", "kind"))
    with pytest.raises(ValueError, match=r"3 samples, and the array 'kind' has shape \(4,\)"):
        read("t.npz:test", "kind")
    assert source_fingerprint("t.npz:train") != source_fingerprint("t.npz:test")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, {}]], dtype=object), "cannot be read as a NumPy array of numbers"),
        (np.array([[1, 2], [np.nan, 1]]), r"Row 1 of t\.npy .* NaN in column 0"),
        (np.array([["1", "2"]]), "the text '1'"),
    ],
)
def test_npy_that_is_not_numbers(array, message):
    np.save("t.npy", array)
    with pytest.raises(ValueError, match=message):
        load("t.npy")


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.parquet", "t.xlsx", "t.png"])
def test_a_damaged_file_gets_one_line(tmp_path, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=f"{name} cannot be read as") as caught:
        load(name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"kind": "category", "a": str, "b": "float32"}),
        FRAME.set_index("kind"),
        FRAME.set_axis([9, 3, 5, 1]).assign(id=range(4), day=pd.Timestamp("2020-01-01")),
        pd.DataFrame({"vector": list(CLEAN_X), "kind": CLEAN_Y}),
    ],
)
def test_parquet(frame):
    frame.to_parquet("t.parquet")
    assert_clean(read("t.parquet", "kind"))


def test_parquet_with_a_missing_value_or_no_rows():
    FRAME.assign(b=pd.array([1, 2, None, 4])).to_parquet("t.parquet")
    with pytest.raises(ValueError, match=r"Row 3 of t\.parquet has no value in column 'b'"):
        load("t.parquet", "kind")
    FRAME[:0].to_parquet("t.parquet")
    with pytest.raises(ValueError, match="no rows"):
        load("t.parquet", "kind")


def test_a_missing_extra_is_named(monkeypatch):
    FRAME.to_parquet("t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ValueError, match="Installing pyarrow"):
        load("t.parquet")


def test_a_workbook_with_notes_a_title_an_index_and_a_total():
    total = pd.DataFrame([CLEAN_X.sum(axis=0)], ["Total"], list("abcd"))
    table = pd.concat([FRAME.assign(a=["1", "1,5", 1, 1]), total])
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame([["Made in", 2024]]).to_excel(
            book, sheet_name="Notes", index=False, header=False
        )
        table.to_excel(book, sheet_name="Data", startrow=3, startcol=1)
        book.sheets["Data"]["B2"] = "Amplitudes"
    dataset = read("t.xlsx", -1)
    assert_clean(dataset)
    for left_out in ("'Notes'", "'Amplitudes'", "totals or notes at row 9", "index or id"):
        assert left_out in " ".join(dataset.notes)


def test_a_workbook_with_two_tables_needs_a_choice():
    with pd.ExcelWriter("t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="One", index=False)
        FRAME.assign(b=[1, 2, None, 4]).to_excel(book, sheet_name="Two", index=False, startrow=2)
    with pytest.raises(ValueError, match="sheets 'One', 'Two'"):
        read("t.xlsx")
    assert_clean(read("t.xlsx:one", "kind"))
    with pytest.raises(ValueError, match=r"Row 6 of t\.xlsx .* column 'b'"):
        read("t.xlsx:Two")


def save_images(folder, images):
    for name, pixels in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


def test_a_folder_of_images(tmp_path):
    clear = np.zeros((5, 6, 4), np.uint8)
    images = {
        "cat/a.png": PIXELS,
        "cat/b.PNG": PIXELS.astype(np.uint16) * 1000,
        "dog/c.bmp": np.stack([PIXELS] * 3, axis=2),
        "dog/d.png": clear,
        ".thumbnails/e.png": PIXELS,
    }
    save_images(tmp_path, images)
    (tmp_path / "README.txt").write_text("Pets")
    dataset = read(tmp_path)
    np.testing.assert_allclose(dataset.X, [PIXELS, PIXELS * 1e3, PIXELS, 255 + 0 * PIXELS])
    assert dataset.y.tolist() == ["cat", "cat", "dog", "dog"]
    for said in ("4 images of 5×6", "README.txt", "to grey", "on white"):
        assert said in " ".join(dataset.notes)


def test_images_of_several_sizes_need_resizing(tmp_path):
    save_images(tmp_path, {"a.png": PIXELS, "b.png": PIXELS[:2]})
    with pytest.raises(ValueError, match=r"b\.png is 2×6 and a\.png is 5×6. Use resize"):
        load(tmp_path)
    X, y = load(tmp_path, resize=2)
    assert (X.shape, y) == ((2, 4), None)
    np.testing.assert_allclose(X[1], [1, 4, 7, 10])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "has no images"),
        (["cat/a.png", "b.png"], r"b\.png is in no subfolder"),
        (["train/cat/a.png"], "two folders down"),
    ],
)
def test_a_folder_whose_classes_are_unclear(tmp_path, names, message):
    save_images(tmp_path, dict.fromkeys(names, PIXELS))
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_a_missing_file():
    with pytest.raises(FileNotFoundError, match=r"nowhere\.csv"):
        load("nowhere.csv")


def test_the_features_can_be_changed_in_place():
    FRAME[:1].drop(columns="kind").to_parquet("t.parquet")
    assert load("t.parquet")[0].flags.writeable


@pytest.mark.parametrize("index", [["kind", "run"], ["run", "kind"]])
def test_the_label_may_be_any_level_of_a_parquet_index(tmp_path, index):
    frame = pd.DataFrame({"run": [7, 9], "kind": ["u", "v"], "a": [1.5, 2], "b": [3, 4]})
    frame.set_index(index).to_parquet(tmp_path / "t.parquet")
    dataset = read(tmp_path / "t.parquet", "kind")
    assert (dataset.X.tolist(), dataset.y.tolist()) == ([[1.5, 3], [2, 4]], ["u", "v"])
    assert dataset.notes[1] == "Left out the index 'run'."


def test_the_label_may_be_both_a_parquet_index_and_a_column(tmp_path):
    frame = pd.DataFrame({"kind": ["u", "v"], "a": [1.5, 2], "b": [3, 4]})
    frame.set_index("kind", drop=False).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", "kind").y.tolist() == ["u", "v"]
