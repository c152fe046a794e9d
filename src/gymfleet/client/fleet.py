"""A handle on a running job, the same on a cluster and on a laptop."""

import atexit
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, Self

from gymnasium.vector import AutoresetMode

from gymfleet.client.finite_work import Call, collect, evaluate
from gymfleet.client.policy_arguments import packed_with_options
from gymfleet.errors import FleetError, UsageError
from gymfleet.external.player import player_class
from gymfleet.leasing.agents import assign
from gymfleet.leasing.arguments import checked_timeout, whole_number
from gymfleet.leasing.fault_history import FaultHistory, OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.packing import Policy
from gymfleet.sampling.sampler import LazyPlayer, Sampler
from gymfleet.spec.evaluate import MAX_SEEDS
from gymfleet.vector.env import FleetEnv
from gymfleet.vector.vector_env import FleetVectorEnv
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import restore_space

if TYPE_CHECKING:
    from gymfleet.vector.parallel_env import FleetParallelEnv

Timeout = float | EllipsisType | None
"""Seconds to wait for simulators. None is no limit, and `...` is the fleet's own."""


@dataclass(frozen=True)
class Gateways:
    """Where simulators call in."""

    url: str
    token: str = field(repr=False)


class Fleet:
    """A running job's simulators. `gymfleet.connect` and `gymfleet.launch` return one.

    Use `sampler` to run a policy on the workers, `collect` to write a dataset, `evaluate` to compare several
    policies, or `vector_env` and `env` to step envs from here. `name` and `namespace` are the job's. While
    open, a Fleet holds this process's connection to Ray. A copy, pickled or forked, can make envs, and
    closing it closes only those.
    """

    def __init__(self, provider: SimulatorProvider, cleanup: ExitStack, wait_timeout: float | None) -> None:
        self.provider = provider
        self.namespace, self.name = provider.workers.namespace, provider.workers.job
        self.wait_timeout = wait_timeout
        self._cleanup: ExitStack | None = cleanup
        self._pid = os.getpid()
        # Also keeps an unnamed fleet, as in `launch(file).sampler(policy)`, from being collected.
        atexit.register(self.close)

    @property
    def resource(self) -> str:
        """The Ray resource of which each simulator offers one unit."""
        return self.provider.workers.resource

    @property
    def description(self) -> Description:
        """What the workers run. It waits for the first of them."""
        self._require_open()
        return self.provider.description(self.wait_timeout)

    @property
    def tasks(self) -> list[str]:
        """The names in the job's `env.tasks`, in their order."""
        return list(self.description.tasks)

    @property
    def agents(self) -> list[str]:
        """The names of a PettingZoo env's possible agents, or of a Unity scene's behaviours. Else empty."""
        return list(self.description.agents)

    @property
    def external(self) -> Gateways:
        """The `url` and the `token` with which simulators call in, for `env.type: external`."""
        if not (external := self.description.external):
            raise UsageError(f"{self.name} has env type {self.description.env_type}, so nothing can call in")
        for user in list(self.provider.users):
            if isinstance(user, LazyPlayer):
                user.serve_gateways()
        return Gateways(*external)

    def description_for(self, task: str | None) -> Description:
        """The description of one task, or of all, whose spaces must then be equal."""
        return for_task(self.description, task)

    @functools.cached_property
    def observation_space(self) -> Any:
        """The observation space of one env. Raises UsageError if the job's tasks differ in their spaces."""
        return restore_space(self.description_for(None).observation_space)

    @functools.cached_property
    def action_space(self) -> Any:
        """The action space of one env. Raises UsageError if the job's tasks differ in their spaces."""
        return restore_space(self.description_for(None).action_space)

    def vector_env(
        self,
        num_envs: int,
        *,
        task: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        wait_timeout: Timeout = ...,
        on_fault: OnFault | None = None,
    ) -> FleetVectorEnv:
        """Returns a Gymnasium vector env, once it has all its simulators.

        It steps as `SyncVectorEnv` does. A fault truncates the episodes of one simulator, which is replaced.

        Args:
            num_envs: How many envs. It takes enough whole simulators for them.
            task: The one of `env.tasks` to run. By default the envs take them in turn.
            autoreset_mode: One of Gymnasium's modes, or its name.
            wait_timeout: Seconds to wait for simulators. By default, the fleet's.
            on_fault: Called with each `Fault`.
        """
        self._require_open()
        return FleetVectorEnv(
            self.provider, num_envs, autoreset_mode, self.timeout_for(wait_timeout), on_fault, task
        )

    def env(self, *, task: str | None = None, wait_timeout: Timeout = ...) -> FleetEnv:
        """Returns a single Gymnasium env. It takes a whole simulator when first used, and so does each copy.

        `task` and `wait_timeout` are as for `vector_env`.
        """
        self._require_open()
        return FleetEnv(self.provider, self.timeout_for(wait_timeout), task)

    def parallel_env(self, *, task: str | None = None, wait_timeout: Timeout = ...) -> "FleetParallelEnv":
        """Returns a PettingZoo `ParallelEnv`. It takes a whole simulator when first used, as `env` does.

        A fault truncates all its agents. This process needs PettingZoo, but not the job's env.
        """
        from gymfleet.vector.parallel_env import FleetParallelEnv

        self._require_open()
        return FleetParallelEnv(self.provider, self.timeout_for(wait_timeout), task)

    def sampler(
        self,
        policy: Policy = "random",
        *,
        agents: Mapping[str, Policy | Mapping[str, Any]] | None = None,
        policy_kwargs: Mapping[str, Any] | None = None,
        shared: bool | Mapping[str, Any] | None = False,
        server: Mapping[str, Any] | None = None,
        chunk: int | None = None,
        envs: int | None = None,
        task: str | None = None,
        gpus: float = 0,
        videos: int = 0,
        wait_timeout: Timeout = ...,
        on_fault: OnFault | None = None,
    ) -> Sampler:
        """Returns a `Sampler`, which runs a policy on the workers.

        Args:
            policy: A callable from a batch of observations to a batch of actions, `"module:attribute"`, the
                path of a `.zip`, an RL Zoo run or an `.onnx` file, or `"random"`. A callable may take a
                `PolicyContext` too, and return a `PolicyOutput`. It plays all of an env's agents.
            agents: Instead of `policy`: by a pattern of agents' names, such as `"red_*"`, a policy, or a dict
                of the arguments `policy`, `policy_kwargs`, `shared`, `server` and `chunk`.
            policy_kwargs: If given, `policy` is a factory, which is called with these for each copy.
            shared: True, or a dict with `replicas` and `max_batch`, loads the policy once for each replica
                instead of beside each simulator, and batches the rows of all simulators.
            server: Instead of `policy`: a dict with the fields of a manifest's `collect.server`. Its
                `adapter` may be a callable, and `key` may hold the API key itself.
            chunk: The policy returns at least this many actions for each row, and this many are carried out.
            envs: How many envs to use, rounded up to whole simulators. By default all that there are.
            task: The one of `env.tasks` to run. By default episodes take them in turn.
            gpus: The fraction of a GPU that each runner asks Ray for.
            videos: This many episodes come with `video`, counted from each `start` that is given.
            wait_timeout: Seconds that it may be without any simulator. By default, the fleet's.
            on_fault: Called with each `Fault`, while the sampler is being iterated.
        """
        self._require_open()
        envs = None if envs is None else whole_number("envs", envs, 1)
        timeout = self.timeout_for(wait_timeout)
        packed, options = packed_with_options(
            self.provider, timeout, policy, policy_kwargs, shared, server, chunk, gpus, videos, agents
        )
        if task is not None or agents:
            description = for_task(self.provider.description(timeout), task)
            if agents:
                assign(agents, description.agents)
        options = replace(options, envs=envs, task=task)
        lazy = LazyPlayer(player_class, self.provider.workers, packed, options, FaultHistory(on_fault))
        self.provider.users.add(lazy)
        lazy.serve_gateways()
        return Sampler(lazy)

    def collect(
        self,
        policy: Policy = "random",
        *,
        episodes: int,
        output: str | os.PathLike[str],
        agents: Mapping[str, Policy | Mapping[str, Any]] | None = None,
        format: Literal["minari", "lerobot"] = "minari",
        lerobot: Mapping[str, Any] | None = None,
        keep: Literal["all", "successes"] = "all",
        max_attempts: int | None = None,
        videos: int = 0,
        resume: bool | Literal["changed"] = False,
        policy_kwargs: Mapping[str, Any] | None = None,
        shared: bool | Mapping[str, Any] | None = False,
        server: Mapping[str, Any] | None = None,
        chunk: int | None = None,
        gpus: float = 0,
        wait_timeout: Timeout = ...,
        on_fault: OnFault | None = None,
    ) -> dict[str, Any]:
        """Writes a dataset, and returns the summary that `gymfleet run --json` would print.

        Example::

            summary = fleet.collect(expert, episodes=500, output="demos", format="lerobot", keep="successes")

        It uses simulators as `evaluate` does. `policy`, `policy_kwargs`, `shared`, `server`, `chunk`, `gpus`,
        `agents`, `wait_timeout` and `on_fault` are as for `sampler`.

        Args:
            episodes: How many the dataset is to have.
            output: A new or empty folder, or one in a bucket, as `s3://...` or `gs://...`.
            format: That of the dataset.
            lerobot: A dict with the fields of a manifest's `output.lerobot`.
            keep: `"successes"` keeps only episodes that succeeded, evenly over the tasks.
            max_attempts: With `keep="successes"`, the most episodes to try.
            videos: The first this many episodes are also written as MP4 files.
            resume: Add to the dataset in `output`. `"changed"` does so even if code or files have changed.
        """
        self._require_open()
        arguments = {
            "policy": policy,
            "policy_kwargs": policy_kwargs,
            "shared": shared,
            "server": server,
            "chunk": chunk,
            "gpus": gpus,
            "agents": agents,
        }
        fields = {
            "episodes": whole_number("episodes", episodes, 1),
            "keep": keep,
            "maxAttempts": None if max_attempts is None else whole_number("max_attempts", max_attempts, 1),
            "videos": whole_number("videos", videos, 0),
        }
        call = Call(self.provider, output, resume, self.timeout_for(wait_timeout), on_fault)
        return collect(call, arguments, fields, {"format": format, "lerobot": lerobot})

    def evaluate(
        self,
        policies: Mapping[str, Policy | Mapping[str, Any]],
        *,
        episodes: int | None = None,
        stop: Literal["whenSure"] | None = None,
        first_seed: int | None = None,
        seeds: Iterable[int] | None = None,
        seats: Sequence[str] | None = None,
        metrics: Sequence[str | Mapping[str, str]] = (),
        require: Mapping[str, Any] | None = None,
        vary: Mapping[str, Iterable[Any]] | None = None,
        parallel_policies: int = 1,
        output: str | os.PathLike[str] | None = None,
        resume: bool | Literal["changed"] = False,
        videos: int = 0,
        trajectories: bool = False,
        log: Mapping[str, Any] | None = None,
        watch_seconds: float | None = None,
        wait_timeout: Timeout = ...,
        on_fault: OnFault | None = None,
    ) -> dict[str, Any]:
        """Scores policies on the same episodes, and returns what `gymfleet run --json` would print.

        Example::

            results = fleet.evaluate({"old": old_policy, "new": new_policy}, episodes=100)
            print(results["verdict"], results["policies"]["new"]["success_rate"])

        It uses the simulators that are free. If none is, this Fleet's samplers lend theirs, which cuts
        their running episodes off. A policy that fails gets `error` in its result, with a warning. If all
        fail, the first one's PolicyError is raised.

        Args:
            policies: By name, what `sampler` takes as its policy, or a dict of its arguments `policy`,
                `policy_kwargs`, `shared`, `server`, `chunk` and `gpus`. With `"checkpoints": GLOB` in that
                dict, each match is scored as `NAME@STEP`, and a `policy` is a factory that gets
                `checkpoint=PATH`.
            episodes: How many each policy plays of each task. By default, a benchmark's number.
            stop: `"whenSure"` ends it once more episodes could hardly change the result.
            first_seed: Episode n of every task gets this plus n as the env's seed.
            seeds: Instead of `episodes`: the env's seed for each.
            seats: Two agents of a PettingZoo env, or patterns for two teams. Each pair of policies then plays
                each episode in both seatings, and the results have `matches` and `ratings`.
            metrics: Keys of `info` whose numbers to report, as of each episode's last step, or dicts such as
                `{"key": "coverage", "over": "max"}`.
            require: A dict with the fields of `evaluate.require`. The outcome is under `requirement`.
            vary: Values that each policy plays too, one at a time, such as `{"kwargs.g": [2, 20],
                "actionDelay": [1, 4]}`. The outcome is under `variations`.
            parallel_policies: How many policies are loaded at once.
            output: A new or empty folder for the report and the other files, which may be in a bucket. By
                default nothing is written.
            resume: Add to the evaluation in `output`, and run only what it lacks. `"changed"` does so even
                if code or files have changed.
            videos: How many episodes of each task to film, for every policy. The job needs `rendering.width`
                or `observe`.
            trajectories: Keep the episodes too.
            log: A dict with the fields of `evaluate.log`, such as `{"tensorboard": True}`.
            watch_seconds: Score checkpoints as a trainer writes them, until none has come for this long.
            wait_timeout: Seconds that it may be without any simulator. By default, the fleet's.
            on_fault: Called with each `Fault`.
        """
        self._require_open()
        fields = {
            "episodes": None if episodes is None else whole_number("episodes", episodes, 1),
            "stop": stop,
            "firstSeed": None if first_seed is None else whole_number("first_seed", first_seed, 0),
            "seeds": None
            if seeds is None
            else [whole_number("a seed", s, 0) for s in islice(seeds, MAX_SEEDS + 1)],
            "metrics": [metrics] if isinstance(metrics, str | Mapping) else list(metrics),
            "seats": list(seats) if isinstance(seats, tuple) else seats,
            "require": require,
            "vary": vary,
            "parallelPolicies": parallel_policies,
            "videos": videos,
            "trajectories": trajectories,
            "log": log,
            "watchSeconds": watch_seconds,
        }
        call = Call(self.provider, output, resume, self.timeout_for(wait_timeout), on_fault)
        return evaluate(call, policies, fields)

    def timeout_for(self, given: Timeout) -> float | None:
        """The seconds that a `wait_timeout` argument stands for."""
        return self.wait_timeout if given is ... else checked_timeout(given)

    def close(self) -> None:
        """Closes its envs and samplers. A launched fleet stops; a job on a cluster goes on."""
        if self._pid != os.getpid():
            return
        cleanup, self._cleanup = self._cleanup, None
        if cleanup:
            atexit.unregister(self.close)
            with cleanup:
                self.provider.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._require_open()
        return _copied, (self.provider, self.wait_timeout)

    def __repr__(self) -> str:
        return f"<Fleet {self.namespace}/{self.name}{'' if self._cleanup else ', closed'}>"

    def _require_open(self) -> None:
        if not self._cleanup:
            raise FleetError("this fleet is closed")


def require_fleet(given: object) -> None:
    """Checks an integration's first argument, which is easily something else."""
    if not isinstance(given, Fleet):
        raise TypeError(f"fleet must be what gymfleet.connect or gymfleet.launch returns, not {given!r:.60}")


def _copied(provider: SimulatorProvider, wait_timeout: float | None) -> Fleet:
    return Fleet(provider.branch(), ExitStack(), wait_timeout)
