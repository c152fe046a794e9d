"""The built-in benchmarks. Each file here, but `env.py`, has an env and its `BENCHMARKS`."""
