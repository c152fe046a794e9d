"""A policy for each pattern of agents, which together act as one policy."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError, UsageError
from gymfleet.leasing.agents import assign
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.interface import Effort, LoadedPolicy
from gymfleet.policies.packing import Membership, PackedPolicy
from gymfleet.policies.routing import Router
from gymfleet.worker.file_digests import Inputs

_TEAM = "team"


def pack_team(members: Mapping[str, PackedPolicy]) -> PackedPolicy:
    """Joins packed policies, by pattern."""
    for pattern, member in members.items():
        if member.server and member.server.one_at_a_time is not False:
            raise UsageError(
                f"the server of {pattern!r} may keep one memory for all its connections, which agents would "
                "mix up; if it keeps none, set its oneEpisodeAtATime to false"
            )
    agents = {key: replace(it, membership=Membership(key, tuple(members), 0)) for key, it in members.items()}
    return PackedPolicy(_TEAM, agents=agents, code=frozenset(it.code for it in members.values()))


def with_members(team: PackedPolicy, new: Mapping[str, PackedPolicy], version: int) -> PackedPolicy:
    """The team with some patterns' policies replaced. Only those are loaded again."""
    patterns = tuple(team.agents)
    marked = {key: replace(it, membership=Membership(key, patterns, version)) for key, it in new.items()}
    return replace(team, agents={**team.agents, **marked})


def agents_in(spaces: TaskSpaces) -> list[str]:
    """The names of the agents of all tasks."""
    return list(dict.fromkeys(role[1] for role in spaces if isinstance(role, tuple)))


def spaces_to_play(spaces: TaskSpaces, membership: Membership | None) -> TaskSpaces:
    """The spaces in which a policy will be asked: those of its agents, if the env has several."""
    agents = agents_in(spaces)
    if membership:
        agents = assign(membership.patterns, agents)[membership.pattern]
    return {
        role: it for role, it in spaces.items() if isinstance(role, tuple) and role[1] in agents
    } or spaces


class Team(Router):
    """Gives each agent to the policy of its pattern."""

    def __init__(
        self,
        packed: PackedPolicy,
        spaces: TaskSpaces,
        load: Callable[[PackedPolicy], LoadedPolicy],
        earlier: "Team | None" = None,
    ) -> None:
        """Members that have not been replaced since `earlier` are taken from it."""
        self._members: dict[Membership | None, LoadedPolicy] = {}
        by_agent: dict[str, LoadedPolicy] = {}
        for pattern, agents in assign(packed.agents, agents_in(spaces)).items():
            member = packed.agents[pattern]
            loaded = earlier and earlier._members.get(member.membership)
            if not loaded:
                with _naming(pattern):
                    loaded = _Member(pattern, load(member))
            self._members[member.membership] = loaded
            by_agent |= dict.fromkeys(agents, loaded)
        super().__init__("agent", by_agent)


class _Member(LoadedPolicy):
    """One pattern's policy, whose errors name the pattern."""

    def __init__(self, pattern: str, policy: LoadedPolicy) -> None:
        self._pattern, self._policy, self.copies = pattern, policy, policy.copies

    @property
    def warnings(self) -> Mapping[str, str]:
        return self._policy.warnings

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        try:
            return self._policy.choose(episodes)
        except PolicyError as error:
            raise _of_pattern(error, self._pattern) from None

    def finish(self, episodes: Sequence[Recording]) -> None:
        self._policy.finish(episodes)


class TeamHost(PolicyHost):
    """Runs what each member needs. A member's host knows only the versions that have replaced that member."""

    def __init__(self, hosts: Mapping[str, PolicyHost]) -> None:
        self._hosts = hosts
        # By the team's version, each member's.
        self._versions: dict[int, dict[str, int]] = {}

    @property
    def obstacle(self) -> str:
        return next((f"for {key}, {why}" for key, host in self._hosts.items() if (why := host.obstacle)), "")

    @property
    def calls(self) -> list[Any]:
        return [call for host in self._hosts.values() for call in host.calls]

    def use(self, version: int, policy: PackedPolicy) -> PackedPolicy:
        versions, members = {}, {}
        for pattern, member in policy.agents.items():
            assert member.membership
            versions[pattern] = member.membership.version
            hosted = self._hosts[pattern].use(versions[pattern], member)
            members[pattern] = replace(hosted, membership=member.membership)
        self._versions[version] = versions
        return replace(policy, agents=members)

    def tend(self, versions: set[int]) -> None:
        for old in [version for version in list(self._versions) if version < min(versions)]:
            del self._versions[old]
        for pattern, host in self._hosts.items():
            with _naming(pattern):
                host.tend({self._versions[it][pattern] for it in versions if it in self._versions})
        known = [host.inputs for host in self._hosts.values() if host.inputs]
        self.inputs = functools.reduce(Inputs.joined, known) if known else None

    def replica_for(self, runner: int) -> Any:
        """Each pattern's replica."""
        return {pattern: host.replica_for(runner) for pattern, host in self._hosts.items()}

    def note(self, answered: bool, missed: bool, timed_out: str) -> None:
        for host in self._hosts.values():
            host.note(answered, missed, timed_out)

    def forget(self) -> None:
        for host in self._hosts.values():
            host.forget()

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()


@contextlib.contextmanager
def _naming(pattern: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise _of_pattern(error, pattern) from None


def _of_pattern(error: PolicyError, pattern: str) -> PolicyError:
    """A member's error as its team's."""
    if error.field:
        return PolicyError(error.message, f"agents.{pattern}.{error.field}", error.details)
    return PolicyError(f"for {pattern}, {error.message}", None, error.details)


def members_own(error: PolicyError, pattern: str) -> PolicyError | None:
    """The reverse of `_of_pattern`. None if the error is not that pattern's."""
    of_field, of_message = f"agents.{pattern}.", f"for {pattern}, "
    if error.field and error.field.startswith(of_field):
        return PolicyError(error.message, error.field.removeprefix(of_field), error.details)
    if error.message.startswith(of_message):
        return PolicyError(error.message.removeprefix(of_message), error.field, error.details)
    return None
