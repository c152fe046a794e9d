"""Simulators that call in, through real gateways and a real sampler."""

import base64
import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import urllib3

import gymfleet
from gymfleet.external import ExternalError, PolicyClient
from gymfleet.process.children import is_alive
from gymfleet.spec.names import EXTERNAL_TOKEN_VARIABLE, GATEWAY_PORT_VARIABLE
from tests.local.commands import Run, descendants
from tests.local.supervised import supervised
from tests.samples import callers
from tests.support.episodes import open_dataset
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
POLICY = "callers:policy"


def external(**settings):
    return {"type": "external", "external": callers.SPACES | settings}


def gateways():
    """By URL."""
    return {
        f"http://127.0.0.1:{p.environ()[GATEWAY_PORT_VARIABLE]}": p for p in descendants("gymfleet.external")
    }


def post(url, token, path, body=None, key=None):
    headers = {"Authorization": f"Bearer {token}"} | ({"Idempotency-Key": key} if key else {})
    content = {"body": body} if isinstance(body, bytes) else {"json": body}
    reply = urllib3.request("POST", f"{url}/v1/{path}", headers=headers, retries=False, timeout=60, **content)
    return reply.status, reply.json()


@pytest.mark.long
def test_a_shared_policy_answers_with_its_state_and_the_instruction(tmp_path):
    def counting(observations, context):
        steps = [(state or 0) + 1 for state in context.state]
        extras = {"steps": steps, "heard": context.instruction}
        return gymfleet.PolicyOutput(np.zeros(len(steps), int), extras, steps)

    with (
        gymfleet.launch(write_job(tmp_path, env=external() | {"instruction": "wave"})) as fleet,
        fleet.sampler(counting, shared=True) as sampler,
        PolicyClient(fleet.external.url, token=fleet.external.token) as client,
    ):
        key = client.start_episode()
        assert [client.get_action(key, [0, 0, step]) for step in range(3)] == [0, 0, 0]
        client.end_episode(key, [0, 0, 3])
        [episode] = sampler.episodes(1)
        with pytest.raises(gymfleet.UsageError, match="one action at a time"):
            fleet.sampler(chunk=2)
    assert (episode.extras["steps"].tolist(), episode.extras["heard"][0]) == ([1, 2, 3], "wave")
    assert episode.instruction == "wave"


class TestWithASampler:
    @pytest.fixture(scope="class")
    @staticmethod
    def fleet(tmp_path_factory):
        with gymfleet.launch(
            write_job(tmp_path_factory.mktemp("external"), env=external(), replicas=2)
        ) as fleet:
            yield fleet

    @pytest.fixture(scope="class")
    @staticmethod
    def sampler(fleet):
        with fleet.sampler(POLICY) as sampler:
            yield sampler

    @pytest.fixture
    def client(self, fleet):
        with PolicyClient(fleet.external.url, token=fleet.external.token) as client:
            yield client

    @staticmethod
    def assert_nothing_else_was_kept(client, sampler):
        client.log_action(last := client.start_episode(), [999, 0, 0], 0)
        client.end_episode(last, [999, 0, 1])
        assert next(sampler.episodes(1)).observations[0, 0] == 999

    def test_ending_a_logged_episode_leaves_one_that_asks_for_actions_alone(self, client, sampler):
        first = client.start_episode(training_enabled=False)
        assert [client.get_action(first, [1, 0, step]) for step in (0, 1)] == [1, 2]
        second = client.start_episode("mine")
        client.log_action(second, np.float32([2, 0, 0]), np.int64(6))
        client.log_returns(second, 1.5, {"note": "kept"})
        client.end_episode(second, [2, 0, 1], truncated=True)
        assert client.get_action(first, [1, 0, 2]) == 3
        client.end_episode(first, [1, 0, 3])

        [episode] = sampler.episodes(1)
        np.testing.assert_array_equal(episode.observations, np.float32([[2, 0, 0], [2, 0, 1]]), strict=True)
        assert (episode.actions.tolist(), episode.rewards.tolist(), episode.truncated) == ([6], [1.5], True)
        assert episode.infos == [{}, {"note": "kept", "logged_action": True}]
        self.assert_nothing_else_was_kept(client, sampler)

    def test_interleaved_episodes_across_workers_are_neither_mixed_nor_lost(self, fleet, client, sampler):
        assert callers.crowd(list(gateways()), fleet.external.token) == {"worker-0", "worker-1"}
        episodes = list(sampler.episodes(200, start=0))
        assert [episode.index for episode in episodes] == list(range(200))
        callers.assert_none_mixed_or_lost(episodes)
        self.assert_nothing_else_was_kept(client, sampler)

    def test_a_call_that_is_sent_again_counts_once_at_any_worker(self, fleet, client, sampler):
        urls, token = itertools.cycle(gateways()), fleet.external.token
        starts = [post(fleet.external.url, token, "episodes", key="9f2c61d0a7b34e85") for _ in range(2)]
        assert starts[0] == starts[1]
        calls = {
            "get_action": {"observation": [3, 0, 0]},
            "log_returns": {"reward": 2},
            "end_episode": {"observation": [3, 0, 1]},
        }
        with ThreadPoolExecutor(4) as pool:
            for call, body in calls.items():
                path = f"episodes/{starts[0][1]['episode_id']}/{call}"
                tries = [pool.submit(post, next(urls), token, path, body, call) for _ in range(4)]
                [first, *others] = (each.result() for each in tries)
                assert (first[0], others) == (200, [first] * 3)
        [episode] = sampler.episodes(1)
        assert (episode.actions.tolist(), episode.rewards.tolist()) == ([3], [2])
        self.assert_nothing_else_was_kept(client, sampler)

    def test_a_new_policy_acts_at_once_keeps_state_and_fails_alone(self, client, sampler):
        def counting(observations, context):
            assert (observations[:, 0] != 13).all(), "unlucky"
            counts = [1 if state is None else state + 1 for state in context.state]
            return gymfleet.PolicyOutput(np.array(counts), {"first": context.first}, counts)

        version = sampler.update(counting)
        one, other = client.start_episode(), client.start_episode()
        assert [client.get_action(each, [0, 0, 0]) for each in (one, one, other)] == [1, 2, 1]
        with pytest.raises(ExternalError, match="unlucky") as refused:
            client.get_action(one, [13, 0, 0])
        assert (refused.value.code, client.get_action(one, [0, 0, 0])) == ("policy_failed", 3)
        client.end_episode(one, [0, 0, 0])
        with pytest.raises(gymfleet.PolicyError, match="unlucky"):
            next(sampler.episodes(1))
        [episode] = sampler.episodes(1)
        assert (episode.extras["first"].tolist(), episode.policy_version) == ([True, False, False], version)
        sampler.update(POLICY)

    def test_each_open_episode_has_its_own_copy_of_a_policy_with_reset(self, client, sampler):
        class Counter:
            def reset(self):
                self.steps = 0

            def __call__(self, observations):
                self.steps += 1
                return np.array([self.steps])

        sampler.update(Counter())
        try:
            for _ in range(2):
                one, other = (client.start_episode(training_enabled=False) for _ in range(2))
                assert [client.get_action(each, [0, 0, 0]) for each in (one, one, other, one)] == [1, 2, 1, 3]
                for each in (one, other):
                    client.end_episode(each, [0, 0, 0])
        finally:
            sampler.update(POLICY)

    def test_what_steps_an_env_is_refused(self, fleet, sampler):
        for attempt in (fleet.env, lambda: fleet.vector_env(1), lambda: next(sampler.fragments(5))):
            with pytest.raises(gymfleet.UsageError, match="env type external"):
                attempt()

    def test_a_lost_gateway_is_told_and_its_successor_serves(self, fleet, client, sampler):
        [(url, process)] = [item for item in gateways().items() if item[0] != fleet.external.url]
        there = PolicyClient(url, token=fleet.external.token)
        doomed, safe = there.start_episode(), client.start_episode()
        process.kill()
        for line in (client, there):
            with pytest.raises(ExternalError, match="worker-1, which had this episode, is gone") as refused:
                line.get_action(doomed, [0, 0, 0])
            assert refused.value.status == 410
        assert there.get_action(safe, [1, 1, 1]) == there.get_action(there.start_episode(), [1, 1, 1]) == 3
        self.assert_nothing_else_was_kept(client, sampler)
        assert sampler.fault_counts == {"crash": 1}

    def test_episodes_that_a_sampler_leaves_go_to_the_next(self, fleet, client, sampler):
        for number in range(3):
            client.log_action(episode := client.start_episode(), [number, 0, 0], 0)
            client.end_episode(episode, [number, 0, 1])
        taken = list(sampler.episodes(1))
        sampler.close()
        with fleet.sampler(POLICY) as successor:
            taken += successor.episodes(2)
            self.assert_nothing_else_was_kept(client, successor)
        assert [episode.observations[0, 0] for episode in taken] == [0, 1, 2]


class TestAGatewayAlone:
    @staticmethod
    def url_of(worker):
        wait_for(lambda: worker.supervisor.built, lambda: f"a gateway ({worker.faults})")
        [listener] = [
            c for c in psutil.Process(worker.supervisor.process.pid).net_connections() if c.status == "LISTEN"
        ]
        return f"http://127.0.0.1:{listener.laddr.port}"

    @pytest.fixture(scope="class")
    @staticmethod
    def url():
        env = external(maxBodyBytes=5000, actionTimeoutSeconds=0.2)
        with supervised({EXTERNAL_TOKEN_VARIABLE: "secret"}, env=env) as worker:
            yield TestAGatewayAlone.url_of(worker)

    @pytest.mark.parametrize(
        ("call", "body", "status", "words"),
        [
            ("get_action", {"observation": [1, 2]}, 422, "has shape (2,), and its space has shape (3,)"),
            ("get_action", {"observation": [1, [2], 3]}, 422, "rows differ in length"),
            ("get_action", {"observation": ["1", "2", "3"]}, 422, "must hold numbers"),
            ("get_action", b'{"observation": [1, NaN, 3]}', 422, "holds nan"),
            ("get_action", {"observation": [1, 2, 1e39]}, 422, "not a finite float32"),
            ("get_action", {"obs": [1, 2, 3]}, 400, "no field 'obs'; it has observation"),
            ("get_action", {"observation": [1, 2, 3]}, 503, "is a sampler or a collect running"),
            ("get_action", b"[" * 4000, 400, "not JSON"),
            ("get_action", b"\xff", 400, "not JSON"),
            ("get_action", {"observation": [0] * 5000}, 413, "may have 5,000 bytes"),
            (
                "log_action",
                {"observation": [1, 2, 3], "action": 7},
                422,
                "holds 7, which is not in Discrete(7)",
            ),
            ("log_action", {"observation": [1, 2, 3], "action": 0.5}, 422, "holds 0.5"),
            ("log_action", {"observation": [1, 2, 3]}, 400, "needs the field action"),
            ("log_returns", {"reward": "1"}, 400, "must be a finite number"),
            ("log_returns", b'{"reward": NaN}', 400, "must be a finite number"),
            ("log_returns", {"reward": 1, "info": [1]}, 400, "info must be an object"),
            ("end_episode", {"observation": [1, 2, 3], "truncated": 1}, 400, "true or false"),
            ("reset", {}, 404, "the calls are"),
        ],
    )
    def test_a_bad_call_says_why_and_changes_nothing(self, url, call, body, status, words):
        path = f"episodes/{post(url, 'secret', 'episodes')[1]['episode_id']}"
        got, answer = post(url, "secret", f"{path}/{call}", body)
        assert (got, words in answer["error"]) == (status, True), answer
        end = (url, "secret", f"{path}/end_episode", {"observation": [1, 2, 3]})
        assert post(*end) == (200, {"steps": 0, "kept": False})
        assert post(*end)[1]["code"] == "episode_ended"

    def test_a_start_key_that_another_client_might_choose_is_refused(self, url):
        assert post(url, "secret", "episodes", key="1")[0] == 400

    def test_a_wrong_token_or_a_changed_id_is_refused(self, url):
        assert post(url, "other", "episodes")[0] == 401
        worker, number, _, signature = post(url, "secret", "episodes")[1]["episode_id"].split(".")
        elsewhere = base64.urlsafe_b64encode(b"127.0.0.1:9 abcd").decode().rstrip("=")
        for forged in ("nonsense", f"{worker}.{number}.{elsewhere}.{signature}"):
            status, answer = post(url, "secret", f"episodes/{forged}/log_returns", {"reward": 1})
            assert (status, answer["code"]) == (404, "unknown_episode")

    def test_too_many_episodes_are_refused_until_abandoned_ones_expire(self):
        with supervised(
            {EXTERNAL_TOKEN_VARIABLE: "secret"}, env=external(maxOpenEpisodes=2, idleSeconds=3)
        ) as worker:
            client = PolicyClient(url := self.url_of(worker), token="secret")
            abandoned, used = client.start_episode(), client.start_episode()
            with pytest.raises(ExternalError, match="has 2 open episodes") as refused:
                client.start_episode()
            assert refused.value.status == 429
            wait_for(lambda: client.log_returns(used, 0) or post(url, "secret", "episodes")[0] == 201, "room")
            with pytest.raises(ExternalError, match="has expired"):
                client.log_returns(abandoned, 1)
            client.end_episode(used, [0, 0, 0])

    def test_a_mistake_in_a_declared_space_names_it(self):
        with supervised(env=external(actionSpace={"dict": {"arm": {"box": {"shape": 3}}}})) as worker:
            assert worker.next_fault().headline.startswith(
                "spec.env.external: actionSpace.dict.arm.box.shape must be"
            )


def test_a_worker_that_is_told_to_stop_keeps_its_episodes_for_a_sampler(tmp_path):
    with (
        gymfleet.launch(write_job(tmp_path, env=external())) as fleet,
        PolicyClient(fleet.external.url, token=fleet.external.token) as client,
    ):
        client.log_action(finished := client.start_episode(), [1, 0, 0], 0)
        client.end_episode(finished, [1, 0, 1])
        client.log_action(unfinished := client.start_episode(), [2, 0, 0], 0)
        [agent] = descendants("gymfleet.agent")
        agent.terminate()

        def refuses_a_start():
            status, answer = post(fleet.external.url, fleet.external.token, "episodes")
            if status == 201:
                client.end_episode(answer["episode_id"], [0, 0, 0])
            return answer.get("code") == "draining"

        wait_for(refuses_a_start, "the gateway to take no more episodes")
        client.end_episode(unfinished, [2, 0, 1])
        with fleet.sampler(POLICY) as late:
            assert [episode.observations[0, 0] for episode in late.episodes(2)] == [1, 2]
            wait_for(lambda: not is_alive(agent.pid), "the worker to leave", timeout=40)


def test_collect_takes_episodes_from_curl(tmp_path):
    manifest = write_job(tmp_path, env=external(), collect={"episodes": 1, "policy": POLICY})
    run = Run(manifest, "--output=out", "--json", cwd=tmp_path, env={EXTERNAL_TOKEN_VARIABLE: "secret"})
    url = wait_for(lambda: re.search(r"call in at (\S+)\n", run.stderr_so_far), lambda: run.stderr_so_far)[1]

    def curl(path, body):
        command = [
            "curl",
            "--silent",
            "--fail",
            "-H",
            "Authorization: Bearer secret",
            "-d",
            body,
            f"{url}/v1/{path}",
        ]
        return subprocess.check_output(command, text=True)

    path = "episodes/" + re.search(r'"episode_id": "(.*?)"', curl("episodes", "{}"))[1]
    assert '"action": 6' in curl(f"{path}/get_action", '{"observation": [1, 2, 3]}')
    curl(f"{path}/log_returns", '{"reward": 0.5}')
    curl(f"{path}/end_episode", '{"observation": [4, 5, 6]}')
    assert run.finish().summary["mean_return"] == 0.5
    assert open_dataset(tmp_path / "out")[0].observations.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.long
def test_the_example_learns_from_its_callers():
    output = subprocess.check_output([sys.executable, EXAMPLES / "train_external.py"], text=True)
    returns = [float(value) for value in re.findall(r"mean return (\S+)", output)]
    assert returns[0] < 50
    assert returns[-1] >= 100
