"""Steps a simulator's envs through a queue of episodes, refilling each env as it finishes."""

from collections import deque

from gymfleet.client.episode import Episode
from gymfleet.client.lease import LeasedSimulator
from gymfleet.client.policy import unpack
from gymfleet.client.recording import Recording
from gymfleet.client.seeds import episode_seed
from gymfleet.wire.messages import Description, Reset, Step
from gymfleet.wire.spaces import restore_space


class Rollout:
    def __init__(self, description: Description, policy: str | bytes) -> None:
        self._job_seed = description.seed
        self._slots = range(description.envs_per_simulator)
        self._spaces = restore_space(description.observation_space), restore_space(description.action_space)
        self._choose = unpack(policy, *self._spaces)
        self.queue: deque[int] = deque()
        self.running: dict[int, Recording] = {}

    @property
    def busy(self) -> bool:
        return bool(self.queue or self.running)

    def abandon(self) -> list[int]:
        """Drops all its episodes, begun or not, and returns their indices."""
        indices = [episode.index for episode in self.running.values()] + list(self.queue)
        self.running.clear()
        self.queue.clear()
        return indices

    def cut_short(self, index: int | None) -> Episode | None:
        """That episode as far as it has come."""
        running = next((episode for episode in self.running.values() if episode.index == index), None)
        return running.finish(*self._spaces, terminated=False, truncated=True) if running else None

    def step(self, simulator: LeasedSimulator) -> list[Episode]:
        """One step of every env that has an episode. Returns those that ended."""
        if self.queue and len(self.running) < len(self._slots) and not simulator.spent:
            self._begin_episodes(simulator)
        episodes = list(self.running.values())
        actions = list(self._choose(episodes))
        rows = simulator.run(Step(list(self.running), actions))
        ended = []
        for episode, action, row in zip(episodes, actions, rows, strict=True):
            observation, reward, terminated, truncated, info = row
            episode.actions.append(action)
            episode.observations.append(observation)
            episode.rewards.append(reward)
            episode.infos.append(info)
            if terminated or truncated:
                ended.append(self.running.pop(episode.slot).finish(*self._spaces, terminated, truncated))
        return ended

    def _begin_episodes(self, simulator: LeasedSimulator) -> None:
        begun = []
        for slot in self._slots:
            if self.queue and slot not in self.running:
                index = self.queue.popleft()
                self.running[slot] = Recording(index, episode_seed(self._job_seed, index), slot)
                begun.append(self.running[slot])
        slots, seeds, indices = ([getattr(e, name) for e in begun] for name in ("slot", "seed", "index"))
        rows = simulator.run(Reset(slots, seeds, indices))
        for episode, (observation, info) in zip(begun, rows, strict=True):
            episode.observations.append(observation)
            episode.infos.append(info)
