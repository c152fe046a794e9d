"""Cells that a real Jupyter kernel runs."""

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

ENV = """
import pathlib, time
import gymnasium, numpy as np, gymfleet

class Counter(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, stride):
        self.stride = stride

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if action == 2 and self.count:  # not in the trial's one random step
            pathlib.Path("stepping").touch()
            time.sleep(20)
        self.count += self.stride
        return np.float32([self.count]), 1.0, self.count >= 3 * self.stride, False, {}

def first_step(envs):
    envs.reset(seed=0)
    return envs.step(np.zeros(envs.num_envs, int))[0].ravel().tolist()
"""


class Notebook:
    def __init__(self, folder):
        self.kernel, self._client = start_new_kernel(cwd=str(folder), startup_timeout=120)

    def start(self, cell):
        self._running = self._client.execute(cell)

    def outcome(self):
        """The cell's value as text, or its error."""
        result = None
        while True:
            message = self._client.get_iopub_msg(timeout=300)
            content = message["content"]
            if message["parent_header"].get("msg_id") != self._running:
                continue
            if message["msg_type"] == "execute_result":
                result = content["data"]["text/plain"]
            elif message["msg_type"] == "error":
                result = f"{content['ename']}: {content['evalue']}"
            elif content.get("execution_state") == "idle":
                return result

    def run(self, cell):
        self.start(cell)
        return self.outcome()

    def close(self):
        self._client.stop_channels()
        self.kernel.shutdown_kernel(now=True)


@pytest.fixture
def notebook(tmp_path, monkeypatch, leftovers):
    for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = Notebook(tmp_path)
    yield notebook
    notebook.close()
    wait_for(lambda: not leftovers(), lambda: f"the end of {leftovers()}")


def test_a_class_from_a_cell_an_interrupt_and_two_fleets_that_close_in_any_order(notebook, tmp_path):
    run = notebook.run
    assert run(ENV) is None
    assert run("train = gymfleet.launch(env=lambda: Counter(5), simulators=2, envs_per_simulator=2)") is None
    assert run("envs = train.vector_env(4); first_step(envs)") == "[5.0, 5.0, 5.0, 5.0]"

    notebook.start("envs.step(np.array([2, 0, 0, 0]))")
    wait_for((tmp_path / "stepping").exists, "the slow step")
    notebook.kernel.interrupt_kernel()
    assert notebook.outcome() == "KeyboardInterrupt: "
    assert run("first_step(envs)") == "[5.0, 5.0, 5.0, 5.0]"

    assert run("gymnasium.register('Counter-v0', '__main__:Counter', kwargs={'stride': 7})") is None
    assert (
        run("test = gymfleet.launch({'seed': 3}, env='Counter-v0'); train.name, test.name")
        == "('fleet', 'fleet-2')"
    )
    sample = "with test.sampler(lambda rows: [0] * len(rows)) as s: [episode] = s.episodes(1)\n"
    last = sample + "float(episode.observations[-1, 0]), episode.seed == gymfleet.episode_seed(3, 0)"
    assert (run(last), run("first_step(envs)")) == ("(21.0, True)", "[5.0, 5.0, 5.0, 5.0]")
    assert run(
        "train.close(); import ray; [name for name in ray.cluster_resources() if 'gymfleet/' in name]"
    ) == ("['gymfleet/default/fleet-2']")
    assert run(last) == "(21.0, True)"
    assert run("test.close(); ray.is_initialized()") == "False"
