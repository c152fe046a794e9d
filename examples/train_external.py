"""Learns CartPole from games that call in: `python examples/train_external.py`.

The games run in threads here. They need only a URL and a token, so they could be anywhere.
"""

import itertools
import threading
from pathlib import Path

import gymnasium
import numpy as np

import gymfleet
from gymfleet.external import PolicyClient

GAMES, ROUNDS, EPISODES, GOAL = 4, 40, 16, 100
SCALE = np.array([1, 1, 10, 1])


def play(client, seed, stop):
    game = gymnasium.make("CartPole-v1", max_episode_steps=200)
    game.reset(seed=seed)
    while not stop.is_set():
        episode, (observation, _) = client.start_episode(), game.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = game.step(client.get_action(episode, observation))
            client.log_returns(episode, reward)
        client.end_episode(episode, observation, truncated=not terminated)


def chance_of_right(weights, observations):
    return 1 / (1 + np.exp(-(observations * SCALE) @ weights))


def policy_with(weights):
    def policy(observations, context):
        draws = np.array([rng.random() for rng in context.rng])
        return (draws < chance_of_right(weights, observations)).astype(int)

    return policy


def gradient(weights, episodes):
    """REINFORCE, with the mean reward to come as the baseline."""
    observations = np.concatenate([episode.observations[:-1] for episode in episodes])
    actions = np.concatenate([episode.actions for episode in episodes])
    to_come = np.concatenate(
        [
            list(itertools.accumulate(e.rewards[::-1], lambda later, now: now + 0.95 * later))[::-1]
            for e in episodes
        ]
    )
    scores = (actions - chance_of_right(weights, observations)) * (to_come - to_come.mean())
    direction = scores @ (observations * SCALE)
    return direction / np.linalg.norm(direction)


def main():
    weights, stop = np.zeros(4), threading.Event()
    with (
        gymfleet.launch(Path(__file__).with_name("external.yaml")) as fleet,  # or gymfleet.connect("callers")
        fleet.sampler(policy_with(weights)) as sampler,
        PolicyClient(fleet.external.url, token=fleet.external.token) as client,
    ):
        games = [
            threading.Thread(target=play, args=(client, seed, stop), daemon=True) for seed in range(GAMES)
        ]
        for game in games:
            game.start()
        for number in range(ROUNDS):
            episodes = list(sampler.episodes(EPISODES))
            mean = np.mean([episode.total_reward for episode in episodes])
            print(f"round {number}: mean return {mean:.1f}")
            if mean >= GOAL:
                break
            weights = weights + 0.6 * gradient(weights, episodes)
            sampler.update(policy_with(weights))
        stop.set()
        for game in games:
            game.join()


if __name__ == "__main__":
    main()
