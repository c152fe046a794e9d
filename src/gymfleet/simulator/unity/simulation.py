"""A simulator of `env.type: unity`: starts a player, proves its scene, and serves its agents."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import gymnasium

from gymfleet.simulator.attributes import access_attributes
from gymfleet.simulator.backends.backend import Backend
from gymfleet.simulator.lookup import import_module
from gymfleet.simulator.problems import RecipeError, blaming
from gymfleet.simulator.process_state import versions
from gymfleet.simulator.rendering.devices import MODE_FIELD, require_windows_on_gpu
from gymfleet.simulator.rendering.proof import prove_frames
from gymfleet.simulator.simulation import Simulation
from gymfleet.simulator.unity.lockstep import Lockstep
from gymfleet.simulator.unity.process import FIELD
from gymfleet.simulator.unity.scene import Event, Scene, mismatch
from gymfleet.wire.attributes import pack_attribute
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Results, Step, StepScene
from gymfleet.wire.messages import Built, Message, Recipe
from gymfleet.wire.progress import BUILD, CALLS, CLOSE, IDLE, RENDER, STEP, STEP_NANOSECONDS, Progress
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import decode

if TYPE_CHECKING:
    from gymfleet.simulator.unity.player import Player

# A new scene is watched for the least messages, and a missing agent or behaviour is awaited for the most.
_LEAST_MESSAGES, _MOST_MESSAGES = 20, 500


class UnitySimulation(Simulation):
    """Serves a scene to samplers and to lock-step envs."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._backend: Backend | None = None
        self._player: Player | None = None
        self._warnings: dict[str, str] = {}

    def build(self, recipe: Recipe) -> Built:
        self.close()
        self._progress.enter(BUILD)
        self._recipe = recipe
        self._backend = self._backend or Backend(recipe)
        if recipe.rendering_mode == "gpu":
            require_windows_on_gpu()
        with blaming("spec.env.python"):
            self._player = player = import_module(f"{__package__}.player").Player(recipe)
        player.connect()
        behavior = self._find_behavior(player)
        self._scene = scene = Scene(player, behavior, self._progress)
        if scene.layout.cameras and recipe.rendering_mode == "none":
            raise RecipeError(
                MODE_FIELD,
                f"is none, in which the camera sensor {scene.layout.cameras[0]} would see only grey; "
                "use xvfb or gpu",
            )
        info = self._try_out(scene, behavior) | {"decisions": 1}
        scene.capacity = recipe.envs
        self._lockstep = Lockstep(scene, recipe.envs)
        scene.phase = STEP
        self._stand_in = gymnasium.Env[Any, Any]()
        self._stand_in.observation_space = scene.layout.observation_space
        self._stand_in.action_space = scene.layout.action_space
        self._progress.forget_episodes()
        self.probe()
        return Built(
            observation_space=describe_space(scene.layout.observation_space),
            action_space=describe_space(scene.layout.action_space),
            versions=versions(),
            step_info=info,
            renderer=self._backend.renderer,
        )

    def run(self, request: Reset | Step) -> list[list[Any]]:
        started = self._begin_request()
        if isinstance(request, Reset):
            rows = self._lockstep.reset(request.slots)
        else:
            rows = self._lockstep.step(request.slots, request.actions)
        self._end_request(started)
        return rows

    def answer(self, request: Message) -> Message:
        if not isinstance(request, StepScene):
            return super().answer(request)
        started = self._begin_request()
        if request.restart:
            events = self._scene.restart()
        else:
            events = self._scene.advance(dict(zip(request.slots, request.actions, strict=True)))
        # Messages about other behaviours alone are of no use to the holder.
        while not events:
            self._scene.player.require_time_left()
            events = self._scene.advance({})
        self._end_request(started)
        return Results([list(event) for event in events], dict(self._warnings))

    def access_attributes(self, request: AccessAttribute) -> list[list[Any]]:
        if request.verb == "restore":
            for change in itertools.chain(*request.arguments):
                access_attributes(self._stand_in, *decode(change))
            return [[*pack_attribute(None), False] for _ in request.slots]
        return [access_attributes(self._stand_in, request.verb, argument) for argument in request.arguments]

    def warnings(self) -> dict[str, str]:
        return self._warnings | self._lockstep.warnings

    def check(self) -> None:
        assert self._backend
        self._backend.check()
        self._scene.player.line.process.require_running()

    def close(self) -> None:
        player, self._player = self._player, None
        if player:
            self._progress.enter(CLOSE)
            player.close()
        super().close()

    def _begin_request(self) -> int:
        self._progress.header[CALLS] += 1  # so that the next lease gets a new player
        self._scene.player.line.allow(self._recipe.step_seconds, "step")
        return time.perf_counter_ns()

    def _end_request(self, started: int) -> None:
        nanoseconds = time.perf_counter_ns() - started
        self.env_nanoseconds += nanoseconds
        self._progress.header[STEP_NANOSECONDS] += nanoseconds
        self._progress.enter(IDLE)

    def _find_behavior(self, player: Player) -> str:
        """Advances until a message holds an agent of the wanted behaviour, and returns its name."""
        wanted = self._recipe.settings["behavior"]
        for number in range(_MOST_MESSAGES):
            self._progress.enter(BUILD)
            player.advance(restart=not number)
            if found := [name for name in player.behaviors if wanted in (None, name, name.partition("?")[0])]:
                if len(found) > 1:
                    raise _choose_one(found)
                return found[0]
        known = ", ".join(sorted(player.behaviors)) or "none that asks for decisions"
        raise RecipeError(
            f"{FIELD}.behavior", f"the scene has no behaviour {wanted or 'to play'}; it has {known}"
        )

    def _try_out(self, scene: Scene, behavior: str) -> dict[str, Any]:
        """Counts the agents, and checks the cameras' pictures. Returns the first event's info."""
        recipe = self._recipe
        events = self._play(scene)
        first = next(events)
        for camera in scene.layout.cameras:
            own = (event for event in itertools.chain([first], events) if event.slot == first.slot)
            if warning := prove_frames(self._pictures(own, camera), recipe):
                self._warnings["still frames"] = f"{camera}: {warning}"
        for number in range(_MOST_MESSAGES):
            if number >= _LEAST_MESSAGES and len(scene.seats) >= recipe.envs:
                break
            scene.advance({})
        if len(scene.seats) != recipe.envs:
            raise mismatch(behavior, len(scene.seats), recipe.envs)
        if others := sorted(scene.player.behaviors.keys() - {behavior}):
            if not recipe.settings["behavior"]:
                raise _choose_one([behavior, *others])
            self._warnings["other behaviours"] = f"the agents of {', '.join(others)} get zeros as actions"
        return first.info

    def _play(self, scene: Scene) -> Iterator[Event]:
        yield from scene.read()
        scene.layout.action_space.seed(0)
        while True:
            scene.player.require_time_left()
            actions = {slot: scene.layout.action_space.sample() for slot in range(len(scene.seats))}
            yield from scene.advance(actions)

    def _pictures(self, events: Iterator[Event], camera: str) -> Iterator[Any]:
        for event in events:
            self._progress.enter(RENDER)
            yield self._scene.layout.picture(event.observation, camera)


def _choose_one(behaviors: list[str]) -> RecipeError:
    return RecipeError(
        f"{FIELD}.behavior", f"must name one of the scene's behaviours: {', '.join(sorted(behaviors))}"
    )
