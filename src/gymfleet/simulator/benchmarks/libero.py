"""LIBERO, as OpenVLA and openpi evaluate it. Run as a module, this downloads LIBERO's assets."""

import contextlib
import functools
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.benchmarks.env import FIELD, BenchmarkEnv, View, require
from gymfleet.simulator.lookup import import_module
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering.mujoco_cameras import MujocoCameras
from gymfleet.wire.benchmark import Benchmark

# Each suite's name in LIBERO and in results, its number of tasks, and its limit of steps.
_SUITES = {
    "spatial": ("libero_spatial", 10, 220),
    "object": ("libero_object", 10, 280),
    "goal": ("libero_goal", 10, 300),
    "long": ("libero_10", 10, 520),
    "90": ("libero_90", 90, 400),
}
_STARTS = 50
_SETTLING_STEPS = 10
_STILL = np.array([0.0] * 6 + [-1.0])
_SENSORS = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")
# What an episode changes in MuJoCo's model: the fixtures' places, and whether a stove glows.
_CHANGING = ("body_pos", "body_quat", "site_rgba")
# From this version on the floors are darker, and from 3.4 on the bowl of spatial-5 starts askew.
_FIRST_BAD_MUJOCO = (3, 3, 3)
_ASSETS = "articulated_objects scenes stable_hope_objects stable_scanned_objects turbosquid_objects"
_FETCH = "python -m gymfleet.simulator.benchmarks.libero"


def _benchmark(summary: str, *suites: str) -> Benchmark:
    tasks = [
        {
            "name": f"{suite}-{number}",
            "group": _SUITES[suite][0],
            "kwargs": {"suite": suite, "number": number},
            "maxEpisodeSteps": _SUITES[suite][2],
        }
        for suite in suites
        for number in range(_SUITES[suite][1])
    ]
    limits = ", ".join(f"{_SUITES[suite][2]} steps in {suite}" for suite in suites)
    return Benchmark(
        summary=summary,
        factory=f"{__name__}:Libero",
        extra="libero",
        packages=["hf-libero", "robosuite", "mujoco"],
        starts=_STARTS,
        memory_mib=3328,  # the largest scene, with what MuJoCo has cached of the others
        protocol=[
            f"Each task has {_STARTS} episodes, one from each stored start, as in OpenVLA and openpi.",
            "The start's number also seeds the places of the fixtures, which a stored start does not hold.",
            f"Objects settle for {_SETTLING_STEPS} uncounted steps, with the gripper open.",
            f"An episode ends at its first success, or after {limits}.",
            "The policy sees 256-pixel frames from the front and the wrist, both turned by 180 degrees, "
            "the hand's position and axis-angle, both finger joints, and the task's `language`.",
        ],
        spec={
            "env": {
                "tasks": tasks,
                "resetOptions": {"start": "$episode"},
                "instruction": {"attribute": "instruction"},
                "success": {"key": "is_success", "when": "any"},
            },
            "rendering": {"mode": "egl", "observe": "both"},
            # A machine's first build and first reset each compile a part of robosuite, for about 10 s.
            "health": {"startTimeoutSeconds": 300, "resetTimeoutSeconds": 120},
            "evaluate": {"episodes": _STARTS},
        },
    )


BENCHMARKS = {
    "libero": _benchmark("LIBERO's four usual suites, 40 tasks", "spatial", "object", "goal", "long"),
    "libero/spatial": _benchmark("One kind of bowl in 10 different places", "spatial"),
    "libero/object": _benchmark("Put each of 10 objects into a basket", "object"),
    "libero/goal": _benchmark("10 goals in one scene", "goal"),
    "libero/long": _benchmark("10 tasks of several stages, also called LIBERO-10", "long"),
    "libero/90": _benchmark("90 short tasks in 20 scenes", "90"),
}


class Libero(BenchmarkEnv):
    """One task. Its episodes are bit for bit those of LIBERO's own env, at a fraction of the work."""

    CAMERAS = ("agentview", "wrist")
    OTHER_CAMERAS = ("frontview", "sideview", "birdview")
    SIZE = (256, 256)
    OPTIONS = ("start",)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    control_freq = 20

    def __init__(self, view: View, suite: str, number: int) -> None:
        super().__init__(view, spaces.Box(-np.inf, np.inf, (8,), np.float64))
        self.action_space = spaces.Box(-1, 1, _STILL.shape, np.float64)
        if suite not in _SUITES:
            raise RecipeError("spec.env.kwargs.suite", f"must be one of {', '.join(_SUITES)}, not {suite!r}")
        name, count, _ = _SUITES[suite]
        if number not in range(count):
            raise RecipeError("spec.env.kwargs.number", f"must be from 0 to {count - 1}, not {number!r}")
        _import_libero()
        from libero.libero.benchmark import get_benchmark

        tasks = get_benchmark(name)()
        self.instruction = tasks.get_task(number).language
        self._starts = tasks.get_task_init_states(number)
        self.libero = _unplaced_env(tasks.get_task_bddl_file_path(number))
        """LIBERO's own env, whose `sim` tells a wrapper where the objects are."""
        self.model, data = self.libero.sim.model._model, self.libero.sim.data._data
        self._as_built = {name: getattr(self.model, name).copy() for name in _CHANGING}
        self._cameras = MujocoCameras(self.model, data, self.height, self.width, hidden_group=0)
        self._controllers_sim = _adapt_sim(self.libero.sim)
        self._replace_observables()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed, options=options)
        start = self.pick_start(options, len(self._starts))
        draws, self.draw_frames = self.draw_frames, False
        with _numpy_seeded(int(self.np_random.integers(2**32)) if start is None else start):
            self._place()
        self.libero.set_init_state(self.libero.get_sim_state() if start is None else self._starts[start])
        for _ in range(_SETTLING_STEPS - 1):
            self.libero.step(_STILL)
        self.draw_frames = draws
        self.libero.step(_STILL)
        return self._observation, {"is_success": False}

    def step(self, action: Any) -> Any:
        _, reward, success, _ = self.libero.step(np.asarray(action, np.float64))
        return self._observation, reward, bool(success), False, {"is_success": bool(success)}

    def frame(self, camera: str) -> Any:
        return self._cameras.frame("robot0_eye_in_hand" if camera == "wrist" else camera)[::-1, ::-1].copy()

    def close(self) -> None:
        self._cameras.close()

    def _place(self) -> None:
        """Resets the scene as LIBERO's hard reset does, without its 3 s for compiling the model again."""
        from robosuite.utils.errors import RandomizationError

        for name, values in self._as_built.items():
            getattr(self.model, name)[:] = values
        [robot] = self.libero.robots
        robot.gripper.current_action = np.zeros(robot.gripper.dof)
        while True:  # LIBERO's own loop would swallow any other error, for ever
            with contextlib.suppress(RandomizationError):
                self.libero.env.reset()
                break
        robot.controller.sim = self._controllers_sim

    def _replace_observables(self) -> None:
        """Leaves one observable, whose timer picks the substep at which LIBERO's own env looks."""
        from robosuite.utils.observables import Observable, sensor

        sensors = [self.libero.env._observables[name]._sensor for name in _SENSORS]

        def look(cache: dict[str, Any]) -> Any:
            position, quaternion, fingers = (sense(cache) for sense in sensors)
            self._observation = self.observe(np.concatenate([position, _axis_angle(quaternion), fingers]))
            return position

        with mock.patch.object(self, "draw_frames", False):  # a new observable tries its sensor
            observable = Observable("look", sensor("look")(look), sampling_rate=self.control_freq)
        self.libero.env._observables = {"look": observable}


def _axis_angle(quaternion: Any) -> Any:
    """The rotation of (x, y, z, w), with an angle of up to a whole turn, as the policies have learnt it."""
    w = min(max(quaternion[3], -1.0), 1.0)
    sine = math.sqrt(1 - w * w)
    return quaternion[:3] * 2 * math.acos(w) / sine if sine else np.zeros(3)


@contextlib.contextmanager
def _numpy_seeded(seed: int) -> Iterator[None]:
    """LIBERO places things with `np.random`, whose stream goes on afterwards as if it had not."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)


def _unplaced_env(task_file: str) -> Any:
    """LIBERO's env with no renderer, and with its model as compiled: building would move the fixtures."""
    from libero.libero.envs.bddl_base_domain import BDDLBaseDomain
    from libero.libero.envs.env_wrapper import ControlEnv

    with mock.patch.object(BDDLBaseDomain, "_reset_internal", BDDLBaseDomain.__base__._reset_internal):
        return ControlEnv(
            task_file, use_camera_obs=False, has_offscreen_renderer=False, hard_reset=False, ignore_done=True
        )


def _adapt_sim(sim: Any) -> Any:
    """Fits robosuite's `sim` to quick resets and steps. Returns what the arm's controller gets in its place.

    Each run of MuJoCo's solver starts from the last one's result, so all of them stay, or last bits change.
    """
    mujoco, model, data = import_module("mujoco"), sim.model._model, sim.data._data

    def reset_as_if_new() -> None:
        mujoco.mj_resetData(model, data)
        sim.forward()  # as a hard reset does for its new model,
        sim.forward()  # and for its new renderer

    sim.reset = reset_as_if_new
    # In a substep the env, the controller and the step would each find the contacts, though nothing moves.
    sim.step = functools.partial(mujoco.mj_step2, model, data)
    solve = functools.partial(mujoco.mj_forwardSkip, model, data, mujoco.mjtStage.mjSTAGE_VEL, 1)
    return SimpleNamespace(model=sim.model, data=sim.data, forward=solve)


@functools.cache
def _import_libero() -> None:
    """Imports LIBERO so that it asks nothing and downloads nothing, or says what is missing."""
    package = _package()
    require("mujoco", "libero")
    version = import_module("mujoco").__version__
    if tuple(map(int, re.findall(r"\d+", version))) >= _FIRST_BAD_MUJOCO:
        cure = "install mujoco==3.3.2 or older, as gymfleet's extra libero does"
        raise RecipeError(FIELD, f"MuJoCo {version} changes LIBERO's scenes, and so its scores; {cure}")
    assets = _assets(package)
    if not assets:
        raise RecipeError(FIELD, f"LIBERO's assets are missing; download them once with: {_FETCH}")
    paths = package.get_default_path_dict() | {"assets": str(assets)}
    # These would read the user's settings, which may name another copy's tasks, or start a download.
    package.get_libero_path = paths.__getitem__
    package.get_assets_path = lambda: paths["assets"]
    # robosuite sets MUJOCO_GL, and refuses an EGL device whose number is not that of a visible GPU.
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        require("libero.libero.envs", "libero")
    require("libero.libero.benchmark", "libero")


def _package() -> Any:
    """LIBERO's top module. Without a file of settings, importing it would prompt, and write to the home."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, LIBERO_CONFIG_PATH=folder):
        Path(folder, "config.yaml").touch()
        require("libero.libero", "libero")
    return import_module("libero.libero")


def _assets(package: Any) -> Path | None:
    """The folder that has the assets: the package's own, or the one that LIBERO downloads them to."""
    folders = Path(package.get_default_path_dict()["assets"]), Path("~/.cache/libero/assets").expanduser()
    return next((it for it in folders if all((it / name).is_dir() for name in _ASSETS.split())), None)


def fetch_assets() -> Path:
    """Downloads missing assets into LIBERO's package, where every user of an image finds them."""
    package = _package()
    if folder := _assets(package):
        return folder
    folder = Path(package.get_default_path_dict()["assets"])
    # An interrupted download must not pass for the assets.
    partial = folder.with_suffix(".partial")
    hub = import_module("huggingface_hub")
    hub.snapshot_download("lerobot/libero-assets", repo_type="dataset", local_dir=partial)
    folder.mkdir(exist_ok=True)
    for part in partial.iterdir():
        if not (folder / part.name).exists():
            part.rename(folder / part.name)
    shutil.rmtree(partial)
    return folder


if __name__ == "__main__":
    try:
        print(f"LIBERO's assets are in {fetch_assets()}")
    except RecipeError as error:
        raise SystemExit(str(error)) from None
