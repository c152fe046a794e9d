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


def test_check_keeps_to_the_masks_and_asks_the_policy_for_an_agent_that_comes_late(tmp_path):
    (tmp_path / "short.py").write_text("def sighted(seen):\n    return (seen @ [0, 0]).astype(int)\n")
    evaluate = {"episodes": 1, "policies": [{"name": "short", "policy": "short:sighted"}]}
    found = check(write_job(tmp_path, env=RELAY, evaluate=evaluate))
    assert list(found) == ["policy"]
    assert "the policy raised ValueError: matmul" in found["policy"]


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
