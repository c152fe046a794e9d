"""The versions of a policy that one runner has loaded."""

from collections.abc import Collection, Mapping, Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.interface import ONE_CALL, Effort, LoadedPolicy
from gymfleet.wire.values import WireError, encode


class PolicyVersions(LoadedPolicy):
    """Each episode is answered by the version that it names. `copies` is that of the latest."""

    def __init__(self) -> None:
        self._loaded: dict[int, LoadedPolicy] = {}
        self.latest = -1

    @property
    def warnings(self) -> Mapping[str, str]:
        return {topic: text for policy in self._loaded.values() for topic, text in policy.warnings.items()}

    def add(self, version: int, policy: LoadedPolicy, in_use: Collection[int]) -> None:
        """Earlier versions are dropped, except those `in_use`."""
        self._loaded = {old: self._loaded[old] for old in in_use} | {version: policy}
        self.latest, self.copies = version, policy.copies

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        versions = {episode.policy_version for episode in episodes}
        if len(versions) == 1:
            return self._loaded[versions.pop()].choose(episodes)
        efforts = [
            self._loaded[version].choose(
                [episode for episode in episodes if episode.policy_version == version]
            )
            for version in sorted(versions)
        ]
        return Effort(
            sum(effort.calls for effort in efforts), sum(effort.queued_seconds for effort in efforts)
        )

    def finish(self, episodes: Sequence[Recording]) -> None:
        for policy in self._loaded.values():
            policy.finish(episodes)


class ErrorsAsActions(LoadedPolicy):
    """A row on which the policy fails gets the PolicyError as its action, and the other rows go on."""

    def __init__(self, policy: LoadedPolicy | PolicyError) -> None:
        """If the policy could not be loaded, every row gets that error."""
        self._policy = policy
        self.copies = None if isinstance(policy, PolicyError) else policy.copies

    @property
    def warnings(self) -> Mapping[str, str]:
        return {} if isinstance(self._policy, PolicyError) else self._policy.warnings

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        failure = self._policy
        if isinstance(failure, LoadedPolicy):
            # A policy that remembers must not be asked twice, so it gets no batch that could fail.
            if len(episodes) == 1 or not self.copies:
                try:
                    effort = failure.choose(episodes)
                    encode([list(episode.planned[0]) for episode in episodes])
                    return effort
                except (PolicyError, WireError) as error:
                    failure = error if isinstance(error, PolicyError) else not_plain_data(error)
            if len(episodes) > 1:
                return Effort(sum(self.choose([episode]).calls for episode in episodes))
        for episode in episodes:
            episode.planned = [(failure, {}, None)]
        return ONE_CALL


def not_plain_data(error: WireError) -> PolicyError:
    """For a choice that cannot be sent."""
    return PolicyError(f"the policy's actions, extras and state must be plain data: {error}")
