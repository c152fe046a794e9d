"""A scene as envs that all step together. That holds only while its agents decide together."""

from dataclasses import dataclass
from typing import Any

from gymfleet.simulator.problems import RequestRefused
from gymfleet.simulator.unity.scene import Event, Scene

_OUT_OF_STEP = (
    "the scene's agents decide at different times, so in lock-step one would get an action that no policy "
    "chose; use a sampler or RLlib, or give all agents the same decision period and step"
)


@dataclass
class _Env:
    # Whether the holder has had this episode's start and not yet its end.
    playing: bool = False
    # What has happened since the holder last heard.
    result: Event | None = None
    # The agent's request, while it is unanswered.
    asking: Event | None = None
    last_observation: Any = None


class Lockstep:
    """Answers Reset and Step for a scene, and refuses to go on while an agent asks and has no action."""

    def __init__(self, scene: Scene, count: int) -> None:
        """Restarts the scene."""
        self._scene = scene
        self._envs = [_Env() for _ in range(count)]
        self._note(scene.restart())

    def reset(self, slots: list[int]) -> list[list[Any]]:
        """Awaits each slot's next decision. The scene restarts only if all playing agents are reset."""
        playing = {slot for slot, env in enumerate(self._envs) if env.playing}
        if playing and playing <= set(slots):
            self._envs = [_Env() for _ in self._envs]
            self._note(self._scene.restart())
        envs = [self._envs[slot] for slot in slots]
        while not all(env.asking for env in envs):
            self._advance({})
        return [self._begin(env) for env in envs]

    def step(self, slots: list[int], actions: list[Any]) -> list[list[Any]]:
        """Gives each agent its action, and advances until all have reported on it."""
        given = {slot: it for slot, it in zip(slots, actions, strict=True) if self._envs[slot].playing}
        if given:
            self._advance(given)
        while not all(self._envs[slot].result for slot in given):
            self._advance({})
        return [self._take(self._envs[slot]) for slot in slots]

    def _begin(self, env: _Env) -> list[Any]:
        assert env.asking
        env.playing, env.result = True, None
        env.last_observation = env.asking.observation
        return [env.last_observation, env.asking.info]

    def _advance(self, actions: dict[int, Any]) -> None:
        if any(env.asking and slot not in actions for slot, env in enumerate(self._envs)):
            raise RequestRefused(_OUT_OF_STEP)
        self._scene.player.require_time_left()
        events = self._scene.advance(actions)
        for env in self._envs:
            env.asking = None
        self._note(events)

    def _note(self, events: list[Event]) -> None:
        for event in events:
            env = self._envs[event.slot]
            if env.playing and not env.result:
                env.result = event
            env.asking = None if event.ends else event

    def _take(self, env: _Env) -> list[Any]:
        if not (result := env.result):
            return [env.last_observation, 0.0, False, True, {}]  # a step after the end
        env.playing, env.result = not result.ends, None
        env.last_observation = result.observation
        return [result.observation, result.reward, result.terminated, result.truncated, result.info]
