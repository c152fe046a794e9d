"""Real engines in each mode that needs no GPU, and what happens without one."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.lease_messages import AccessAttribute, Render, Reset, Step
from gymfleet.wire.spaces import restore_space
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.frames import colours, keep_for_a_look
from tests.support.jobs import example

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("xvfb")]
PANDA = {"type": "pybullet", "id": "PandaReach-v3", "imports": ["panda_gym"]}
ENGINES = {
    "pybullet": PANDA,
    "pybullet-window": PANDA | {"kwargs": {"renderer": "OpenGL"}},
    "mujoco": {"type": "mujoco", "id": "Hopper-v5"},
    "pygame": {"id": "CartPole-v1"},
    "pygame-gl": {"factory": "scene_envs:PygameGl"},
    "atari": {"type": "atari", "id": "ALE/Breakout-v5"},
}
PIXELS = {"observe": "pixels", "width": 96, "height": 64}
without_gpu = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")


def stripe(flaw=None):
    return {"factory": "scene_envs:Stripe", "kwargs": {"flaw": flaw} if flaw else {}}


def frames_of(worker, simulator, slot=0, task=None, steps=3):
    built = worker.supervisor.built
    actions = restore_space(built.tasks.get(task, {}).get("action_space", built.action_space))
    actions.seed(1)
    frames = [simulator.run(Reset([slot], [1], tasks=task and [task]))[0][0]]
    return frames + [simulator.run(Step([slot], [actions.sample()]))[0][0] for _ in range(steps)]


@pytest.mark.parametrize(
    ("engine", "mode"),
    [
        *((engine, mode) for engine in ("pybullet", "pygame", "atari") for mode in ("none", "xvfb", "egl")),
        *((engine, mode) for engine in ("mujoco", "pygame-gl") for mode in ("xvfb", "egl")),
        ("pybullet-window", "xvfb"),
    ],
)
def test_an_engine_gives_real_frames_of_the_size_asked_for(engine, mode, display):
    variables = {"MUJOCO_GL": "osmesa", "PYOPENGL_PLATFORM": "osmesa"} | (display if mode == "xvfb" else {})
    with supervised(variables, env=ENGINES[engine], rendering=PIXELS | {"mode": mode}) as worker:
        simulator = worker.lease()
        frames = frames_of(worker, simulator)
    keep_for_a_look(f"{engine}-{mode}", frames)
    assert {frame.shape for frame in frames} == {(64, 96, 3)}
    assert colours(frames[0]) >= (2 if engine == "pygame-gl" else 8)
    assert (frames[0] != frames[-1]).any()
    assert not simulator.warnings
    renderer = worker.supervisor.built.renderer
    assert renderer is None if mode == "none" else "llvmpipe" in renderer
    uses_gl = engine in ("mujoco", "pygame-gl", "pybullet-window") or (engine, mode) == ("pybullet", "egl")
    assert mode == "none" or ("draws on the CPU" in renderer) != uses_gl
    if engine == "pybullet":
        # Its CPU rasteriser has a white sky, and its EGL renderer a blue one.
        assert (frames[0][0, 0] == 255).all() == (mode != "egl")


@pytest.mark.parametrize(
    ("spec", "field", "expected"),
    [
        ({"env": ENGINES["mujoco"]}, "rendering.mode", "MuJoCo draws only with OpenGL, which needs mode egl"),
        ({"env": ENGINES["pybullet-window"], "mode": "egl"}, "rendering.mode", "needs mode xvfb or gpu"),
        (
            {"env": {"id": "Hopper-v5", "kwargs": {"render_mode": "human"}}, "mode": "egl"},
            "rendering.mode",
            "a MuJoCo window, which needs mode xvfb",
        ),
        ({"env": {"factory": "scene_envs:Window"}}, "rendering.mode", "a window, which needs mode xvfb"),
        ({"env": {"id": "Hopper-v5"}, "mode": "egl", "cameras": ["trak"]}, "rendering.cameras", "track"),
        (
            {"env": PANDA | {"type": "gymnasium"}, "mode": "egl", "envsPerSimulator": 2},
            "envsPerSimulator",
            "or use mode none",
        ),
    ],
)
def test_what_a_mode_cannot_do_is_refused_with_the_cure(spec, field, expected):
    spec = dict(spec)
    rendering = PIXELS | {"mode": spec.pop("mode", "none"), "cameras": spec.pop("cameras", None)}
    with supervised(rendering=rendering, **spec) as worker:
        fault = worker.next_fault()
    assert (fault.field, fault.details) == (f"spec.{field}", "")
    assert expected in fault.message


@pytest.mark.parametrize("mode", ["xvfb", "egl"])
def test_mujoco_envs_in_one_simulator_keep_their_own_pictures(mode, display):
    """Also when one is closed, which an attribute of its own forces."""
    names = ["Hopper-v5", "InvertedPendulum-v5", "Reacher-v5"]
    env = {"type": "mujoco", "tasks": [{"name": name, "id": name} for name in names]}
    rendering = PIXELS | {"mode": mode, "quality": "fast"}
    with supervised(display, env=env, rendering=rendering, envsPerSimulator=2) as worker:
        simulator = worker.lease()
        simulator.run(AccessAttribute([1], "set", [{"mark": ["data", 1]}]))
        first = frames_of(worker, simulator, 0, names[0], steps=1)
        for name in (names[1], names[2], names[0]):
            other = frames_of(worker, simulator, 1, name, steps=1)
            assert colours(other[0]) > 20
            assert np.array_equal(other, first) == (name == names[0])
            np.testing.assert_array_equal(frames_of(worker, simulator, 0, names[0], steps=1), first)


@pytest.mark.parametrize(("engine", "mode", "envs"), [("mujoco", "egl", 1), ("pybullet", "none", 2)])
def test_fast_changes_the_picture_and_not_the_scene(engine, mode, envs):
    observations = []
    for quality in ("default", "fast"):
        rendering = PIXELS | {"mode": mode, "quality": quality, "observe": "both"}
        with supervised(env=ENGINES[engine], rendering=rendering, envsPerSimulator=envs) as worker:
            observations.append(frames_of(worker, worker.lease(), slot=envs - 1))
    default, fast = (np.int16([each["pixels"] for each in run]) for run in observations)
    np.testing.assert_equal(*([each["state"] for each in run] for run in observations))
    assert 0 < np.abs(default - fast).mean() < 25
    assert (fast[0] != fast[-1]).any()


@pytest.mark.parametrize(
    "needs", [{"rendering": {"observe": "both"}}, {"collect": {"episodes": 1, "videos": 1}}]
)
def test_a_simulator_whose_frames_are_flat_is_never_offered(needs):
    with supervised(env=stripe("flat"), **needs) as worker:
        fault = worker.next_fault()
        assert worker.supervisor.built is None
    assert (fault.kind, fault.phase) == ("invalid", "render")
    assert "all one colour, [0, 0, 0]" in fault.message
    assert "rendering.allowFlatFrames" in fault.message


def test_each_task_that_is_filmed_is_proved():
    tasks = [{"name": "fine"}, {"name": "black", "kwargs": {"flaw": "flat"}}]
    with supervised(env=stripe() | {"tasks": tasks}, collect={"episodes": 2, "videos": 2}) as worker:
        fault = worker.next_fault()
    assert (fault.kind, fault.task) == ("invalid", "black")


def test_a_crash_in_the_last_frame_is_that_episodes_and_not_its_neighbours():
    env, filmed = stripe("crashes when filmed"), {"episodes": 1, "videos": 1}
    with supervised(env=env, collect=filmed, envsPerSimulator=2) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0, 1], [10, 11], [0, 1]))
        assert [simulator.run(Step([0], [0]))[0][3] for _ in range(4)][-1]
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Render([0]))
    assert (gone.value.fault.episode, gone.value.fault.phase) == (0, "render")


@pytest.mark.parametrize(
    ("flaw", "rendering", "warned"),
    [
        ("flat", {"observe": "pixels", "allowFlatFrames": True}, True),
        ("still", {"observe": "pixels"}, True),
        ("late", {"observe": "pixels"}, False),
        ("flat", {}, False),
    ],
)
def test_other_frames_at_most_warn(flaw, rendering, warned):
    with supervised(env=stripe(flaw), rendering=rendering) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [1]))
    assert ("did not change" in str(simulator.warnings)) == warned


@pytest.mark.parametrize("env", [{"id": "MountainCar-v0"}, ENGINES["atari"]], ids=["MountainCar", "Breakout"])
def test_four_envs_step_in_parallel_on_pixels_without_a_display(env):
    with fleet_without_ray(4, env=env, rendering={"observe": "pixels"}) as fleet:
        envs = fleet.vector_env(4)
        first, _ = envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(30):
            frames, *_ = envs.step(envs.action_space.sample())
        assert not envs.faults
    keep_for_a_look(env["id"].replace("/", "-"), frames)
    assert len({frame.tobytes() for frame in frames}) == 4
    assert all(
        colours(frame) > 3 and (frame != start).any() for frame, start in zip(frames, first, strict=True)
    )


def test_named_cameras_each_give_the_frame_that_the_env_would_with_that_camera():
    def pixels(kwargs, **rendering):
        env = {"type": "mujoco", "id": "Meta-World/MT1", "kwargs": {"env_name": "reach-v3", **kwargs}}
        rendering |= {"mode": "egl", "observe": "both", "width": 48, "height": 32, "quality": "fast"}
        with supervised(env=env, rendering=rendering) as worker:
            return frames_of(worker, worker.lease())[-1]["pixels"]

    named = pixels({}, cameras=["topview", "corner2"])
    assert {name: frame.shape for name, frame in named.items()} == dict.fromkeys(
        ("topview", "corner2"), (32, 48, 3)
    )
    np.testing.assert_array_equal(named["corner2"], pixels({"camera_name": "corner2"}))
    assert (named["topview"] != named["corner2"]).mean() > 0.5


@pytest.mark.long
def test_the_pixels_example_draws():
    spec = example("cheetah-pixels.yaml")["spec"]
    with supervised(**spec) as worker:
        assert colours(frames_of(worker, worker.lease())[0]) > 100


def rendering_check(*arguments):
    blocked = "import sys; sys.modules.update(dict.fromkeys(['ray', 'pydantic', 'psutil', 'yaml', 'av']))"
    code = f"{blocked}; import runpy; runpy.run_module('gymfleet.simulator.rendering', run_name='__main__')"
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, env=environment)
    return result.returncode, json.loads(result.stdout.splitlines()[-1])


def test_the_rendering_check_needs_only_a_simulators_dependencies(tmp_path):
    status, result = rendering_check("--mode=egl", "--size=48", "--fast", f"--save={tmp_path}/frame.png")
    assert (status, result["ok"], result["renderer"][:8]) == (0, True, "llvmpipe")
    assert (tmp_path / "frame.png").read_bytes().startswith(b"\x89PNG")


@without_gpu
def test_mode_gpu_refuses_software_and_names_what_is_missing():
    status, result = rendering_check()
    assert status == 1
    assert "would be drawn by llvmpipe" in result["error"]
    assert "no NVIDIA device (/dev/nvidiactl)" in result["error"]


@without_gpu
def test_the_later_guards_of_mode_gpu_know_mesa_when_they_meet_it(display):
    code = """
from gymfleet.simulator.rendering import devices
import mujoco
devices.require_no_software_renderer()
context = mujoco.GLContext(8, 8)
for guard in (devices.require_no_software_renderer, devices.require_windows_on_gpu):
    try:
        guard()
    except devices.RecipeError as error:
        print(error)
"""
    environment = os.environ | display | {"MUJOCO_GL": "egl", "__GLX_VENDOR_LIBRARY_NAME": "nvidia"}
    loaded, windows = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    ).splitlines()
    assert "the env has loaded the software renderer" in loaded
    assert "windows would be drawn by llvmpipe" in windows
