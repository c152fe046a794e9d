"""Evaluations drawn from a model whose true figures are known."""

from typing import NamedTuple

import numpy as np
from scipy import special

from gymfleet.episodes.score import Score
from gymfleet.runs.evaluate.analysis import analyse

KINDS = ("successes", "returns", "skewed returns")
# The tasks, the episodes of each, and whether the tasks share their seeds.
LAYOUTS = {"1 task": (1, 30, False), "10 tasks": (10, 5, False), "10 tasks, shared seeds": (10, 20, True)}


class Shares(NamedTuple):
    called_different: float
    figure_covered: float
    difference_covered: float


def simulate(kind, layout, leads, trials, paired=True, seed=0):
    """`leads` has each policy's skill, in deviations. Every interval must agree with its verdict."""
    rng, outcomes = np.random.default_rng(seed), []
    for _ in range(trials):
        scores, truths = draw(rng, kind, layout, leads, paired)
        results = analyse(scores)
        covered = []
        for it in results.comparisons:
            low, high = it.difference_ci95 or (-np.inf, np.inf)
            assert (it.paired, it.better) == (paired, it.a if low > 0 else it.b if high < 0 else None)
            covered.append(low <= truths[it.a] - truths[it.b] <= high)
        first = results.policies["0"]
        low, high = first.success_ci95 or first.return_ci95
        outcomes.append(
            [any(it.better for it in results.comparisons), low <= truths["0"] <= high, np.mean(covered)]
        )
    return Shares(*np.mean(outcomes, axis=0))


def draw(rng, kind, layout, leads, paired):
    """An outcome comes of its seed, of how the policy does on that seed, and of chance in its task."""
    tasks, episodes, shared = layout
    ease = np.linspace(-1, 1, tasks)[:, None] * (tasks > 1)
    of_seeds = (1 if shared else tasks, episodes)
    scene, scores, truths = rng.normal(size=of_seeds), {}, {}
    for policy, lead in enumerate(leads):
        scene = scene if paired else rng.normal(size=of_seeds)
        luck = 0.6 * scene + 0.6 * rng.normal(size=of_seeds) + 0.28**0.5 * rng.normal(size=(tasks, episodes))
        if kind == "successes":
            values, truth = luck + ease + lead + 0.3 > 0, special.ndtr(ease + lead + 0.3).mean()
        elif kind == "returns":
            values, truth = 300 * ease + luck + lead * (1 + ease), lead
        else:  # exponential
            values, truth = 300 * ease - (1 + lead) * np.log(special.ndtr(luck)), 1 + lead
        truths[str(policy)], scores[str(policy)] = truth, []
        for (task, number), value in np.ndenumerate(values):
            seed = number + 1000 * task * (not shared) + 10**6 * policy * (not paired)
            success = bool(value) if kind == "successes" else None
            score = Score(
                str(task), number, seed, 10, float(value), success=success, start=f"{task} {number}"
            )
            scores[str(policy)].append(score)
    return scores, truths
