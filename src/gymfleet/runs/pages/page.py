"""Fills in a page that needs no other file and no network."""

import base64
import contextlib
import json
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2
import yaml

from gymfleet.spec.env import Env
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import alike, number, percent
from gymfleet.spec.names import FAULTS_FOLDER, VIDEOS_FOLDER
from gymfleet.storage.store import Store
from gymfleet.wire.placeholder import uses_number

# Beyond this a browser is slow to open the page, so further videos are linked.
EMBEDDED_BYTES = 48 * 2**20
_FAULTS_SHOWN, _LONGEST_INLINE = 50, 400


class Clip(NamedTuple):
    """A video's path from the page, and its content if it is in the page."""

    file: str
    encoded: str | None


class Clips:
    """Embeds the videos of one page, while there is room."""

    def __init__(self, folder: Store) -> None:
        self._folder = folder
        self._room = EMBEDDED_BYTES
        self.sizes = folder.sizes(VIDEOS_FOLDER)
        """The size of each video in the folder, by its name."""

    def of(self, name: str) -> Clip:
        return (
            Clip(name, None) if self.sizes[name] > self._room else self.embed(name, self._folder.read(name))
        )

    def embed(self, name: str, video: bytes) -> Clip:
        """`name` is the file that has this video, perhaps among others."""
        if len(video) > self._room:
            return Clip(name, None)
        self._room -= len(video)
        return Clip(name, base64.b64encode(video).decode())


def numbered_starts(env: Env) -> list[str | None]:
    """The tasks in which an episode's number chooses its start."""
    return [task for task, entries in env.resets.items() if uses_number(entries)]


def latest_faults(folder: Store) -> Iterator[Fault]:
    """Yield the latest of the fault reports in a run's folder."""
    for name in sorted(folder.entries(FAULTS_FOLDER))[-_FAULTS_SHOWN:]:
        with contextlib.suppress(OSError, ValueError):
            yield Fault.model_validate_json(folder.read(f"{FAULTS_FOLDER}/{name}"))


def render(template: str, **values: Any) -> str:
    """Fill in a template, which is named by its path below `gymfleet/runs`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("gymfleet", "runs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "percent": percent, "alike": alike, "yaml": _yaml, "inline": _inline}
    return pages.get_template(template).render(values).encode(errors="backslashreplace").decode()


def _inline(value: object) -> str:
    return textwrap.shorten(json.dumps(value, ensure_ascii=False), _LONGEST_INLINE)


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, allow_unicode=True, default_flow_style=None, sort_keys=False)
