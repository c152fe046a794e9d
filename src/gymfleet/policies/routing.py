"""Several loaded policies that act as one: the versions in a runner, and the roles whose spaces differ."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.interface import Effort, LoadedPolicy
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import WireError


class Router(LoadedPolicy):
    """Gives each episode to the policy that its attribute `key` names."""

    def __init__(self, key: str, policies: dict[Any, LoadedPolicy]) -> None:
        self._key_of, self._policies = operator.attrgetter(key), policies
        self.copies = next((policy.copies for policy in policies.values() if policy.copies), None)

    @property
    def warnings(self) -> Mapping[str, str]:
        return {topic: text for policy in self._policies.values() for topic, text in policy.warnings.items()}

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        keys = set(map(self._key_of, episodes))
        if len(keys) == 1:
            return self._policies[keys.pop()].choose(episodes)
        groups = defaultdict(list)
        for episode in episodes:
            groups[self._policies[self._key_of(episode)]].append(episode)
        efforts = [policy.choose(rows) for policy, rows in groups.items()]
        return Effort(sum(each.calls for each in efforts), sum(each.queued_seconds for each in efforts))

    def answering(self, episode: Recording) -> LoadedPolicy:
        return self._policies[self._key_of(episode)].answering(episode)

    def finish(self, episodes: Sequence[Recording]) -> None:
        """Tells every policy, since an episode may have changed its version on the way."""
        for policy in dict.fromkeys(self._policies.values()):
            policy.finish(episodes)


class PolicyVersions(Router):
    """Each episode is answered by the version that it names. `copies` is that of the latest."""

    def __init__(self) -> None:
        super().__init__("policy_version", {})
        self.latest = -1

    def add(self, version: int, policy: LoadedPolicy, in_use: Collection[int]) -> None:
        """Makes this version the latest, and drops the earlier ones that are not `in_use`."""
        self._policies = {old: self._policies[old] for old in in_use} | {version: policy}
        self.latest, self.copies = version, policy.copies


def for_all_spaces(make: Callable[[tuple[Space, Space]], LoadedPolicy], spaces: TaskSpaces) -> LoadedPolicy:
    """Makes one policy for all roles. Only equal spaces can share a batch, so `make` gets each pair once."""
    distinct = {id(pair): pair for pair in spaces.values()}
    made = {key: make(pair) for key, pair in distinct.items()}
    if len(made) == 1:
        return next(iter(made.values()))
    return Router("role", {role: made[id(pair)] for role, pair in spaces.items()})


def not_plain_data(error: WireError) -> PolicyError:
    """The error for a policy's choice that cannot be sent."""
    return PolicyError(f"the policy's actions, extras and state must be plain data: {error}")
