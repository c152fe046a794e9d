"""Lock-step envs, beside the vector envs that trainers use."""

import contextlib
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.figure import RATE, Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, interleaved, rate_of
from benchmarks.work import BREAKOUT, CARTPOLE, PANDA, policy_for

_SECONDS = 1.5
_ASYNC = {"`AsyncVectorEnv`": peers.async_vector_env}
_ENVPOOL = {"EnvPool": peers.envpool_env}
_LIGHT = {"`SubprocVecEnv`": peers.subproc_vec_env, "`SyncVectorEnv`": peers.sync_vector_env}


def vector_env() -> Iterator[Figure]:
    for work, known in (
        (CARTPOLE, _ASYNC | _LIGHT | _ENVPOOL),
        (BREAKOUT, _ASYNC | _ENVPOOL),
        (PANDA, _ASYNC),
    ):
        names = list(filter(OPTIONS.wants_side, known))
        if not (names and OPTIONS.wants_env(work.name)):
            continue
        with contextlib.ExitStack() as stack:
            others = [stack.enter_context(peers.apart(known[name], work)) for name in names]
            # Two simulators can hold sixteen envs only with this setting.
            spec = work.spec(envsPerSimulator=peers.VECTOR_ENVS // PROCESSES)
            fleet = stack.enter_context(launched(**spec))
            envs = fleet.vector_env(peers.VECTOR_ENVS, autoreset_mode="SameStep")
            policy = policy_for(fleet.observation_space, fleet.action_space)
            steppers = peers.stepper_of(envs, envs.reset(seed=0)[0], policy), *others
            ours, *theirs = interleaved(*(rate_of(each, _SECONDS, peers.VECTOR_ENVS) for each in steppers))
        for name, rates in zip(names, theirs, strict=True):
            yield Figure(f"`vector_env(16)`, {work.name}", name, RATE, ours, rates)
