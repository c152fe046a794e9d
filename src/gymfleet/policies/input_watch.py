"""Notes, in a runner or a replica, what its env and its policy have loaded."""

import os
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.policies.checkpoints.fetching import forget_fetched, is_the_trainers
from gymfleet.policies.packing import PackedPolicy
from gymfleet.process.scratch import node_scratch
from gymfleet.process.user_files import is_installed
from gymfleet.simulator.process_state import versions_of
from gymfleet.spec import names
from gymfleet.wire.files import OwnFiles
from gymfleet.wire.lease_messages import AskLoaded, Loaded
from gymfleet.worker.file_digests import Inputs, Seen, Source, image_digest, is_log

# A file in the cache of the Hugging Face Hub: its model, and the revision if it is one of the model's own.
_FROM_HUB = re.compile(r"/models--([^/]+)/(?:snapshots/([0-9a-f]{40})/)?")


@dataclass(frozen=True)
class WatchedPaths:
    """What a run has found before any policy was loaded, so that no runner reads a large file again."""

    policy: str
    files: dict[str, Seen]
    # The files that the job names.
    of_env: set[str]
    of_policy: set[str]
    # The policy's texts that may be paths, for a pod that has other files than the workers.
    texts: list[str]
    # The files that the env may have loaded without that showing.
    nearby: set[str]
    # Folders that each pod downloads, so that their files differ in time.
    downloaded: tuple[str, ...]
    in_pods: bool


class InputWatch:
    """Keeps the digests of what one process has loaded. Make it before the policy loads."""

    def __init__(
        self, watched: WatchedPaths, has_own_pod: bool = False, earlier: "InputWatch | None" = None
    ) -> None:
        """`earlier` has watched the policy before. The packages that are still imported count again."""
        forget_fetched()
        self._watched = watched
        self._pod = f" in the pod of {watched.policy}" if has_own_pod else ""
        self._source = Source(Path.cwd())
        self._made_at = time.time()
        self._own_files = OwnFiles()
        self._modules: set[str] = earlier._modules if earlier else set(sys.modules)
        self._written: set[str] = set()
        self._of_env: dict[str, Seen] = {}
        self._of_policy: dict[str, Seen] = {}
        self._packages: dict[str, str] = earlier._packages if earlier else {}
        self._revisions: dict[str, str] = {}
        self._image = {"the image": image_digest()} if watched.in_pods else {}
        self._latest: Inputs | None = None
        self._started_at = 0.0
        named = self._source.used_by(watched.texts) if has_own_pod else watched.of_policy
        self._add(self._of_policy, named, self._made_at)

    def accepts(self, simulator: LeasedSimulator) -> bool:
        """Take on a simulator, or tell it to retire if it is older than a file that it may have loaded."""
        self._of_env = {}
        self.ask(simulator)
        self._add(self._of_env, self._watched.of_env, self._started_at)
        files = [self._source.stamp(name) for name in self._of_env.keys() - self._written]
        files += (self._watched.files[name] for name in self._watched.nearby - self._written)
        latest = max((seen.changed_at for seen in files if seen), default=0)
        # A file system's clock may be ahead.
        if self._started_at >= min(latest, self._made_at):
            return True
        simulator.ask(AskLoaded(retire=True))
        return False

    def ask(self, simulator: LeasedSimulator) -> None:
        loaded = simulator.ask(AskLoaded())
        assert isinstance(loaded, Loaded)
        self._started_at = loaded.started_at
        self._note(self._of_env, loaded.files, loaded.written, loaded.started_at)

    def look(self, policy: PackedPolicy | None = None) -> Inputs | None:
        """All that is known by now, or None if nothing is new."""
        loaded, written = self._own_files.take_new()
        # A checkpoint is known by a digest of its own.
        own = [it for it in loaded if not (_FROM_HUB.search(it) or is_the_trainers(it, self._source.folder))]
        self._note(self._of_policy, own, written, self._made_at)
        self._note_revisions(loaded)
        if loaded:
            self._packages |= versions_of(sys.modules.keys() - self._modules)
            self._modules = set(sys.modules)
        of_policy = _digests(self._of_policy)
        if self._pod:
            of_policy = {name + self._pod: it for name, it in (of_policy | self._image).items()}
        of_policy |= {
            f"the package {name} of {self._watched.policy}": it for name, it in self._packages.items()
        }
        of_policy |= self._revisions
        inputs = Inputs(
            _digests(self._of_env) | self._image,
            of_policy,
            _greetings(policy) if policy else {},
            frozenset(self._written | {name + self._pod for name in self._written}),
        )
        is_new = inputs != self._latest
        self._latest = inputs
        return inputs if is_new else None

    def skip_own(self) -> None:
        """Leaves out what this process has opened since `look`, which was not for the policy."""
        self._own_files.take_new()

    def _note(self, used: dict[str, Seen], loaded: list[str], written: list[str], since: float) -> None:
        source, files = self._source, self._watched.files
        self._add(used, (source.name_of(path) for path in loaded if self._is_the_users(path)), since)
        self._written.update(name for name in map(source.name_of, written) if name in files or name in used)

    def _note_revisions(self, loaded: list[str]) -> None:
        """A model from the Hub counts by its revision, since each revision's files have other paths."""
        for found in map(_FROM_HUB.search, sorted(loaded)):
            if found and found[2]:
                name = f"the revision of {found[1].replace('--', '/')} in {self._watched.policy}"
                self._revisions[name] = " ".join(sorted({found[2], *self._revisions.get(name, "").split()}))

    def _is_the_users(self, path: str) -> bool:
        if is_installed(path) or is_log(path) or path == os.environ.get(names.LAUNCHED_ENV_VARIABLE):
            return False
        if not (path.endswith("/") or os.path.isfile(path)):  # reading a pipe would never end
            return False
        return Path(path).is_relative_to(self._source.folder) or not Path(path).is_relative_to(node_scratch())

    def _add(self, used: dict[str, Seen], files: Iterable[str], since: float) -> None:
        """Add files that a process has loaded, which began to load at `since`."""
        for name in set(files) - used.keys() - self._written:
            seen, now = self._watched.files.get(name), self._source.stamp(name)
            if not now:
                continue
            is_same = seen and (now.stamp == seen.stamp or name.startswith(self._watched.downloaded))
            # A later change may not have been loaded, or may be the process's own doing.
            if not (is_same or (seen and now.changed_at > since)):
                seen = self._source.read(name)
            if seen:
                used[name] = seen


def _greetings(policy: PackedPolicy) -> dict[str | None, dict[str, str]]:
    members = [(None, policy), *policy.agents.items()]
    return {pattern: dict(it.server.greeting) for pattern, it in members if it.server}


def _digests(files: dict[str, Seen]) -> dict[str, str]:
    return {name: seen.digest for name, seen in files.items()}
