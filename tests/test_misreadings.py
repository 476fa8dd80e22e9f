"""Each line of a file is one row, or is named; what could be read two ways is a question."""

import decimal
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from dpjax.app.configs.config import Data
from dpjax.app.tables import reading, sources

RNG = np.random.default_rng(0)
SHELLS = pd.DataFrame(
    {"length": RNG.normal(100, 1, 40).round(2), "width": RNG.normal(3, 0.1, 40).round(3)}
)
COUNTS = pd.DataFrame(RNG.integers(1000, 3000, (40, 3)))


@pytest.fixture
def load(tmp_path):
    """Reads text or bytes as a mixture would."""

    def load(content, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return sources.rows(Data(path="t", **options), tmp_path)

    return load


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
@pytest.mark.parametrize("remarks", [["2,5"] + [None] * 39, ["2,5"] * 40])
@pytest.mark.parametrize("mark", [None, ","])
def test_text_conventions_leave_typed_numbers_alone(tmp_path, suffix, remarks, mark):
    frame, path = SHELLS.assign(remark=remarks), tmp_path / f"t.{suffix}"
    (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(path, index=False)
    found = sources.rows(Data(path=path.name, columns=list(SHELLS), decimal=mark), tmp_path)
    pd.testing.assert_frame_equal(found.values, SHELLS, check_exact=True)


def test_a_column_may_mix_typed_numbers_and_text(load, tmp_path):
    pd.DataFrame({"x": [1.234, "2,5", 3.125]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert load((tmp_path / "t.xlsx").read_bytes()).values["x"].tolist() == [1.234, 2.5, 3.125]


def test_parquet_types(load):
    frame = pd.DataFrame(
        {
            "exact": [decimal.Decimal("1.234"), decimal.Decimal("2.500")],
            "flag": [True, False],
            "count": pd.array([5, 9], "Int64"),
            "tags": [["a"], ["b", "c"]],
            "kind": pd.Categorical(["x", "y"]),
            "wait": pd.to_timedelta([1, 2], "D"),
        }
    )
    found = load(frame.to_parquet(), decimal=",")
    assert found.values.to_numpy().tolist() == [[1.234, 1, 5], [2.5, 0, 9]]
    assert len(pd.util.hash_pandas_object(pd.DataFrame(found.identifiers))) == 2


def test_a_stray_decimal_comma_makes_no_thousands(load):
    text = csv(SHELLS[["width"]].assign(remark=["2,5"] + [""] * 39), sep="\t", float_format="%.3f")
    np.testing.assert_array_equal(load(text, columns=["width"]).values, SHELLS[["width"]])
    with pytest.raises(ValueError, match="row 42, column 'width' holds '2,5'"):
        load(text + "2,5\t\n", columns=["width"])


@pytest.mark.parametrize(
    "frame",
    [
        SHELLS.set_axis([2019, 2020], axis=1),
        SHELLS.set_axis([400.5, 401.0], axis=1),
        pd.DataFrame({0: SHELLS["length"]}),
        COUNTS.set_axis([2000, 2005, 2010], axis=1),
        COUNTS.set_axis([1, 2, 3], axis=1),
        COUNTS,
    ],
)
@pytest.mark.parametrize("title", ["", "Source,Survey\n\n"])
@pytest.mark.parametrize("sites", [False, True])
def test_a_header_of_numbers_is_a_question(load, frame, title, sites):
    text = title + csv(frame.rename("site{}".format), index=sites, index_label="site")
    with pytest.raises(ValueError, match=r"row \d .* may be a header or data.*--header"):
        load(text)
    np.testing.assert_array_equal(load(text, header=True).values, frame)
    assert len(load(text, header=False).values) == 41


@pytest.mark.parametrize(("frame", "index"), [(SHELLS, True), (SHELLS, False), (COUNTS, True)])
def test_the_default_labels_of_pandas_are_a_header(load, frame, index):
    text = csv(pd.DataFrame(frame.to_numpy()), index=index)
    np.testing.assert_array_equal(load(text).values, frame)


def test_a_series_with_its_index(load):
    text = csv(pd.Series(SHELLS["length"].to_numpy()), index=True)
    np.testing.assert_array_equal(load(text).values, SHELLS[["length"]])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, range(1, 41)) for name in ("subject_id", "X", "anything")),
        *((name, np.arange(40) ** 2 + 1) for name in ("X", "X.1", "...1", "Unnamed: 0", "No.", "")),
        *((name, np.arange(40) // 4 * 7) for name in ("ID", "SubjectID", "patient id", "subject")),
        ("order", RNG.permutation(40)),
    ],
)
def test_ids_and_counters_are_not_measurements(load, name, values):
    text = csv(pd.concat([pd.Series(values, name=name), SHELLS], axis=1))
    found, shown = load(text), name or "1"
    pd.testing.assert_frame_equal(found.values, SHELLS)
    assert list(found.identifiers) == [shown]
    assert found.notes[0].endswith(f"row numbers: {name or 'column 1'}.")
    assert found.notes[1] == "Used 40 rows of length, width."
    assert load(text, columns=[1]).values[shown].tolist() == list(values)


@pytest.mark.parametrize(
    "columns",
    [
        {"X": SHELLS["width"]},
        {"X": np.arange(40) ** 2, "Y": COUNTS[0]},
        {"lipid": COUNTS[0], "cell number": COUNTS[1], "mass": np.arange(40) ** 2},
    ],
)
def test_measurements_that_resemble_ids_are_kept(load, columns):
    assert list(load(csv(SHELLS.assign(**columns))).values) == [*SHELLS, *columns]


@pytest.mark.parametrize("quotes", [{5: '"chipped', 15: '"chipped'}, {5: '"', 6: '"'}, {5: '"a'}])
def test_a_stray_quote_swallows_no_rows(load, quotes):
    lines = [f"{a},{b},{quotes.get(i, 'whole')}" for i, a, b in SHELLS.itertuples()]
    with pytest.raises(ValueError, match="row 7 opens a quote"):
        load("\n".join(["length,width,remark", *lines]))


def test_rows_keep_their_line_numbers_after_a_cell_of_two_lines(load):
    with pytest.raises(ValueError, match="row 5, column 'a' holds 'x'"):
        load('a,remark\n1.5,"worn, and\nchipped"\n2.5,whole\nx,whole\n3.5,whole\n')


def test_skipped_lines_are_named(load):
    found = load("Shells\n\na,b\n1.5,2\n# 9,9\n2.5,3\n#8.5\n3.5,7\n")
    assert found.values["a"].tolist() == [1.5, 2.5, 3.5]
    assert found.notes[0] == "Rows skipped as titles or comments: 1, 5, 7."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b c\n1.5 2.5 3.5\n1.5 3.5\n2.5 4.5 1.5\n", "row 3 has too few fields"),
        ("a,b\n1.5,2.5,3.5\n4.5,5.5,6.5\n", "row 1 has 2 names for 3 fields"),
        ("id,a\n1,2.5,3.5\n2,5.5,6.5\n", "row 1 has 2 names for 3 fields"),
        ("sepal length sepal width\n1.5 2.5\n4.5 5.5\n", "row 1 has 4 names for 2 fields"),
        ("a,b,c\n1.5,2,ok\n1,5,2,ok\n3.5,4,ok\n4.5,4,ok\n", "row 3 has more numbers"),
        ("100,03\n101,36\n99,5\n", "one number or two columns"),
        ("a,b\n" + "1.5,2\n" * 9_000 + "," * 9_000, "row 9002 has 9,001 fields"),
    ],
    ids=lambda value: value[:30],
)
def test_field_counts_that_read_two_ways_are_refused(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize("tag", ["A|B|C", "a;b"])
@pytest.mark.parametrize("header", [True, False])
def test_a_bar_in_every_row_need_not_be_the_separator(load, separator, tag, header):
    text = csv(SHELLS.assign(**{"gene|id": tag}), sep=separator, header=header)
    np.testing.assert_array_equal(load(text).values, SHELLS)


@pytest.mark.parametrize("separator", ["|", ";"])
def test_numbers_in_prose_or_with_commas_leave_the_separator_alone(load, separator):
    frame = SHELLS.assign(**{"lot, or batch": "from lot 2024010112345678"})
    for mark in ".,":
        found = load(csv(frame, sep=separator, decimal=mark), decimal=mark)
        pd.testing.assert_frame_equal(found.values, SHELLS)


def test_a_title_with_a_word_for_each_spaced_column(load):
    found = load("Shell survey\n" + csv(SHELLS, sep=" "))
    pd.testing.assert_frame_equal(found.values, SHELLS)
    assert found.notes[0] == "Rows skipped as titles or comments: 1."
    for second in ("(mm) (mm)", "lost lost"):
        with pytest.raises(ValueError, match="row 2, column 'Length' holds"):
            load(f"Length Width\n{second}\n" + csv(SHELLS, sep=" ", header=False))


def test_text_that_starts_like_parquet(load):
    frame = SHELLS.set_axis(["PAR1", "PAR2"], axis=1)
    pd.testing.assert_frame_equal(load(csv(frame)).values, frame)


def test_encodings(load):
    text = csv(SHELLS.set_axis(["délka", "šířka"], axis=1))
    assert "--encoding" in load(text.encode("cp1250")).notes[0]
    for encoding in ("cp1250", "utf-16-le", "utf-16"):
        assert list(load(text.encode(encoding), encoding=encoding).values) == ["délka", "šířka"]
    for saved, given in [("cp1250", "utf-8"), ("utf-8", "nonsense"), ("utf-16-le", None)]:
        with pytest.raises(ValueError, match=f"not {given or 'plain'} text; set --encoding"):
            load(text.encode(saved), encoding=given)


def test_the_command_takes_an_encoding_and_names_its_columns(run, tmp_path):
    frame = SHELLS.set_axis(["délka", "šířka"], axis=1)
    frame.to_csv(tmp_path / "t.csv", encoding="cp1250", index_label="subject_id")
    printed = run("mixture", "t.csv", "--encoding", "cp1250", "--num-samples", 20)
    assert "Used 40 rows of délka, šířka." in printed


def test_damaged_files(load, tmp_path):
    SHELLS.to_excel(tmp_path / "t.xlsx")
    with zipfile.ZipFile(tmp_path / "t.xlsx") as good, zipfile.ZipFile(tmp_path / "u", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, good.read(name)[: 900 if "worksheets" in name else None])
    whole = (tmp_path / "t.xlsx").read_bytes(), SHELLS.to_parquet(), gzip.compress(b"a\n1.5\n" * 9)
    for content in [(tmp_path / "u").read_bytes(), *(saved[:-12] for saved in whole)]:
        with pytest.raises(ValueError, match="t is damaged"):
            load(content)


def test_the_size_limit_counts_unpacked_bytes(load, monkeypatch):
    monkeypatch.setattr(reading, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="more than the limit"):
        load(gzip.compress(b"1.5\n" * 1000))
