"""Studies and benchmarks. Run one with ``python -m experiments.NAME`` from the root."""
