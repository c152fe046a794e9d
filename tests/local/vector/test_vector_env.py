"""Lock-step envs on real simulators, against Gymnasium's own. The last test repeats them on its newest."""

import functools
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import gymfleet
from tests.local.supervised import fleet_without_ray
from tests.samples.sample_envs import Varied
from tests.support.machine import cannot_run
from tests.support.paths import ROOT
from tests.support.vectors import assert_same, assert_steps_alike

NEWEST = Path(sys.prefix, "newest-gymnasium")


def varied(kind):
    return {"factory": "sample_envs:Varied", "kwargs": {"kind": kind}}


def plain(count, kind="box", **options):
    return SyncVectorEnv([functools.partial(Varied, kind)] * count, **options)


@pytest.fixture(scope="module")
def fleet():
    with fleet_without_ray(2, env=varied("box"), envsPerSimulator=2) as fleet:
        yield fleet


@pytest.fixture
def envs(fleet):
    envs = fleet.vector_env(3)
    yield envs
    assert not envs.faults
    envs.close()


@pytest.mark.parametrize(("each", "count"), [pytest.param(1, 2, marks=pytest.mark.slow), (3, 5)])
@pytest.mark.parametrize("kind", ["box", "discrete", "dict", "tuple", "image"])
def test_it_steps_as_sync_vector_env_does_in_each_mode(kind, each, count):
    with fleet_without_ray(2, env=varied(kind), envsPerSimulator=each) as fleet:
        for mode in AutoresetMode:
            ours = fleet.vector_env(count, autoreset_mode=mode)
            assert ours.metadata == Varied.metadata | {"autoreset_mode": mode}
            assert_steps_alike(ours, plain(count, kind, autoreset_mode=mode))
            ours.close()


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
@pytest.mark.parametrize("is_relayed", [False, True])
def test_an_autoreset_takes_a_request_of_its_own_only_through_a_relay(fleet, mode, is_relayed):
    ours, steps = fleet.vector_env(2, autoreset_mode=mode), 40
    simulator = ours.slots._simulators._places[0].simulator
    simulator.is_relayed = is_relayed
    with mock.patch.object(simulator, "send", wraps=simulator.send) as send:
        assert_steps_alike(ours, plain(2, autoreset_mode=mode), steps)
    ours.close()
    assert (send.call_count > 1 + steps) == is_relayed


def test_seeds_options_and_masks_mean_what_they_mean_to_gymnasium(envs):
    theirs, mask = plain(3), np.array([False, True, True])
    for seed, options in [
        ([5, 2**70, 0], None),
        (None, {"length": 4}),
        ([None, 9, None], {}),
        (3, {"reset_mask": mask, "length": 2}),
    ]:
        assert_same(
            envs.reset(seed=seed, options=options), theirs.reset(seed=seed, options=options and dict(options))
        )
        assert_same(envs.step([0, 1, 2]), theirs.step([0, 1, 2]))
    assert envs.np_random_seed == theirs.np_random_seed == (5, 4, 5)
    assert envs.np_random[0].random() == theirs.np_random[0].random()


def test_envs_that_get_no_seed_all_differ(fleet):
    firsts = []
    for _ in range(2):
        envs = fleet.vector_env(4)
        firsts += envs.reset()[0].tolist()
        envs.close()
    assert len(set(map(tuple, firsts))) == 8


def test_render_call_and_attributes(envs):
    theirs = plain(3)
    for each in (envs, theirs):
        each.reset(seed=1)
        each.set_attr("scale", [1.0, 2.0, 3.0])
    assert envs.render_mode == "rgb_array"
    assert_same(envs.render(), theirs.render())
    assert envs.call("scaled", 10, offset=1) == (11, 21, 31)
    assert envs.get_attr("action_space") == (Varied.action_space,) * 3
    assert_same(envs.step([1, 1, 1]), theirs.step([1, 1, 1]))
    envs.set_attr("scale", 5)
    assert envs.get_attr("scale") == (5, 5, 5)


def test_what_one_holder_set_does_not_reach_the_next(fleet):
    for _ in range(2):
        envs = fleet.vector_env(4)
        assert envs.get_attr("scale") == (1.0,) * 4
        envs.set_attr("scale", 9.0)
        envs.close()


def test_the_stock_wrappers_work(envs):
    def wrapped(inner):
        inner = wrappers.NormalizeReward(wrappers.NormalizeObservation(wrappers.ClipReward(inner, 0.1, 0.9)))
        return wrappers.FlattenObservation(wrappers.TransformObservation(inner, lambda batch: 2 * batch))

    ours = wrapped(envs)  # a wrapper that is collected closes its env
    assert_steps_alike(ours, wrapped(plain(3)))
    counted = wrappers.RecordEpisodeStatistics(envs)
    listed = wrappers.DictInfoToList(counted)
    listed.reset(options={"length": 2})
    infos = [listed.step([1, 1, 1])[4] for _ in range(2)][-1]
    assert [info["episode"]["l"] for info in infos] == [2, 2, 2]


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda envs: envs.step([0, 1]), ValueError, r"must have shape \(3,\)"),
        (lambda envs: envs.step([0, 1, 3]), ValueError, "holds 3, which is not an action"),
        (lambda envs: envs.step([0.5, 1, 1]), ValueError, "must hold integers"),
        (lambda envs: envs.reset(seed=-1), ValueError, "a seed must be"),
        (lambda envs: envs.reset(seed="7"), ValueError, "a seed must be"),
        (lambda envs: envs.reset(seed=[1, 2]), ValueError, "2 seeds were given for 3 envs"),
        (lambda envs: envs.reset(options={"log": sys.stdin}), ValueError, "cannot be sent"),
        (lambda envs: envs.reset(options={"reset_mask": [True] * 3}), TypeError, "numpy array of bool"),
        (lambda envs: envs.reset(options={"reset_mask": np.zeros(3, bool)}), ValueError, "hold a True"),
        (lambda envs: envs.get_attr("scal"), AttributeError, "scal"),
        (lambda envs: envs.call("scaled"), TypeError, "missing 1 required"),
        (lambda envs: envs.call("divide"), gymfleet.EnvError, r"(?s)divide raised ZeroDivisionError.*1 / 0"),
        (lambda envs: envs.call("step", 1), ValueError, "cannot be called by name"),
        (lambda envs: envs.get_attr("unwrapped"), TypeError, "unwrapped is not plain data"),
        (lambda envs: envs.set_attr("scale", [1, 2]), ValueError, "2 values were given for 3 envs"),
        (lambda envs: envs.set_attr("scale", print), TypeError, "only data reaches a simulator"),
    ],
)
def test_a_callers_mistake_says_so_and_changes_nothing(envs, mistake, error, words):
    theirs = plain(3)
    for each in (envs, theirs):
        each.reset(seed=0)
    with pytest.raises(error, match=words):
        mistake(envs)
    assert_same(envs.step([1, 1, 1]), theirs.step([1, 1, 1]))


def test_calls_out_of_order_are_refused(fleet):
    with pytest.raises(ValueError, match="at least 1"):
        fleet.vector_env(0)
    with pytest.raises(ValueError, match="'NextStep', 'SameStep', 'Disabled'"):
        fleet.vector_env(1, autoreset_mode="next")
    envs = fleet.vector_env(2, autoreset_mode="Disabled")
    with pytest.raises(ResetNeeded, match=r"reset\(\) before step"):
        envs.step([1, 1])
    envs.reset(options={"length": 1})
    envs.step([1, 1])
    with pytest.raises(ResetNeeded, match=r"envs \[0, 1\] have ended"):
        envs.step([1, 1])
    envs.close()
    with pytest.raises(ClosedEnvironmentError):
        envs.reset()


@pytest.mark.filterwarnings("ignore:.*alternative render modes")
def test_a_single_env_passes_check_env_and_is_the_plain_one(fleet):
    with fleet.env() as env:
        with pytest.raises(ResetNeeded):
            env.step(0)
        check_env(env)
        wrapped, theirs = gymnasium.wrappers.TimeLimit(env, 100), Varied("box")
        wrapped.set_wrapper_attr("scale", 3.0)
        theirs.scale = 3.0
        assert wrapped.get_wrapper_attr("scaled")(2) == 6
        assert (wrapped.has_wrapper_attr("scal"), wrapped.has_wrapper_attr("engine")) == (False, True)
        assert_same(wrapped.reset(seed=4), theirs.reset(seed=4))
        assert_same(wrapped.step(2), theirs.step(2))
        assert_same(wrapped.reset(), theirs.reset())
        with pytest.raises(ValueError, match="the action"):
            env.step([1, 2])


@pytest.mark.slow
@pytest.mark.long
def test_all_that_holds_on_the_newest_gymnasium():
    if not NEWEST.is_dir():
        cannot_run(f"needs Gymnasium 1.4 in {NEWEST}, where `make test` puts it")
    env = os.environ | {"PYTHONPATH": str(NEWEST)}
    version = subprocess.check_output(
        [sys.executable, "-c", "import gymnasium as g; print(g.__version__)"], env=env
    )
    assert version.startswith(b"1.4")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", __file__]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
