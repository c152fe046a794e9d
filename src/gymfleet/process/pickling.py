"""Pickles a callable with the state that the user's own modules have in this process.

cloudpickle alone sends what was imported as a name, so a model trained in a module would arrive untrained.
"""

import contextlib
import dis
import functools
import hashlib
import importlib
import io
import operator
import os
import pickle
import pkgutil
import random
import sys
import threading
import types
import warnings
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from gymfleet.process.user_files import is_installed

# Copies of an unseeded generator would all draw the same numbers.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# These hold nothing that was learned, so the worker's own will do.
_STATELESS = (*_GENERATORS, io.IOBase, type(threading.Lock()), type(threading.RLock()))
_CODE = (type, types.FunctionType, types.ModuleType)
_PLACE = ("__file__", "__package__", "__path__")
_OF_IMPORT = {*_PLACE, "__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__"}


class Fingerprint(NamedTuple):
    """A digest that is the same in each process with the same code and state, and the files named in that."""

    digest: str
    files: list[str]


class _Call:
    """Is unpickled as the result of calling a function."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class ByValue:
    """A mixin for the Pickler of cloudpickle, or of Ray's copy of it. Subclasses name theirs as `library`."""

    library: Any
    globals_ref: dict[int, object]

    def __init__(
        self, by_value: bool = True, by_name: dict[int, str] | None = None, edition: str = ""
    ) -> None:
        """`by_name` has the `module:attribute` of each global that cannot be pickled, by its id."""
        self._file, self._by_value, self._by_name = io.BytesIO(), by_value, dict(by_name or {})
        self._edition = edition
        self._modules: dict[str, _Call] = {}
        self._left_behind: list[str] = []
        self._texts: set[str] = set()
        super().__init__(self._file)  # type: ignore[call-arg]

    @classmethod
    def dumps(cls, value: object, edition: str = "") -> bytes:
        """Pickle a value, and warn of state that stays behind. Pickles of one `edition` share classes."""
        pickler = cls._done(value, edition)
        left_behind = pickler._left_behind if pickler._by_value else [f"something that {value!r:.60} uses"]
        for name in dict.fromkeys(left_behind):
            warnings.warn(
                f"{name} cannot travel, so workers import it afresh, without any change made here",
                stacklevel=2,
            )
        content = pickler._file.getvalue()
        return pickle.dumps(_Call(_load, list(pickler._modules), content)) if pickler._modules else content

    @classmethod
    def fingerprint(cls, value: object, by_value: bool = True) -> Fingerprint:
        stable: Any = cls if issubclass(cls, _SameEverywhere) else type("Stable", (_SameEverywhere, cls), {})
        pickler = stable._done(value) if by_value else stable(False)._with(value)
        digest = hashlib.sha256(pickler._file.getbuffer()).hexdigest()[:16]
        # Code is in the digest, and the calling script may change in other places.
        files = (text for text in pickler._texts if not text.endswith(".py") and os.path.isfile(text))
        return Fingerprint(digest, sorted(map(os.path.abspath, files)))

    def reducer_override(self, value: Any) -> Any:
        if name := self._by_name.get(id(value)):
            if not isinstance(value, _STATELESS):
                self._left_behind.append(name)
            return pkgutil.resolve_name, (name,)
        if isinstance(value, types.ModuleType) and (copy := self._copy_of(value.__name__)):
            state = {name: it for name, it in vars(value).items() if name not in _OF_IMPORT}
            return operator.getitem, ([copy], 0), state
        if isinstance(value, types.FunctionType):
            # A decorator's wrapper has the decorator's globals, and the module of what it wraps.
            copies = [self._copy_of(name) for name in (value.__globals__.get("__name__"), value.__module__)]
            if any(copies) or value.__module__ == "__main__":
                self._left_behind += filter(is_own_module, _imported_inside(value))
            if any(copies):
                return self._dynamic_function_reduce(value)  # type: ignore[attr-defined]
        if isinstance(value, type) and self._copy_of(value.__module__):
            make, (*arguments, known_as, extra), *rest = self.library.cloudpickle._dynamic_class_reduce(value)
            # Under the same id, a later copy would change the class of the policies that are still playing.
            return make, (*arguments, known_as + self._edition, extra), *rest
        is_own_cache = isinstance(value, functools._lru_cache_wrapper) and is_own_module(value.__module__)
        if is_own_cache and value.cache_info().currsize:
            self._left_behind.append(f"the cache of {value.__wrapped__.__name__}")
        return super().reducer_override(value)  # type: ignore[misc]

    def _copy_of(self, name: Any) -> _Call | None:
        """The empty module that stands for one of the user's, or None for any other."""
        if name not in self._modules and self._by_value and is_own_module(name):
            self._modules[name] = _Call(_new_module, name, self._place_of(name))
            self._by_name |= {
                id(it): f"{name}:{key}"
                for key, it in vars(sys.modules[name]).items()
                if isinstance(it, _GENERATORS)
            }
            # The module's functions must see the same globals as those who import it.
            self.globals_ref[id(vars(sys.modules[name]))] = _Call(vars, self._modules[name])
        return self._modules.get(name)

    def _place_of(self, module: str) -> dict[str, Any]:
        return {name: it for name, it in vars(sys.modules[module]).items() if name in _PLACE}

    def _with(self, value: object) -> "ByValue":
        self.dump(value)  # type: ignore[attr-defined]
        return self

    @classmethod
    def _done(cls, value: object, edition: str = "") -> "ByValue":
        """The pickler that could take the most along. Raises if the value cannot be pickled at all."""
        by_name: dict[int, str] = {}
        while True:
            pickler = cls(True, by_name, edition)
            with contextlib.suppress(Exception):
                return pickler._with(value)
            plain = cls(False)._with(value)
            found = {
                id(it): f"{module}:{name}"
                for module in pickler._modules
                for name, it in vars(sys.modules[module]).items()
                if name not in _OF_IMPORT and not isinstance(it, _CODE) and not cls._can_pickle(it)
            }
            if found.keys() <= by_name.keys():
                return plain
            by_name |= found

    @classmethod
    def _can_pickle(cls, value: object) -> bool:
        try:
            cls(False)._with(value)
        except Exception:
            return False
        return True


class _SameEverywhere(ByValue):
    """Leaves out what differs between processes that run the same code."""

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, set | frozenset):
            return sorted(self.fingerprint(member, self._by_value).digest for member in value)
        if isinstance(value, types.CodeType):  # without the name of its file, or of its notebook's cell
            return value.co_code, value.co_consts, value.co_names
        if type(value).__name__ == "TypedStorage":  # torch's, whose pickle holds its address
            content = sys.modules["torch"].ByteTensor().set_(value._untyped_storage.cpu())
            return hashlib.sha256(content.numpy()).digest()
        if isinstance(value, PurePath) and self._by_value:
            value = str(value)
        if type(value) is not str:
            return None
        # cloudpickle gives each class that it copies a random id.
        if value in self.library.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID:
            return 0
        self._texts.add(value)
        # A pickle would also show which equal texts are one object, and where the project's folder is.
        return value.removeprefix(os.getcwd()).encode(errors="replace") if self._by_value else None

    def _place_of(self, module: str) -> dict[str, Any]:
        return {}


def is_own_module(name: Any) -> bool:
    """Whether a module is loaded, and is Python code of the user's. cloudpickle copies `__main__` itself."""
    path = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return name != "__main__" and isinstance(path, str) and path.endswith(".py") and not is_installed(path)


def _imported_inside(function: types.FunctionType) -> list[str]:
    """The modules that a function imports when it is called."""
    return [it.argval for it in dis.get_instructions(function) if it.opname == "IMPORT_NAME"]


def _new_module(name: str, place: dict[str, Any]) -> types.ModuleType:
    module = types.ModuleType(name)
    vars(module).update(place)
    return module


def _load(modules: list[str], content: bytes) -> Any:
    # Importing may register or patch something. Where it is not possible, the copies may well do without.
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    return pickle.loads(content)
