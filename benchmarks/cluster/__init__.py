"""Benchmarks that run inside the tests' own cluster, in its node's network."""
