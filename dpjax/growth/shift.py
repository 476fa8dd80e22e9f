"""A Gibbs step that moves each class's mean together with its members' slopes.

Where visits say little about a subject's slopes, those stay near the class mean, and the mean given
the slopes stays near them, so the pair creeps. Here the deviations from the mean are held fixed
instead, and the common shift is drawn from its Gaussian conditional, with the intercepts integrated
out. Alternating the two views is interweaving (Yu & Meng 2011).
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from dpjax.core.fusion import concatenated, stored
from dpjax.core.linalg import Factor, add_up, packed_index
from dpjax.core.random import Stream
from dpjax.families.gaussian import Gaussian
from dpjax.growth.components import by_label
from dpjax.samplers.labels import add_by_label


def shift_classes(
    stream: Stream, family: Gaussian, labels: Array, slopes: Array, data: Array, forms: Array
) -> Array:
    """The shifted slopes. `data` are the subjects' quadratic forms and `forms` the classes'."""
    size, capacity = len(slopes), forms.shape[1]
    split = packed_index(size, 0)
    terms = stored(concatenated([data[:split], _gradient(data, slopes)]))
    zeros = jnp.zeros((capacity, len(terms), 1), terms.dtype)
    sums = add_by_label(zeros, labels[:, None], terms[..., None])[..., 0].T
    prior, centre = family.kappa.astype(forms.dtype) * forms, family.mean.astype(forms.dtype)
    pull = _gradient(prior, centre[:, None]) - sums[split:]
    noise = stream.normal((size, capacity, 1))[..., 0]
    return slopes + by_label(Factor(sums[:split] + prior[:split]).solve(pull, noise), labels)


def _gradient(form: Array, slopes: Array) -> Array:
    """Half the gradient of a form, at `slopes`."""
    size = len(slopes)
    places = np.array([[packed_index(i, j) for i in range(size)] for j in range(size + 1)])
    return form[places[-1]] + add_up(form[places[j]] * slopes[j] for j in range(size))
