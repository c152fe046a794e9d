"""What a policy finds where it runs: seeded generators, evaluation mode and the main thread."""

import json
import signal

import numpy as np
import pytest

from tests.local.commands import Run
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow


def test_a_shared_policy_loads_and_runs_on_the_main_thread_and_its_draws_are_reported(fleet):
    def load():
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)

        def act(observations):
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
            return 5 + np.random.random(observations.shape)

        return act

    with (
        fleet.sampler(load, policy_kwargs={}, shared=True) as sampler,
        pytest.warns(match="the policy") as heard,
    ):
        list(sampler.episodes(8))
    said = " ".join(str(warning.message) for warning in heard)
    assert "will not repeat" in said
    assert "actions lie outside their space" in said


def test_draws_repeat_from_the_call_that_imports_torch_and_are_the_same_on_a_shared_policy(fleet):
    def denoise(observations):
        import random

        early = random.random()
        import torch

        return (torch.randn(1, 2).numpy() + early + random.random() + np.random.random()).clip(-9, 9) / 9

    with fleet.sampler(denoise, shared={"max_batch": 1}) as sampler:
        first, again = ([e.actions.tolist() for e in sampler.episodes(6, start=0)] for _ in range(2))
        assert not sampler.warnings
    assert first == again
    assert len({actions[0][0] for actions in first}) == 6
    with fleet.sampler(denoise, envs=2) as sampler:
        assert [next(sampler.episodes(1)).actions.tolist() for _ in range(2)] == first[:2]


def test_episodes_are_played_after_eval_and_fragments_and_the_callers_module_are_not(fleet):
    import torch

    net = torch.nn.Dropout(1.0)
    with fleet.sampler(lambda rows: net(torch.ones(rows.shape)).numpy(), shared=True) as sampler:
        assert {*next(sampler.episodes(1)).actions.flat} == {1}
        assert {number for it in sampler.fragments(2, total=8) for number in it.actions.flat} == {0}
    assert net.training


def check(folder, code, **spec):
    (folder / "tried.py").write_text(code)
    collect = {"episodes": 1, "policy": "tried:load", "policyKwargs": {}}
    job = write_job(folder, env={"factory": "sample_envs:Told"}, collect=collect, **spec)
    result = Run(job, "--json", command="check", cwd=folder).finish()
    return next(it for it in json.loads(result.stdout)["checks"] if it["name"] == "policy"), result.stderr


def test_check_loads_and_calls_a_policy_on_the_main_thread(tmp_path):
    code = """
from signal import signal, SIGUSR2, SIG_IGN

def load():
    signal(SIGUSR2, SIG_IGN)
    return lambda rows: (signal(SIGUSR2, SIG_IGN), rows * 0 + 7)[1]
"""
    finding, _ = check(tmp_path, code)
    assert finding["status"] == "warn"
    assert "action[0] was 7.0" in finding["detail"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("call", "words"),
    [("PyDLL(None).sleep(3600)", "did not return within 1 s"), ("string_at(0)", "killed by signal 11")],
)
def test_check_shows_where_a_policy_hangs_or_crashes_in_native_code(tmp_path, call, words):
    code = f"import ctypes\ndef act(rows): ctypes.{call}\ndef load(): return act"
    finding, shown = check(tmp_path, code, health={"policyTimeoutSeconds": 1})
    assert finding["status"] == "fail"
    assert words in finding["detail"]
    assert "in act" in shown
