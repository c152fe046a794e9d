"""Scores made up for a test, and those that a plain loop gives."""

import gymfleet
from gymfleet.episodes.score import Score
from tests.samples.scored_envs import Aim, reaching


def made_up(outcomes, task=None, first_seed=0, start="", **fields):
    """An outcome is a success, a return without a verdict, "fault", or "reset" for a fault there."""
    scores = []
    for number, outcome in enumerate(outcomes):
        score = Score(task, number, first_seed + number, 10, start=f"{start}{number}")
        if outcome == "fault":
            score = score._replace(fault="crash")
        elif outcome == "reset":
            score = score._replace(fault="exception", length=0, start=None)
        elif isinstance(outcome, float):
            score = score._replace(total_reward=outcome)
        else:
            score = score._replace(total_reward=float(outcome), success=bool(outcome))
        scores.append(score._replace(**fields))
    return scores


def policy(name, reach, **more):
    """An entry of `evaluate.policies`."""
    kwargs = {key: more.pop(key) for key in ("lets_go", "breaks_beyond", "loads", "dies") if key in more}
    return {
        "name": name,
        "policy": "scored_envs:reaching",
        "policyKwargs": {"reach": reach, **kwargs},
        **more,
    }


def plain_loop(env, act, seed, options=None):
    """Its length, its return and its last info."""
    observation, _ = env.reset(seed=seed, options=options)
    rewards, ended = [], False
    while not ended:
        observation, reward, terminated, truncated, info = env.step(act(observation[None])[0])
        rewards.append(reward)
        ended = terminated or truncated
    return len(rewards), sum(rewards), info


def plain_successes(reach, episodes, task=None):
    seeds = (gymfleet.episode_seed(0, number, task) for number in range(episodes))
    return [bool(plain_loop(Aim(), reaching(reach), seed)[2]["is_success"]) for seed in seeds]
