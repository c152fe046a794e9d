"""Reads an unquoted YAML value as kubectl does, which is not how PyYAML does."""

import math
import re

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


def mistyped_number(text: str) -> str | None:
    """Says what is wrong, if this unquoted value was probably meant as a number or a tuple of numbers."""
    cure = next((cure for pattern, cure in _MISTYPED if pattern.fullmatch(text)), None)
    return cure and f"{text:.40} is no number to YAML; {cure}"


def read_scalar(text: str) -> str | int | float | bool | None:
    """The value of unquoted text. Raises ValueError if the cluster would refuse or silently change it."""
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
