"""Simulators that call in. An observation is [client, episode, step], and the action follows from it."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gymfleet.external import PolicyClient

SPACES = {"observationSpace": {"box": {"shape": [3], "low": 0, "high": 1000}}, "actionSpace": {"discrete": 7}}


def policy(observations):
    return observations.sum(axis=1).astype(int) % 7


def length(client, episode):
    return 1 + (client + episode) % 5


def call_in(urls, token, client, count):
    """It keeps five episodes open, and picks one and a URL at random for each call."""
    rng, lines = random.Random(client), [PolicyClient(url, token=token) for url in urls]
    waiting, steps, ids = list(range(count)), {}, {}
    while waiting or steps:
        if waiting and len(steps) < 5:
            ids[episode := waiting.pop()], steps[episode] = rng.choice(lines).start_episode(), 0
        episode = rng.choice(list(steps))
        observation = [client, episode, steps[episode]]
        if steps[episode] == length(client, episode):
            rng.choice(lines).end_episode(ids[episode], observation)
            del steps[episode]
            continue
        assert rng.choice(lines).get_action(ids[episode], observation) == sum(observation) % 7
        rng.choice(lines).log_returns(ids[episode], 100 * client + episode + steps[episode] / 8)
        steps[episode] += 1
    return list(ids.values())


def crowd(urls, token, clients=8, each=25):
    """Returns the workers that had episodes."""
    with ThreadPoolExecutor(clients) as pool:
        ids = pool.map(lambda client: call_in(urls, token, client, each), range(clients))
    return {episode_id.partition(".")[0] for episode_id in itertools.chain(*ids)}


def assert_none_mixed_or_lost(episodes, clients=8, each=25):
    owners = [tuple(int(part) for part in episode.observations[0, :2]) for episode in episodes]
    assert sorted(owners) == list(itertools.product(range(clients), range(each)))
    for (client, number), episode in zip(owners, episodes, strict=True):
        steps = np.arange(length(client, number))
        assert episode.observations.tolist() == [[client, number, step] for step in range(len(steps) + 1)]
        assert episode.actions.tolist() == ((client + number + steps) % 7).tolist()
        assert episode.rewards.tolist() == (100 * client + number + steps / 8).tolist()
