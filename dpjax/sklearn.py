"""A scikit-learn estimator. It needs the `sklearn` extra."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dpjax.core.checks import is_missing
from dpjax.mixture.api import fit_mixture

__all__ = ["DirichletProcessMixture"]


class DirichletProcessMixture(DensityMixin, BaseEstimator):
    """`fit_mixture` as a scikit-learn estimator, for pipelines and cross-validation.

    Unlike `BayesianGaussianMixture` it samples the exact posterior, has no cap on the number of
    components, and takes text and missing cells.

    Args:
        family, column_types, bounds, concentration, discount, process, method, num_chains,
            num_warmup, num_samples: as for `fit_mixture`.
        loss: "vi", "binder" or "pear" for the estimate under that loss, in place of the default
            groups; see `MixtureFit.partition`.
        random_state: a seed, as elsewhere in scikit-learn.

    Attributes:
        labels_: each row's group.
        n_clusters_: the number of groups, including any of stray rows.
        posterior_: the `MixtureFit`.

    >>> import dpjax
    >>> model = DirichletProcessMixture(random_state=0).fit(dpjax.datasets.load("faithful"))
    >>> model.n_clusters_
    2
    """

    def __init__(
        self,
        *,
        family: Any = None,
        column_types: Any = None,
        bounds: Any = None,
        concentration: Any = None,
        discount: float = 0.0,
        process: Any = None,
        method: str = "auto",
        loss: str | None = None,
        num_chains: int | None = None,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.family = family
        self.column_types = column_types
        self.bounds = bounds
        self.concentration = concentration
        self.discount = discount
        self.process = process
        self.method = method
        self.loss = loss
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior. `y` is ignored."""
        options = self.get_params(deep=False)
        key = jax.random.key(check_random_state(options.pop("random_state")).randint(2**31))
        loss = options.pop("loss")
        self.posterior_ = fit_mixture(key, self._table(X, reset=True), **options)
        self.labels_ = self.posterior_.partition(loss=loss)
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the point estimate."""
        return self.fit(X).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable group."""
        return self.predict_proba(X).argmax(1)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each group."""
        X = self._checked(X)
        return self.posterior_.predict_proba(X, loss=self.loss)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's posterior predictive log density."""
        X = self._checked(X)
        return self.posterior_.log_density(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._table(X, reset=False)

    def _table(self, X: Any, reset: bool) -> Any:
        """`X`, checked. A DataFrame keeps its columns' names and types; cells may be text."""
        if hasattr(X, "columns"):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        for cell in X.flat if X.dtype == object else ():
            if not isinstance(cell, str) and not is_missing(cell):
                float(cell)  # raises the TypeError that scikit-learn expects
        return X
