"""A cgroup subtree for the cluster, so that the kubelet's own hierarchy stays out of the machine's."""

import contextlib
import os
import subprocess
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")


def is_unified():
    return (_ROOT / "cgroup.controllers").exists()


def _v1_memberships():
    """(controllers, path) for each v1 hierarchy that this process is in."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [(controllers, path) for _, controllers, path in lines if controllers]


def _folder(controllers):
    return _ROOT / controllers.removeprefix("name=")


def enter(name):
    """Moves this process into new groups, which a cgroup namespace will then show as the root."""
    if is_unified():
        # Not under our own: in v2, a group that holds processes cannot hand controllers down.
        groups = [_ROOT / name]
    else:
        groups = [_folder(controllers) / path.lstrip("/") / name for controllers, path in _v1_memberships()]
    for group in groups:
        group.mkdir(exist_ok=True)
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if not is_unified() and (group / setting).exists():
                (group / setting).write_text((group.parent / setting).read_text())
        (group / "cgroup.procs").write_text(str(os.getpid()))


@contextlib.contextmanager
def as_one_rival():
    """Gives this process and all that it starts half the CPU weight of the cluster, whose tier is the longer.

    In v1's root group every session has the cluster's weight, so a local fleet's dozens would starve pods.
    """
    home = _ROOT / "cpu"
    if ("cpu", "/") not in [
        (names.split(",")[0], path) for names, path in _v1_memberships()
    ] or not os.access(home, os.W_OK):
        yield
        return
    (group := home / f"gymfleet-test-{os.getpid()}").mkdir(exist_ok=True)
    (group / "cpu.shares").write_text("512")
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (home / "cgroup.procs").write_text(str(os.getpid()))
        with contextlib.suppress(OSError):
            group.rmdir()


def mount_own_view():
    """For use inside the new mount and cgroup namespaces."""
    unified = is_unified()
    subprocess.run(["mount", "-t", "sysfs", "sysfs", "/sys"], check=True)
    if unified:
        subprocess.run(["mount", "-t", "cgroup2", "cgroup2", _ROOT], check=True)
        (_ROOT / "daemons").mkdir()
        for pid in (_ROOT / "cgroup.procs").read_text().split():
            (_ROOT / "daemons" / "cgroup.procs").write_text(pid)
        controllers = (_ROOT / "cgroup.controllers").read_text().split()
        (_ROOT / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
        return
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", _ROOT], check=True)
    for controllers, _ in _v1_memberships():
        _folder(controllers).mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        subprocess.run(["mount", "-t", "cgroup", "-o", options, "cgroup", _folder(controllers)], check=True)


def remove(name):
    """Removes the groups of this run or an earlier one. True if none is left."""
    ours = [Path(folder) for folder, _, _ in os.walk(_ROOT, topdown=False) if name in Path(folder).parts]
    for group in ours:
        with contextlib.suppress(OSError):
            group.rmdir()
    return not any(group.exists() for group in ours)
