"""Parses YAML or JSON into the values that kubectl would send, and remembers each value's line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from gymfleet.spec.problems import FieldPath
from gymfleet.spec.scalars import mistyped_number, read_scalar

MAX_DEPTH = 64
MAX_VALUES = 100_000

# kubectl's parser is a port of libyaml, so the two agree on syntax.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"


class DocumentError(ValueError):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    value: Any
    lines: dict[FieldPath, int] = field(default_factory=dict)
    # Raised only if this turns out to be the RolloutJob: other documents are kubectl's business.
    objections: list[DocumentError] = field(default_factory=list)

    def line_of(self, path: FieldPath) -> int | None:
        """The line of this path, or of the nearest part of it that was written."""
        return next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)


def parse(data: bytes) -> list[Document]:
    try:
        return _Reader(data).documents()
    except yaml.YAMLError as error:
        try:
            # JSON may spell a character as a surrogate pair, which YAML may not.
            return _Reader(json.dumps(json.loads(data), ensure_ascii=False).encode()).documents()
        except (ValueError, RecursionError, yaml.YAMLError):
            raise _syntax_error(error, data) from None


def holds_arguments(path: FieldPath) -> bool:
    in_env = path[:2] == ("spec", "env") and "kwargs" in path
    return in_env or path[:3] == ("spec", "collect", "policyKwargs")


def _syntax_error(error: yaml.YAMLError, data: bytes) -> DocumentError:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return DocumentError(None, "is not UTF-8 text; a manifest is a YAML or JSON file")
    number = error.problem_mark.line
    if any(re.match(rb"[ \0]*\t", line) for line in data.split(b"\n")[number : number + 1]):
        return DocumentError(number + 1, "this line is indented with a tab, and YAML takes only spaces")
    began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return DocumentError(error.problem_mark.line + 1, f"not valid YAML: {error.problem}{began}")


def _slip_in_braces(previous: Any, key: str) -> str | None:
    """For a key without a value, which is what is left when an entry is cut at the wrong place."""
    if re.fullmatch(r"[^:\s]+:\S+", key):
        name, _, value = key.partition(":")
        return f"{key:.80} is read as one word; put a space after the colon, as {name:.40}: {value:.40}"
    if isinstance(previous, int) and key.isdigit():
        return mistyped_number(f"{previous},{key}")
    return None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._events: Iterator[Any] = yaml.parse(data, Loader=_LOADER)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        self._document = Document(None)

    def documents(self) -> list[Document]:
        found = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._document = Document(None)
                self._document.value = self._value(next(self._events), ())
                found.append(self._document)
        return [document for document in found if document.value is not None]

    def _value(self, event: Any, path: FieldPath) -> Any:
        line = event.start_mark.line + 1
        self._document.lines.setdefault(path, line)
        if len(path) > MAX_DEPTH:
            raise DocumentError(line, f"nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise DocumentError(line, f"*{event.anchor} refers to no earlier &{event.anchor}")
            value, size = self._anchors[event.anchor]
            self._count(size, line)
            return value
        before = self._values
        self._count(1, line)
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [
                self._value(item, (*path, i)) for i, item in enumerate(self._until(yaml.SequenceEndEvent))
            ]
        else:
            value = self._scalar(event)
            if (
                not (event.style or event.tag)
                and holds_arguments(path)
                and (slip := mistyped_number(event.value))
            ):
                self._object(line, f"{slip}. For text, put it in quotes")
        if event.tag and not event.tag.startswith(_STANDARD_TAG):
            self._object(line, f"the tag {event.tag} means nothing to Kubernetes; remove it")
        elif event.tag and event.tag.removeprefix(_STANDARD_TAG) not in (
            "str",
            "int",
            "float",
            "bool",
            "map",
            "seq",
        ):
            self._object(line, f"Kubernetes cannot store a !!{event.tag.removeprefix(_STANDARD_TAG)}")
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _mapping(self, path: FieldPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        previous = None
        for event in self._until(yaml.MappingEndEvent):
            line = event.start_mark.line + 1
            key = self._key(event)
            self._document.lines[(*path, key)] = line
            value = self._value(next(self._events), (*path, key))
            if value is None and not event.style and (slip := _slip_in_braces(previous, key)):
                self._object(line, slip)
            previous = value
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise DocumentError(line, "<< merges only maps")
                    merged = source | merged
                continue
            if key in own:
                self._object(line, f"{key:.80} is given twice")
            own[key] = value
        return merged | own

    def _key(self, event: Any) -> str:
        line = event.start_mark.line + 1
        if not isinstance(event, yaml.ScalarEvent):
            raise DocumentError(line, "a key must be text; is this a template that was not filled in?")
        key = self._scalar(event)
        if not isinstance(key, str) and str(key) != event.value:
            self._object(line, f'kubectl would rename the key {event.value}; write "{event.value}" in quotes')
        elif isinstance(key, bool):
            return str(key).lower()
        return str(event.value)

    def _scalar(self, event: Any) -> Any:
        if event.tag == f"{_STANDARD_TAG}str" or (event.style and not event.tag):
            return event.value
        try:
            return read_scalar(event.value)
        except ValueError as error:
            self._object(event.start_mark.line + 1, str(error))
            return event.value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise DocumentError(line, f"holds more than {MAX_VALUES:,} values, counting aliases in full")

    def _object(self, line: int, message: str) -> None:
        self._document.objections.append(DocumentError(line, message))
