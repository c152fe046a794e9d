"""Converts a manifest's arguments to the expected types: Kubernetes has no tuples, and turns 10.0 into 10."""

import collections.abc
import contextlib
import inspect
import math
import re
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_NUMBERS_AS_TEXT = re.compile(r"[-+]?\d+(,\d+)+|\([-+.\deE,\s]+\)")


class ManifestArguments(dict[str, Any]):
    """Keyword arguments that have been through YAML, as opposed to those given in Python."""


class MistypedArgument(ValueError):
    """The argument `name` is text where numbers were meant."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """The callable's parameters, or none if it has no signature."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # native callables have no signature
        return []


def accepts(function: Any, count: int, follow_wrapped: bool = True) -> bool:
    """Whether the function can be called with that many arguments. False for what is not callable."""
    try:
        inspect.signature(function, follow_wrapped=follow_wrapped).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # native callables have no signature
        pass
    return True


def as_expected(
    kwargs: Mapping[str, Any], function: Any, registered: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Copies the kwargs, with floats and tuples where an annotation, registration or default has them."""
    declared: dict[str, tuple[Any, Any]] = {}
    for receiver in _receivers(function):
        for parameter in parameters_of(receiver):
            declared.setdefault(parameter.name, (_annotation(parameter, receiver), parameter.default))
    converted = {}
    for name, value in kwargs.items():
        annotation, default = declared.get(name, (Any, None))
        try:
            converted[name] = _converted(value, annotation, (registered or {}).get(name), default)
        except ValueError as error:
            raise MistypedArgument(name, str(error)) from None
    return converted


def like(value: Any, example: Any) -> Any:
    """Copies a value, with floats and tuples where the example has them. Bad numbers raise ValueError."""
    return _converted(value, Any, example)


def _receivers(function: Any) -> Iterator[Any]:
    """Yields the callable, and the base classes to which it can pass `**kwargs` on."""
    for receiver in function.__mro__ if isinstance(function, type) else [function]:
        yield receiver
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters_of(receiver)):
            return


def _annotation(parameter: inspect.Parameter, receiver: Any) -> Any:
    """Resolves one parameter's annotation alone: another may name a type that only type checkers import."""
    owner = receiver.__init__ if inspect.isclass(receiver) else getattr(receiver, "func", receiver)
    holder = types.SimpleNamespace(__annotations__={"it": parameter.annotation})
    names = vars(typing) | getattr(inspect.unwrap(owner), "__globals__", {})
    with contextlib.suppress(Exception):
        if parameter.annotation is not parameter.empty:
            return typing.get_type_hints(holder, names)["it"]
    return Any


def _converted(value: Any, annotation: Any, *usual: Any) -> Any:
    """Converts to the annotated type, or without an annotation, to that of the first `usual` value."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    choices = [
        (typing.get_origin(each) or each, typing.get_args(each))
        for each in (typing.get_args(annotation) if is_union else [annotation])
    ]
    examples = [each.tolist() if isinstance(each, np.ndarray) else each for each in usual]
    kinds = [kind for kind, _ in choices if isinstance(kind, type) and kind not in (Any, object, type(None))]
    is_annotated = bool(kinds)
    if not is_annotated:
        # An infinite default stands for "no limit", also of a count.
        kinds = [type(e) for e in examples if e is not None and not _is_infinite(e)][:1]
    only_floats = _any_is(kinds, float, np.floating) and not _any_is(kinds, int, np.integer)
    if type(value) is int and only_floats and float(value) == value:
        return float(value)
    if isinstance(value, str) and _is_mistyped_number(value, kinds, is_annotated):
        raise ValueError(f"is the text {value!r:.40}; write a number as 1.6, and a list or tuple as [64, 64]")
    if isinstance(value, dict):
        inner = next((a[-1] for kind, a in choices if a and _any_is([kind], Mapping)), Any)
        return {
            key: _converted(item, inner, *(e.get(key) for e in examples if isinstance(e, Mapping)))
            for key, item in value.items()
        }
    if isinstance(value, list):
        items = [
            _converted(item, _item_annotation(choices, at), *(_item_example(e, at) for e in examples))
            for at, item in enumerate(value)
        ]
        return tuple(items) if _any_is(kinds, tuple) and not _any_is(kinds, list) else items
    return value


def _is_mistyped_number(text: str, kinds: list[Any], is_annotated: bool) -> bool:
    """A default alone does not rule text out: `gpu_ids=0` may well take "0,1"."""
    if _any_is(kinds, str) or not _NUMBERS_AS_TEXT.fullmatch(text):
        return False
    if is_annotated:
        return _any_is(kinds, int, float, tuple, list)
    return _any_is(kinds, tuple, list) if text.startswith("(") else _any_is(kinds, float)


def _item_annotation(choices: list[tuple[Any, tuple[Any, ...]]], at: int) -> Any:
    for kind, arguments in choices:
        if kind is np.ndarray and arguments:  # NDArray[np.float64], whose items may be lists again
            scalar = next(iter(typing.get_args(arguments[-1])), Any)
            return typing.Union[scalar, np.ndarray[arguments]]  # type: ignore[valid-type]  # noqa: UP007
        if arguments and _any_is([kind], collections.abc.Iterable) and not _any_is([kind], Mapping):
            each = [argument for argument in arguments if argument is not Ellipsis]
            return each[min(at, len(each) - 1)]
    return Any


def _item_example(example: Any, at: int) -> Any:
    if not isinstance(example, (list, tuple)) or not example:
        return None
    return example[min(at, len(example) - 1)]


def _any_is(kinds: list[Any], *bases: Any) -> bool:
    return any(isinstance(kind, type) and issubclass(kind, bases) for kind in kinds)


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float) and math.isinf(value)
