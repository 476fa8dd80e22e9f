"""Files that pandas, NumPy, openpyxl and R write give back the numbers that went in."""

import datetime
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from dpjax.app.configs.config import Data
from dpjax.app.tables import cohorts, sources

NAMES = ["length", "Body mass (g)", "šířka", "x_1", "PAR1"]
REMARKS = ["whole", "New York", "chipped, worn", "a;b", '5" long', "it's", "two\nlines", "<0.1", ""]


@st.composite
def frames(draw):
    """Measurements of many sizes and roundings. The first cell settles the decimal mark."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = draw(st.sampled_from([7, 40, 300]))
    names = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True))
    columns = {}
    for name in names:
        scale = draw(st.sampled_from([1, -30, 100, 1e5]))
        columns[name] = (scale * rng.uniform(1, 2, rows)).round(draw(st.sampled_from([2, 3, 15])))
    frame = pd.DataFrame(columns)
    frame.iloc[:3, 0] = frame.iloc[:, 0].median() // 1 + np.array([0.25, -0.75, 0.75])
    frame.iloc[0, 1:] = frame.iloc[1:, 1:].mean().round(2) + 0.001
    return frame


def read(path, **options):
    return sources.rows(Data(path=path.name, **options), path.parent).values


@given(
    frame=frames(),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " .", " ,", ",,"]),
    index=st.sampled_from(["none", "default", "filtered", "named", "two levels", "saved twice"]),
    remarks=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "quoting": st.sampled_from([0, 1, 2]),
            "lineterminator": st.sampled_from(["\n", "\r\n"]),
            "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        }
    ),
    suffix=st.sampled_from([".csv", ".csv.gz"]),
)
def test_pandas_to_csv(tmp_path_factory, frame, marks, index, remarks, options, suffix):
    path, saved = tmp_path_factory.mktemp("t") / f"t{suffix}", frame.copy()
    if remarks:
        saved["remark"] = np.resize(REMARKS, len(saved))
    if index in ("filtered", "saved twice"):
        saved.index = saved.index * 3 + 1
    if index == "saved twice":
        saved = saved.reset_index(names="Unnamed: 0")
    if index == "named":
        saved.index.name = "subject_id"
    if index == "two levels":
        saved.index = pd.MultiIndex.from_arrays(divmod(saved.index, 3))
    saved.to_csv(path, sep=marks[0], decimal=marks[1], index=index != "none", **options)
    one_bare_column = frame.shape[1] == 1 and index == "none" and not remarks
    found = read(path, decimal="," if one_bare_column and marks[1] == "," else None)
    pd.testing.assert_frame_equal(found, frame, check_exact=True)


@given(
    frame=frames(),
    delimiter=st.sampled_from([" ", ",", ", ", "\t", ";"]),
    fmt=st.sampled_from(["%.18e", "%.4f", "%14.5f", "%-14.2f", "%s"]),
    header=st.sampled_from(["", "{}", "Made by a script\n{}"]),
    comments=st.sampled_from(["# ", "#", ""]),
    footer=st.booleans(),
)
def test_numpy_savetxt(tmp_path_factory, frame, delimiter, fmt, header, comments, footer):
    path, names = tmp_path_factory.mktemp("t") / "t.txt", list("abcd")[: frame.shape[1]]
    header = header.format(delimiter.join(names)) if comments else header and delimiter.join(names)
    footer = "the end" if footer and comments == "# " else ""
    np.savetxt(path, frame, fmt, delimiter, header=header, comments=comments, footer=footer)
    found = read(path, columns=names[::-1] if header else None)
    written = np.char.mod(fmt, frame.to_numpy()).astype(float)
    np.testing.assert_array_equal(found, written[:, ::-1] if header else written)


@given(
    frame=frames(),
    title=st.sampled_from([[], [["Shells"]], [["Shells", 2019], []]]),
    margin=st.integers(0, 2),
    stray=st.sampled_from(["2,5", "1.234", None, True, datetime.date(2020, 1, 2), "#DIV/0!"]),
    style=st.sampled_from(["General", "#,##0.00", "0%"]),
)
def test_openpyxl(tmp_path_factory, frame, title, margin, stray, style):
    path, book = tmp_path_factory.mktemp("t") / "t.xlsx", openpyxl.Workbook()
    remarks = ["whole", stray] + ["worn"] * (len(frame) - 2)
    for row in [*title, [*frame, "remark"], *frame.assign(remark=remarks).to_numpy().tolist()]:
        book.active.append([None] * margin + row)
    for row in book.active:
        for cell in row:
            cell.number_format = cell.number_format if cell.is_date else style
    book.create_sheet("Notes").append(["Measured in May"])
    book.save(path)
    pd.testing.assert_frame_equal(read(path), frame, rtol=1e-15, atol=0)


@given(frame=frames(), index=st.booleans(), suffix=st.sampled_from(["xlsx", "parquet"]))
def test_pandas_typed_formats(tmp_path_factory, frame, index, suffix):
    path = tmp_path_factory.mktemp("t") / f"t.{suffix}"
    saved = frame.assign(day=pd.Timestamp("2020-01-02"), remark="a,b").set_axis(frame.index * 2)
    (saved.to_excel if suffix == "xlsx" else saved.to_parquet)(path, index=index)
    pd.testing.assert_frame_equal(read(path), frame, rtol=1e-15, atol=0)


R_DATA = r"""
all <- data.frame(child = rep(1:20, each = 4), age = (1:80) / 8, z = 100 + (1:80) / 16)
all$remark <- c("whole", "worn")
d <- all[seq(1, 80, 2), ]
remarked <- transform(d, remark = c("New York", "5\" long", "a, b", NA))
named <- d
rownames(named) <- paste0("visit", 1:40)
again <- function(x) { write.csv(x, "t.tmp"); read.csv("t.tmp") }
"""
R_CALLS = [
    "write.table(d, f)",
    "write.table(d[1:3], f)",
    "write.table(remarked, f)",
    "write.table(named, f)",
    "write.table(named[1:3], f, quote = FALSE, sep = '\\t')",
    "write.table(as.matrix(d[1:3]), f)",
    "write.table(d[40:1, ], f)",
    "write.table(d, f, quote = FALSE)",
    "write.table(d, f, dec = ',')",
    "write.table(d, f, sep = ',')",
    "write.table(remarked, f, sep = '\\t', na = '')",
    "write.table(d, f, sep = '\\t', col.names = NA)",
    "write.table(remarked, f, row.names = FALSE)",
    "write.csv(remarked, f)",
    "write.csv(d, f, row.names = FALSE, fileEncoding = 'UTF-8')",
    "write.csv(d, gzfile(f))",
    "write.csv2(remarked, f)",
    "write.csv(again(d), f)",
    "write.csv(again(again(d)), f, row.names = FALSE)",
    "capture.output(print(d), file = f)",
]
READR_CALLS = [
    "readr::write_csv(remarked, f)",
    "readr::write_csv2(remarked, f)",
    "readr::write_tsv(d, f)",
    "readr::write_delim(remarked, f)",
    "readr::write_excel_csv(remarked, f)",
    "{ write.csv(d, 't.tmp'); readr::write_csv(readr::read_csv('t.tmp'), f) }",
]


@pytest.fixture(scope="module")
def written_by_r(tmp_path_factory):
    """The file of each call. Those of readr are absent if it is not installed."""
    if not shutil.which("Rscript"):
        pytest.skip("needs Rscript")
    folder = tmp_path_factory.mktemp("r")
    files = {call: folder / f"{i}.txt" for i, call in enumerate(R_CALLS + READR_CALLS)}
    lines = [
        f"f <- '{path.name}'; if ({int(call in R_CALLS)} || requireNamespace('readr')) {call}"
        for call, path in files.items()
    ]
    (folder / "write.R").write_text(R_DATA + "\n".join(lines))
    subprocess.run(["Rscript", "write.R"], cwd=folder, check=True, capture_output=True)
    return files


@pytest.mark.parametrize("call", R_CALLS + READR_CALLS)
def test_r(written_by_r, call):
    path, row = written_by_r[call], np.arange(1, 80, 2)
    if call in READR_CALLS and not path.exists():
        pytest.skip("needs readr")
    right = pd.DataFrame({"child": (row + 3) // 4, "age": row / 8, "z": 100 + row / 16})
    roles = {"subject": "child", "time": "age", "value": "z"}
    for found in (
        read(path),
        cohorts.visits(Data(path=path.name, **roles), path.parent, (0,)).values,
        cohorts.visits(Data(path=path.name), path.parent, (0,)).values,
    ):
        found = found.astype(float).sort_values("age", ignore_index=True)
        pd.testing.assert_frame_equal(found, right.astype(float), check_exact=True)
