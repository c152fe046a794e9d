"""What the tests need from the machine, and what happens when it is missing."""

import contextlib
import fcntl
import functools
import glob
import os
import shutil
import subprocess

import pytest

IS_ROOT = os.geteuid() == 0


def cannot_run(reason):
    """Skips, except in CI, where a tier that did not run must not look like one that passed."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason} (under CI=true this is a failure, not a skip)", pytrace=False)
    pytest.skip(reason)


@contextlib.contextmanager
def outside_pytest():
    """Ends a command with the reason of `cannot_run`, and no traceback."""
    try:
        yield
    except (pytest.skip.Exception, pytest.fail.Exception) as reason:
        raise SystemExit(reason.msg) from None


def require_packages(paths_by_package):
    """Each Debian package is known by a program or file. As root on Debian, missing ones are installed."""
    missing = [name for name, path in paths_by_package.items() if not _present(path)]
    if not missing:
        return
    if not (IS_ROOT and shutil.which("apt-get")):
        cannot_run(f"needs these system packages, by their Debian names: {' '.join(missing)}")
    with open("/run/lock/gymfleet-test-apt", "w") as lock:
        # Tiers run side by side, and apt gives up where it could wait.
        fcntl.flock(lock, fcntl.LOCK_EX)
        _apt_update()
        _apt("install", "--no-install-recommends", *missing)


def _present(path):
    if path.startswith("/"):
        return bool(glob.glob(path))
    return bool(shutil.which(path, path=f"{os.environ['PATH']}:/usr/sbin"))


@functools.cache
def _apt_update():
    _apt("update")


def _apt(*args):
    subprocess.run(
        ["apt-get", "-qq", "-y", *args], check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    )
