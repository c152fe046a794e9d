"""Keeps a run from mixing the episodes of different code."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray

from gymfleet.leasing.workers import ONCE, Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.shared import repeated_if_lost
from gymfleet.runs.code_versions import CodeVersions
from gymfleet.runs.folder import Destination
from gymfleet.runs.policy import RunPolicy
from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description
from gymfleet.wire.placeholder import texts_in
from gymfleet.worker.file_digests import MISSING, Inputs, digests_of_known


class Provenance:
    """A policy's own files count only once it has played, so one that could not load can be mended."""

    def __init__(
        self,
        output: Destination,
        inside: str,
        job: RolloutJob,
        policies: Mapping[str, RunPolicy],
        may_mix: bool,
    ) -> None:
        self._of_env = list(texts_in(job.spec.env.plain()))
        self._of_policies = {name: list(texts_in(policy.definition)) for name, policy in policies.items()}
        self._may_mix = may_mix
        # Nobody is there to ask when a job's own driver starts again.
        may_change = output.resume != "asked" if may_mix else output.resume == "changed"
        self._versions = CodeVersions(output.store, may_change, inside)
        self._versions.may_change_later, self._versions.spelling = may_mix, output.spelling
        # By the identity of inputs, which a runner replaces only when they change.
        self._numbers: dict[int, tuple[Inputs | None, int]] = {}

    @property
    def warning(self) -> str | None:
        return self._versions.warning

    @property
    def is_mixed(self) -> bool:
        return len(self._versions) > 1

    def assume_if_unknown(self, about: dict[str, Any]) -> None:
        """A dataset of format 1 has no record, only this metadata."""
        self._versions.assume_if_unknown(about)

    def watched_for(self, policy: str) -> WatchedPaths:
        known = self._versions.files if self._may_mix else []
        return WatchedPaths(list(self._of_env), list(self._of_policies[policy]), known)

    @repeated_if_lost
    def check_earlier_files(self, workers: Workers, description: Description, timeout: float | None) -> None:
        """Raises CodeChanged before any policy is loaded, and also if none has anything left to play."""
        if self._may_mix or not len(self._versions):
            return
        on_a_worker = {names.WORKER_OF_LABEL: names.worker_label(workers.namespace, workers.job)}
        task = ray.remote(**ONCE | {"max_retries": 5}, label_selector=on_a_worker)(digests_of_known)
        call, wait = task.remote(self._versions.files), Wait(timeout)
        while not ray.wait([call], timeout=0.25)[0]:
            workers.ask_for_simulators(1)
            wait.check(lambda: workers.shortage(""))
        self._versions.number_for(Inputs({}, _present(ray.get(call))), description)

    def number_for(self, policy: str, inputs: Inputs | None, description: Description) -> int:
        """Of the code that made an episode. Raises CodeChanged if that is other code than before."""
        if self._may_mix:
            return self._versions.number_for(inputs, description)
        if id(inputs) not in self._numbers:
            own = inputs and Inputs(_present(inputs.used), self._without_others(policy, inputs.nearby))
            self._numbers[id(inputs)] = inputs, self._versions.number_for(own, description)
        return self._numbers[id(inputs)][1]

    def save(self) -> None:
        self._versions.save()

    def _without_others(self, policy: str, nearby: Mapping[str, str]) -> dict[str, str]:
        own = _paths([*self._of_env, *self._of_policies[policy]])
        others = _paths([text for texts in self._of_policies.values() for text in texts]) - own
        return {
            path: digest
            for path, digest in _present(nearby).items()
            if others.isdisjoint(map(str, (Path(path), *Path(path).parents)))
        }


def _present(digests: Mapping[str, str]) -> dict[str, str]:
    """An old checkpoint may have been deleted, or be in another policy's pod."""
    return {path: digest for path, digest in digests.items() if digest != MISSING}


def _paths(texts: Sequence[str]) -> set[str]:
    """Each may be a path, or `module:attribute`."""
    modules = (text.partition(":")[0].replace(".", "/") + ".py" for text in texts if ":" in text)
    return {*map(os.path.normpath, texts), *modules} - {".", "/"}
