"""Hard inputs, each with its right partition."""

import numpy as np


def two_groups(n, d, seed=0):
    labels = np.arange(n) % 2
    return np.random.default_rng(seed).normal(size=(n, d)) + 9 * labels[:, None], labels


def hard_inputs():
    (x, z), (wide, few) = two_groups(1_000, 1), two_groups(20, 60)
    pair, half = two_groups(272, 2)
    outlier, filled = pair.copy(), pair.copy()
    outlier[0], filled[:2] = 1e8, 9.96921e36
    return {
        "near 1,000": (500 + 110 * x, z),
        "near 1e9": (1e9 + x / 4.6, z),
        "two values": (z * 3.0, z),
        "rounded": (np.round(x), z),
        "integers": (np.round(3 * x).astype(int), z),
        "one group": (x - 9 * z[:, None], 0 * z),
        "collinear": (pair[:, [0, 0]] * [1, -2], half),
        "constant column": (pair * [1, 0] + 5, half),
        "outlier": (outlier, np.where(np.arange(272), half, 2)),
        "fill values": (filled, np.where(np.arange(272) > 1, half, 2)),
        "more columns than rows": (wide, few),
        "one row": ([[1.5, 2.0]], [0]),
        "all equal": (np.ones(1_000), 0 * z),
    }
