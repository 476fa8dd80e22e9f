"""Exact answers by enumeration, from the textbook formulas. They share no code with dpjax."""

import functools

import numpy as np
from scipy import stats
from scipy.signal import convolve2d
from scipy.special import betaln, digamma, gammaln, logsumexp, multigammaln

import dpjax


@functools.cache
def partitions(n):
    """Every partition of n items, as labels in order of first appearance."""
    rows = [[0]]
    for _ in range(n - 1):
        rows = [[*row, label] for row in rows for label in range(max(row) + 2)]
    return np.array(rows)


def log_prior(labels, alpha, sigma=0.0, start=0):
    """The log probability of labels[start:] given those before, by the urn's own rule."""
    total = 0.0
    for i in range(start, len(labels)):
        size = np.sum(labels[:i] == labels[i])
        weight = size - sigma if size else alpha + sigma * len(set(labels[:i]))
        total = total + np.log(weight / (alpha + i))
    return total


def gaussian_marginal(x, mean, kappa, df, scale):
    n, d = x.shape
    centred, gap = x - x.mean(0), x.mean(0) - mean
    posterior = scale + centred.T @ centred + kappa * n / (kappa + n) * np.outer(gap, gap)
    return (
        multigammaln((df + n) / 2, d)
        - multigammaln(df / 2, d)
        + df / 2 * np.linalg.slogdet(scale)[1]
        - (df + n) / 2 * np.linalg.slogdet(posterior)[1]
        + d / 2 * np.log(kappa / (kappa + n))
        - n * d / 2 * np.log(np.pi)
    )


def diagonal_marginal(x, mean, kappa, df, scale):
    return sum(gaussian_marginal(c[:, None], mean, kappa, df, np.array([[scale]])) for c in x.T)


def poisson_marginal(x, shape, rate):
    total = x.sum(0)
    terms = gammaln(shape + total) - gammaln(shape) + shape * np.log(rate)
    return (terms - (shape + total) * np.log(rate + len(x))).sum() - gammaln(x + 1).sum()


def categorical_marginal(x, levels, pseudocount):
    total = 0.0
    for column, count in zip(x.T, levels, strict=True):
        for i, value in enumerate(column):
            total += np.log((pseudocount + np.sum(column[:i] == value)) / (count * pseudocount + i))
    return total


def regression_marginal(x, covariates):
    design = np.column_stack([np.ones(len(x)), x[:, :-1]])
    shape = 1.5 / 3 * (np.eye(len(x)) + design @ design.T / 0.5)
    response = stats.multivariate_t(np.zeros(len(x)), shape, 3).logpdf(x[:, -1])
    return response + (
        diagonal_marginal(x[:, :-1], 0, 0.1, 3, 0.5) if covariates == "gaussian" else 0
    )


def gaussian_posterior(x, mean, kappa, df, scale):
    n, centred, gap = len(x), x - x.mean(0), x.mean(0) - mean
    scale = scale + centred.T @ centred + kappa * n / (kappa + n) * np.outer(gap, gap)
    return mean + n * gap / (kappa + n), kappa + n, df + n, scale


def regression_posterior(x):
    """Under `case`'s prior: the coefficients' mean and covariance / σ², and σ²'s df and scale."""
    design, y = np.column_stack([np.ones(len(x)), x[:, :-1]]), x[:, -1]
    spread = np.linalg.inv(0.5 * np.eye(x.shape[1]) + design.T @ design)
    mean = spread @ design.T @ y
    return mean, spread, 3 + len(x), 1.5 + y @ (y - design @ mean)


def expected_log_likelihood(name, rows):
    """E[log p(x | θ)] at each row x of `case(name)`, under the posterior that `rows` give."""
    data, family, _ = case(name)

    def normal(errors, leverage, df, scale):
        d = len(scale)
        log_det = digamma((df - np.arange(d)) / 2).sum() - np.linalg.slogdet(np.pi * scale)[1]
        return (log_det - d * leverage - df * (errors @ np.linalg.inv(scale) * errors).sum(1)) / 2

    def gaussian(x, *prior):
        mean, kappa, df, scale = gaussian_posterior(x[rows], *prior)
        return normal(x - mean, 1 / kappa, df, scale)

    if name == "poisson":
        shape, rate = 1.5 + data[rows].sum(0), 0.4 + len(rows)
        return (data * (digamma(shape) - np.log(rate)) - shape / rate - gammaln(data + 1)).sum(1)
    if name == "categorical":
        alike = (data[:, None] == data[rows]).sum(1)
        return (digamma(0.6 + alike) - digamma(0.6 * np.array([3, 2, 4]) + len(rows))).sum(1)
    if name == "diagonal":
        return sum(gaussian(column[:, None], 0.3, 0.5, 2.5, 1.2) for column in data.T)
    if name.startswith("gaussian"):
        return gaussian(data, family.mean, family.kappa, family.df, family.scale)
    x, logs = (data - np.median(data, 0)) / data.std(0), np.log(data.std(0))
    mean, spread, df, scale = regression_posterior(x[rows])
    z = np.column_stack([np.ones(len(x)), x[:, :-1]])
    line = normal((x[:, -1] - z @ mean)[:, None], (z @ spread * z).sum(1), df, np.array([[scale]]))
    if name.endswith("fixed"):
        return line - logs[-1]
    return line + sum(gaussian(c[:, None], 0, 0.1, 3, 0.5) for c in x.T[:-1]) - logs.sum()


def parameter_laws(name):
    """The posterior of each parameter, in the order of `groups()`, if `case(name)` is one group."""
    data, n = case(name)[0], 7
    if name == "poisson":
        return [stats.gamma(1.5 + total, scale=1 / (0.4 + n)) for total in data.sum(0)]
    if name == "categorical":
        shapes = [0.6 + np.bincount(column) for column in data.T]
        return [stats.beta(a, own.sum() - a) for own in shapes for a in own]
    if name == "diagonal":
        columns = [gaussian_posterior(c[:, None], 0.3, 0.5, 2.5, 1.2) for c in data.T]
        means = [stats.t(df, m[0], np.sqrt(s[0, 0] / df / kappa)) for m, kappa, df, s in columns]
        return means + [stats.invgamma(df / 2, scale=s[0, 0] / 2) for _, _, df, s in columns]
    centre, unit = np.median(data, 0), data.std(0)
    mean, spread, df, scale = regression_posterior((data - centre) / unit)
    to_units = unit[-1] * np.diag([1, *1 / unit[:-1]])
    to_units[0] -= centre[:-1] @ to_units[1:]
    places, widths = to_units @ mean, np.sqrt(np.diag(to_units @ spread @ to_units.T) * scale / df)
    places[0] += centre[-1]
    line = [stats.t(df, place, width) for place, width in zip(places, widths, strict=True)]
    return [*line, stats.invgamma(df / 2, scale=scale * unit[-1] ** 2 / 2)]


def case(name, n=7):
    """Tiny data, a family, and the log marginal likelihood of a subset of the rows."""
    rng = np.random.default_rng(len(name))
    if name.startswith("gaussian"):
        d = int(name[8:])
        root = np.eye(d) + min(0.3, 1 / d) * rng.normal(size=(d, d))
        prior = {
            "mean": 10 + rng.normal(size=d),
            "kappa": 0.4,
            "df": d + 1.5,
            "scale": 4 * root @ root.T,
        }
        data = 10 + 2 * rng.normal(size=(n, d))
        return data, dpjax.Gaussian(**prior), lambda r: gaussian_marginal(data[r], **prior)
    if name == "diagonal":
        data, prior = rng.normal(size=(n, 3)), {"mean": 0.3, "kappa": 0.5, "df": 2.5, "scale": 1.2}
        return data, dpjax.DiagonalGaussian(**prior), lambda r: diagonal_marginal(data[r], **prior)
    if name == "poisson":
        data = rng.poisson(rng.gamma(2, 2, (n, 2)))
        return (
            data,
            dpjax.Poisson(shape=1.5, rate=0.4),
            lambda r: poisson_marginal(data[r], 1.5, 0.4),
        )
    if name in ("categorical", "bernoulli"):
        levels = (3, 2, 4) if name == "categorical" else (2, 2, 2)
        data = np.column_stack([rng.permutation(n) % count for count in levels])
        family = (dpjax.Categorical if name == "categorical" else dpjax.Bernoulli)(pseudocount=0.6)
        return data, family, lambda r: categorical_marginal(data[r], levels, 0.6)
    data, covariates = rng.normal(size=(n, 3)), "fixed" if name.endswith("fixed") else "gaussian"
    standard = (data - np.median(data, 0)) / data.std(0)
    family = dpjax.LinearRegression(kappa=0.5, df=3, scale=1.5, covariates=covariates)
    jacobian = -np.log(data.std(0)[-1:] if covariates == "fixed" else data.std(0)).sum()
    return (
        data,
        family,
        lambda r: regression_marginal(standard[r], covariates) + len(standard[r]) * jacobian,
    )


def log_joint(marginal, n, alpha, sigma=0.0):
    """log p(data, partition) for every partition; `alpha` may be an array."""
    cached = functools.cache(lambda rows: marginal(list(rows)))
    return np.array(
        [
            log_prior(z, alpha, sigma) + sum(cached(tuple(np.flatnonzero(z == k))) for k in set(z))
            for z in partitions(n)
        ]
    )


def features(labels):
    """Indicators of each value of K, and of each pair being together."""
    n = labels.shape[-1]
    counts = (np.diff(np.sort(labels, -1)) != 0).sum(-1) + 1
    i, j = np.triu_indices(n, 1)
    return np.concatenate(
        [counts[..., None] == np.arange(1, n + 1), labels[..., i] == labels[..., j]], -1
    )


def posterior(marginal, n, alpha=1.0, sigma=0.0):
    """The exact means of `features`, and of alpha, which may be a frozen SciPy prior."""
    grid = np.array([alpha])
    if hasattr(alpha, "ppf"):
        grid = alpha.ppf((np.arange(400) + 0.5) / 400)
    logs = log_joint(marginal, n, grid, sigma)
    weights = np.exp(logs - logsumexp(logs))
    return weights.sum(1) @ features(partitions(n)), weights.sum(0) @ grid


def finite_log_joint(marginal, n, extra, weight):
    """log p(data, partition, M) for M = 1, ..., 60 components: (partition, M)."""
    m, cached = np.arange(1, 61), functools.cache(lambda rows: marginal(list(rows)))
    logs = []
    for z in partitions(n):
        total = extra.logpmf(m - 1) + sum(cached(tuple(np.flatnonzero(z == k))) for k in set(z))
        for i in range(n):  # the Dirichlet's own urn
            size, unused = np.sum(z[:i] == z[i]), np.maximum(m - len(set(z[:i])), 1e-300)
            total = total + np.log((size + weight if size else unused * weight) / (i + m * weight))
        logs.append(total)
    return np.array(logs)


def finite_posterior(marginal, n, extra, weight):
    """The exact means of `features`, and the law of M, under a mixture of finite mixtures."""
    logs = finite_log_joint(marginal, n, extra, weight)
    weights = np.exp(logs - logsumexp(logs))
    return weights.sum(1) @ features(partitions(n)), weights.sum(0)


def log_binary_counts(zeros, ones, pseudocount, alpha, sigma):
    """log p(data, K = k) up to a constant, for k = 0, ..., n, by convolving one cluster's terms."""
    a, b = np.ogrid[: zeros + 1, : ones + 1]
    size, p = np.maximum(a + b, 1), pseudocount
    terms = betaln(a + p, b + p) - betaln(p, p) + gammaln(size - sigma) - gammaln(1 - sigma)
    one = np.exp(terms - gammaln(a + 1) - gammaln(b + 1)) * (a + b > 0)
    power, logs = one, [-np.inf]
    for k in range(1, zeros + ones + 1):
        opening = np.log(alpha + sigma * np.arange(k)).sum()
        logs.append(np.log(power[-1, -1]) - gammaln(k + 1) + opening)
        power = convolve2d(power, one)[: zeros + 1, : ones + 1]
    return np.array(logs)


def assert_means(draws, expected, precision, sigmas=4.5, slack=0.0):
    """(chain, draw, ...) means agree with `expected` within Monte Carlo error, by batch means.

    The errors must themselves be below `precision`, so that the test can detect something.
    `slack` is the error of `expected`, if it has any.
    """
    chains, length = draws.shape[:2]
    each = -(-48 // chains)
    batches = draws[:, : length // each * each].reshape(chains * each, length // each, -1).mean(1)
    error = batches.std(0, ddof=1) / len(batches) ** 0.5
    assert error.max() < precision
    slack += 30 / (chains * length)  # events too rare for a normal approximation
    np.testing.assert_array_less(
        np.abs(batches.mean(0) - np.ravel(expected)), sigmas * error + slack
    )


def log_evidence(marginal, n, process):
    """log p(data) under ("finite", extra, weight), or (alpha, sigma); alpha may be a SciPy law."""
    if process[0] == "finite":
        return logsumexp(finite_log_joint(marginal, n, *process[1:]))
    alpha, sigma = process
    grid = (
        alpha.ppf((np.arange(2_000) + 0.5) / 2_000) if hasattr(alpha, "ppf") else np.array([alpha])
    )
    return logsumexp(log_joint(marginal, n, grid, sigma)) - np.log(len(grid))


def left_out(marginal, n, process):
    """log p(row i | the other rows), for each i."""
    marginal = functools.cache(lambda rows, given=marginal: given(list(rows)))
    whole = log_evidence(lambda rows: marginal(tuple(rows)), n, process)
    return whole - np.array(
        [
            log_evidence(lambda rows: marginal(tuple(j + (j >= i) for j in rows)), n - 1, process)
            for i in range(n)
        ]
    )


def filtered_evidence(x, kappa, df, scale, count, seed):
    """log p(x) for one column, a prior mean of 0 and concentration 1, by a particle filter.

    Rows come far apart from each other, so that no early one misleads the particles.
    """
    rng, total, lanes = np.random.default_rng(seed), 0.0, np.arange(count)
    sizes, sums, squares = np.zeros((3, count, 24))
    halves = np.diff(gammaln((df + np.arange(len(x) + 1)) / 2))
    for i, value in enumerate(np.sort(x)[np.argsort(np.arange(len(x)) * 0.618034 % 1)]):
        mean, weights = sums / (sizes + kappa), sizes.copy()
        spread = (scale + squares - sums * mean) * (1 + 1 / (sizes + kappa))
        density = np.exp(halves[sizes.astype(int)]) / np.sqrt(np.pi * spread)
        density *= (1 + (value - mean) ** 2 / spread) ** (-(df + sizes + 1) / 2)
        weights[lanes, (sizes > 0).sum(1)] = 1
        mass = (density * weights / (1 + i)).cumsum()
        total += np.log(mass[-1] / count)
        parent, k = np.divmod(
            np.searchsorted(mass, (lanes + rng.random(count)) / count * mass[-1]), 24
        )
        sizes, sums, squares = sizes[parent], sums[parent], squares[parent]
        for table, term in ((sizes, 1), (sums, value), (squares, value**2)):
            table[lanes, k] += term
    return total


def franchise_log_prior(strata, gamma, alpha):
    """log p(partition) under a hierarchical Dirichlet process, summed over all the rows' tables.

    `gamma` and `alpha` may be arrays that broadcast; the partitions are the first axis.
    """
    strata, n = np.asarray(strata), len(strata)
    stirling = np.zeros((n + 1, n + 1))
    stirling[0, 0] = 1
    for i in range(n):
        stirling[i + 1] = i * stirling[i] + np.roll(stirling[i], 1)
    m, ways = np.arange(n + 1), []  # for each partition, the weight of each total of tables
    for z in partitions(n):
        total = np.ones(1)
        for k in set(z):
            own = functools.reduce(np.convolve, stirling[np.bincount(strata[z == k])])[: n + 1]
            total = np.convolve(total, own * np.exp(gammaln(np.maximum(m, 1))))[: n + 1]
        ways.append(total)
    gamma, alpha = (a[..., None] for a in np.broadcast_arrays(gamma, alpha))
    by_total = alpha**m * np.exp(gammaln(gamma) - gammaln(gamma + m))
    rows = sum(gammaln(alpha + size) - gammaln(alpha) for size in np.bincount(strata))
    counts = partitions(n).max(1) + 1
    return np.moveaxis(np.log(by_total @ np.transpose(ways)) + counts * np.log(gamma) - rows, -1, 0)


def franchise_log_joint(marginal, strata, gamma, alpha):
    """log p(data, partition, γ, α) on equally likely values of each, which may be SciPy priors.

    Returns it as (partition, γ, α), and those values.
    """
    gamma, alpha = (
        c.ppf((np.arange(100) + 0.5) / 100) if hasattr(c, "ppf") else np.array([c])
        for c in (gamma, alpha)
    )
    cached = functools.cache(lambda rows: marginal(list(rows)))
    fits = [
        sum(cached(tuple(np.flatnonzero(z == k))) for k in set(z)) for z in partitions(len(strata))
    ]
    logs = franchise_log_prior(strata, gamma[:, None], alpha) + np.reshape(fits, (-1, 1, 1))
    return logs - np.log(len(gamma) * len(alpha)), gamma, alpha
