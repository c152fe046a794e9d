"""A sampler, `evaluate` and `collect` with default settings, beside the loop that they replace."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import peers
from benchmarks.figure import RATE, Figure
from benchmarks.fleets import evaluated_steps, launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import PROCESSES, Measure, Pace, Stepper, for_each_process, interleaved_by_name, rate_of
from benchmarks.work import (
    CARTPOLE,
    HOPPER,
    HUMANOID,
    METAWORLD,
    PANDA_SLIDE,
    SPACE_INVADERS,
    Work,
    policy_for,
)
from gymfleet import Fleet, Sampler

_SAMPLER, _EVALUATE, _COLLECT = "Sampler", "`evaluate`", "`collect`"
_LOOP, _RLLIB = "A plain loop", "RLlib EnvRunners"
# A whole call of `evaluate` or `collect` is timed, so it must be long beside its fixed start and end.
_SECONDS, _CALL_SECONDS = 2.5, 12


def rollouts() -> Iterator[Figure]:
    for work in (CARTPOLE, HOPPER, METAWORLD, PANDA_SLIDE, HUMANOID, SPACE_INVADERS):
        if not OPTIONS.wants_env(work.name):
            continue
        rates = _rates(work)
        for ours, theirs in ((_SAMPLER, _LOOP), (_EVALUATE, _LOOP), (_COLLECT, _LOOP), (_SAMPLER, _RLLIB)):
            if ours in rates and theirs in rates:
                yield Figure(f"{ours}, {work.name}", theirs, RATE, rates[ours], rates[theirs])


def _rates(work: Work) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(peers.apart(peers.plain_loop, work, PROCESSES))
        fleet = stack.enter_context(launched(**work.spec()))
        datasets = stack.enter_context(tempfile.TemporaryDirectory())
        policy = policy_for(fleet.observation_space, fleet.action_space)
        sampled, episodes = sampler_rate(functools.partial(fleet.sampler, policy))
        calls = {
            _EVALUATE: functools.partial(evaluated_steps, fleet, {"policy": policy}),
            _COLLECT: functools.partial(_collected_steps, fleet, policy, datasets),
        }
        measures = {_SAMPLER: sampled} if OPTIONS.wants_side(_SAMPLER) else {}
        measures[_LOOP] = rate_of(loop, _SECONDS)
        for name in filter(OPTIONS.wants_side, calls):
            measures[name] = rate_of(calls[name], _CALL_SECONDS, episodes)
        if work in (CARTPOLE, HOPPER) and OPTIONS.wants_side(_RLLIB):
            measures = {_RLLIB: rate_of(stack.enter_context(peers.env_runners(work)), _SECONDS)} | measures
        return interleaved_by_name(measures)


def sampler_rate(new_sampler: Callable[[], Sampler]) -> tuple[Measure, int]:
    """Returns the measure, and how many episodes it plays. It gives its simulators back after each turn."""
    pace = Pace(_SECONDS)
    with new_sampler() as sampler:
        pace.warm_up(_stepper_of(sampler))

    def measure() -> float:
        with new_sampler() as sampler:
            play = _stepper_of(sampler)
            play(for_each_process(pace.count / 5))
            return pace.rate(play)

    return measure, pace.count


def _stepper_of(sampler: Sampler) -> Stepper:
    return lambda episodes: sum(map(len, sampler.episodes(episodes)))


def _collected_steps(fleet: Fleet, policy: Any, datasets: str, episodes: int) -> int:
    summary = fleet.collect(policy, episodes=episodes, output=tempfile.mkdtemp(dir=datasets))
    assert summary["episodes"] == episodes
    return int(summary["steps"])
