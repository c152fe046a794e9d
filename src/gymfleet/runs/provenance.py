"""The record of what a run plays.

Every file that the job names, or that its code imports or opens in Python, counts. So does every other file
of the source that native code might read. A file that the env or the policy writes does not count. If a file
that counts has changed, or a package, the image or a server's greeting, the run is refused and names it.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.workers import Workers
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.runs import code_versions as record
from gymfleet.runs.code_versions import SCORING, THE_ENV, USED_BY, WRITTEN, Version
from gymfleet.runs.first_look import Question, survey
from gymfleet.runs.folder import Folder
from gymfleet.runs.policy import RunPolicy
from gymfleet.spec.figures import listed
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description
from gymfleet.wire.placeholder import texts_in
from gymfleet.worker.file_digests import Inputs

# Users change these kinds all day, and Python opens them, so they count only where they are seen to be used.
_OPENED_BY_PYTHON = re.compile(
    r"(?i)\.(py|sh|ipynb|md|rst|html|pdf|txt|csv|jsonl?|ya?ml|npz)$|(^|/)((notes|todo|readme|log)$|(logs?|wandb)/)"
)
# An env that opens another scene for each episode reports new inputs all the time.
_INPUTS_KEPT = 64
# What a trainer also writes, wherever its checkpoints are.
_OF_A_TRAINER = re.compile(r"\.(pkl|pickle|npy|onnx|safetensors|msgpack|mp4|gif|tmp)$")
_CHECKPOINT = re.compile(r"\.(pt|pth|ckpt|zip)$|(^|/)(pretrained_model|training_state)/[^/]+\.safetensors$")


class Provenance:
    """Gives each episode the number of the version that made it, and refuses to mix versions unasked.

    A policy's own files count only once it has played, so one that could not load can be mended.
    """

    def __init__(
        self, folder: Folder, inside: str, job: RolloutJob, policies: Mapping[str, RunPolicy], may_mix: bool
    ) -> None:
        """With `may_mix`, only a resume that a user asks for is refused, and only at its first episode."""
        self._folder, self._inside, self._job, self._policies = folder, inside, job, policies
        self._may_mix = may_mix
        self._versions = record.read_versions(folder.store, inside)
        self._saved = ""
        self._of_trainers: set[str] = set()
        # For each policy that has joined the run, the one of `policies` that it derives from.
        self._origins: dict[str, str] = {}
        self._current: int | None = None
        # By policy, the few different inputs that its runners have reported, each with its version's number.
        self._numbers: dict[str, list[tuple[Inputs | None, int]]] = {}
        self._written = {name for it in self._versions for name in it if it[name] == WRITTEN}
        self.warnings: list[str] = []

    @property
    def is_mixed(self) -> bool:
        return len(self._versions) > 1

    def assume_if_unknown(self, about: dict[str, Any]) -> None:
        """A dataset of format 1 has no record, only this metadata."""
        latest = (about["resumed"] or [about])[-1]
        source = {record.SOURCE: latest.get("source_hash") or ""}
        self._versions = self._versions or [record.packages(about["simulator_versions"]) | source]

    def take(self, workers: Workers, description: Description, timeout: float | None) -> None:
        """Read the files. Refuse a resume now, unless it is sure to play an episode that says more."""
        self._in_pods = not workers.local
        self._question = self._question_for(workers, description)
        self._survey = found = survey(self._question, workers, timeout)
        self._of_trainers = self._files_of_trainers((workers.source_folder or Path.cwd()).resolve())
        # Only a record that has no single files, or a gateway's, goes by the hash of the whole source.
        self._common = record.packages(description.versions) | {SCORING: record.THIS_SCORING}
        calls_in = self._job.spec.env.can.calls_in
        if calls_in or any(record.SOURCE in it and SCORING not in it for it in self._versions[-1:]):
            self._common[record.SOURCE] = description.source_hash or ""
        if description.launched:
            self._common["the env that launch was given"] = description.launched[0]
        if found.image:
            self._common["the image"] = found.image
        self._common |= self._earlier_files_now()
        if self._versions and (calls_in or not self._may_mix):
            known = {name: it for policy in self._policies for name, it in self._facts_of(policy, {}).items()}
            self._enter(self._common | {name: it for name, it in known.items() if name in self._versions[-1]})

    def derive(self, name: str, origin: str) -> None:
        """Record the policy `name` as `origin`, whose code it runs."""
        self._origins[name] = self._origin_of(origin)

    def watched_for(self, policy: str) -> WatchedPaths:
        found, policy = self._survey, self._origin_of(policy)
        return WatchedPaths(
            _label(policy),
            found.files,
            found.of_env,
            found.of_policies[policy],
            self._question.of_policies[policy],
            self._nearby(),
            self._question.downloaded,
            self._in_pods,
        )

    def number_for(self, policy: str, inputs: Inputs | None) -> int:
        """The number of the version that made an episode. Raises UsageError if that may not be mixed in."""
        policy = self._origin_of(policy)
        known = self._numbers.setdefault(policy, [])
        for earlier, number in known:
            if earlier is inputs or earlier == inputs:
                return number
        number = self._number_of(policy, inputs or Inputs())
        known.insert(0, (inputs, number))
        del known[_INPUTS_KEPT:]
        return number

    def outdated(self, policy: str | None, numbers: Iterable[int]) -> list[str]:
        """What the env, or that policy, uses that has changed since the versions with these numbers."""
        if self._current is None:
            return []
        now = self._versions[self._current]
        users = [THE_ENV, _label(self._origin_of(policy))] if policy else [THE_ENV]
        changed = {name for it in set(numbers) for name in record.differences(self._versions[it], now)}
        return sorted(changed & record.used_by(now, users) if USED_BY in now else changed)

    def save(self) -> None:
        if (text := json.dumps(self._versions, indent=1, sort_keys=True)) != self._saved:
            self._folder.store.write(f"{self._inside}/{record.CODE_FILE}", text.encode())
            self._saved = text

    def _origin_of(self, policy: str) -> str:
        return self._origins.get(policy, policy)

    def _members_of(self, policy: str) -> Mapping[Any, tuple[str, RunPolicy]]:
        """A team's members with their names, by pattern. Any other policy is its own member, under None."""
        played = self._policies[policy]
        return played.members or {None: (policy, played)}

    def _question_for(self, workers: Workers, description: Description) -> Question:
        spec, servers = self._job.spec, {}
        members = dict(member for name in self._policies for member in self._members_of(name).values())
        for name, policy in members.items():
            if policy.options.server and policy.options.server.url:
                with contextlib.suppress(PolicyError):  # its turn reports that
                    servers[name] = policy.pack(workers).server
        everyone = {**self._policies, **members}
        return Question(
            [*texts_in(spec.env.plain()), *description.launched[1:]],
            {name: [*texts_in(it.definition), *it.texts] for name, it in everyone.items()},
            {name: server for name, server in servers.items() if server},
            tuple(f"{files.folder}/" for files in spec.large_files if files.url and self._in_pods),
            {pair for version in self._versions for pair in record.files_in(version).items()},
        )

    def _files_of_trainers(self, source: Path) -> set[str]:
        """The files that a trainer may change while its checkpoints are scored."""
        patterns = [it.checkpoints for it in self._policies.values() if it.checkpoints]
        return {
            name
            for name in self._survey.files
            for pattern in patterns
            if _OF_A_TRAINER.search(name) or pattern.covers(os.path.join(source, name), source)
        }

    def _earlier_files_now(self) -> Version:
        """The present digests of the recorded files. The record itself is brought into the same form."""
        found, now = self._survey, {}
        for version in self._versions:
            for name, digest in record.files_in(version).items():
                if name in found.files:
                    now[name] = found.files[name].digest
                    if (name, digest) in found.unchanged:
                        version[name] = now[name]
                # An old checkpoint may have been deleted, and another machine has other paths.
                elif name in record.used_by(version, [THE_ENV]) and not name.startswith("/"):
                    now[name] = "deleted"
        return now

    def _number_of(self, policy: str, inputs: Inputs) -> int:
        found = self._survey
        self._written |= inputs.written
        of_env = self._digests(found.of_env) | inputs.of_env
        of_policy = self._digests(found.of_policies[policy])
        opened = inputs.of_policy.keys() - found.of_policies[policy]
        for name, member in self._members_of(policy).values():
            own = found.of_policies[name] | opened
            of_policy |= self._digests(self._unnamed_code_and_weights(member, own))
        of_policy |= self._facts_of(policy, inputs.greetings) | inputs.of_policy
        number = self._enter(self._common | self._digests(self._nearby()) | of_env | of_policy)
        version = self._versions[number]
        of_env |= {name: it for name, it in self._common.items() if name.startswith("the ")}
        for user, used in (THE_ENV, of_env), (_label(policy), of_policy):
            names = sorted(record.used_by(version, [user]).union(used))
            version[USED_BY] = version.get(USED_BY, {}) | {user: names}
        return number

    def _enter(self, now: Version) -> int:
        """Find the version that agrees with `now`, or make one, and add what it did not know."""
        versions = self._versions
        now = now | dict.fromkeys(self._written & now.keys(), WRITTEN)
        order = sorted(range(len(versions)), key=lambda number: (number != self._current, -number))
        changed = record.differences(versions[order[0]], now) if order else []
        # An older version must know what has changed, or it would agree only for lack of knowledge.
        knowing = (number for number in order if versions[number].keys() >= set(changed))
        agreeing = [number for number in knowing if not record.differences(versions[number], now)]
        if changed and not agreeing:
            self._note_change(changed)
        if agreeing and versions[agreeing[0]].get(SCORING) == record.THIS_SCORING:
            self._current = agreeing[0]
        else:
            self._current = len(versions)
            earlier = versions[(agreeing or order)[0]] if order else {}
            versions.append(dict(earlier))
        versions[self._current] |= now
        if any(version.get(SCORING) != record.THIS_SCORING for version in versions):
            self._warn(record.other_scoring("some or all of these results"))
        return self._current

    def _note_change(self, names: list[str]) -> None:
        what = f"{listed(names)} {'has' if len(names) == 1 else 'have'} changed"
        output = self._folder.output
        spelling, is_asked = output.spelling, output.resume == "changed"
        # Nobody is there to ask when a job's own driver starts again.
        if self._current is None and not (is_asked or (self._may_mix and output.resume != "asked")):
            raise UsageError(
                f"cannot resume {self._folder}: {what} since its episodes were made. To go on all the same, "
                f"use {spelling.changed}; each episode then says which code made it"
            )
        if not (is_asked or self._may_mix):
            raise UsageError(
                f"{what} during the run, and results of different code are not mixed. Undo that and use "
                f"{spelling.resume}, or go on all the same with {spelling.changed}"
            )
        self._warn(f"{what}, so different code made these episodes; the column `code` says which")

    def _facts_of(self, policy: str, greetings: Mapping[str | None, dict[str, str]]) -> Version:
        """Each member's state, and its server's latest greeting without the fields that differ each time."""
        facts: Version = {}
        for pattern, (name, member) in self._members_of(policy).items():
            greeting = greetings.get(pattern, {})
            if (steady := self._survey.greetings.get(name)) is not None:
                greeting = {key: greeting.get(key, digest) for key, digest in steady.items()}
            facts |= {f"the {key} in the greeting of {_label(name)}": it for key, it in greeting.items()}
            if member.state:
                facts[f"the state of {_label(name)}"] = member.state
        return facts

    def _nearby(self) -> set[str]:
        """The files that nothing names, and that the env may have used."""
        return {
            name
            for name in self._unnamed()
            if not (_OPENED_BY_PYTHON.search(name) or _CHECKPOINT.search(name))
        }

    def _unnamed_code_and_weights(self, played: RunPolicy, own: set[str]) -> set[str]:
        """The files that a policy may load without that showing. `own` are those that do show."""
        server = played.options.server
        is_program = bool(server and server.command)
        # A callable has brought its weights along, and so has a policy that names or opens them.
        finds_weights = is_program or (not server and not played.state and ":" in played.label)
        finds_weights &= not (played.checkpoints or any(map(_CHECKPOINT.search, own)))
        unnamed = self._unnamed()
        code = {name for name in unnamed if is_program and name.endswith((".py", ".sh"))}
        return code | {name for name in unnamed if finds_weights and _CHECKPOINT.search(name)}

    def _unnamed(self) -> set[str]:
        """The files that no policy has named, in this run or an earlier one."""
        found = self._survey
        users = {user for version in self._versions for user in version.get(USED_BY, ())}
        earlier = (record.used_by(version, users) for version in self._versions)
        return set(found.files).difference(*found.of_policies.values(), *earlier, self._of_trainers)

    def _digests(self, names: Iterable[str]) -> Version:
        return {name: self._survey.files[name].digest for name in names if name in self._survey.files}

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def _label(policy: str) -> str:
    return f"the policy {policy}".strip()
