"""Dirichlet-process mixtures: set-up, the fit object and prediction."""
