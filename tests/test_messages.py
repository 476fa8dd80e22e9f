"""Messages name what the caller can type: an argument, a config's key or a flag."""

import re

import pandas as pd
import pytest
import typer
from conftest import ROOT

import dpjax
from dpjax.app import cli
from dpjax.app.configs import spelling
from dpjax.app.configs.config import KINDS
from dpjax.core.wording import option, spelt_by
from dpjax.results import diagnostics

GROWTH = "growth t.csv --subject 1 --time 2 --value 3"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mixture t.csv --num-chains 0", "error: --num-chains: Input should be greater"),
        ("mixture t.csv --concentration 0", "error: --concentration must be positive"),
        ("mixture t.csv --decimal x", "error: --decimal: "),
        ("mixture t.csv --target-rhat 0.5", "error: --target-rhat must be above 1"),
        ("mixture t.csv --num-samples 9 --max-samples 3", "error: --max-samples must be"),
        ("mixture t.csv --num-chains 99999 --num-samples 9999999", "--num-chains or --num-samples"),
        ("mixture t.csv --columns 3 --family regression", "error: --family regression needs"),
        ("mixture t.csv --columns num_samples=3", "no column 'num_samples=3'.*'num_chains'"),
        ("mixture target_ess.csv", r"target_ess\.csv"),
        (f"{GROWTH} --num-knots 2 --knots 0.5", "--num-knots is 2, but --knots lists 1"),
        (f"{GROWTH} --prior flat", "error: --prior must be one of"),
        (f"{GROWTH} --time-range 5 6", "error: --time-range must be"),
        ("sweep c.toml", "error: target_rhat must be above 1"),
    ],
)
def test_errors(tmp_path, run, line, message):
    columns = {"child": [1, 1, 2, 2], "num_chains": [0, 1.5, 0, 1], "z": [1.5, 2, 4, 3]}
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    (tmp_path / "c.toml").write_text("target_rhat = 0.5")
    with pytest.raises(SystemExit, match=message):
        run(*line.split())


def test_warnings_in_the_terminal_and_the_report(tmp_path, run, monkeypatch):
    monkeypatch.setattr(diagnostics, "rhat_and_ess", lambda _: (2.0, 5.0))
    monkeypatch.setattr("dpjax.app.reports.sections.draw_figures", lambda *_: [])
    dpjax.datasets.load("galaxies").to_csv("t.csv", index=False)
    (tmp_path / "c.toml").write_text("concentration = 1\nnum_chains = 2\nnum_samples = 50")
    for line, remedy in (
        (
            "mixture t.csv --num-chains 2 --num-samples 50",
            "--num-samples 200 or --target-ess 400",
        ),
        ("sweep c.toml", "num_samples = 200 or target_ess = 400"),
    ):
        out = tmp_path / line.split()[0]
        for arguments in ([*line.split(), "--out", out], ["report", out]):
            assert remedy in run(*arguments)
            assert remedy in (out / "report.html").read_text()
    assert "num_samples=200 or target_ess=400" in dpjax.load("sweep/fit.nc").problems()[0]
    with pytest.raises(
        ValueError, match=r"seed changed\. Choose another out, or pass overwrite=True"
    ):
        dpjax.run_experiment("c.toml", "sweep", seed=1)


@pytest.mark.parametrize("command", ["mixture", "growth"])
def test_every_flag_that_a_message_names_exists(command):
    source = "".join(path.read_text("utf-8") for path in (ROOT / "dpjax").rglob("*.py"))
    named = set(re.findall(r"""\boption\(["'](\w+)""", source))
    flags = {
        flag for p in typer.main.get_command(cli.app).commands[command].params for flag in p.opts
    }
    with spelt_by(spelling.of_command(command)):
        wanted = {
            option(name) for name in named & {*KINDS[command].model_fields, "out", "overwrite"}
        }
    assert "--max-samples" in wanted
    assert wanted <= flags
