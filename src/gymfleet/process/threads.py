"""How many threads numerical libraries may start."""

import os

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LP_NUM_THREADS")


def thread_counts(cpus: int) -> dict[str, str]:
    """The variables that fit thread pools to `cpus`. Libraries would size them by the node's cores."""
    return {name: os.environ.get(name, str(max(1, cpus))) for name in _THREAD_COUNTS}
