"""Acts at the moment when a policy imports torch, which may be in the middle of a call."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

Listener = Callable[[Any], None]


def when_torch_is_there(listener: Listener) -> None:
    """Calls `listener` with the module torch: now, or else as its import ends. gymfleet never imports it."""
    if torch := sys.modules.get("torch"):
        listener(torch)
        return
    _FINDER.listeners.add(listener)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    """Lets the usual finders find torch, and adds the listeners to the end of its loading."""

    def __init__(self) -> None:
        self.listeners: set[Listener] = set()
        self._is_searching = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_tell(module: Any) -> None:
            execute(module)
            while self.listeners:
                self.listeners.pop()(module)

        spec.loader.exec_module = execute_and_tell
        return spec  # type: ignore[no-any-return]


_FINDER: Any = _Finder()
