"""Conjugate families of clusters. A new one is one file; see `Family`."""
