"""Benchmarks, with the peers run beside dpjax on the same cores. See docs/benchmarks.md."""
