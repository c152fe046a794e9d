"""Proves that a simulator's envs work, by resetting and stepping them, and learns what they are like."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import math
import numbers
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from gymfleet.simulator.agents import AgentsEnv
from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import is_a, layers_of
from gymfleet.simulator.process_state import versions, versions_of
from gymfleet.simulator.rendering.devices import loaded_drivers
from gymfleet.simulator.rendering.proof import OwnCamera, own_cameras, prove_frames
from gymfleet.simulator.time_limits import time_limit_of
from gymfleet.simulator.training_wrappers import ScoringObstacles, training_wrapper_names
from gymfleet.wire.agents import random_action
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.messages import Built, Recipe, Tried
from gymfleet.wire.progress import RENDER, TRIAL_TASK, Progress
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, copied, encode

if TYPE_CHECKING:
    from gymfleet.simulator.envs import Envs

# Two envs are enough to show whether envs can share a process. Envs that draw are all tried.
_ENVS_TRIED = 2
_ATARI_FRAMES_PER_SECOND = 60
# Rates win over durations: in an env that has both, such as PushT, `dt` is the physics' shorter step.
_RATES = ("control_freq", "control_hz")
_DURATIONS = ("step_dt", "control_timestep", "dt")


class Trial:
    """One trial of a simulator's envs."""

    def __init__(self, envs: Envs, recipe: Recipe, progress: Progress) -> None:
        self._envs, self._recipe, self._progress = envs, recipe, progress
        self._warnings: dict[str, str] = {}

    def run(self) -> Tried:
        recipe, env_slots = self._recipe, self._envs.env_slots
        draws = recipe.observe != "state" or bool(self._cameras(env_slots.use(0, 0).env))
        slots = range(recipe.envs if draws else min(recipe.envs, _ENVS_TRIED))
        for slot in slots:
            env_slots.use(slot, 0)
        first = self._try_out(slots)
        tasks: dict[str, dict[str, Any]] = {name: {} for name, *_ in recipe.tasks[:1]}
        for task in recipe.trial_tasks:
            self._progress.header[TRIAL_TASK] = task
            env_slots.use(0, task)
            facts = self._try_out([0]).items()
            tasks[recipe.tasks[task][0]] = {key: it for key, it in facts if encode(it) != encode(first[key])}
        self._progress.header[TRIAL_TASK] = 0
        self._envs.probe()
        packages = versions() | versions_of(recipe.packages)
        built = Built(**first, versions=packages, tasks=tasks, renderer=self._renderer())
        return Tried(built, recipe.frame_shapes, recipe.must_render, self._warnings)

    def _try_out(self, slots: Iterable[int]) -> dict[str, Any]:
        """Returns the fields of `Built` that belong to one task."""
        for slot in slots:
            instance = self._envs.env_slots.slots[slot]
            moments = self._play(slot)
            next(moments)
            rate = _StepRate(instance.env)
            obstacles = ScoringObstacles(instance.env)
            latest = next(moments)
            steps_per_second = rate.after_one_step()
            unscorable = obstacles.after_one_step()
            self._prove_pictures(slot, latest, moments)
            self._envs.end_episode(slot)
        self._envs.backend.check_trial()
        env, game = instance.env, instance.game
        return {
            "observation_space": describe_space(env.observation_space),
            "action_space": describe_space(env.action_space),
            "gymnasium_spec": instance.gymnasium_spec,
            "render_mode": env.render_mode,
            "metadata": _as_data(env.metadata),
            "max_episode_steps": game.step_limit if game else time_limit_of(env),
            "agents": _described_agents(env) if game else {},
            "in_turns": bool(game and game.in_turns),
            "step_info": _as_data(latest[-1]),
            "steps_per_second": steps_per_second,
            "unscorable": unscorable,
            "training_wrappers": training_wrapper_names(env),
            "skips_frames": bool(instance.skipper.switches),
            "why_every_frame": instance.skipper.obstacle,
        }

    def _prove_pictures(self, slot: int, latest: list[Any], moments: Iterator[list[Any]]) -> None:
        recipe = self._recipe
        instance = self._envs.env_slots.slots[slot]
        # For videos alone, one env of each task is proof enough, and GL contexts are slow to make.
        if recipe.observe != "state" or (slot == 0 and instance.task < recipe.videos):
            frames = (self._envs.frame(slot) for _ in itertools.chain([latest], moments))
            self._warn("still frames", prove_frames(frames, recipe))
        for camera in self._cameras(instance.env):
            pictures = self._pictures(slot, itertools.chain([latest], moments), camera)
            self._warn("still frames", prove_frames(pictures, recipe, camera.name))

    def _cameras(self, env: Env) -> list[OwnCamera]:
        in_software = any(engine.draws_in_software(env) for engine in self._envs.backend.engines)
        if self._recipe.observe == "pixels" or in_software or isinstance(env.unwrapped, AgentsEnv):
            return []
        return list(own_cameras(env.observation_space))

    def _pictures(self, slot: int, rows: Iterator[list[Any]], camera: OwnCamera) -> Iterator[Any]:
        for row in rows:
            self._progress.enter(RENDER, slot)
            yield camera.picture(row[0])

    def _play(self, slot: int) -> Iterator[list[Any]]:
        """Plays episodes of random actions without end, and yields the row of each reset and step."""
        instance = self._envs.env_slots.slots[slot]
        actions = copy.deepcopy(instance.env.action_space)
        actions.seed(self._recipe.trial_seed)
        for seed in itertools.count(self._recipe.trial_seed):
            [row] = self._envs.run(Reset([slot], [seed], numbers=[0]))
            while True:
                encode(row[0])
                yield row
                if any(row[2:4]):
                    break
                action = random_action(actions, row[0], row[-1], has_agents=bool(instance.game))
                [row] = self._envs.run(Step([slot], [action]))

    def _renderer(self) -> str | None:
        renderer = self._envs.backend.renderer
        if not (renderer and self._recipe.needs_frames) or loaded_drivers():
            return renderer
        if self._recipe.rendering_mode == "gpu":
            self._warn("no GL", "the env draws its frames on the CPU, so mode gpu serves only the policy")
        return f"{renderer} (unused: the env draws on the CPU)"

    def _warn(self, topic: str, warning: str | None) -> None:
        if warning:
            print(warning, file=sys.stderr)
            self._warnings[topic] = warning


def _described_agents(env: Any) -> dict[str, list[Any]]:
    both = env.observation_space, env.action_space
    return {name: [describe_space(space[name]) for space in both] for name in env.action_space}


def _as_data(mapping: Any) -> dict[Any, Any]:
    with contextlib.suppress(WireError, TypeError, ValueError):
        return dict(copied(mapping, repr))
    return {}


class _StepRate:
    """Finds how many steps an env takes in a second of simulated time.

    A counter on the layer that states a rate shows any wrapper that skips frames. It stays in the env.
    """

    def __init__(self, env: Any) -> None:
        self._stated: float | None = None
        self._calls = 0
        for layer in layers_of(env):
            with contextlib.suppress(Exception):  # a property may raise, and a rate is not worth a fault
                self._stated = _stated_rate(layer)
                if self._stated:
                    self._count_steps(layer)
                    return

    def after_one_step(self) -> float | None:
        """The steps per second, or None if the env does not say how long a step is."""
        return round(self._stated / self._calls, 6) if self._stated and self._calls else None

    def _count_steps(self, layer: Any) -> None:
        step = layer.step

        def counted(*args: Any, **kwargs: Any) -> Any:
            self._calls += 1
            return step(*args, **kwargs)

        layer.step = counted


def _stated_rate(layer: Any) -> float | None:
    if is_a(layer, "AtariEnv"):
        frames = _positive(layer, "_frameskip")
        return frames and _ATARI_FRAMES_PER_SECOND / frames
    if type(layer).__module__.startswith("gymnasium.envs.box2d."):
        return float(layer.metadata["render_fps"])
    rates = [_positive(layer, name) for name in _RATES]
    durations = [_positive(layer, name) for name in _DURATIONS]
    if is_a(layer, "CartPoleEnv"):  # elsewhere `tau` may be a torque
        durations.append(_positive(layer, "tau"))
    if is_a(layer, "RobotTaskEnv"):  # panda-gym's
        durations.append(_positive(layer.sim, "dt"))
    rates += [1 / seconds for seconds in durations if seconds]
    return next(filter(None, rates), None)


def _positive(owner: Any, name: str) -> float | None:
    """The owner's own positive attribute or method result. What a wrapper only passes on is ignored."""
    if inspect.getattr_static(owner, name, None) is None:
        return None
    value = getattr(owner, name)
    if inspect.ismethod(value):
        value = value()
    return float(value) if isinstance(value, numbers.Real) and 0 < float(value) < math.inf else None
