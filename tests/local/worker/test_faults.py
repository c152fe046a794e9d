"""Each way in which an env can misbehave, at each moment: it is caught, explained, and replaced."""

import signal

import pytest

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.actions import unpack_actions
from tests.local.commands import Run, descendants
from tests.local.supervised import ACTIONS, play, supervised
from tests.samples.unruly_envs import BAD_STEP, HELPER
from tests.support.episodes import assert_identical
from tests.support.jobs import unruly, write_job
from tests.support.waiting import wait_for

ANY_TIME, WITH_DATA = ("build", "reset", "step"), ("reset", "step")
# What it does, when it can, and the report's kind, message and a line of its evidence.
TABLE = [
    ("segfault", ANY_TIME, "crash", "signal 11", "in segfault"),
    ("abort", ANY_TIME, "crash", "signal 6", "in abort"),
    ("exit_at_once", ANY_TIME, "crash", "exited with status 3", ""),
    ("sys_exit", ANY_TIME, "crash", "called sys.exit(3)", "in sys_exit"),
    ("exception", ANY_TIME, "exception", "ConnectionError: the licence server has gone", "in exception"),
    ("hang_in_python", ANY_TIME, "hang", "TimeoutSeconds", "hang_in_python"),
    ("hang_in_c", ANY_TIME, "hang", "TimeoutSeconds", "hang_in_c"),
    ("disconnect", ANY_TIME, "lost", "no longer connected to its pybullet physics server", ""),
    ("nan", WITH_DATA, "invalid", "observation['position'][1] is nan", ""),
    ("nan_reward", ("step",), "invalid", "the reward is nan", ""),
    ("out_of_space", WITH_DATA, "invalid", "observation['position'][1] is 250.0, above its bound 100.0", ""),
    ("orphan", ANY_TIME, "crash", "signal 6", "in orphan"),
]
CASES = [
    pytest.param(how, when, *expected, id=f"{how} at {when}", marks=[pytest.mark.slow] * (when != "step"))
    for how, moments, *expected in TABLE
    for when in moments
]


@pytest.mark.parametrize(("how", "when", "kind", "message", "evidence"), CASES)
def test_it_is_caught_explained_and_replaced(tmp_path, leftovers, how, when, kind, message, evidence):
    plan = {when if when == "build" else f"{when} 77": how}
    health = {"outOfSpace": "fault", "probePeriodSeconds": 0.1}
    if kind == "hang":
        health |= {"startTimeoutSeconds": 5} if when == "build" else {f"{when}TimeoutSeconds": 1}
    with supervised(env=unruly(plan, once=str(tmp_path / "once")), health=health) as worker:
        told = None
        if when != "build":
            simulator = worker.lease()
            play(simulator, seed=5, index=0)
            with pytest.raises(SimulatorGone) as gone:  # noqa: PT012
                play(simulator, seed=77, index=1)
                wait_for(lambda: not play(simulator, seed=5), "a probe to notice")
            told = gone.value.fault
        fault = worker.next_fault()
        assert told == (None if when == "build" else fault)
        assert (fault.kind, fault.starting) == (kind, when == "build")
        assert message in fault.message
        assert evidence in fault.stack + fault.traceback
        assert f"about to {how}" in fault.output
        assert fault.recipe["spec"]["env"]["kwargs"]["plan"] == plan
        if when != "build":
            assert fault.memory_bytes > 10 * 2**20
        if when != "build" and kind != "lost":
            steps = BAD_STEP * (when == "step")
            assert (fault.phase, fault.episode, fault.seed, fault.steps) == (when, 1, 77, steps)
            assert_identical(unpack_actions(fault.packed_actions), ACTIONS[:steps])
        assert not descendants(HELPER)
        assert len(play(worker.lease(), seed=77)[1]) == 7
        assert len(worker.faults) == 1
    assert not leftovers()


@pytest.mark.parametrize("when", ANY_TIME)
def test_a_leak_is_recycled_between_episodes_and_is_no_fault(when):
    plan = {when if when == "build" else f"{when} *": "leak"}
    limit = "60Mi" if when == "build" else "200Mi"
    with supervised(env=unruly(plan), health={"recycle": {"memory": limit}}) as worker:
        simulator, pids = worker.lease(), []
        while not simulator.spent:
            pids.append(play(simulator, seed=1)[0]["pid"])
            assert len(pids) <= 5
        assert len(pids) == 1 if when == "build" else len(pids) > 1
        simulator.close()
        assert play(worker.lease(), seed=1)[0]["pid"] not in pids
        assert (worker.faults, worker.supervisor.recycled) == ([], 1)


@pytest.mark.parametrize(("mode", "value", "outcome"), [("warn", 250, "unchanged"), ("clip", 100, "clipped")])
def test_a_value_outside_its_space_is_named(mode, value, outcome):
    with supervised(env=unruly({"step *": "out_of_space"}), health={"outOfSpace": mode}) as worker:
        simulator = worker.lease()
        assert play(simulator, seed=1)[1][BAD_STEP][1] == value
        [warning] = simulator.warnings.values()
    assert warning.startswith("observation['position'][1] is 250.0, above its bound 100.0")
    assert outcome in warning


def test_the_stack_of_a_hang_comes_from_python_itself_where_tracing_is_forbidden(monkeypatch):
    monkeypatch.setattr("gymfleet.worker.fault_reports._spied", lambda *_: "")
    with supervised(env=unruly({"reset *": "hang_in_python"}), health={"resetTimeoutSeconds": 0.5}) as worker:
        assert "in hang_in_python" in worker.next_fault().stack


@pytest.mark.slow
def test_a_close_that_hangs_is_ended_at_its_deadline():
    health = {"closeTimeoutSeconds": 0.5, "recycle": {"afterEpisodes": 2}}
    with supervised(env=unruly({"close": "hang_in_c"}), health=health) as worker:
        for episodes in (1, 2):  # the envs are built anew; the process is recycled
            simulator = worker.lease()
            for seed in range(episodes):
                play(simulator, seed)
            simulator.close()
            fault = worker.next_fault()
            assert (fault.kind, fault.phase) == ("hang", "close")
            assert "hang_in_c" in fault.stack


def test_a_replay_that_crashes_leaves_no_process_and_no_folder(tmp_path, leftovers):
    with supervised(env=unruly({"step 77": "orphan"})) as worker, pytest.raises(SimulatorGone) as gone:
        play(worker.lease(), seed=77)
    write_job(tmp_path)
    (temporary := tmp_path / "tmp").mkdir()
    result = Run(
        gone.value.fault.save(tmp_path), command="replay", cwd=tmp_path, env={"TMPDIR": str(temporary)}
    ).finish()
    assert (result.status, leftovers(), list(temporary.iterdir())) == (-signal.SIGABRT, set(), [])
