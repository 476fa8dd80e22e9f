"""What reports, plots and notebooks say of fits whose groups are known, and progress."""

import html
import io
import re
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from inputs import hard_inputs
from matplotlib.figure import Figure

import dpjax
from dpjax.app.configs.config import Data
from dpjax.app.reports import sections, sheets
from dpjax.app.tables import sources
from dpjax.columns.cells import with_values
from dpjax.engine import progress
from dpjax.mixture import overview
from dpjax.mixture.api import checked_mixture
from dpjax.mixture.strata import Stratification
from dpjax.plots.projection import discriminants
from dpjax.results import overview as shared
from dpjax.samplers.kernel import OPENS_TABLE
from dpjax.sweep.checkpoints import Checkpoints

NAME = r"<b>$\bad{$"


def fit_with(data, labels, family=None, strata=None):
    """A fit whose every draw is `labels`, so that nothing is compiled for sampling."""
    mixture = checked_mixture(data, family, dpjax.PitmanYor())
    labels = np.broadcast_to(np.asarray(labels, np.int16), (2, 30, len(labels)))
    counts = np.full((2, 30), labels.max() + 1)
    values = mixture.family.numeric_levels(mixture.data.shape[1])
    samples = {"labels": labels, "num_clusters": counts, "concentration": np.ones((2, 30))}
    if strata is not None:
        strata = Stratification.of(strata, len(data))
        opens = ~pd.DataFrame({"stratum": strata.codes, "label": labels[0, 0]}).duplicated()
        samples[OPENS_TABLE] = np.broadcast_to(opens.to_numpy(), labels.shape)
        samples["stratum_concentration"] = samples["concentration"]
    return dpjax.MixtureFit(
        samples=samples,
        stratification=strata,
        stride=1,
        method="collapsed",
        process=dpjax.PitmanYor(),
        provenance={"num_warmup": 0},
        data=with_values(mixture.data, values),
        columns=mixture.columns,
        family=mixture.family,
    )


@pytest.fixture(scope="module")
def mixed():
    """Three groups that the first two columns know nothing of, and a far stray row."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [150, 100, 50, 1])
    table = pd.DataFrame(rng.normal(size=(301, 3)), columns=["noise", "more noise", NAME])
    table[NAME] += np.array([0, 10, 20, 1e5])[labels]
    table["colour"] = np.array(["red", "red", "<i>$x^$", "red"])[labels]
    return table, labels, fit_with(table, labels)


def test_the_finding_names_the_groups_and_what_divides_them(mixed):
    findings, tables = mixed[2]._overview()
    assert findings[0].startswith(
        "The 301 rows fall into 3 groups, of 150, 100 and 50, apart from 1"
    )
    assert f"most in {NAME} and colour, and least in" in findings[1]
    traits = tables["The groups"]["what sets it apart"]
    assert traits[0] == f"low {NAME}"
    assert float(traits[1].removeprefix(f"{NAME} near ")) == pytest.approx(10, abs=0.4)
    assert traits[2] == f"colour = <i>$x^$; high {NAME}"


def test_the_table_of_differences_is_the_members_own(mixed):
    data, labels, fit = mixed
    (table,) = overview.differences(fit).values()
    assert list(table["column"][:2]) == [NAME, "colour = red"]
    assert list(table.iloc[1, 2:]) == ["83%", "100%", "100%", "0%"]
    shown = [re.findall(r"-?[\d.]+", cell) for cell in table.iloc[0, 3:]]
    right = data[NAME].groupby(labels).quantile([0.5, 0.25, 0.75]).to_numpy().reshape(4, 3)[:3]
    np.testing.assert_allclose(np.array(shown, float), right, atol=0.15)
    assert "probabilities[colour = red]" in set(fit.groups()["parameter"])


def test_the_default_plot_separates_the_groups_and_has_a_legend(mixed):
    ax = dpjax.plots.clusters(mixed[2], Figure().subplots())
    points, colours = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (colours[nearest] == colours).all()
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend[:3] == ["group 0 (150)", "group 1 (100)", "group 2 (50)"]
    assert np.ptp(ax.get_xlim()) < 2 * np.ptp(points[:, 0])  # in spite of the stray row
    assert NAME in ax.get_xlabel()
    for column in (None, "colour"):
        dpjax.plots.differences(mixed[2], ax.figure.add_subplot(), column=column)
    ax.figure.savefig(io.BytesIO())  # which would fail on a name that was read as mathematics


def test_a_far_group_does_not_take_an_axis_of_the_projection():
    rng, labels = np.random.default_rng(0), np.arange(600) % 5
    centres = np.array([[0, 0, 0], [6, 0, 0], [0, 6, 0], [6, 6, 0], [12, 0, 300]])
    points = discriminants(centres[labels] + rng.normal(size=(600, 3)), labels, 5)
    means = np.stack([points[labels == g].mean(0) for g in range(5)])
    found = np.linalg.norm(points[:, None] - means, axis=2).argmin(1)
    assert (found == labels).mean() > 0.95


def test_a_notebook_shows_the_finding_with_text_escaped(mixed, monkeypatch):
    fit = mixed[2]
    for shown in (fit._repr_html_(), fit.summary()._repr_html_()):
        assert "3 groups" in shown
        assert html.escape(NAME) in re.sub("</?span>", "", shown)
        assert "<b>$" not in shown
    assert "<td>3</td>" in dpjax.MixtureFits((fit, fit))._repr_html_()
    monkeypatch.setattr(shared, "as_html", lambda _: 1 / 0)
    assert fit._repr_html_() is None


@pytest.mark.parametrize("name", ["sweep", "covariates", "covariates_sweep", "finite"])
def test_stored_results_show_themselves(name):
    shown = dpjax.load(ROOT / f"tests/stored/version-2/{name}.nc")._repr_html_()
    assert re.search(r"\d groups?", shown)
    assert not re.search(r"\bnan\b|effect_0", shown)


def test_a_sweep_says_whether_the_groups_depend_on_it(mixed):
    data, labels, fit = mixed
    coarse = fit_with(data, np.minimum(labels, 1))
    for other, words in ((fit, "the answer is the same: 3 groups"), (coarse, "2 to 3 groups")):
        assert words in dpjax.Sweep(np.array([1.0, 2.0]), (fit, other))._repr_html_()


@pytest.mark.parametrize(
    ("count", "num_groups"),
    [(2, 8), (12, 3), (71, 3), pytest.param(1_000, 3, marks=pytest.mark.slow)],
)
def test_the_plot_of_proportions_is_legible(count, num_groups):
    rng, strata = np.random.default_rng(0), np.arange(3_000) % count
    labels = np.where(rng.random(3_000) < strata / count, 0, rng.integers(num_groups, size=3_000))
    fit = fit_with(
        9 * labels + rng.normal(size=3_000), labels, strata=[f"$^{s:03}$" for s in strata]
    )
    band, table = fit.proportions(), sheets.proportions(fit)
    np.testing.assert_array_equal(table["rows"], pd.crosstab(strata, fit.partition()).stack())
    np.testing.assert_array_equal(table["upper"], band.upper.ravel())
    for group in (None, 1):
        ax = dpjax.plots.proportions(fit, Figure().subplots(), group=group)
        ax.figure.savefig(io.BytesIO())
        boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    drawn = ax.lines[0].get_data()[count > 24]
    np.testing.assert_allclose(np.sort(drawn), np.sort(band.mean[:, 1]))


def test_a_column_of_strata_is_no_data_and_has_no_gaps(tmp_path):
    def read(text, strata="SITE", **options):
        (tmp_path / "t.csv").write_text(text)
        return sources.rows(Data(path="t.csv", **options), tmp_path, "mixed", strata=strata)

    text = "x,site\n1.5,7\n2.5,10\n3.5,7.0\n"
    for found in (read(text), read(text, 2), read(text, "2", columns=["x", "site"])):
        assert (list(found.values), list(found.strata)) == (["x"], [7, 10, 7])
        assert "Not used" not in " ".join(found.notes)
    assert list(read(text.replace("10", "north")).strata) == ["7", "north", "7.0"]
    assert read(text).digest != read(text.replace("7.0", "10")).digest
    with pytest.raises(ValueError, match="row 3, column 'site' is empty"):
        read(text.replace("10", ""))


@pytest.mark.slow
def test_strata_through_the_command(tmp_path, run, key, monkeypatch):
    table = dpjax.datasets.load("faithful")
    table["site"] = np.where((table["waiting"] < 60) | (table.index % 4 == 0), "=a", "<b>")
    table.to_csv("t.csv", index=False)
    length = {"num_chains": 2, "num_warmup": 50, "num_samples": 600}
    line = [
        "mixture",
        "t.csv",
        "--out",
        "out",
        "--num-chains",
        "2",
        "--num-warmup",
        "50",
        "--num-samples",
        "600",
    ]
    command, save = [*line, "--strata", "site", "--stratum-concentration", 3], Checkpoints.save

    def save_and_fail(self, seconds):
        save(self, 0)
        raise OSError("killed")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="killed"):
        patch.setattr(Checkpoints, "save", save_and_fail)
        run(*command)
    assert list(tmp_path.glob("out/checkpoints/fit/*.npz"))
    assert "in different proportions" in run(*command)
    fit = dpjax.load("out/fit.nc")
    with warnings.catch_warnings(action="ignore", category=dpjax.ConvergenceWarning):
        alone = dpjax.fit_mixture(key, table, strata="site", stratum_concentration=3, **length)
    np.testing.assert_equal(fit.samples, alone.samples)
    shares = pd.read_csv("out/proportions.csv")
    assert list(shares["stratum"]) == ["<b>", "<b>", "'=a", "'=a"]
    np.testing.assert_allclose(shares["mean"], alone.proportions().mean.ravel())
    assert set(pd.read_csv("out/clusters.csv")["site"]) == {"<b>", "'=a"}
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert "<h2>The strata</h2>" in report
    assert "<b>" not in report
    for other, message in ((line, "changed"), (command[:-2], "--stratum-concentration changed")):
        with pytest.raises(SystemExit, match=message):
            run(*other)
    table.rename(columns={"site": "clinic"}).to_csv("t.csv", index=False)
    assert "draws were kept" in run(*line, "--strata", "3", *command[-2:])
    assert dpjax.load("out/fit.nc").stratification.column == "clinic"
    table.assign(site=table["site"][::-1].to_numpy()).to_csv("t.csv", index=False)
    with pytest.raises(SystemExit, match="different data"):
        run(*command)


def odd_tables():
    rng, half = np.random.default_rng(0), np.arange(60) % 2
    words = pd.DataFrame({c: np.array(["a", "b"])[half] for c in "xyz"})
    many = pd.DataFrame({"x": 9 * half + rng.normal(size=60), "c": np.arange(60) % 12}).astype(
        {"c": str}
    )
    return {name: (*own, None) for name, own in hard_inputs().items()} | {
        "all categories": (words, half, None),
        "many levels": (many, half, None),
        "all stray": (rng.normal(size=(60, 3)), np.arange(60), dpjax.Gaussian()),
        "binomial": (np.c_[30 * half, np.full(60, 40)], half, dpjax.Binomial()),
        "counts": (rng.poisson(1 + 30 * half[:, None], (60, 3)), half, dpjax.Poisson()),
        "regression": (
            rng.normal(size=(60, 3)) + 9 * half[:, None],
            half,
            dpjax.LinearRegression(),
        ),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", odd_tables())
def test_odd_tables_have_a_report(name):
    fit = fit_with(*odd_tables()[name])
    settings = {"kind": "mixture", "target_ess": None, "target_rhat": None}
    section = sections.describe({"axes": {}, "settings": settings}, fit, None, True)
    assert re.match(r"The [\d,]+ rows? (forms?|fall)", section.findings[0])
    assert section.topics[-1].title == "Diagnostics"
    assert not re.search(r"\bnan\b", fit._repr_html_())


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


class Cell(Stream):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "asked", "is_long", "is_shown"),
    [
        (Stream(True), None, True, True),
        (Cell(False), None, True, True),
        (Stream(True), None, False, False),
        (Stream(False), None, True, False),
        (Stream(True), False, True, False),
        (Stream(False), True, False, True),
    ],
    ids=["terminal", "notebook", "short", "piped", "off", "forced"],
)
def test_progress(monkeypatch, stream, asked, is_long, is_shown):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0 if is_long else 1e4)
    batch = SimpleNamespace(num_done=5)
    run = SimpleNamespace(batches=[batch], schedule=SimpleNamespace(num_sweeps=10))
    with progress.progress_bar([run], asked) as advance:
        advance(batch)
        assert stream.written.wait(30 if is_shown else 0.05) == is_shown
    assert ("100%" in stream.getvalue()) == bool(stream.getvalue()) == is_shown
    assert ("\r" in stream.getvalue()) == (is_shown and not asked)
