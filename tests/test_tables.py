"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from dpjax.app.configs.config import Data
from dpjax.app.tables import cohorts, sources

CLEAN = np.array([[3.6, 79], [1.85, 54], [-2.5, 1200]])
SAME = {
    "plain": "a,b\n3.6,79\n1.85,54\n-2.5,1200\n",
    "no header": "3.6,79\n1.85,54\n-2.5,1200",
    "tabs and CRLF": "a\tb\r\n3.6\t79\r\n1.85\t54\r\n-2.5\t1200\r\n",
    "decimal commas": "a;b\n3,6;79\n1,85;54\n−2,5;1.200\n",
    "quoted commas": 'a,b\n"3,6",79\n"1,85",54\n"-2,5",1 200\n',
    "thousands": 'a,b\n3.6,79\n1.85,54\n-2.5,"1,200"\n',
    "title": "Old Faithful\n\na,b\n3.6,79\n1.85,54\n-2.5,1200\n",
    "title with a comma": "Geyser, 1985\n\na,b\n3.6,79\n1.85,54\n-2.5,1200\n",
    "padded title": "Geyser data;;\n;;\na;b;\n3.6;79;\n;;\n1.85;54;\n-2.5;1200;\n;;\n",
    "title and no header": "Geyser data\n3.6,79\n1.85,54\n-2.5,1200\n",
    "declared separator": "sep=;\na;b\n3.6;79\n1.85;54\n-2.5;1200\n",
    "spaces": "a  b\n 3.6  79\n1.85  54\n-2.5 1200\n",
    "row names": '"","a","b"\n"1",3.6,79\n"2",1.85,54\n"3",-2.5,1200\n',
    "R's write.table": '"a" "b"\n"1" 3.6 79\n"2" 1.85 54\n"3" -2.5 1200\n',
    "a text column": "who,a,b\nx,3.6,79\ny,1.85,54\nz,-2.5,1200\n",
    "a year for a title": "1985\na,b\n3.6,79\n1.85,54\n-2.5,1200\n",
    "a marked header": "# by hand\n# a b\n\n3.6 79\n1.85 54\n-2.5 1200\n",
    "spaces and decimal commas": 'who a b\n"x" 3,6 79\n"y" 1,85 54\n"z" -2,5 1200\n',
    "commas in text": "who;a;b\nO'Neil, A;3,6;79\nD'Arcy, B;1,85;54\nLee, C;-2,5;1200\n",
    "dates": "day,a,b\n2 Jan 2020,3.6,79\n2020-01-03 10:00,1.85,54\n4/1/20,-2.5,1200\n",
    "a separator ends each row": "a,b\n3.6,79,\n1.85,54,\n-2.5,1200,\n",
    "a Markdown fence": "```csv\na,b\n3.6,79\n1.85,54\n-2.5,1200\n```\n",
    "comments": "# made by hand\na,b\n3.6,79\n1.85,54\n-2.5,1200\n",
}


def read(folder, text, encoding="utf-8", **options):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return sources.rows(Data(path="t.csv", **options), folder).values


@pytest.mark.parametrize("name", SAME)
def test_variants(tmp_path, name):
    np.testing.assert_array_equal(read(tmp_path, SAME[name]), CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_letter_case(tmp_path, encoding):
    frame = read(
        tmp_path, SAME["plain"].replace("a,b", "Größe,b"), encoding, columns=["B", "größe"]
    )
    assert list(frame) == ["b", "Größe"]
    np.testing.assert_array_equal(frame, CLEAN[:, ::-1])


def test_workbooks_and_parquet(tmp_path):
    frame = pd.DataFrame(CLEAN, columns=["a", "b"])
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        pd.testing.assert_frame_equal(sources.rows(Data(path=name), tmp_path).values, frame)


def test_one_column(tmp_path):
    for text in (
        "x\n1.5\n2\n\n3.25\n",
        "1.5\n2\n3.25",
        "My data\nx\n1.5\n2\n3.25",
        "x\n1,5\n2\n3,25\n",
    ):
        np.testing.assert_array_equal(read(tmp_path, text), [[1.5], [2], [3.25]])
    np.testing.assert_array_equal(read(tmp_path, "x\n1,5\n2,25\n", decimal=","), [[1.5], [2.25]])


@given(
    st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 2), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, separator):
    text = "\n".join(separator.join(map(str, row)) for row in [("a", "b"), *rows, (0.25, 0.5)])
    np.testing.assert_array_equal(read(tmp_path_factory.mktemp("t"), text)[:-1], rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3,x\n4,5", "row 4, column 'b' holds 'x'"),
        ("a,b\n1,2\n3,\n4,5", "row 3, column 'b' is empty"),
        ("a,b\n1,inf\n3,4\n4,5", "row 2, column 'b' holds 'inf'"),
        ("a,b\n1,1e400\n3,4\n4,5", "row 2, column 'b' holds '1e400'"),
        ("a,b\n1,１２\n3,4\n4,5", "row 2, column 'b' holds '１２'"),
        ("a,b\nx,2\n3,4\n4,5", "row 2, column 'a' holds 'x'"),
        ("a,b\nx,y\n3,4\n4,5", "row 2, column 'a' holds 'x'"),
        ("x,2\n3,4\n4,5", "row 1"),
        (",2.5\n3,4\n4,5.5", "row 1, column '1' is empty"),
        ("a,b\n1,2\n3,5,4\n4,5", "row 3 has more numbers"),
        ("who,a\nx,2\ny,3\nTotal,5", "row 4 holds 'Total'"),
        ("NA\n3\n4", "row 1"),
        ("a\nx\n3\n4", "row 2"),
        ("a;b\n1,234;2\n3,456;4", "decimal mark"),
        ("x\n1,5\n2,5\n", "one number or two columns"),
        ("a,b\n", "no rows|no column of numbers"),
        ("", "empty"),
    ],
)
def test_problems_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_visits_keep_ids_and_allow_missing_values(tmp_path):
    (tmp_path / "t.csv").write_text("id,age,z\n007,0,1\n7,1,NA\n7,2,3\n")
    frame = cohorts.visits(Data(path="t.csv"), tmp_path, (0,)).values
    assert frame["id"].tolist() == ["007", "7", "7"]
    assert frame["z"].isna().tolist() == [False, True, False]
    with pytest.raises(ValueError, match="no column 'height'"):
        cohorts.visits(Data(path="t.csv", value="height"), tmp_path, (0,))


def test_a_column_is_used_once(tmp_path):
    with pytest.raises(ValueError, match="each column once"):
        read(tmp_path, SAME["plain"], columns=["a", 1])
    with pytest.raises(ValueError, match="each column once"):
        cohorts.visits(Data(path="t.csv", value="b"), tmp_path, (0,))


def test_ids_are_numbers_however_they_are_spelt(tmp_path):
    def ids(*cells):
        rows = [f"{cell};0.5;1.5" for cell in cells]
        (tmp_path / "t.csv").write_text("\n".join(["id;age;z", *rows, "end;;"]), encoding="utf-8")
        return cohorts.visits(Data(path="t.csv"), tmp_path, (0,)).values["id"].tolist()[:-1]

    assert ids("12", "12.0", "1.2E+01", "１２", "0") == [12, 12, 12, 12, 0]
    assert ids("1", "1.000", "1E5") == ["1", "1.000", "1E5"]
    for cell in ("#DIV/0!", "n/a"):
        with pytest.raises(ValueError, match="row 3, column 'id'"):
            ids("1", cell, "2")
