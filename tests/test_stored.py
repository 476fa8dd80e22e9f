"""Files of every format version open whole. Those in `stored/` must never be rewritten."""

import json

import numpy as np
import pytest
import xarray
from conftest import ROOT

import dpjax


@pytest.mark.parametrize("name", ["mixture", "categorical", "growth", "sweep"])
def test_version_1(name):
    path = ROOT / "tests/stored/version-1" / f"{name}.nc"
    result = dpjax.load(path)
    with xarray.open_datatree(path, engine="h5netcdf") as stored:
        xarray.testing.assert_equal(result.to_datatree(), stored.load())
    fit, expected = result[0] if name == "sweep" else result, path.with_name("expected.json")
    found = fit.curve(1, [0.5]).mean if name == "growth" else fit.log_density([[1, 2]])
    np.testing.assert_allclose(found, json.loads(expected.read_text())[name], rtol=1e-6)
