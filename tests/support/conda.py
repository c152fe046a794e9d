"""Programs and Pythons from conda-forge, which stay between runs."""

import fcntl
import shutil
import subprocess

from tests.cluster.harness.layout import CACHE
from tests.support.machine import cannot_run


def install(name, package):
    """Returns the path of the program of that name."""
    return environment(name, [package]) / "bin" / name


def environment(name, packages, *pip_installs):
    """Returns its prefix. Each of `pip_installs` is the list of requirements for one call of its pip."""
    prefix = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"installing-{name}").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            if not shutil.which("micromamba"):
                cannot_run(f"needs micromamba, to install {name}")
            shutil.rmtree(prefix, ignore_errors=True)
            create = [
                "micromamba",
                "create",
                "--quiet",
                "--yes",
                f"--prefix={prefix}",
                "--channel=conda-forge",
            ]
            subprocess.run([*create, *packages], check=True)
            for requirements in pip_installs:
                subprocess.run([prefix / "bin/pip", "install", "--quiet", *requirements], check=True)
            (prefix / "complete").touch()
    return prefix
