"""Runs the script of Ray's dashboard agent, which is the first argument, with none of its modules."""

import runpy
import sys

import ray.dashboard.utils

if __name__ == "__main__":
    # Told to be minimal, it would still load every module whose packages are installed.
    ray.dashboard.utils.get_all_modules = lambda _: []
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
