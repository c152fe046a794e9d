"""Lock-step against the sampler, for a client that is some way from the cluster."""

import base64
import contextlib
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import ray

import gymfleet
from benchmarks import peers, work
from benchmarks.cluster.delay_line import DelayLine
from benchmarks.cluster.site import installed, new_namespace
from benchmarks.figure import Figure
from benchmarks.pairs import interleaved, rate_of
from benchmarks.work import CARTPOLE, PANDA, PROCESSES, Work, policy_for
from gymfleet.spec import names
from tests.support.jobs import job_body


def delay() -> Iterator[Figure]:
    with installed() as cluster:
        for each in (CARTPOLE, PANDA):
            with new_namespace(cluster) as namespace:
                yield from _compare(namespace, each)


def _compare(namespace: Any, work: Work) -> Iterator[Figure]:
    # Each side has simulators of its own.
    size = {"simulatorsPerReplica": 2 * PROCESSES, "envsPerSimulator": peers.VECTOR_ENVS // PROCESSES}
    resources = {"requests": {"cpu": "1"}, "limits": {"memory": "6Gi"}}
    namespace.apply(job_body(env=work.env, resources=resources, **size))
    namespace.wait_until_ready("job", 1)
    head = namespace.get("service", names.head_service("job"))["spec"]["clusterIP"]
    token = base64.b64decode(namespace.get("secret", names.token_secret("job"))["data"][names.TOKEN_KEY])
    command, line = ["unshare", "--net", sys.executable, "-m", __name__], DelayLine()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdin
        assert client.stdout
        questions, answers = client.stdin, client.stdout

        def ask(question: str) -> list[float]:
            print(question, file=questions, flush=True)
            return list(map(float, answers.readline().split()))

        answers.readline()  # it is in its namespace
        with line.to(client.pid):
            print(head, token.decode(), file=questions, flush=True)
            for milliseconds in (1, 10):
                line.round_trip_seconds = milliseconds / 1000
                rates = ask("measure")
                name, half = f"`vector_env(16)`, {work.name}, {milliseconds} ms away", len(rates) // 2
                yield Figure(name, "The sampler, as far away", "steps/s", rates[:half], rates[half:])
            ask("leave")


def _serve_as_client() -> None:
    answers = sys.stdout
    print(file=answers, flush=True)
    head, token = input().split()
    ray.cloudpickle.register_pickle_by_value(work)
    with (
        contextlib.redirect_stdout(sys.stderr),
        gymfleet.connect(address=f"ray://{head}:{names.RAY_CLIENT_PORT}", token=token) as fleet,
    ):
        policy = policy_for(fleet.observation_space, fleet.action_space)
        envs = fleet.vector_env(peers.VECTOR_ENVS, autoreset_mode="SameStep")
        lockstep = peers.stepper_of(envs, envs.reset(seed=0)[0], policy)
        sampled = peers.stepper_of_sampler(fleet.sampler(policy, envs=peers.VECTOR_ENVS))
        while input() == "measure":
            ours, theirs = interleaved(rate_of(lockstep), rate_of(sampled))
            print(*ours, *theirs, file=answers, flush=True)
    print(file=answers, flush=True)
    sys.stdin.read()  # its namespace must outlast the line


if __name__ == "__main__":
    _serve_as_client()
