"""Which files an env uses, for `gymfleet check`. Those that only native code opens are not seen."""

from __future__ import annotations

import os
import sys
from typing import Any

_read: set[str] = set()
_written: set[str] = set()


def note_opened_files() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            reading = arguments[2] & os.O_ACCMODE == os.O_RDONLY
            (_read if reading else _written).add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(note)


def files_used() -> list[str]:
    modules = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = (_read - _written) | {os.path.abspath(path) for path in modules if isinstance(path, str)}
    return sorted(path for path in paths if os.path.isfile(path) and not path.endswith(".pyc"))
