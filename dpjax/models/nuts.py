"""NUTS for a user's truncated model: the truncation is checked, and the labels recovered.

The rules for both are those of `method="nuts"`. The chains run under NumPyro's `MCMC`, not under
dpjax's driver, which would turn on 64-bit types inside the user's model.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

from dpjax.core import checks, device
from dpjax.mixture import truncated
from dpjax.models.mixtures import LOGITS, default_truncation


class TruncatedRun(NamedTuple):
    """The model's sites with "labels" and "num_clusters", all (chain, draw, ...), and the run."""

    samples: dict[str, np.ndarray]
    truncation: int
    mcmc: MCMC


def run_nuts(
    key: Array,
    model: Callable[..., Any],
    *args: Any,
    truncation: int | None = None,
    num_chains: int = 4,
    num_warmup: int = 1_000,
    num_samples: int = 1_000,
    target_accept_prob: float = truncated.TARGET_ACCEPT_PROB,
    **kwargs: Any,
) -> TruncatedRun:
    """Run NUTS on ``model(*args, truncation=..., **kwargs)``, which calls `sum_out_labels` once.

    The first truncation comes from the error bound, at the `concentration` and `discount` among
    `kwargs`. While the last component holds a point in over 1% of the draws, the truncation is
    raised and the fit is redone.
    """

    def logits(values: dict[str, Array], count: int) -> Array:
        run = handlers.substitute(handlers.seed(model, 0), values)
        trace = handlers.trace(run).get_trace(*args, truncation=count, **kwargs)
        found = [s["infer"][LOGITS] for s in trace.values() if LOGITS in s.get("infer", ())]
        if len(found) != 1:
            raise ValueError(f"the model must call sum_out_labels once, not {len(found)} times")
        return found[0]

    n = len(jax.eval_shape(lambda: logits({}, 2)))
    count = default_truncation(
        truncation, kwargs.get("concentration", 1.0), n, kwargs.get("discount", 0.0)
    )
    chains = checks.count("num_chains", num_chains)
    how = "parallel" if jax.local_device_count() >= chains else "sequential"
    while True:
        key, run_key, label_key = jax.random.split(key, 3)
        mcmc = MCMC(
            NUTS(model, target_accept_prob=target_accept_prob),
            num_chains=chains,
            num_warmup=num_warmup,
            num_samples=num_samples,
            chain_method="vectorized" if device.is_wide() else how,
            progress_bar=False,
        )
        mcmc.run(run_key, *args, truncation=count, **kwargs)

        def recover(own: Any) -> Any:
            labels = jax.random.categorical(own[0], logits(own[1], count)).astype(jnp.int32)
            return jax.tree.map(lambda a: a[..., 0], truncated.partition_of(labels[:, None], count))

        draws, keys = mcmc.get_samples(), jax.random.split(label_key, chains * num_samples)
        partitions, sizes = lax.map(recover, (keys, draws))
        if not truncated.is_too_small((sizes[:, -1] > 0).sum(), len(keys)):
            samples = {
                name: np.reshape(np.asarray(values), (chains, -1, *values.shape[1:]))
                for name, values in (draws | partitions).items()
            }
            return TruncatedRun(samples, count, mcmc)
        count = truncated.larger_truncation(count)
