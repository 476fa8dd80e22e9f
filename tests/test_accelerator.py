"""The compiled programs: one fused kernel on a CPU, and what can be checked of a GPU's."""

import re

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import dpjax
from dpjax.core import device
from dpjax.engine import driver
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from experiments.data import blobs

ROWS, SWEEPS = 328, 32


def program(name, key):
    """A function and its arguments."""
    if name == "urn":
        return lambda k: dpjax.polya_urn(k, 2.0, dist.Normal(), num_draws=ROWS).values, (key,)
    process = dpjax.PitmanYor(dist.Gamma(2, 4))
    if name == "growth":
        problem = growth_problem(*dpjax.simulate_growth(key, ROWS)[:3], process=process)
    else:
        method, columns = name.split()
        family = dpjax.Gaussian(mean=np.zeros(int(columns)), kappa=0.1, scale=np.eye(int(columns)))
        problem = mixture_problem(blobs(0, ROWS, int(columns), 3)[0], family, process, method)
    batch = Run(problem, (1,), Length(32 if "collapsed" in name else 1, 8, 8)).batches[0]
    kernel, state = batch.start(None)
    arguments = batch.model, state, batch.words, np.array([0, SWEEPS, 0, 1], np.int32)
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
    assert not re.findall(r"f(?:32|64)\[[\d,]*\] = scatter.add", str(traced)) or name == "nuts 2"
    if name != "nuts 2":  # its trajectories end when the data say so
        # A GPU sends each condition of a `while` or `cond` to the host; a `scan` has none.
        # The loop over sweeps is the only one.
        assert len(re.findall(r"\b(?:while|cond)\[", str(traced))) == (name != "urn")
        through_rows = re.findall(rf"length={ROWS}\b", str(traced))
        assert len(through_rows) == (name == "collapsed 2")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the fused kernel is for a CPU")
@pytest.mark.parametrize(("name", "most"), [("collapsed 2", 0), ("slice 2", 5), ("growth", 3)])
def test_the_cpus_program_keeps_its_fused_kernels(name, most, key):
    """`one_kernel` falls back in silence, and so would XLA if it ignored the attribute."""
    with jax.enable_x64(True):
        function, arguments = program(name, key)
        text = jax.jit(function).lower(*arguments).compile().as_text()
    bodies = dict(re.findall(r"^(ENTRY|%[\w.-]+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))

    def dispatched_loops(name):
        """The loops that XLA's runtime steps through, one operation at a time."""
        lines = [line for line in bodies[name].splitlines() if "xla_cpu_small_call" not in line]
        inner = re.findall(r" (?:while|call)\(.*(?:body|to_apply)=(%[\w.-]+)", "\n".join(lines))
        return sum(" while(" in line for line in lines) + sum(map(dispatched_loops, inner))

    assert dispatched_loops("ENTRY") <= most < text.count(" while(")
