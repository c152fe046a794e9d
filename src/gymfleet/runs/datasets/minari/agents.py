"""The episodes of several agents, as one Minari dataset for each kind of agent.

A Minari dataset has one pair of spaces, and each of its episodes has one agent. All kinds share the run's
ledger, which has a line for each match, so a match is in all of its datasets or in none.
"""

import contextlib
import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypeVar

from gymfleet.episodes.leaves import Keys
from gymfleet.episodes.match import Match
from gymfleet.episodes.recording import Recording
from gymfleet.errors import UsageError
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.formats import DatasetFiles, Encoder, Shares, Spaces, Stream, Warn
from gymfleet.runs.datasets.minari.files import MinariFiles
from gymfleet.runs.datasets.minari.parts import MinariEncoder, MinariPart, is_readable, part_name
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import Space

_NUMBER = re.compile(r"(\?team=|[\W_]*)\d+$")
# The key, in an agent's infos, of the step of its match at which each observation came.
_MATCH_STEP = "match_step"
_B = TypeVar("_B", bound=Built)
Kinds = dict[str, list[str]]
"""By the folder of each dataset, its agents."""


def kinds_of(spaces: Mapping[str, Spaces]) -> Kinds:
    """Agents share a dataset if they have equal spaces, and names that differ only in a final number."""
    groups: list[tuple[str, Spaces, list[str]]] = []
    for agent, own in spaces.items():
        stem = _NUMBER.sub("", agent)
        if not (group := next((it for it in groups if it[:2] == (stem, own)), None)):
            groups.append(group := (stem, own, []))
        group[2].append(agent)
    stems, kinds = Counter(stem for stem, _, _ in groups), Kinds()
    for stem, _, agents in groups:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", stem if stems[stem] == 1 else agents[0])[:100] or "agent"
        while f"{name}-v0" in kinds:
            name += "_"
        kinds[f"{name}-v0"] = agents
    return kinds


@dataclass(frozen=True)
class AgentsEncoder:
    """Encodes each agent's steps into a part of its kind's dataset."""

    kinds: Kinds
    # Otherwise the env is a scene, in which each agent's episode stands alone.
    has_matches: bool

    def stream_makers(self, observation_space: Space) -> Mapping[Keys, Callable[[], Stream]]:
        return {} if self.has_matches else MinariEncoder().stream_makers(observation_space)

    def new_part(self, first: int) -> "AgentsPart":
        return AgentsPart(self.kinds, first)


class AgentsPart:
    """A file for each kind. An entry's `at` lists each agent with its file, its group there and its steps."""

    def __init__(self, kinds: Kinds, first: int) -> None:
        self._name = part_name(first)
        self._places = {
            agent: (kind, rank, len(agents))
            for kind, agents in kinds.items()
            for rank, agent in enumerate(agents)
        }
        self._parts: dict[str, MinariPart] = {}
        self._shares: Shares = {}

    @property
    def size(self) -> int:
        return sum(part.size for part in self._parts.values())

    def add(self, episode: Recording, spaces: Spaces, likely_position: int, warn: Warn) -> list[list[Any]]:
        at: list[list[Any]] = []
        for agent, own, own_spaces in _trajectories(episode, spaces):
            kind, rank, size = self._places[agent]
            name = f"{kind}/data/{self._name}"
            if name not in self._parts:
                self._parts[name] = MinariPart(name)
            # This is the index in the kind's dataset if every agent plays in every match.
            group = likely_position * size + rank
            self._parts[name].add(own, own_spaces, group, warn, {"agent": agent, "match": likely_position})
            at.append([agent, name, group, len(own.rewards)])
        self._shares[episode.index] = sorted({name for _, name, _, _ in at}), b""
        return at

    def finish(self, ended: Collection[int]) -> tuple[dict[str, IO[bytes]], Shares]:
        files = {name: file for part in self._parts.values() for name, file in part.finish(ended)[0].items()}
        return files, self._shares


def _trajectories(episode: Recording, spaces: Any) -> Iterable[tuple[str, Recording, Spaces]]:
    """Yield each agent that has acted, with its steps under the match's seed, and its spaces."""
    if not isinstance(episode, Match):
        yield str(episode.agent), episode, spaces
        return
    for agent in spaces[0]:
        if (own := episode.agents.get(agent)) and own.rewards:
            infos = [info | {_MATCH_STEP: time} for info, time in zip(own.infos, own.times, strict=True)]
            yield agent, replace(own, seed=episode.seed, infos=infos), (spaces[0][agent], spaces[1][agent])


class AgentsFiles(DatasetFiles):
    """agents.json, and each kind's dataset in a folder beside it."""

    HEAD, POLICY_KEY = "agents.json", "policy"
    WORKERS_FOLDER, WORKERS_FILES = "", re.compile(rf"\w+-v0/data/{MinariFiles.WORKERS_FILES.pattern}")
    _description: Built | None = None

    def encoder(self, description: Built, warn: Warn) -> Encoder:
        kinds = kinds_of(agent_spaces(description))
        if self.head and kinds != self.head["datasets"]:
            raise UsageError(
                f"cannot resume {self._folder}: the env's agents or their spaces differ from those of the "
                "stored episodes; choose a new folder"
            )
        self._description = description
        for kind, agents in kinds.items():
            self._open(kind).encoder(_of_agent(description, agents[0]), warn)
        return AgentsEncoder(kinds, plays_matches(description))

    def create(self, about: dict[str, Any], description: Description, policy: str) -> None:
        self.head = {"datasets": kinds_of(agent_spaces(description)), self.POLICY_KEY: policy}
        self._write_head(about, 0, 0)
        self.reopen([])

    def _opens(self, path: Path) -> bool:
        return is_readable(path)

    def actions_of(self, entry: Entry) -> list[Any]:
        steps: list[dict[str, Any]] = [{} for _ in range(entry.score.length)]
        for kind, agent, own in _split(entry):
            files = self._datasets[kind]
            times = files.column_of(own, f"infos/{_MATCH_STEP}")
            for time, action in zip(times, files.actions_of(own), strict=True):
                steps[time][agent] = action
        return steps

    def reopen(self, entries: Iterable[Entry]) -> None:
        self._episodes, self._steps = Counter[str](), Counter[str]()
        for kind, files in self._datasets.items():
            if not files.head:  # it is new, or a run was killed before it had shown it
                if not self._description:
                    raise OSError(f"{files.data}/{files.HEAD} is missing or damaged")
                agent = self.head["datasets"][kind][0]
                files.describe(_of_agent(self._description, agent), self.head[self.POLICY_KEY], kind)
            files.reopen([])
        for entry in entries:
            self.add([entry])

    def add(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        for entry in entries:
            for kind, agent, own in _split(entry):
                own = own._replace(position=self._episodes[kind])
                self._datasets[kind].link(own, {"agent": agent, "match": entry.position})
                self._episodes[kind] += 1
                self._steps[kind] += own.score.length
        return entries

    def show(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        for kind, files in self._datasets.items():
            files.show(about, self._episodes[kind], self._steps[kind])
        self._write_head(about, episodes, steps)

    @functools.cached_property
    def _datasets(self) -> dict[str, MinariFiles]:
        return {kind: self._open(kind) for kind in self.head["datasets"]}

    def _open(self, kind: str) -> MinariFiles:
        files = MinariFiles(self.data.inside(kind), self.job)
        if self.head:
            with contextlib.suppress(FileNotFoundError, ValueError):
                files.head = json.loads(files.data.read(files.HEAD))
        return files

    def _write_head(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        self.head |= {"total_episodes": episodes, "total_steps": steps, "gymfleet": about}
        self.data.write(self.HEAD, json.dumps(self.head).encode())


def _split(entry: Entry) -> Iterable[tuple[str, str, Entry]]:
    """Yield each agent's kind, its name, and its entry in that kind's dataset."""
    for agent, file, group, steps in entry.at:
        kind, _, part = file.partition("/data/")
        score, size = entry.score._replace(length=steps), entry.size // len(entry.at)
        yield kind, agent, entry._replace(score=score, files=[part], size=size, at=group)


def _of_agent(description: _B, agent: str) -> _B:
    observations, actions = description.agents[agent]
    return replace(description, observation_space=observations, action_space=actions, gymnasium_spec=None)
