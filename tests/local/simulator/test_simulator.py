"""Real simulator processes under their real supervisor, without Ray."""

import numpy as np
import pytest

from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.spaces import restore_space
from tests.local.supervised import supervised

PANDA = {"type": "pybullet", "id": "PandaReach-v3", "imports": ["panda_gym"]}


def sample(name, **more):
    return {"factory": f"sample_envs:{name}", **more}


def start_failure(**spec):
    with supervised(**spec) as simulator:
        return simulator.next_fault()


@pytest.mark.parametrize(
    ("spec", "field", "expected"),
    [
        (
            {"env": {"id": "Cartpole-v1"}},
            "env.id",
            "no env is registered as Cartpole-v1; did you mean CartPole-v1?",
        ),
        ({"env": {"id": "PandaReach-v3"}}, "env.id", "list the module that registers it in env.imports"),
        ({"env": {"id": "gym_nowhere/Push-v0"}}, "env.id", "install its package"),
        ({"env": {"id": "gym_pusht/PushT-v1"}}, "env.id", "did you mean gym_pusht/PushT-v0?"),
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


def test_kwargs_arrive_in_the_clusters_order_and_mode_none_hides_the_display():
    with supervised(env=sample("Reports", kwargs={"z": {"b": 1, "a": [2.5]}, "a": "$(HOME)"})) as worker:
        simulator = worker.lease()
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
    with supervised(env=env, rendering={"observe": "pixels"}) as worker:
        simulator = worker.lease()
        [[frames, _]] = simulator.ask(Reset([0], [1])).rows
        assert frames.shape == restore_space(worker.supervisor.built.observation_space).shape == (2, 400, 600)
        assert frames.min() < frames.max()
        assert [simulator.ask(Step([0], [0])).rows[0][3] for _ in range(2)] == [False, True]


def test_observe_both_keeps_a_dict_state_whole():
    env = PANDA | {"kwargs": {"render_width": 32, "render_height": 24}}
    with supervised(env=env, rendering={"observe": "both"}) as worker:
        [[observation, _]] = worker.lease().ask(Reset([0], [1])).rows
    assert observation.keys() == {"state", "pixels"}
    assert observation["state"].keys() == {"observation", "achieved_goal", "desired_goal"}
    assert observation["pixels"].shape == (24, 32, 3)
    assert len(np.unique(observation["pixels"])) > 10


def test_an_info_that_is_not_data_arrives_as_text_with_a_warning():
    with supervised(env=sample("Opaque")) as worker:
        results = worker.lease().ask(Reset([0], [1]))
    assert results.rows[0][1]["fine"] == 1
    assert "stdin" in results.rows[0][1]["handle"]
    assert list(results.warnings.values()) == [
        "info holds a TextIOWrapper, which is not plain data; it arrives as its repr()"
    ]
