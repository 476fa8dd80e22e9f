"""Growth curves: a Dirichlet-process mixture of broken sticks (Chin et al., arXiv 1909.07550)."""
