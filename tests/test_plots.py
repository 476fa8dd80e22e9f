import io

import numpy as np
import pandas as pd
import pytest
from inputs import two_groups
from matplotlib.figure import Figure

import dpjax


def test_ellipses_hold_their_groups_and_labels_stay_text(key):
    data = two_groups(272, 2)[0]
    fit = dpjax.fit_mixture(key, pd.DataFrame(data, columns=[r"$\bad{$", "y"]))
    left, right = Figure().subplots(1, 2)
    assert dpjax.plots.clusters(fit, left) is left
    for line in left.lines:
        assert line.get_path().contains_points(data).sum() == pytest.approx(0.95 * 136, abs=7)
    x, y = dpjax.plots.density(fit, right).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
    left.figure.savefig(io.BytesIO())
    assert left.get_xlabel() == right.get_xlabel() == fit.columns[0]
