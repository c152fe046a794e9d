"""Which code and assets made a dataset's episodes. Each episode has the number of one version."""

import json
from typing import Any

from gymfleet.errors import UsageError
from gymfleet.runs.folder import AS_FLAGS
from gymfleet.spec.figures import listed
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.storage.store import Store
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs

CODE_FILE = "code.json"
# Stands for all the source's files, where the single ones are not known.
_SOURCE = "the source's code"

Version = dict[str, str]
"""The digest of each file, and the version of each package."""


class CodeChanged(UsageError):
    """A resume is refused, since other code would make its episodes."""


class CodeVersions:
    """The versions in a dataset's code.json, and the one that is in use."""

    def __init__(self, folder: Store, may_change: bool, inside: str = DATA_FOLDER) -> None:
        """`may_change`: whether other code may make the first episode."""
        self._folder, self._name = folder, f"{inside}/{CODE_FILE}"
        self.may_change, self.may_change_later = may_change, True
        self.spelling = AS_FLAGS
        self._versions: list[Version] = []
        self._saved = ""
        self._current: int | None = None
        self._inputs: Inputs | None = None
        self.warning: str | None = None
        try:
            self._versions = json.loads(folder.read(self._name))
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot resume {folder}: {CODE_FILE} cannot be read ({error!s:.200})") from None

    def assume_if_unknown(self, about: dict[str, Any]) -> None:
        self._versions = self._versions or [_from_metadata(about)]

    def __len__(self) -> int:
        return len(self._versions)

    @property
    def files(self) -> list[str]:
        names = {name for version in self._versions for name in version}
        return sorted(name for name in names if name != _SOURCE and not name.startswith(_package("")))

    def number_for(self, inputs: Inputs | None, description: Description) -> int:
        """Of the version that made an episode, which is a new one if none agrees with its inputs."""
        if self._current is not None and inputs in (None, self._inputs):
            return self._current
        whole = _packages(description.versions) | (inputs.nearby | inputs.used if inputs else {})
        source = {_SOURCE: description.source_hash or ""}
        # Within a run, a file that nothing has used may change as it likes.
        telling = whole | source if self._current is None or not inputs else inputs.used
        order = sorted(range(len(self)), key=lambda number: (number != self._current, -number))
        number = next((n for n in order if not _differences(self._versions[n], telling)), None)
        if number is None:
            if order:
                self._note_change(_differences(self._versions[order[0]], telling))
            number = len(self)
            self._versions.append({} if inputs else source)
        self._versions[number] = whole | self._versions[number]
        self._current, self._inputs = number, inputs
        return number

    def save(self) -> None:
        if (text := json.dumps(self._versions, indent=1, sort_keys=True)) != self._saved:
            self._folder.write(self._name, text.encode())
            self._saved = text

    def _note_change(self, names: list[str]) -> None:
        what = f"{listed(names)} {'has' if len(names) == 1 else 'have'} changed"
        if self._current is None and not self.may_change:
            raise CodeChanged(
                f"cannot resume {self._folder}: {what} since its episodes were made. To go on all the same, "
                f"use {self.spelling.changed}; each episode then says which code made it"
            )
        if not (self.may_change or self.may_change_later):
            raise CodeChanged(
                f"{what} during the run, and results of different code are not mixed. Undo that and use "
                f"{self.spelling.resume}, or go on all the same with {self.spelling.changed}"
            )
        self.warning = f"{what}, so different code made these episodes; the column `code` says which"


def _differences(version: Version, now: Version) -> list[str]:
    return sorted(name for name in version.keys() & now.keys() if version[name] != now[name])


def _from_metadata(ours: dict[str, Any]) -> Version:
    latest = (ours["resumed"] or [ours])[-1]
    return _packages(ours["simulator_versions"]) | {_SOURCE: latest.get("source_hash") or ""}


def _packages(versions: dict[str, str]) -> Version:
    return {_package(name): it for name, it in versions.items() if name not in ("python", "gymfleet")}


def _package(name: str) -> str:
    return f"the package {name}"
