"""How much memory this process may have, and how much of that is taken."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import psutil

# For cgroup v2 and v1: the mount, the limit's file, and memory.stat's keys for what cannot be reclaimed.
_VERSIONS = {
    "": ("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


@dataclass(frozen=True)
class Budget:
    """The tightest cgroup limit, or else the machine's memory."""

    limit: int
    stat: Path | None = None
    keys: tuple[str, ...] = ()

    def used(self) -> int:
        if self.stat is None:
            return self.limit - psutil.virtual_memory().available
        amounts = dict(line.split() for line in self.stat.read_text().splitlines())
        return sum(int(amounts.get(key, 0)) for key in self.keys)


def find_budget(root: Path = Path("/")) -> Budget:
    """The tightest of the machine's memory and this process's cgroup limits."""
    budgets = [Budget(psutil.virtual_memory().total)]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _VERSIONS.keys() & controllers.split(","):
                mount, limit_file, keys = _VERSIONS[controller]
                # A container sees its own cgroup at the top of the mount, whatever its path says.
                for group in (Path(path), *Path(path).parents):
                    folder = root / mount / group.relative_to("/")
                    with contextlib.suppress(OSError, ValueError):
                        limit = int((folder / limit_file).read_text())
                        budgets.append(Budget(limit, folder / "memory.stat", keys))
    return min(budgets, key=lambda budget: budget.limit)
