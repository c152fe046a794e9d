"""Finds the arguments and reset options that code would accept and then ignore."""

import ast
import contextlib
import inspect
import textwrap
import weakref
from collections.abc import Callable, Collection
from typing import Any

from gymfleet.simulator.lookup import suggestion


def why_unknown(name: str, known: Collection[str] | None, what: str) -> str | None:
    """The complaint about a name that is not among those known. With None, any name may be right."""
    if known is None or name in known:
        return None
    hint = suggestion(name, known) or f"; it has {', '.join(sorted(known)) or 'none':.300}"
    return f"{what} {name}{hint}"


def arguments_read(function: Any) -> set[str] | None:
    """The keywords that a callable looks at. None if it hands `**kwargs` to code that is out of sight."""
    names: set[str] = set()
    is_class = isinstance(function, type)
    inits = (
        [vars(it)["__init__"] for it in function.__mro__[:-1] if "__init__" in vars(it)] if is_class else []
    )
    for receiver in inits or [function]:
        try:
            parameters = list(inspect.signature(receiver, follow_wrapped=False).parameters.values())
        except (TypeError, ValueError):  # native callables have no signature
            return None
        own = parameters[1:] if inits else parameters
        names.update(it.name for it in own if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY))
        rest = next((it.name for it in parameters if it.kind is it.VAR_KEYWORD), None)
        if not rest:
            break
        if (keys := _keys_read(receiver, rest, bool(inits))) is None:
            return None
        names |= keys
    return names


def _keys_read(receiver: Any, rest: str, is_init: bool) -> set[str] | None:
    """The constant keys with which the source looks into the dict `rest`. None if it has any other use."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(receiver.__code__)))
    except (AttributeError, OSError, SyntaxError):
        return None
    keys, mentions, understood = set(), 0, 0
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(ast.Attribute(ast.Name(name), "get" | "pop"), [ast.Constant(str(key)), *_])
                | ast.Subscript(ast.Name(name), ast.Constant(str(key)))
                | ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()], [ast.Name(name)])
            ) if name == rest:
                keys.add(key)
                understood += 1
            # The base class is the next receiver.
            case ast.Call(
                ast.Attribute(ast.Call(ast.Name("super")), "__init__"),
                _,
                [*_, ast.keyword(None, ast.Name(name))],
            ) if name == rest and is_init:
                understood += 1
            case ast.Name(name) if name in (rest, "locals", "vars"):
                mentions += 1
    return keys if mentions == understood else None


def options_read(reset: Callable[[dict[str, Any]], object], options: dict[str, Any]) -> set[str] | None:
    """The keys that a reset asks its options for. None if it goes through them all, or keeps them."""
    asked: list[Any] = []
    watched = _Watched(options)
    watched.asked = asked
    kept = weakref.ref(watched)
    reset(watched)
    del watched
    return None if kept() is not None or None in asked else set(map(str, asked))


class _Watched(dict[str, Any]):
    """Notes each key that it is asked for, and None for a look at them all."""

    asked: list[Any]


def _watch(method: str, has_key: bool) -> None:
    def watched(self: _Watched, *arguments: Any) -> Any:
        with contextlib.suppress(AttributeError):  # a copy that is being made
            self.asked.append(arguments[0] if has_key else None)
        return getattr(dict, method)(self, *arguments)

    setattr(_Watched, method, watched)


for _method in ("get", "pop", "setdefault", "__getitem__", "__contains__"):
    _watch(_method, has_key=True)
for _method in ("keys", "values", "items", "popitem", "copy", "__iter__", "__or__", "__ror__", "__eq__"):
    _watch(_method, has_key=False)
