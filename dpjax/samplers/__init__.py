"""Markov kernels over any family, and the one driver that runs them."""
