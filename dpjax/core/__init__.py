"""Numerical building blocks that know nothing of Dirichlet processes."""
