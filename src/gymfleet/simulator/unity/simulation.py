"""A simulator of `env.type: unity`: starts a player, proves its scene, and serves its agents."""

from __future__ import annotations

import itertools
import time
from collections import Counter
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
from gymfleet.simulator.unity.scene import Scene, mismatch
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
        self._scene = scene = Scene(player, self._progress)
        info = self._try_out(scene)
        scene.end_counting()
        self._lockstep = Lockstep(scene, recipe.envs)
        scene.phase = STEP
        pairs = {name: (it.observation_space, it.action_space) for name, it in scene.layouts.items()}
        by_behavior = [gymnasium.spaces.Dict({name: it[at] for name, it in pairs.items()}) for at in (0, 1)]
        self._stand_in = env = gymnasium.Env[Any, Any]()
        env.observation_space, env.action_space = (
            by_behavior if len(pairs) > 1 else next(iter(pairs.values()))
        )
        self._progress.forget_episodes()
        self.probe()
        return Built(
            observation_space=describe_space(env.observation_space),
            action_space=describe_space(env.action_space),
            versions=versions(),
            step_info=info,
            renderer=self._backend.renderer,
            agents={name: list(map(describe_space, pair)) for name, pair in pairs.items()},
            seats=[seat.behavior for seat in scene.seats],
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
        return self._warnings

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

    def _try_out(self, scene: Scene) -> dict[str, Any]:
        """Counts the agents, and checks the cameras' pictures. Returns the first event's info."""
        recipe = self._recipe
        events = scene.restart()
        for number in range(_MOST_MESSAGES):
            if number >= _LEAST_MESSAGES and len(scene.seats) >= recipe.envs:
                break
            events += scene.advance({})
            del events[1:]
        _require_only(recipe.settings["behavior"], list(scene.layouts))
        if len(scene.seats) != recipe.envs:
            counts = sorted(Counter(seat.behavior for seat in scene.seats).items())
            listed = ", ".join(f"{count} of {name}" for name, count in counts) or "none asks for a decision"
            raise mismatch(listed, len(scene.seats), recipe.envs)
        for behavior, layout in list(scene.layouts.items()):
            for camera in layout.cameras:
                if recipe.rendering_mode == "none":
                    why = f"the camera sensor {camera} would see only grey"
                    raise RecipeError(MODE_FIELD, f"is none, in which {why}; use xvfb or gpu")
                if warning := prove_frames(self._pictures(scene, behavior, camera), recipe):
                    self._warnings["still frames"] = f"{camera}: {warning}"
        return events[0].info

    def _pictures(self, scene: Scene, behavior: str, camera: str) -> Iterator[Any]:
        """What one agent's camera sees while the agents of its behaviour act at random."""
        layout = scene.layouts[behavior]
        layout.action_space.seed(0)
        slots = [slot for slot, seat in enumerate(scene.seats) if seat.behavior == behavior]
        while True:
            scene.player.require_time_left()
            for event in scene.advance({slot: layout.action_space.sample() for slot in slots}):
                if event.slot == slots[0]:
                    self._progress.enter(RENDER)
                    yield layout.picture(event.observation, camera)


def _require_only(wanted: str | None, behaviors: list[str]) -> None:
    """Checks `env.unity.behavior`."""
    others = sorted(name for name in behaviors if wanted not in (None, name, name.partition("?")[0]))
    field, listed = f"{FIELD}.behavior", ", ".join(others)
    if wanted and len(others) == len(behaviors):
        raise RecipeError(field, f"the scene has no behaviour {wanted}; it has {listed or 'none'}")
    if others:
        raise RecipeError(
            field,
            f"would leave {listed} without a policy; leave it out, count all agents in envsPerSimulator, and "
            "give each behaviour a policy with agents",
        )
