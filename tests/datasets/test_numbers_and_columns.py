"""Numbers in any spelling, columns that are no features, and the options that settle a doubt."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import datasets as public

from cirq_subpure.datasets import load, read, resolve
from tests.datasets.reference import INPUTS

TABLE = pd.read_csv(INPUTS / "columns" / "clean.csv")
FEATURES = TABLE[list("abcd")].to_numpy()
CODES = np.loadtxt(INPUTS / "columns" / "codes_with_repeats.data", dtype=int)[:, 0]
ROWS = np.arange(len(TABLE))


def with_column(position, name, values, header=True):
    table = TABLE.copy()
    table.insert(position, name, values)
    return table.to_csv(index=False, header=header)


@pytest.mark.parametrize(
    ("name", "X"),
    [
        ("spaced_im.tsv", [[0.6, -0.8j, 0, 0], [0.1 - 0.7j, 0.5, 0.3 + 0.4j, 0]]),
        ("spaced_i_column.txt", [[0.1 - 0.7j, 0.5, 0.3 + 0.4j, 0]]),
        ("plus_minus.txt", [[0.6, -0.8j, 0, 0], [0.5, 0.1 - 0.7j, 0.3 + 0.4j, 0]]),
    ],
)
def test_complex_numbers_as_other_programs_save_them(name, X):
    assert read(INPUTS / "numbers" / name).X.tolist() == X


@given(
    st.lists(st.complex_numbers(max_magnitude=1e30), min_size=4, max_size=4),
    st.sampled_from(["{}{}{}", "{} {} {}", "{} {}{}"]),
    st.sampled_from(["j", "i", "im", " I", "*I"]),
    st.sampled_from([",", ";", "\t", "   "]),
)
def test_no_spacing_loses_an_imaginary_part(tmp_path_factory, values, form, unit, separator):
    # Between spaces, the I of 1+2 I may be a column of its own.
    assume((form, unit, separator) != ("{}{}{}", " I", "   "))
    rows = [values, [0.5 + 0.5j] * 4]
    cells = [
        [form.format(z.real, "-" if z.imag < 0 else "+", abs(z.imag)) + unit for z in row]
        for row in rows
    ]
    path = tmp_path_factory.mktemp("complex") / "t.txt"
    path.write_text("\n".join(map(separator.join, cells)))
    assert read(path).X.tolist() == rows


def test_an_imaginary_number_between_spaces_is_a_cell(read_text):
    assert read_text("0.6 -0.8j 0 0\n0 1j 0 0").X.tolist() == [[0.6, -0.8j, 0, 0], [0, 1j, 0, 0]]


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    "form", ["1/2", "sqrt(2)", "np.float64(0.5)", "1.5*^-3", "5kg", "0x1F", "0.1±0.2", "[0.5"]
)
def test_a_column_of_unreadable_numbers_is_refused_by_name(read_text, form, separator):
    text = f"1,{form},2,3\n4,{form},5,6".replace(",", separator)
    with pytest.raises(ValueError, match=r"drop=\[1\] \(--drop 1\)") as caught:
        read_text(text)
    assert repr(form) in str(caught.value)
    assert read_text(text, drop=[1]).X.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1/2,1/2,1/2,1/2\n1,0,0,0\n0,1,0,0", "Line 1 .* '1/2'"),
        ("1/sqrt(2),0,0,1/sqrt(2)\n1,0,0,0\n0,1,0,0", r"Line 1 .* '1/sqrt\(2\)'"),
        ("a,b,c\n1/2,1/2,1/2\n1,0,0\n0,1,0", "Line 2 .* '1/2'"),
        ("5 kg,6 kg\n7 kg,8 kg", "no rows of numbers.* kg"),
        ("0.6 0.8 I\n0.8 0.6 I", "'I'"),
        ("0.1 ± 0.02\n0.3 ± 0.01", "'±'"),
    ],
)
def test_numbers_are_not_taken_for_a_title_or_cut_at_a_space(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


@pytest.mark.parametrize(
    "text", ["2024-01-05", "5 Jan 2024", "12:30", "0001.png", "run 7", "1974Q1"]
)
def test_text_with_digits_is_text(read_text, text):
    assert "text column 'c'" in read_text(f"a,b,c\n1,2,{text}\n3,5,{text}").notes[1]


@pytest.mark.parametrize(
    ("name", "note"),
    [
        (
            "codes_with_repeats.data",
            "id column 0. To keep one as a feature, pass keep=[0] (--keep 0)",
        ),
        ("rownames.csv", "id column 'rownames'"),
        ("header_from_1.csv", "for the columns' numbers"),
        ("doubled_tabs.txt", "run of tabs"),
        ("units_of_dashes.csv", "'-, -, -, -'"),
    ],
)
def test_only_the_measurements_are_features(name, note):
    dataset = read(INPUTS / "columns" / name, -1)
    np.testing.assert_array_equal(dataset.X, FEATURES)
    assert [label in (1, "yes") for label in dataset.y] == list(TABLE.kind == 1)
    assert note in dataset.notes[1]


@pytest.mark.parametrize("name", ["t.csv", "t.npy", "t.png"])
def test_a_pointer_is_not_the_data(tmp_path, name):
    (tmp_path / name).write_bytes((INPUTS / "columns" / "lfs_pointer.csv").read_bytes())
    with pytest.raises(ValueError, match=r"a Git LFS pointer.*git lfs pull"):
        read(tmp_path / name, 0)


@pytest.mark.parametrize(
    ("position", "name", "values"),
    [
        (0, "X", ROWS + 1),
        (0, "obs", np.random.default_rng(0).permutation(ROWS)),
        (2, "t", ROWS),
        (0, "Sample code number", CODES),
    ],
)
def test_an_index_under_any_name_is_left_out_unless_kept(read_text, position, name, values):
    text = with_column(position, name, values)
    np.testing.assert_array_equal(read_text(text, "kind").X, FEATURES)
    kept = read_text(text, "kind", keep=[name])
    np.testing.assert_array_equal(kept.X, np.insert(FEATURES, position, values, axis=1))
    assert len(kept.notes) == 1


@pytest.mark.parametrize(
    ("position", "header", "options"),
    [(0, True, r"drop=\['net pay'\] \(--drop 'net pay'\) or keep="), (2, False, r"--keep 2")],
)
def test_what_may_be_a_code_is_refused_until_settled(read_text, position, header, options):
    text = with_column(position, "net pay", CODES, header)
    with pytest.raises(ValueError, match=options):
        read_text(text, -1)
    np.testing.assert_array_equal(read_text(text, -1, drop=[position]).X, FEATURES)
    np.testing.assert_array_equal(read_text(text, -1, keep=[position]).X[:, position], CODES)


def test_a_shuffled_index_after_a_column_of_codes_is_left_out(read_text):
    table = TABLE.copy()
    table.insert(0, "obs", np.random.default_rng(0).permutation(ROWS))
    table.insert(0, "No.", CODES)
    np.testing.assert_array_equal(read_text(table.to_csv(index=False), "kind").X, FEATURES)


def test_a_named_measurement_may_be_large(read_text):
    assert read_text(with_column(2, "price", CODES), -1).X[:, 2].tolist() == CODES.tolist()


@pytest.mark.parametrize("first", ["1,2,3,4,5", "0,1,2,3,4", "400,410,420,430,440"])
def test_a_first_row_that_may_be_a_header_is_refused_until_settled(read_text, first):
    text = f"{first}\n{TABLE.to_csv(index=False, header=False)}"
    with pytest.raises(ValueError, match=r"header=True \(--header\) or header=False \(--no-header"):
        read_text(text, -1)
    np.testing.assert_array_equal(read_text(text, -1, header=True).X, FEATURES)
    assert len(read_text(text, -1, header=False).X) == 25


@pytest.mark.parametrize("header", ["00,01,10,11", "|00>,|01>,|10>,|11>", "4nm,5nm,7nm,9nm"])
def test_headers_made_of_digits(read_text, header):
    assert read_text(f"{header}\n.5,.5,.5,.5").feature_names == header.split(",")


def test_a_blank_first_name_alone_does_not_make_a_header(read_text):
    with pytest.raises(ValueError, match=r"Line 1 .* no value in column 0"):
        read_text(",2,3,4,5\n8,1,9,6,1\n4,4,7,1,0")


def test_an_empty_cell_between_tabs_is_still_missing(read_text):
    with pytest.raises(ValueError, match=r"Line 1 .* no value in column 1"):
        read_text("1\t\t3\t4\n1\t2\t\t4\n1\t2\t3\t")


@pytest.mark.filterwarnings("ignore:.*Left out")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "npy", "npz"])
def test_drop_in_every_format(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    table = TABLE.assign(b=np.nan)
    save = {
        "csv": lambda: table.to_csv(path, index=False),
        "parquet": lambda: table.to_parquet(path),
        "xlsx": lambda: table.to_excel(path, index=False),
        "npy": lambda: np.save(path, table),
        "npz": lambda: np.savez(path, table),
    }
    save[suffix]()
    np.testing.assert_array_equal(load(path, -1, drop=[1, "-2"])[0], FEATURES[:, [0, 2]])


def test_resolve_passes_the_options_on(tmp_path):
    (tmp_path / "t.csv").write_text("7;9;id;3\n1,234;2;5;6\n")
    dataset = resolve(tmp_path / "t.csv", header=True, decimal=",", drop=["9"], keep=["ID"])
    assert dataset.X.tolist() == [[1.234, 5, 6]]
    with pytest.raises(ValueError, match="not a file"):
        resolve("digits", drop=[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "ab"}, "drop must be a list"),
        ({"keep": [1.5]}, "keep must be a list"),
        ({"drop": ["e"]}, "no column 'e'"),
        ({"drop": ["a"], "keep": [0]}, "Column 0 .* two of"),
        ({"drop": [-1]}, "Column 4 .* two of"),
        ({"drop": list("abcd")}, "no column of numbers"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        read(INPUTS / "columns" / "clean.csv", "kind", **options)


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "iris", "digits"])
def test_scikit_learns_tables_come_back_whole(read_text, name):
    table = getattr(public, f"load_{name}")(as_frame=True)
    dataset = read_text(table.frame.to_csv(index=False), "target")
    np.testing.assert_array_equal(dataset.X, table.data)
    np.testing.assert_array_equal(dataset.y, table.target)
    assert len(dataset.notes) == 1


def test_the_label_at_the_end_of_a_long_row(read_text):
    X = np.random.default_rng(0).normal(size=(3, 3000))
    dataset = read_text(pd.DataFrame(X).assign(kind=list("aba")).to_csv(index=False), "kind")
    np.testing.assert_array_equal(dataset.X, X)
