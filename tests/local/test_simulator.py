"""Real simulator processes under their real supervisor, without Ray."""

import contextlib
import os
import socket
import threading

import numpy as np
import pytest

from gymfleet.agent.recipes import recipe_for
from gymfleet.agent.supervisor import Supervisor
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Attach, Reset, Step
from gymfleet.wire.spaces import restore_space
from tests.support.jobs import make_job
from tests.support.paths import SAMPLES
from tests.support.waiting import wait_for

PANDA = {"type": "pybullet", "id": "PandaReach-v3", "imports": ["panda_gym"]}


def sample(name, **more):
    return {"factory": f"sample_envs:{name}", **more}


@contextlib.contextmanager
def supervised(start_timeout=120, **spec):
    env = os.environ | {"PYTHONPATH": str(SAMPLES), "DISPLAY": ":12345"}
    changed, stopping = threading.Condition(), threading.Event()
    supervisor = Supervisor("simulator", recipe_for(make_job(**spec).spec), env, start_timeout, changed)
    thread = threading.Thread(target=supervisor.run, args=(stopping,))
    thread.start()

    def lease():
        wait_for(lambda: supervisor.idle, lambda: f"an idle simulator ({supervisor.start_failure})")
        near, far = map(Channel, socket.socketpair())
        with changed:
            supervisor.lend(far)
        assert near.receive() == Attach()
        return cleanup.enter_context(Channel(near.receive_socket())), cleanup.enter_context(near)

    try:
        with contextlib.ExitStack() as cleanup:
            yield supervisor, lease
    finally:
        stopping.set()
        thread.join()


def start_failure(**spec):
    with supervised(**spec) as (supervisor, _):
        wait_for(lambda: supervisor.start_failure or supervisor.working, "the simulator to start or fail")
        assert not supervisor.working
        return supervisor.start_failure


@pytest.mark.parametrize(
    ("spec", "field", "expected"),
    [
        (
            {"env": {"id": "Cartpole-v1"}},
            "env.id",
            "no env is registered as Cartpole-v1; did you mean CartPole-v1?",
        ),
        ({"env": {"id": "PandaReach-v3"}}, "env.id", "list the module that registers it in env.imports"),
        ({"env": {"id": "a", "imports": ["json", "panda_gim"]}}, "env.imports[1]", "did you mean panda_gym?"),
        (
            {"env": {"factory": "nowhere_at_all:make"}},
            "env.factory",
            "no module named nowhere_at_all; install it",
        ),
        ({"env": sample("Wolk")}, "env.factory", "sample_envs has no attribute Wolk; did you mean Walk?"),
        ({"env": sample("not_an_env")}, "env.factory", "must return a gymnasium.Env, and returned a int"),
        ({"env": sample("needs_size")}, "env.kwargs", "size is required"),
        (
            {"env": {"id": "Pendulum-v1", "kwargs": {"rendermode": "a"}}},
            "env.kwargs.rendermode",
            "did you mean render_mode?",
        ),
        (
            {"env": sample("Walk", wrappers=[{"factory": "gymnasium.wrappers:ClipActions"}])},
            "env.wrappers[0].factory",
            "did you mean ClipAction?",
        ),
        ({"env": sample("OwnSpace")}, "env", "Odd is not one of Gymnasium's spaces"),
        (
            {"env": sample("Walk"), "rendering": {"observe": "pixels"}},
            "rendering.observe",
            "the env has no render()",
        ),
        ({"env": {"id": "CartPole-v1", "type": "pybullet"}}, "env.type", "never connected"),
        ({"env": PANDA | {"kwargs": {"renderer": "OpenGL"}}}, "rendering.mode", "needs mode xvfb"),
    ],
)
def test_a_mistake_in_the_manifest_names_its_field_without_a_traceback(spec, field, expected):
    failure = start_failure(**spec)
    assert (failure.field, failure.details) == (f"spec.{field}", "")
    assert expected in failure.message


@pytest.mark.parametrize(
    ("name", "expected", "evidence"),
    [
        ("raises", "building the env raised RuntimeError: no licence for the simulator", "sample_envs.py"),
        ("BrokenStep", "step() raised ZeroDivisionError: cannot step", "sample_envs.py"),
        ("crashes", "the simulator was killed by signal 6 (Aborted)", "about to fall over"),
    ],
)
def test_an_env_that_cannot_start_gives_its_own_error(name, expected, evidence):
    failure = start_failure(env=sample(name))
    assert (failure.field, failure.message) == (None, expected)
    assert evidence in failure.details


def test_an_env_that_hangs_is_ended_at_its_deadline(leftovers):
    assert "within 1 s" in start_failure(env=sample("hangs"), start_timeout=1).message
    assert not leftovers()


def test_kwargs_arrive_in_the_clusters_order_and_mode_none_hides_the_display():
    with supervised(env=sample("Reports", kwargs={"z": {"b": 1, "a": [2.5]}, "a": "$(HOME)"})) as (_, lease):
        simulator, _ = lease()
        draws = [simulator.ask(Reset([0], [seed])).rows[0][1] for seed in (1, 2, 1)]
    assert repr(draws[0]["kwargs"]) == "{'a': '$(HOME)', 'z': {'a': [2.5], 'b': 1}}"
    assert draws[0]["display"] is None
    assert draws[0]["draw"] == draws[2]["draw"] != draws[1]["draw"]


def test_wrappers_apply_in_order_over_the_frames_and_the_time_limit():
    wrappers = [
        {"factory": "gymnasium.wrappers:GrayscaleObservation"},
        {"factory": "gymnasium.wrappers:FrameStackObservation", "kwargs": {"stack_size": 2}},
    ]
    env = {"id": "CartPole-v1", "maxEpisodeSteps": 2, "wrappers": wrappers}
    with supervised(env=env, rendering={"observe": "pixels"}) as (supervisor, lease):
        simulator, _ = lease()
        [[frames, _]] = simulator.ask(Reset([0], [1])).rows
        assert frames.shape == restore_space(supervisor.built.observation_space).shape == (2, 400, 600)
        assert frames.min() < frames.max()
        assert [simulator.ask(Step([0], [0])).rows[0][3] for _ in range(2)] == [False, True]


def test_observe_both_keeps_a_dict_state_whole():
    env = PANDA | {"kwargs": {"render_width": 32, "render_height": 24}}
    with supervised(env=env, rendering={"observe": "both"}) as (_, lease):
        [[observation, _]] = lease()[0].ask(Reset([0], [1])).rows
    assert observation.keys() == {"state", "pixels"}
    assert observation["state"].keys() == {"observation", "achieved_goal", "desired_goal"}
    assert observation["pixels"].shape == (24, 32, 3)
    assert len(np.unique(observation["pixels"])) > 10


def test_an_info_that_is_not_data_arrives_as_text_with_a_warning():
    with supervised(env=sample("Opaque")) as (_, lease):
        results = lease()[0].ask(Reset([0], [1]))
    assert results.rows[0][1]["fine"] == 1
    assert "stdin" in results.rows[0][1]["handle"]
    assert results.warnings == [
        "info holds a TextIOWrapper, which is not plain data; it arrives as its repr()"
    ]


def test_a_closed_lease_frees_the_simulator_and_a_failed_one_is_replaced():
    def pid(simulator):
        simulator.ask(Reset([1], [0]))
        return simulator.ask(Step([1], [np.zeros(2)])).rows[0][4]["pid"]

    with supervised(env=sample("Walk"), envsPerSimulator=2) as (supervisor, lease):
        simulator, _ = lease()
        first = pid(simulator)
        assert not supervisor.idle
        simulator.close()
        simulator, agent = lease()
        assert pid(simulator) == first
        with pytest.raises(ConnectionError):
            simulator.ask(Step([1], [np.full(2, 9)]))
        failure = agent.receive()
        assert (failure.slot, failure.message) == (1, "step() raised RuntimeError: nine is too far")
        assert pid(lease()[0]) != first
