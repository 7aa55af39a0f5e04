import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cirq_subpure import limits
from cirq_subpure.datasets import amplitude_encode, load, read
from cirq_subpure.errors import LimitError
from tests.datasets.reference import CLEAN_X, CLEAN_Y, INPUTS, purities

CLEAN = (INPUTS / "clean.csv").read_text()
HEADER, *ROWS = CLEAN.splitlines()
BODY = "\n".join(ROWS) + "\n"
# More rows than are looked at to find the layout.
LONG = "a,b\n" + "1.5,2\n" * 200


def with_first_column(name, values):
    return "\n".join(f"{a},{b}" for a, b in zip([name, *values], [HEADER, *ROWS], strict=True))


@pytest.mark.parametrize("label", ["kind", " KIND ", -1, "-1"])
@pytest.mark.parametrize("path", sorted(set(INPUTS.glob("*.*")) - {INPUTS / "empty_cell.csv"}))
def test_one_table_saved_five_ways(path, label):
    dataset = read(path, label)
    np.testing.assert_array_equal(dataset.X, CLEAN_X)
    assert dataset.y.tolist() == CLEAN_Y
    assert "4 rows of 4 features, label from column" in dataset.notes[0]
    found = purities(amplitude_encode(dataset.X))
    np.testing.assert_allclose(found, [0.5, 1, 0.99111, 0.5], atol=1e-5)


def test_an_empty_cell():
    with pytest.raises(ValueError, match=r"Line 4 of empty_cell.csv \(data row 3\).* column 'b'"):
        load(INPUTS / "empty_cell.csv", "kind")


@pytest.mark.filterwarnings("error")
def test_load_warns_of_what_it_leaves_out_and_of_nothing_else():
    load(INPUTS / "clean.csv", "kind")
    with pytest.warns(UserWarning, match="index or id column"):
        load(INPUTS / "pandas_index.csv", "kind")
    with pytest.warns(UserWarning, match="text column 'kind'"):
        X, y = load(INPUTS / "clean.csv")
    assert (X.shape, y) == ((4, 4), None)


SAME_TABLE = {
    "old Mac lines": (CLEAN.replace("\n", "\r"), None),
    "spaces": (" " + CLEAN.replace(",", " \t ").replace("\n", "\n\n  "), None),
    "spaces and decimal commas": (CLEAN.replace(",", " ").replace(".", ","), None),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"'), None),
    "padded cells": (CLEAN.replace(",", " , "), None),
    "bars": (CLEAN.replace(",", "|"), None),
    "trailing separators": (CLEAN.replace("\n", ",\n") + ",,,,,\n", None),
    "trailing separators in rows": (HEADER + "\n" + BODY.replace("\n", ",\n"), None),
    "typographic minus": (CLEAN.replace("-", "−"), None),
    "Fortran exponents": (CLEAN.replace("1.5", "0.15D+01"), None),
    "commented header": ("# " + CLEAN, None),
    "commented header over quotes": (
        "# "
        + CLEAN.replace(",bell", ',"bell"').replace("1,0,0", '"1,0",0,0').replace("1.5", '"1,5"'),
        None,
    ),
    "numbers for names": ("400,410,420,430,kind\n" + BODY, None),
    "comments": ("# one, 2\n" + CLEAN + "# end\n", "2 comment lines"),
    "title with numbers": ("Run,7\nYear,2024\n\n" + CLEAN, "2 rows of text above"),
    "units": (f"{HEADER}\nm,s,kg,A,\n{BODY}", "'m, s, kg, A'"),
    "groups": ("left,,right,,\n" + CLEAN, "'left, right'"),
    "total": (CLEAN + "4.5,4.5,5.5,5.5,Total\n", "totals or notes at line 6"),
    "mean and source": (CLEAN + "Mean,1.1,1.4,1.4,\n\nSource: us\n", "at line 6, 8"),
    "subtotal": (CLEAN.replace("1,2,3", "2.5,1.5,1.5,2.5,Subtotal\n1,2,3"), "at line 4"),
    "label case": (CLEAN.replace("-1,bell", "-1,Bell."), "for one class, 'bell'"),
    "id": (with_first_column("Sample ID", [7, 3, 3, 9]), "id column 'Sample ID'"),
    "camel id": (with_first_column("rowId", [7, 3, 3, 9]), "id column 'rowId'"),
    "index saved twice": (with_first_column("Unnamed: 0", range(4)), "id column"),
    "row numbers": (with_first_column("No.", [1, 2, 4, 5]), "id column 'No.'"),
    "hash for a name": (with_first_column("#", [1, 2, 3, 4]), "id column '#'"),
    "R's row names": (with_first_column("", [1, 2, 3, 4])[1:], "id column"),
    "dates": (with_first_column("day", ["01.02.2024"] * 4), "text column 'day'"),
    "serial dates": (with_first_column("Date", [45296] * 4), "date column 'Date'"),
    "long title": ("a,title,with,more,cells,than,that\n" + CLEAN, "1 row of text above"),
    "remarks": (with_first_column("note", ['"a,\nb"', "", "", "c;d"]), "text column 'note'"),
    "empty column": (with_first_column("spare", [""] * 4), "empty column 'spare'"),
}


@pytest.mark.parametrize(("text", "note"), SAME_TABLE.values(), ids=SAME_TABLE)
def test_the_same_table_as_people_save_it(read_text, text, note):
    dataset = read_text(text, "kind")
    np.testing.assert_array_equal(dataset.X, CLEAN_X)
    assert dataset.y.tolist() == CLEAN_Y
    assert len(dataset.notes) == 1 + (note is not None)
    assert note is None or note in dataset.notes[1]


@pytest.mark.parametrize(
    ("text", "X", "note"),
    [
        ('a,b,c\n"1,234.5",2,3\n"2,000",1,1', [[1234.5, 2, 3], [2000, 1, 1]], None),
        ("a;b;c\n1.234;2,5;3\n1 000;1;1", [[1234, 2.5, 3], [1000, 1, 1]], None),
        ("a;b;c\n1.234;0.500;3", [[1.234, 0.5, 3]], None),
        ("a,b,c\n1.234,2.345,3", [[1.234, 2.345, 3]], None),
        ("a;b\n" + "1.234;2\n" * 150 + "1;2,5", [[1234, 2]] * 150 + [[1, 2.5]], None),
        ("1+2j,(3-4j),5\n2i,1 - 1e-3i,0", [[1 + 2j, 3 - 4j, 5], [2j, 1 - 0.001j, 0]], None),
        ("a,b,c\nTRUE,2,3\n\nfalse,5,7", [[1, 2, 3], [0, 5, 7]], None),
        ("acid,NO,index\n1,2,1.33\n4,2,1.5", [[1, 2, 1.33], [4, 2, 1.5]], None),
        ("1,2,3,4\n.5,.5,.5,.5", [[1, 2, 3, 4], [0.5] * 4], None),
        ("0,1,2\n.5,.5,.5", [[0.5] * 3], "for the columns' numbers"),
        ("0,1,2\n3,4,5", [[0, 1, 2], [3, 4, 5]], "for a sample"),
        (",0,1\n0,5,6\n1,7,8", [[5, 6], [7, 8]], "index or id"),
        ("".join(f"{i},5,6\n" for i in range(10)), [[5, 6]] * 10, "Left out the index"),
        ("n,a\n1,5\n2,5\n3,5", [[1, 5], [2, 5], [3, 5]], "'n' looks like an index"),
        ("1,2,1\n1,2,1\n1,2,1\n3,6,3", [[1, 2, 1]] * 3 + [[3, 6, 3]], "sum of the others"),
        ("a,b,Label\n5,6,1", [[5, 6, 1]], "'Label' was kept as a feature"),
        ("7," * 16 + "7", [[7] * 17], "If one is a label"),
        ("3\n4\n12", [[3, 4, 12]], "one sample of 3"),
        (".5 0\n.5 0\n.5 0\n0 .5", [[0.5, 0.5, 0.5, 0.5j]], "together they have norm 1"),
        ("Re,Im\n1,0\n1,0\n0,1", [[1, 1, 1j]], "the header says so"),
        ("a b\n.5 0\n.5 0\n.5 0\n0 .5", [[0.5, 0]] * 3 + [[0, 0.5]], None),
        ("1 0\n1 0\n1 0\n0 1", [[1, 0]] * 3 + [[0, 1]], "samples of two features"),
    ],
)
def test_values_and_what_is_said_of_them(read_text, text, X, note):
    dataset = read_text(text)
    assert dataset.X.tolist() == X
    assert len(dataset.notes) == 1 + (note is not None)
    assert note is None or note in dataset.notes[1]


@pytest.mark.parametrize(
    "labels",
    [[0, 1, 1], [True, False, True], [0.5, 1.0, 2.0], ["a", "A", "NA"], ["low", "total", "total"]],
)
def test_labels_keep_their_type(read_text, labels):
    y = read_text("a,b,y\n" + "\n\n".join(f"1,2,{label}" for label in labels), "y").y.tolist()
    assert [(label, type(label)) for label in y] == [(label, type(label)) for label in labels]


def test_a_position_counts_the_files_columns_and_a_name_comes_first(read_text):
    text = ",0,1,2\n0,5,6,7\n1,8,9,10\n"
    assert read_text(text, 1).y.tolist() == [5, 8]
    assert read_text(text, "1").y.tolist() == [6, 9]


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        ("", None, "is empty"),
        ("\n \n", None, "no rows"),
        (HEADER, None, "no rows of numbers"),
        (CLEAN, "sort", "no column 'sort'. Its columns are 'a', "),
        (CLEAN, 5, "5 columns, so there is none at position 5"),
        (CLEAN, 1.5, "label must be"),
        (BODY, "kind", "has no header"),
        ("Ab,aB,c\n1,2,3", "ab", "at positions 0, 1"),
        ("a,y\nx,1", "y", "no column of numbers"),
        (CLEAN.replace("4,flat", "4,"), "kind", "Line 4 .* no label"),
        ("a,b,y\n1,2,0\n1,2,n/a", "y", "Line 3 .* no label, only 'n/a'"),
        (CLEAN.replace("1,2,3", "1,#DIV/0!,3"), "kind", "Line 4 .* '#DIV/0!' in column 'b'"),
        (CLEAN.replace("1,2,3", "#N/A,2,3"), "kind", "Line 4 .* '#N/A' in column 'a'"),
        (CLEAN.replace("-1", "(1)"), "kind", r"Line 5 .* '\(1\)'"),
        (CLEAN.replace("-1", "inf"), "kind", "Line 5 .* 'inf'"),
        ("a,b,c\n1,inf,2\n3,-Inf,4", None, "Line 2 .* 'inf' in column 'b'"),
        (CLEAN + ",,,,bell\n", "kind", "Line 6 .* no value in column 'a'"),
        (CLEAN.replace("-1", "1_0"), "kind", "Line 5 .* '1_0'"),
        (CLEAN + CLEAN, "kind", "Line 6 .* 'a' in column 'a'"),
        ("a,b,c\n5%,1,2\n7%,3,4", None, "Line 2 .* '5%'"),
        ("1,,,4\n1,2,3,4\n1,2,3,4", None, "Line 1 .* no value in column 1"),
        ("nan,2,3\n1,2,3", None, "Line 1 .* 'nan' in column 0"),
        ("1 2 3\n\n1 2\n1 2 3", None, "Line 3 .* no value in column 2"),
        ("1,2\n1,2,3\n1,2", None, "Line 2 .* 3 cells, and the table has 2"),
        ("a,b\n1,5,2,5\n3,5,4,5", None, "Line 2 .* 4 cells, and the table has 2"),
        ("petal length width\n1 2\n3 4", None, "Line 2 .* 2 cells, and the table has 3"),
        (LONG + "1,2,3", None, "Line 202 .* 3 cells"),
        (LONG + '1,"2\n1,2', None, "Line 202 .* never closed"),
        (LONG + '"1,5",2', None, "Line 202 .* '1,5' .* uses decimal points"),
        ("a;b\n1,5;2,5\n1.5;2", None, r"Line 3 .* '1\.5' .* uses decimal commas"),
        ("a;b\n1;2\n1,234;2", None, r"Line 3 .* '1,234' in column 'a', .* 1\.234 or 1234"),
        ("a;b\n1.234;2", None, r"1\.234 or 1234"),
        ("a,b\n1\x002,3", None, "Line 2 .* NUL"),
    ],
)
def test_damage_and_ambiguity_get_one_line(read_text, text, label, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_text(text, label)
    assert "\n" not in str(caught.value)


def test_options_settle_what_is_ambiguous(read_text):
    assert read_text("a;b\n1,234;2", decimal=",").X.tolist() == [[1.234, 2]]
    assert read_text("a;b\n1,234;2", decimal=".").X.tolist() == [[1234, 2]]
    assert read_text("7,8,9\n3,4,5", header=True).X.tolist() == [[3, 4, 5]]
    assert len(read_text("0,1,2\n.5,.5,.5", header=False).X) == 2
    with pytest.raises(ValueError, match="header must be"):
        read_text(CLEAN, header=0)


def test_a_long_quoted_header_over_unquoted_rows(read_text):
    for pad in range(8):
        header = ",".join(f'"{"x" * pad * (i == 0)}p{i:04}"' for i in range(300))
        dataset = read_text(header + "\n" + ("0.12345," * 299 + "1\n") * 80)
        assert dataset.X.shape == (80, 300)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-12], "not a whole gzip"),
        ("t.pkl", b"1,2", "is a .pkl file"),
    ],
    ids=["utf-16", "cut short", "pickle"],
)
def test_bytes_that_are_not_a_table(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / name)


def test_a_gzipped_file_is_measured_as_it_unpacks(tmp_path, monkeypatch):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2,3\n" * 100_000))
    monkeypatch.setattr(limits, "MEMORY_SHARE", 1e6 / limits.psutil.virtual_memory().total)
    with pytest.raises(LimitError):
        load(tmp_path / "t.csv.gz")


@given(
    arrays(float, st.tuples(st.integers(1, 6), st.just(3)), elements=st.floats(-1e300, 1e300)),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")]),
    st.sampled_from(["t.txt", "T.CSV.GZ"]),
)
def test_what_pandas_writes_comes_back_to_the_last_bit(tmp_path_factory, X, style, name):
    X = np.vstack([X, [0.5, 0.25, 0.1]])
    path = tmp_path_factory.mktemp("table") / name
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind="class 1")
    frame.to_csv(path, sep=style[0], decimal=style[1], index=False)
    np.testing.assert_array_equal(read(path, "kind").X, X)


def test_what_numpy_writes_comes_back(tmp_path):
    X = np.random.default_rng(0).normal(size=(5, 8)).view(complex)
    np.savetxt(tmp_path / "t.txt", X, header="a b c d")
    dataset = read(tmp_path / "t.txt")
    np.testing.assert_array_equal(dataset.X, X)
    assert dataset.feature_names == list("abcd")


@pytest.mark.parametrize("style", [(",", "."), (";", ",")])
def test_a_tall_table_keeps_its_digits_and_the_spelling_of_its_labels(read_text, style):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(-30, 30, size=(3000, 3))
    y = rng.choice(["01", "1", "1.10", "1_1", "other"], size=3000)
    frame = pd.DataFrame(X, columns=list("abc")).assign(remark="no_1", kind=y)
    text = frame.to_csv(sep=style[0], decimal=style[1]) + "Source: us\n"
    dataset = read_text(text, "kind")
    np.testing.assert_array_equal(dataset.X, X)
    np.testing.assert_array_equal(dataset.y, y)


def test_commas_in_a_column_that_is_no_feature_do_not_set_the_decimal_mark(read_text):
    text = "a\tb\tc\td\te\n1.234\t0.5\t1,2\t3,4\t5,6\n"
    assert read_text(text, drop=list("cde")).X.tolist() == [[1.234, 0.5]]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_cell_that_is_no_plain_number_changes_nothing_around_it(read_text, quote):
    X = np.random.default_rng(0).integers(-99, 99, size=(9000, 2)) / 8
    rows = [f"{i}, {a}, {b},{quote}c{i % 2}{quote}" for i, (a, b) in enumerate(X)]
    rows[5000] = rows[5000].replace(f" {X[5000, 0]},", "0.25D+01,", 1)
    rows.insert(7000, ",1,1,Subtotal")
    X[5000, 0] = 2.5
    dataset = read_text("n,a,b,y\n" + "\n".join(rows), "y")
    np.testing.assert_array_equal(dataset.X, X)
    assert dataset.y.tolist() == ["c0", "c1"] * 4500


def test_lines_are_counted_past_a_cell_of_several(read_text):
    text = 'a,b,y\n1,2,"one\nlong\nname"\n3,4,x\n'
    assert read_text(text, "y").y.tolist() == ["one long name", "x"]
    with pytest.raises(ValueError, match=r"Line 6 .* no value in column 'b'"):
        read_text(text + "5,,x", "y")


def test_only_a_column_of_numbers_is_offered_to_keep(tmp_path):
    path = tmp_path / "dated.csv"
    path.write_text("Sample ID,id,Date,a,b,c\nQ1,7,01/01/2026,1,2,3\nQ2,9,02/01/2026,4,3,1\n")
    notes = " ".join(read(path).notes)
    assert "date column 'Date'" in notes
    assert notes.count("--keep") == notes.count("--keep id") == 1
    assert read(path, keep=["id"]).X[:, 0].tolist() == [7, 9]


def test_a_misspelt_label_is_suggested_among_many_columns(tmp_path):
    path = tmp_path / "wide.csv"
    names = [*(f"x{at}" for at in range(50)), "Grade", "z"]
    path.write_text(f"{','.join(names)}\n{','.join('1' * 52)}\n")
    with pytest.raises(ValueError, match="Did you mean 'Grade'"):
        read(path, label="grad")
