"""The examples in the README and the docs run, and the docs' links and names are real."""

import re
import tomllib

import pytest
from conftest import ROOT

import dpjax
from dpjax.app.configs.config import parse_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.filterwarnings("ignore::dpjax.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), namespace)
    assert namespace["dpjax"] is dpjax


def test_configs_links_and_names():
    for page in PAGES:
        for text in blocks(page, "toml"):
            assert parse_config(tomllib.loads(text), ROOT).points
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in dpjax.__all__ if f"`{name}`" not in api] == []
