"""The files that a ConfigMap holds."""

import base64
import binascii
import hashlib
import re
from collections.abc import Iterable
from typing import Any

from gymfleet.spec.problems import Problem

_FILE_NAME = re.compile(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}")


def files_of(config_map: dict[str, Any]) -> dict[str, bytes]:
    """The ConfigMap's files by name. Raises Problem for what the API server would refuse."""
    files: dict[str, bytes] = {}
    for section in ("data", "binaryData"):
        entries = config_map.get(section) or {}
        if not isinstance(entries, dict):
            raise Problem((section,), "must be a map of file names to their text")
        for name, text in entries.items():
            try:
                files[name] = _content(name, text, section == "binaryData", name in files)
            except ValueError as error:
                raise Problem((section, name), str(error)) from None
    return files


def hash_of(files: Iterable[tuple[str, bytes]]) -> str:
    """A hash of the files' names and contents, which does not depend on their order."""
    each = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in files)
    return hashlib.sha256(repr(each).encode()).hexdigest()[:16]


def _content(name: str, text: object, binary: bool, repeated: bool) -> bytes:
    if not _FILE_NAME.fullmatch(name):
        raise ValueError(
            "a ConfigMap's key holds only letters, digits, '-', '_' and '.'; for folders, use a claim"
        )
    if repeated:
        raise ValueError("is in both data and binaryData")
    if not isinstance(text, str | None):
        raise ValueError("must be text; put it in quotes, or after |")
    try:
        return base64.b64decode(text or "") if binary else (text or "").encode()
    except binascii.Error:
        raise ValueError("is not base64") from None
