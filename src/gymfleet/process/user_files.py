"""Which files are the user's: for `submit`, the workers' revision, and the record of what was played."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from gymfleet.process.signals import checkpoint

# No .gitignore can bring these back.
_NEVER = re.compile(r"\.git|\.env(\..*|rc)?|__pycache__|\.ipynb_checkpoints|\.DS_Store", re.IGNORECASE)
_SYSTEM = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/run/", "/sbin/", "/sys/", "/usr/")
_PACKAGES = re.compile(r"/(site-packages|dist-packages|lib/python3[.\d]*)/")
_GYMFLEET = f"{Path(__file__).parents[1]}/"


def user_files(
    folder: Path, wanted: Callable[[Path], bool] = bool, follow_links: bool = False
) -> Iterator[Path]:
    """Yield the files, links and folders below `folder`, nearest first. An unwanted folder is not entered."""
    waiting = deque([folder])
    while waiting:
        checkpoint()
        for path in sorted(waiting.popleft().iterdir()):
            if _NEVER.fullmatch(path.name) or not wanted(path):
                continue
            # A virtual environment works only where it was made.
            if os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta"):
                continue
            yield path
            if os.path.isdir(path) and (follow_links or not path.is_symlink()):
                waiting.append(path)


def is_visible(path: Path) -> bool:
    """Whether a path is neither hidden nor closed to this process, as `lost+found` is."""
    return not path.name.startswith(".") and os.access(path, os.R_OK)


def is_installed(path: str) -> bool:
    """Whether a file belongs to the system or to a package, rather than to the user."""
    if _PACKAGES.search(path) or path.startswith(_GYMFLEET):
        return True
    return path.startswith(_SYSTEM) and not path.startswith(f"{os.getcwd()}/")
