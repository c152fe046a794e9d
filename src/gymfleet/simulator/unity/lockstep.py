"""A scene as envs that all step together. Its agents cannot wait for each other, so this fills the gaps."""

from dataclasses import dataclass
from typing import Any

from gymfleet.simulator.unity.scene import Event, Scene

_REPEATED = (
    "the scene's agents decide at different times, so in lock-step the quicker ones repeat their action, and "
    'their rewards are summed; info["decisions"] counts them. A sampler needs no such filling'
)
_SKIPPED = (
    "an agent had begun its episode before its env was reset, and was given neutral actions, as "
    'info["skipped_decisions"] counts. A sampler needs no such filling'
)


@dataclass
class _Env:
    # Whether the holder has had this episode's start and not yet its end.
    playing: bool = False
    action: Any = None
    # What has happened since the holder last heard.
    result: Event | None = None
    decisions: int = 0
    # The agent's request while it is unanswered, and how many came before in this episode.
    asking: Event | None = None
    skipped: int = 0
    last_observation: Any = None

    @property
    def goes_on(self) -> bool:
        return self.playing and not (self.result and self.result.ends)


class Lockstep:
    """Answers Reset and Step for a scene."""

    def __init__(self, scene: Scene, count: int) -> None:
        """Restarts the scene."""
        self._scene = scene
        self._envs = [_Env() for _ in range(count)]
        self.warnings: dict[str, str] = {}
        self._note(scene.restart())

    def reset(self, slots: list[int]) -> list[list[Any]]:
        """Awaits each slot's next decision. The scene restarts only if all playing agents are reset."""
        playing = {slot for slot, env in enumerate(self._envs) if env.playing}
        if playing and playing <= set(slots):
            self._envs = [_Env() for _ in self._envs]
            self._note(self._scene.restart())
        envs = [self._envs[slot] for slot in slots]
        for env in envs:
            env.playing, env.action, env.result, env.decisions = False, None, None, 0
        rows: dict[int, list[Any]] = {}
        while True:
            # Agents begin one by one, since they may never all ask at the same moment.
            rows |= {at: self._begin(env) for at, env in enumerate(envs) if env.asking and at not in rows}
            if len(rows) == len(envs):
                return [rows[at] for at in range(len(envs))]
            self._advance()

    def step(self, slots: list[int], actions: list[Any]) -> list[list[Any]]:
        """Advances until each agent has been given its action and has reported on it, or has ended."""
        waiting, given = set(), set()
        for slot, action in zip(slots, actions, strict=True):
            if self._envs[slot].goes_on:
                self._envs[slot].action = action
                waiting.add(slot)
        while waiting:
            given |= {slot for slot in waiting if self._envs[slot].asking}
            waiting -= self._advance() & given
            waiting = {slot for slot in waiting if self._envs[slot].goes_on}
        return [self._take(self._envs[slot]) for slot in slots]

    def _begin(self, env: _Env) -> list[Any]:
        assert env.asking
        if env.skipped:
            self.warnings["skipped decisions"] = _SKIPPED
        env.playing = True
        env.last_observation = env.asking.observation
        return [env.last_observation, env.asking.info | {"skipped_decisions": env.skipped}]

    def _advance(self) -> set[int]:
        """Answers every agent that asks, and returns the slots that then had an event."""
        self._scene.player.require_time_left()
        events = self._scene.advance({slot: env.action for slot, env in enumerate(self._envs)})
        for env in self._envs:
            env.asking = None
        self._note(events)
        return {event.slot for event in events}

    def _note(self, events: list[Event]) -> None:
        for event in events:
            env = self._envs[event.slot]
            if env.goes_on:
                env.result = event._replace(reward=event.reward + (env.result.reward if env.result else 0))
                env.decisions += 1
            env.asking = None if event.ends else event
            env.skipped = 0 if event.first else env.skipped + 1
            if event.ends:
                env.action = None

    def _take(self, env: _Env) -> list[Any]:
        if not (result := env.result):
            return [env.last_observation, 0.0, False, True, {"decisions": 0}]  # a step after the end
        if env.decisions > 1:
            self.warnings["repeated actions"] = _REPEATED
        info = result.info | {"decisions": env.decisions}
        env.playing = not result.ends
        env.last_observation = result.observation
        env.result, env.decisions = None, 0
        return [result.observation, result.reward, result.terminated, result.truncated, info]
