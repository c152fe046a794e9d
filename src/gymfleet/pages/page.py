"""Fills in a page that needs no other file and no network."""

import base64
import contextlib
import json
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import yaml

from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import number, percent, span
from gymfleet.spec.names import FAULTS_FOLDER

# Beyond this a browser is slow to open the page, so further videos are linked.
EMBEDDED_BYTES = 48 * 2**20
_FAULTS_SHOWN, _LONGEST_INLINE = 50, 400


@dataclass(frozen=True)
class Clip:
    """A video's path from the page, and its content if it is in the page."""

    file: str
    encoded: str | None


class Clips:
    """Embeds the videos of one page, while there is room."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, EMBEDDED_BYTES

    def of(self, path: Path) -> Clip:
        fits = (size := path.stat().st_size) <= self._room
        self._room -= size * fits
        encoded = base64.b64encode(path.read_bytes()).decode() if fits else None
        return Clip(path.relative_to(self._folder).as_posix(), encoded)


def latest_faults(folder: Path) -> Iterator[Fault]:
    """Of those that a run has kept."""
    for path in sorted((folder / FAULTS_FOLDER).glob("*.json"))[-_FAULTS_SHOWN:]:
        with contextlib.suppress(OSError, ValueError):
            yield Fault.read(path)


def render(template: str, **values: Any) -> str:
    """`template` is a path inside this package."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("gymfleet", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "percent": percent, "span": span, "yaml": _yaml, "inline": _inline}
    return pages.get_template(template).render(values).encode(errors="backslashreplace").decode()


def _inline(value: object) -> str:
    return textwrap.shorten(json.dumps(value, ensure_ascii=False), _LONGEST_INLINE)


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, allow_unicode=True, default_flow_style=None, sort_keys=False)
