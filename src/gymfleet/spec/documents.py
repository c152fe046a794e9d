"""Parses YAML or JSON into the values that kubectl would send, and remembers each value's line."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.resolver import BaseResolver

from gymfleet.spec.names import WORK_FIELDS
from gymfleet.spec.problems import FieldPath

MAX_DEPTH = 64
MAX_VALUES = 100_000

# kubectl's parser is a port of libyaml, so the two agree on syntax.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAG = "tag:yaml.org,2002:"
_STORABLE_TAGS = {_STANDARD_TAG + name for name in ("str", "int", "float", "bool", "map", "seq")}
# kubectl reads unquoted values by other rules than PyYAML's.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, "~": None}
_PREFIXED_INTEGER = re.compile(r"[-+]?0([xX][0-9a-fA-F]+|[oO][0-7]+|[bB][01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_DECIMAL = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INT64 = range(-(2**63), 2**63)
_MISTYPED = (
    (re.compile(r"[-+]?\d+(,\d+)+"), "write a number with a decimal point, as 1.6, and a list as [1, 6]"),
    (re.compile(r"\(\s*[-+.\d][-+.\deE,\s]*\)?"), "YAML has no tuples; write a list, as [64, 64]"),
)


class DocumentError(ValueError):
    """Something is wrong with a file, at `line` if that is known."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    """One document of a file: its value, and the line of each part."""

    value: Any
    lines: dict[FieldPath, int] = field(default_factory=dict)
    # Raised only if this turns out to be the RolloutJob: other documents are kubectl's business.
    objections: list[DocumentError] = field(default_factory=list)

    def line_of(self, path: FieldPath) -> int | None:
        """The line of this path, or of the nearest part of it that was written."""
        return next((self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines), None)


def parse(data: bytes) -> list[Document]:
    """The documents of a YAML or JSON file, without the empty ones. Raises DocumentError."""
    try:
        return _documents(data)
    except yaml.YAMLError as error:
        try:
            # JSON may spell a character as a surrogate pair, which YAML may not.
            return _documents(json.dumps(json.loads(data), ensure_ascii=False).encode())
        except (ValueError, RecursionError, yaml.YAMLError):
            raise _syntax_error(error, data) from None


def holds_arguments(path: FieldPath) -> bool:
    """Whether the value at this path is passed to an env, a wrapper or a policy."""
    if path[:2] == ("spec", "env"):
        return not {"kwargs", "resetOptions", "resetAttributes"}.isdisjoint(path)
    return path[:2] in [("spec", work) for work in WORK_FIELDS] and "policyKwargs" in path


def _documents(data: bytes) -> list[Document]:
    composer = _LimitedComposer(data)
    documents = []
    while composer.check_node():
        documents.append(_Reader(composer.get_node()).document)
    return [document for document in documents if document.value is not None]


def _syntax_error(error: yaml.YAMLError, data: bytes) -> DocumentError:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return DocumentError(None, "is not UTF-8 text; a manifest is a YAML or JSON file")
    number = error.problem_mark.line
    if any(re.match(rb"[ \0]*\t", line) for line in data.split(b"\n")[number : number + 1]):
        return DocumentError(number + 1, "this line is indented with a tab, and YAML takes only spaces")
    began = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    return DocumentError(error.problem_mark.line + 1, f"not valid YAML: {error.problem}{began}")


def _mistake_in_braces(previous: Any, key: str) -> str | None:
    """Explains a key without a value, which is what is left when an entry is cut at the wrong place."""
    if re.fullmatch(r"[^:\s]+:\S+", key):
        name, _, value = key.partition(":")
        return f"{key:.80} is read as one word; put a space after the colon, as {name:.40}: {value:.40}"
    if isinstance(previous, int) and key.isdigit():
        return _mistyped_number(f"{previous},{key}")
    return None


class _LimitedComposer(Composer, BaseResolver):
    """Builds a document's nodes, and stops as soon as a limit is passed, which libyaml's composer cannot."""

    def __init__(self, data: bytes) -> None:
        Composer.__init__(self)
        BaseResolver.__init__(self)
        parser = _LOADER(data)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self._depth = self._values = 0
        # The values in each node. Only finished nodes are here, so that none can hold itself.
        self._sizes: dict[Any, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        before = self._values
        line = event.start_mark.line + 1
        if isinstance(parent, yaml.MappingNode) and index is None:
            if not isinstance(event, yaml.ScalarEvent):
                raise DocumentError(line, "a key must be text; is this a template that was not filled in?")
        elif self._depth > MAX_DEPTH:
            raise DocumentError(line, f"nested more than {MAX_DEPTH} deep")
        elif not isinstance(event, yaml.AliasEvent):
            self._values += 1
        elif self.anchors.get(event.anchor) in self._sizes:
            self._values += self._sizes[self.anchors[event.anchor]]
        else:
            raise DocumentError(line, f"*{event.anchor} refers to no earlier &{event.anchor}")
        if self._values > MAX_VALUES:
            raise DocumentError(line, f"holds more than {MAX_VALUES:,} values, counting aliases in full")
        if isinstance(event, yaml.AliasEvent):
            return super().compose_node(parent, index)
        self.anchors.pop(event.anchor, None)  # kubectl lets a name be given again, and PyYAML does not
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        node.tag = event.tag  # as written, since PyYAML's guess is not kubectl's
        self._sizes[node] = max(1, self._values - before)
        return node


class _Reader:
    """Turns a document's nodes into plain values."""

    def __init__(self, root: Any) -> None:
        self._known: dict[Any, Any] = {}
        self.document = Document(None)
        self.document.value = self._value(root, ())

    def _value(self, node: Any, path: FieldPath) -> Any:
        if node in self._known:  # an alias
            return self._known[node]
        self.document.lines.setdefault(path, node.start_mark.line + 1)
        value: Any
        if isinstance(node, yaml.MappingNode):
            value = self._mapping(node, path)
        elif isinstance(node, yaml.SequenceNode):
            value = [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        else:
            value = self._scalar(node)
            mistake = not (node.style or node.tag) and holds_arguments(path) and _mistyped_number(node.value)
            if mistake:
                self._object_to(node, f"{mistake}. For text, put it in quotes")
        if node.tag and not node.tag.startswith(_STANDARD_TAG):
            self._object_to(node, f"the tag {node.tag} means nothing to Kubernetes; remove it")
        elif node.tag and node.tag not in _STORABLE_TAGS:
            self._object_to(node, f"Kubernetes cannot store a !!{node.tag.removeprefix(_STANDARD_TAG)}")
        self._known[node] = value
        return value

    def _mapping(self, node: Any, path: FieldPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        previous = None
        for key_node, value_node in node.value:
            key, line = self._key(key_node), key_node.start_mark.line + 1
            self.document.lines[(*path, key)] = line
            value = self._value(value_node, (*path, key))
            mistake = value is None and not key_node.style and _mistake_in_braces(previous, key)
            if mistake:
                self._object_to(key_node, mistake)
            previous = value
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise DocumentError(line, "<< merges only maps")
                    merged = source | merged
                continue
            if key in own:
                self._object_to(key_node, f"{key:.80} is given twice")
            own[key] = value
        return merged | own

    def _key(self, node: Any) -> str:
        key, text = self._scalar(node), str(node.value)
        if not isinstance(key, str) and str(key) != text:
            self._object_to(node, f'kubectl would rename the key {text}; write "{text}" in quotes')
        elif isinstance(key, bool):
            return text.lower()
        return text

    def _scalar(self, node: Any) -> Any:
        if node.tag == f"{_STANDARD_TAG}str" or (node.style and not node.tag):
            return node.value
        try:
            return _read_scalar(node.value)
        except ValueError as error:
            self._object_to(node, str(error))
            return node.value

    def _object_to(self, node: Any, message: str) -> None:
        self.document.objections.append(DocumentError(node.start_mark.line + 1, message))


def _mistyped_number(text: str) -> str | None:
    """Says what is wrong, if this unquoted value was probably meant as a number or a tuple of numbers."""
    cure = next((cure for pattern, cure in _MISTYPED if pattern.fullmatch(text)), None)
    return cure and f"{text:.40} is no number to YAML; {cure}"


def _read_scalar(text: str) -> str | int | float | bool | None:
    """Reads unquoted text as kubectl does. Raises ValueError if the cluster would refuse or change it."""
    if text in _WORDS:
        return _WORDS[text]
    if text in ("y", "Y", "n", "N"):
        meaning = "true" if text in "yY" else "false"
        raise ValueError(f'kubectl reads {text} as {meaning}; write "{text}" in quotes, or {meaning}')
    if _NOT_FINITE.fullmatch(text):
        raise ValueError(f"Kubernetes cannot store {text}; use a large number, or a factory")
    digits = text.replace("_", "")
    if text[0] == "_" or not (_FLOAT.fullmatch(digits) or _PREFIXED_INTEGER.fullmatch(digits)):
        return text
    if _PREFIXED_INTEGER.fullmatch(digits):
        return _int64(int(digits, 0), text)
    if _OCTAL.fullmatch(digits):
        return _int64(int(digits, 8), text)
    number = float(digits)
    if not math.isfinite(number):
        return text
    if _DECIMAL.fullmatch(digits):
        return _int64(int(digits), text)
    # JSON, which kubectl sends, writes 10.0 as 10.
    return int(number) if number.is_integer() and int(number) in _INT64 else number


def _int64(number: int, text: str) -> int:
    if number not in _INT64:
        raise ValueError(f"Kubernetes would round {text:.40}, which does not fit 64 bits; put it in quotes")
    return number
