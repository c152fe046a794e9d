"""The versions of a policy that one runner has loaded."""

from collections.abc import Collection, Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.interface import Choices, LoadedPolicy
from gymfleet.wire.values import WireError, encode


class PolicyVersions(LoadedPolicy):
    """Each episode is answered by the version that it names. `copies` is that of the latest."""

    def __init__(self) -> None:
        self._loaded: dict[int, LoadedPolicy] = {}
        self.latest = -1

    def add(self, version: int, policy: LoadedPolicy, in_use: Collection[int]) -> None:
        """Earlier versions are dropped, except those `in_use`."""
        self._loaded = {old: self._loaded[old] for old in in_use} | {version: policy}
        self.latest, self.copies = version, policy.copies

    def choose(self, episodes: Sequence[Recording]) -> Choices:
        versions = {episode.policy_version for episode in episodes}
        if len(versions) == 1:
            return self._loaded[versions.pop()].choose(episodes)
        by_slot = {}
        for version in sorted(versions):
            group = [episode for episode in episodes if episode.policy_version == version]
            for episode, *choice in zip(group, *self._loaded[version].choose(group), strict=True):
                by_slot[episode.slot] = Choices(*([part] for part in choice))
        return Choices.joined(by_slot[episode.slot] for episode in episodes)


class ErrorsAsActions(LoadedPolicy):
    """A row on which the policy fails gets the PolicyError as its action, and the other rows go on."""

    def __init__(self, policy: LoadedPolicy | PolicyError) -> None:
        """If the policy could not be loaded, every row gets that error."""
        self._policy = policy
        self.copies = None if isinstance(policy, PolicyError) else policy.copies

    def choose(self, episodes: Sequence[Recording]) -> Choices:
        count = len(episodes)
        if isinstance(self._policy, PolicyError):
            return Choices([self._policy] * count, [{}] * count, [None] * count)
        # A policy that remembers must not be asked twice, so it gets no batch that could fail.
        if count == 1 or not self.copies:
            try:
                choices = self._policy.choose(episodes)
                encode([list(column) for column in choices])
                return choices
            except (PolicyError, WireError) as error:
                if count == 1:
                    failure = error if isinstance(error, PolicyError) else not_plain_data(error)
                    return Choices([failure], [{}], [None])
        return Choices.joined(self.choose([episode]) for episode in episodes)


def not_plain_data(error: WireError) -> PolicyError:
    """For a choice that cannot be sent."""
    return PolicyError(f"the policy's actions, extras and state must be plain data: {error}")
