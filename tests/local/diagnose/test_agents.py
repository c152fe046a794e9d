"""`check` and `replay` on PettingZoo envs."""

import pytest

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.lease_messages import Reset, Step
from tests.local.commands import Run
from tests.local.diagnose.test_check import check
from tests.local.supervised import supervised
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
RELAY = {"type": "pettingzoo", "factory": "agent_envs:Relay"}


def test_check_keeps_to_the_masks_and_asks_each_policy_about_its_own_agents(tmp_path):
    (tmp_path / "short.py").write_text("def sighted(seen):\n    return (seen @ [0, 0]).astype(int)\n")
    # Only `late`, who comes after some steps, has three numbers in its observation.
    agents = {pattern: {"policy": "short:sighted"} for pattern in ("late", "steady")} | {"*": {}}
    found = check(write_job(tmp_path, env=RELAY, collect={"episodes": 1, "agents": agents}))
    assert list(found) == ["policy"]
    assert found["policy"].startswith("fail: late: the policy raised ValueError: matmul")


@pytest.mark.long
@pytest.mark.parametrize(
    ("work", "field", "fields"),
    [
        ("collect", "agents", {"agents": {"late": {}}}),
        ("evaluate", "seats", {"seats": ["late", "steady"], "policies": [{"name": "a"}, {"name": "b"}]}),
    ],
)
def test_check_finds_an_agent_without_a_pattern(tmp_path, work, field, fields):
    found = check(write_job(tmp_path, env=RELAY, **{work: {"episodes": 1} | fields}))
    assert found["policy"].startswith(f"fail: spec.{work}.{field}: no pattern matches the agent early")


@pytest.mark.long
def test_connect_four_passes_every_check(tmp_path):
    env = {"type": "pettingzoo", "factory": "pettingzoo.classic.connect_four_v3:env"}
    assert not check(write_job(tmp_path, env=env, envsPerSimulator=2))


def test_a_fault_replays_with_every_agents_actions(tmp_path):
    def play(simulator):
        [[_, info]] = simulator.run(Reset([0], [5]))
        for step in range(4):
            acting = [name for name, event in info[AGENTS].items() if not event[1]]
            [[*_, info]] = simulator.run(Step([0], [dict.fromkeys(acting, step % 2)]))

    with supervised(env=RELAY | {"kwargs": {"flaw": "nan"}}) as worker, pytest.raises(SimulatorGone) as gone:
        play(worker.lease())
    write_job(tmp_path)
    result = Run(gone.value.fault.save(tmp_path), command="replay", cwd=tmp_path).finish()
    assert (
        "It failed again: invalid: after step(), late's observation[0] is nan"
        in result.stdout + result.stderr
    )
    assert (result.status, gone.value.fault.steps) == (1, 4)
