"""The stored record of what was played, code.json: a list of versions. Each episode has the number of one."""

import json
import re
from collections.abc import Iterable
from typing import Any

from gymfleet.errors import UsageError
from gymfleet.storage.store import Store

CODE_FILE = "code.json"
Version = dict[str, Any]
"""By name: the digest of each file, the version of each package, and whatever else decides an episode."""

# Raise this when a correction changes the scores or the episodes of an unchanged job.
SCORING, THIS_SCORING = "gymfleet's scoring", 2
# Stands for all the source's files, where the single ones are not known.
SOURCE = "the source's code"
# The names that the env and each policy are known to have used. The other files only lay in the folder.
USED_BY, THE_ENV = "used by", "the env"
# In place of the digest of a file that the env or the policy writes.
WRITTEN = "written"
_DIGEST = re.compile(r"[0-9a-f]{16}(:\d+)?|unread:.*")


def read_versions(folder: Store, inside: str) -> list[Version]:
    """The versions of the dataset or the scores in `inside`. Empty if there is no record."""
    try:
        versions: list[Version] = json.loads(folder.read(f"{inside}/{CODE_FILE}"))
        return [dict(version) for version in versions]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{folder}/{inside}/{CODE_FILE} cannot be read ({error!s:.200})") from None


def differences(one: Version, other: Version) -> list[str]:
    """The names that both have, with different values. A new file or a new policy is no difference."""
    shared = (one.keys() & other.keys()) - {SCORING, USED_BY}
    return sorted(name for name in shared if not _agree(one[name], other[name]))


def files_in(version: Version) -> dict[str, str]:
    """The entries that are digests of files."""
    digests = {name: it for name, it in version.items() if isinstance(it, str) and _DIGEST.fullmatch(it)}
    return {name: it for name, it in digests.items() if not name.startswith("the ")}


def used_by(version: Version, users: Iterable[str]) -> set[str]:
    return {name for user in users for name in version.get(USED_BY, {}).get(user, ())}


def changes_of_env(one: Version, other: Version) -> list[str]:
    """The differences between two runs, apart from those that only their policies have used."""
    users = {user for version in (one, other) for user in version.get(USED_BY, ())} - {THE_ENV}
    of_policies = used_by(one, users) | used_by(other, users)
    of_env = used_by(one, [THE_ENV]) | used_by(other, [THE_ENV])
    return [name for name in differences(one, other) if name in of_env or name not in of_policies]


def other_scoring(results: str) -> str:
    """The warning for results that another version of gymfleet's scoring has made."""
    return (
        f'an earlier gymfleet made {results}, and its scoring has been corrected since; see "Results that '
        'change" in the changelog, or run again into a new folder'
    )


def packages(versions: dict[str, str]) -> Version:
    return {f"the package {name}": it for name, it in versions.items() if name not in ("python", "gymfleet")}


def _agree(one: str, other: str) -> bool:
    """Earlier records have only the part of a digest before its colon, and also list files that had gone."""
    if {one, other} & {WRITTEN, "missing"}:
        return True
    return one == other or one == other.partition(":")[0] or other == one.partition(":")[0]
