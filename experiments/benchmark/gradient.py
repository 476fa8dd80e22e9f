"""dpjax through NumPyro, against a plainly written stick-breaking model."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import dpjax
from experiments.benchmark.tools import ess, isolated, timed
from experiments.data import standardized

_WARMUP, _SAMPLES, _CHAINS = 1_000, 5_000, 4


def _plain(y: Any, truncation: int) -> None:
    sticks = numpyro.sample("sticks", dist.Beta(1.0, 1.0).expand([truncation - 1]))
    weights = jnp.append(sticks, 1) * jnp.append(1, jnp.cumprod(1 - sticks))
    with numpyro.plate("components", truncation):
        variance = numpyro.sample("variance", dist.InverseGamma(1.5, 0.125))
        mean = numpyro.sample("mean", dist.Normal(0, jnp.sqrt(variance / 0.1)))
    logits = jnp.log(weights) + dist.Normal(mean, jnp.sqrt(variance)).log_prob(y[:, None])
    numpyro.factor("y", jax.nn.logsumexp(numpyro.deterministic("logits", logits), 1).sum())


def _sampler(name: str) -> Callable[[Any], np.ndarray]:
    """A function from a key to (chain, draw) values of K."""
    data, family = standardized(dpjax.datasets.load("galaxies").to_numpy(float))
    lengths = {"num_warmup": _WARMUP, "num_samples": _SAMPLES}

    def under_mcmc(kernel: Any, read: Any, *args: Any, **options: Any) -> Any:
        @jax.jit  # MCMC would otherwise compile in every run
        def run(key: Any) -> Any:
            mcmc = MCMC(kernel, progress_bar=False, **lengths, **options)
            mcmc.run(key, *args)
            return read(mcmc.get_samples(group_by_chain=True))

        return lambda key: np.concatenate([run(own) for own in jax.random.split(key, _CHAINS)])

    def occupied(samples: Any) -> Any:
        labels = jax.random.categorical(jax.random.key(0), samples["logits"])
        return (jnp.diff(jnp.sort(labels)) != 0).sum(-1) + 1

    if name == "plain":
        run = under_mcmc(NUTS(_plain), occupied, data[:, 0], 20)
    elif name == "nuts":

        def run(key: Any) -> Any:
            fit = dpjax.fit_mixture(
                key,
                data,
                family=family,
                method="nuts",
                truncation=20,
                num_chains=_CHAINS,
                **lengths,
            )
            return fit.samples["num_clusters"]
    else:
        options = {"num_chains": 64, "chain_method": "vectorized"} if name == "vectorized" else {}
        run = under_mcmc(
            dpjax.models.MixtureKernel(data, family=family), lambda s: s["num_clusters"], **options
        )
    return run


def _rate(name: str) -> str:
    """ESS of K a CPU second with warm-up counted, over three keys; compilation is given apart."""
    run, keys = _sampler(name), jax.random.split(jax.random.key(0), 3)
    cold, *timings = (timed(lambda: run(key), clock=time.process_time) for key in (keys[0], *keys))
    rates = [ess(counts) / seconds for seconds, counts in timings]
    return (
        f"{np.mean(rates):,.0f} ESS/s ({min(rates):,.0f} to {max(rates):,.0f}); "
        f"E[K] {timings[0][1].mean():.2f}; compilation {cold[0] - timings[0][0]:.1f} s"
    )


def numpyro_paths() -> None:
    """Galaxies, with truncation 20."""
    for name, words in {
        "plain": "plain stick-breaking NUTS",
        "nuts": 'method="nuts"',
        "kernel": "MixtureKernel under MCMC, one chain at a time",
        "vectorized": "MixtureKernel under MCMC, 64 vectorised chains",
    }.items():
        print(f"{words}: {isolated(_rate, name)}")
