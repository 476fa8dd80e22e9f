"""What can be checked of the accelerator's programs without one."""

import re

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import dpjax
from dpjax.core import device
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.results.problem import Length
from dpjax.results.run import Run
from dpjax.samplers import driver
from experiments.data import blobs

ROWS, SWEEPS = 300, 32


def program(name, key):
    """A function and its arguments."""
    if name == "urn":
        return lambda k: dpjax.polya_urn(k, 2.0, dist.Normal(), num_draws=ROWS).values, (key,)
    if name == "growth":
        problem = growth_problem(*dpjax.simulate_growth(key, ROWS)[:3])
    else:
        method, columns = name.split()
        problem = mixture_problem(blobs(0, ROWS, int(columns), 3)[0], 1.0, None, 0.0, method)
    batch = Run(problem, (1,), dist.Gamma(2, 4), Length(2, 8, 8)).batches[0]
    kernel, state = batch.start(None)
    arguments = batch.model, state, batch.words, np.array([0, SWEEPS], np.int32)
    return lambda *a: driver.sweeps(kernel, SWEEPS, *a)[1], arguments


@pytest.mark.parametrize(
    "name", ["collapsed 2", "slice 2", "slice 8", "variational 2", "nuts 2", "growth", "urn"]
)
def test_programs_lower_for_cuda_and_stay_on_the_device(name, key):
    with jax.enable_x64(True), device.wide(True):
        function, arguments = program(name, key)
        text = jax.export.export(jax.jit(function), platforms=["cuda"])(*arguments).mlir_module()
        traced = jax.make_jaxpr(function)(*arguments)
    assert "callback" not in text
    assert "xla_cpu_small_call" not in text
    assert all("HIGHEST" in line for line in re.findall(r"stablehlo.dot_general.*f32.*", text))
    if name != "nuts 2":  # its trajectories end when the data say so
        # A GPU sends each condition of a `while` or `cond` to the host; a `scan` has none.
        assert not re.findall(r"\b(?:while|cond)\[", str(traced))
        through_rows = re.findall(rf"length={ROWS}\b", str(traced))
        assert len(through_rows) == (name == "collapsed 2")
