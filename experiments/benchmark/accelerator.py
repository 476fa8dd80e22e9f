"""Check and time everything on a real card, beside the same machine's CPU.

``python -m experiments.benchmark.accelerator [PART ...]`` needs none of the commands' packages.
"""

import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

import dpjax
from dpjax.core import machine, placement
from dpjax.engine import driver
from experiments.benchmark.programs import JOBS, MILLION, URNS, Job, table
from experiments.benchmark.tools import Missing, ess, isolated, timed
from experiments.data import blobs, standardized

_EVERY_CORE = 4_096
_TESTED = ("wide", "core", "families", "urns", "samplers", "many", "latent", "kernels", "growth")
_SWEEPS = 32


def tests() -> None:
    """The exact tests of the accelerator's forms."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "", "-k", "wide or accelerator"]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(machine.num_cores(), 14)), "--dist", "worksteal"]
    if subprocess.call(command + [f"tests/test_{part}.py" for part in _TESTED]):
        print("The tests FAILED.")


def _prepared(job: Job, problem: Any, where: placement.Placement) -> tuple[Callable[..., Any], int]:
    """A function that runs one batch for some sweeps, compiled and warmed up; and its width."""
    lanes = (
        job.chains // -(-job.chains // problem.most_lanes) if where.is_wide else problem.cpu_lanes
    )
    with jax.enable_x64(True), where.entered() as own:
        kernel, model, state, words = job.arguments(problem, lanes)
        model, words = jax.device_put((model, words), own)

    def advance(state: Any, first: int, count: int) -> Any:
        with jax.enable_x64(True), where.entered():
            span = np.array([first, count, count, 1], np.int32)
            return jax.block_until_ready(driver._advance(kernel, 8, model, state, words, span))

    with jax.enable_x64(True):
        state = advance(jax.device_put(state, own), 0, max(kernel.period, 8))[0]
    return functools.partial(advance, state, _SWEEPS), lanes


def sweeps() -> None:
    """Chain-sweeps a second once compiled: the card's, and that of a batch on every core."""
    problems = {job: job.problem() for job in JOBS}
    cases = [(job, problems[job], w) for job in JOBS for w in (placement.gpu(), placement.cpu())]
    ready, cores = machine.parallel_map(lambda case: _prepared(*case), cases), machine.num_cores()
    for job, (on_gpu, wide), (on_cpu, narrow) in zip(JOBS, ready[::2], ready[1::2], strict=True):
        card = timed(lambda: on_gpu(_SWEEPS), 3)[0] / _SWEEPS
        count = 8 if job == MILLION else 256 if job.rows <= 400 else _SWEEPS
        every = timed(lambda: machine.parallel_map(on_cpu, [count] * cores), 2)[0] / count
        print(
            f"{job}: {1e3 * card:.3g} ms for a sweep of {wide:,}, so {wide / card:,.0f} a second, "
            f"against {cores * narrow / every:,.0f} on {cores} cores: "
            f"{wide / card * every / cores / narrow:.1f}×"
        )


def urns() -> None:
    """Whole urns: draws a second once compiled."""
    for device in ("gpu", "cpu"):
        simulate = functools.partial(
            dpjax.simulate_urns, jax.random.key(0), 25.0, dist.Normal(), **URNS, device=device
        )
        first, best = (timed(lambda: jax.block_until_ready(simulate()), n)[0] for n in (1, 3))
        draws = URNS["num_draws"] * URNS["num_urns"]
        print(f"urns, {device}: {draws / best / 1e9:.1f} billion draws/s; first call {first:.1f} s")


def small() -> None:
    """Which exact sampler suits small data on the card: ESS of K a second, without compilation."""
    data, family = standardized(table(82, 1)[0])
    for method in ("collapsed", "slice"):
        job = Job(method, 82, 1, 4_096)
        seconds = timed(
            functools.partial(_prepared(job, job.problem(), placement.gpu())[0], 256), 2
        )[0]
        options: Any = {"method": method, "num_samples": 8_000, "num_chains": 16, "device": "cpu"}
        counts = dpjax.fit_mixture(jax.random.key(0), data, family=family, **options).samples[
            "num_clusters"
        ]
        each = ess(counts) / counts.size
        rate = each * 256 * job.chains / seconds
        print(f"galaxies, {method}: ESS {each:.3f} a sweep, so {rate:,.0f} a second")


def _whole_call(name: str, device: str) -> str:
    key, length = jax.random.key(0), {"num_chains": 4, "num_warmup": 200, "num_samples": 1_000}
    if name == "many":
        pool = [standardized(blobs(seed, 100, 2, 3)[0]) for seed in range(100)]
        datasets = [data for data, _ in pool] * 100
        seconds, fits = timed(
            lambda: dpjax.fit_mixtures(key, datasets, family=pool[0][1], **length, device=device)
        )
        mean = fits.samples["num_clusters"].mean()
        return (
            f"10,000 data sets: {seconds:.1f} s, E[K] {mean:.3f}, on {fits[0].provenance['device']}"
        )
    data, truth = table(MILLION.rows, MILLION.columns)
    length["num_samples"] = 200
    seconds, fit = timed(lambda: dpjax.fit_mixture(key, data, **length, device=device))
    score = dpjax.adjusted_rand_index(fit.samples["labels"][0, -1], truth)
    return f"1,000,000 × 16: {seconds:.1f} s, ARI {score:.4f}, on {fit.provenance['device']}"


def calls() -> None:
    """Whole calls in new processes, with set-up, compilation and diagnostics."""
    for name in ("million", "many"):
        for device in ("auto", "cpu"):
            print(isolated(_whole_call, name, device, cores=_EVERY_CORE), flush=True)


PARTS = {part.__name__: part for part in (tests, sweeps, urns, small, calls)}


def accelerator(*names: str) -> None:
    """These parts, or all."""
    os.environ.setdefault(
        "XLA_PYTHON_CLIENT_PREALLOCATE", "false"
    )  # several processes use the card
    if not placement.accelerators():
        raise Missing("JAX sees no accelerator")
    print(f"{placement.gpu()}; {placement.cpu()}; jax {jax.__version__}", flush=True)
    for name in names or PARTS:
        print(f"({name} took {timed(PARTS[name])[0]:.0f} s)", flush=True)


if __name__ == "__main__":
    accelerator(*sys.argv[1:])
