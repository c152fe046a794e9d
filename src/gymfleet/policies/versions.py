"""The versions of a policy that one runner has loaded."""

from collections.abc import Collection, Mapping, Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.interface import Effort, LoadedPolicy
from gymfleet.wire.values import WireError


class PolicyVersions(LoadedPolicy):
    """Each episode is answered by the version that it names. `copies` is that of the latest."""

    def __init__(self) -> None:
        self._loaded: dict[int, LoadedPolicy] = {}
        self.latest = -1

    @property
    def warnings(self) -> Mapping[str, str]:
        return {topic: text for policy in self._loaded.values() for topic, text in policy.warnings.items()}

    def add(self, version: int, policy: LoadedPolicy, in_use: Collection[int]) -> None:
        """Makes this version the latest, and drops the earlier ones that are not `in_use`."""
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


def not_plain_data(error: WireError) -> PolicyError:
    """The error for a policy's choice that cannot be sent."""
    return PolicyError(f"the policy's actions, extras and state must be plain data: {error}")
