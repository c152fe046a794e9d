"""`libero_loop.py FILE SUITE NUMBER START:STEPS...` plays LIBERO by the published protocol, with no gymfleet.

Every reset is a hard one, and every frame is drawn. A scripted expert carries the task's first object to its
last. A START such as `seed7` takes the placement that LIBERO draws from that seed, and no stored start.
"""

import itertools
import os
import pickle
import sys

os.environ.update(MUJOCO_GL="egl", EGL_PLATFORM="surfaceless", LP_NUM_THREADS="1")

import numpy as np
from libero.libero.benchmark import get_benchmark
from libero.libero.envs import OffScreenRenderEnv
from robosuite.utils.transform_utils import quat2axisangle

OPEN, SHUT = -1, 1
# Where the hand holds an object, from its centre.
GRIPS = {"akita_black_bowl_1": (0, 0.05, 0.02), "moka_pot_1": (0, 0, 0.03)}


def expert(latest, thing, target):
    """Yields actions. `latest` returns the present observation."""

    def move(place, fingers, most=40):
        for _ in range(most):
            error = place - latest()["robot0_eef_pos"]
            if np.abs(error).max() < 0.008:
                return
            yield [*np.clip(error * 25, -1, 1), 0.01, 0, 0, fingers]

    grip, up = latest()[f"{thing}_pos"] + GRIPS.get(thing, 0), np.array([0, 0, 0.1])
    yield from move(grip + up, OPEN)
    yield from move(grip, OPEN, most=15)
    yield from [[0, 0, 0, 0, 0, 0, SHUT]] * 10
    yield from move(grip + 2.5 * up, SHUT)
    place = latest().get(f"{target}_pos", grip)
    yield from move(place + 2.5 * up, SHUT)
    yield from move(place + up, SHUT)
    while True:
        yield [0, 0, 0, 0, 0, 0, OPEN]


def seen(observation):
    frames = {"agentview": observation["agentview_image"], "wrist": observation["robot0_eye_in_hand_image"]}
    rotation = quat2axisangle(observation["robot0_eef_quat"])
    state = np.concatenate([observation["robot0_eef_pos"], rotation, observation["robot0_gripper_qpos"]])
    return {"pixels": {name: np.rot90(frame, 2) for name, frame in frames.items()}, "state": state}


def play(env, starts, start, steps):
    # Each hard reset adds to this list, whose length moves the random numbers that place the fixtures.
    env.env.object_property_initializers.clear()
    env.seed(int(start.removeprefix("seed")))
    env.reset()
    observation = env.set_init_state(starts[int(start)] if start.isdigit() else env.get_sim_state())
    for _ in range(10):
        observation, *_ = env.step([0] * 6 + [OPEN])
    episode = {"observations": [seen(observation)], "actions": [], "successes": [], "grasps": []}
    thing, target = env.obj_of_interest[0], env.obj_of_interest[-1]
    actions = expert(lambda: observation, thing, target)
    for action in itertools.islice(actions, steps):
        observation, _, success, _ = env.step(action)
        episode["observations"].append(seen(observation))
        episode["actions"].append(np.array(action, float))
        episode["successes"].append(success)
        episode["grasps"].append(env.env._check_grasp(env.robots[0].gripper, env.env.get_object(thing)))
        if success:
            break
    return episode


def main(path, suite, number, *wanted):
    tasks, number = get_benchmark(suite)(), int(number)
    file, starts = tasks.get_task_bddl_file_path(number), tasks.get_task_init_states(number)
    env = OffScreenRenderEnv(bddl_file_name=file, camera_heights=256, camera_widths=256)
    episodes = {}
    for start, steps in (each.split(":") for each in wanted):
        episodes[start] = play(env, starts, start, int(steps)) | {"language": tasks.get_task(number).language}
    env.close()
    with open(path, "wb") as output:
        pickle.dump(episodes, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
