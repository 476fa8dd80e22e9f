"""The examples in the README and the docs run, and the docs' links and names are real."""

import doctest
import inspect
import re
import tomllib

import numpy as np
import pytest
from conftest import ROOT
from matplotlib import pyplot

import dpjax
from dpjax.app.configs.config import parse_config
from experiments import tutorials

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def species_are_found(penguins, fit, **_):
    assert fit.summary().num_groups == 3
    assert dpjax.adjusted_rand_index(fit.partition(), penguins["species"]) > 0.95


def penguins_hold(fit, means, mass, lower, upper, shares, **others):
    species_are_found(fit=fit, **others)
    assert not fit.problems()
    assert 3 < fit.samples["num_clusters"].mean() < 4
    means = means.pivot(index="parameter", columns="group", values="median")
    weight, bill = means.loc["mean[body_mass_g]"], means.loc["mean[bill_length_mm]"]
    assert weight[1] > weight[0] + 1_000 and abs(weight[2] - weight[0]) < 150
    assert bill[2] - bill[0] == pytest.approx(10, abs=1)
    assert fit.relevance().between(0.4, 0.65).all()
    assert fit.certainty()[271] < 0.85 < fit.certainty()[3]
    assert upper[3, mass] < weight[1] < upper[271, mass] and lower[271, mass] < weight[0]
    assert ((shares["lower"] < 0.5) & (shares["upper"] > 0.5)).all()


def the_cohort_holds(fit, pattern, faltering, contrasts, chances, **_):
    assert fit.summary().num_groups == 3 and not fit.problems()
    assert dpjax.adjusted_rand_index(fit.partition(), pattern) > 0.7
    assert (fit.outliers()["height_z"] == -99).sum() == 2
    assert fit.samples["noise_variance"].mean() == pytest.approx(0.15, abs=0.01)
    velocities, recovering = fit.group_velocities(), 3 - faltering
    assert (abs(velocities.mean[0]) < 0.5).all() and (velocities.upper[faltering] < 0).all()
    assert velocities.upper[recovering, 0] < 0 < velocities.lower[recovering, -1]
    against_steady = contrasts[contrasts["other"] == 0].set_index("group")
    assert against_steady["lower"][faltering] < -10 < against_steady["upper"][faltering] < 0
    assert against_steady["lower"][recovering] < 0 < against_steady["upper"][recovering]
    assert chances[faltering] > 0.6 and chances[recovering] > chances[0]


def the_simulation_holds(results, swept, **_):
    assert list(results["split"][[0, 2, 5]]) == [0, 0, 1] and 0 < results["split"][3] < 1
    assert results["ari"][5] > 0.95 and results["K"][0] == pytest.approx(3, abs=0.5)
    assert (swept["num_groups"] == 2).all()
    assert swept["num_clusters_mean"][4] > 4 * swept["num_clusters_mean"][0]
    assert swept["log_evidence"][4] < -3 and np.ptp(swept["log_evidence"][:4]) < 1.5


#: What each page concludes in words, as a check of the names that its examples define.
CONCLUSIONS = {
    "README": species_are_found,
    "penguins": penguins_hold,
    "cohort": the_cohort_holds,
    "simulation": the_simulation_holds,
}


@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, outputs = tutorials.run(page)
    pyplot.close("all")
    assert names["dpjax"] is dpjax
    if page in tutorials.PAGES:
        CONCLUSIONS[page.stem](**names)
        shown = tutorials.EXAMPLE.finditer(page.read_text(encoding="utf-8"))
        assert [bool(example["output"]) for example in shown] == list(map(bool, outputs))
        assert all((page.parent / figure.name).exists() for figure in tmp_path.glob("*.png"))


def public_objects():
    """The functions and classes of dpjax and of its public modules, by name."""
    for name in dpjax.__all__:
        if not inspect.ismodule(found := getattr(dpjax, name)):
            yield name, found
        else:
            yield from ((f"{name}.{own}", getattr(found, own)) for own in found.__all__)


def test_every_public_name_has_an_example():
    examples = doctest.DocTestParser().get_examples
    objects = [(name, found) for name, found in public_objects() if callable(found)]
    assert len(objects) > 60
    assert [name for name, found in objects if not examples(found.__doc__ or "")] == []


def test_configs_links_and_names():
    for page in PAGES:
        for text in blocks(page, "toml"):
            assert parse_config(tomllib.loads(text), ROOT).points
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in dpjax.__all__ if f"`{name}`" not in api] == []
