"""Self-play on Connect Four, in numpy: `python examples/self_play.py`

The learner plays against its earlier selves. At the end, its last policy meets its first in a match.
"""

import argparse

import numpy as np

import gymfleet

ROWS, COLUMNS, GAMES_A_ROUND, LEARNING_RATE, DISCOUNT = 6, 7, 100, 20.0, 0.8
# Each of the 69 lines of four, as a mask over the board's cells.
LINES = np.array(
    [
        np.isin(range(ROWS * COLUMNS), [(row + down * n) * COLUMNS + column + right * n for n in range(4)])
        for row in range(ROWS)
        for column in range(COLUMNS)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
    ],
    float,
)


def features_of(boards):
    """For each column, the lines that a stone there joins: those with 0 to 3 of one side's, and no other."""
    stones = LINES @ boards.reshape(len(boards), -1, 2)
    kinds = (stones[..., None] == np.arange(4)) & (stones[..., ::-1, None] == 0)
    free_rows = np.maximum(ROWS - 1 - boards.sum(axis=(1, 3)), 0)
    return LINES.T[free_rows * COLUMNS + np.arange(COLUMNS)] @ kinds.reshape(len(boards), len(LINES), -1)


def chances_of(weights, features, allowed):
    logits = np.where(allowed, features @ weights, -np.inf)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def as_policy(weights):
    """A player sees its own stones first, so one policy suits both seats."""

    def policy(observations, context):
        chances = chances_of(weights, features_of(observations["observation"]), observations["action_mask"])
        return np.array([rng.choice(COLUMNS, p=row) for rng, row in zip(context.rng, chances, strict=True)])

    return policy


def gradient_of(weights, own):
    """REINFORCE on one player's moves. The last observation is the board after the game."""
    features = features_of(own.observations["observation"][:-1])
    chances = chances_of(weights, features, own.observations["action_mask"][:-1])
    surprise = np.eye(COLUMNS)[own.actions] - chances
    returns = own.total_reward * DISCOUNT ** np.arange(len(own))[::-1]
    return np.einsum("m,mc,mcf->f", returns, surprise, features)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=40)
parser.add_argument("--output", help="a folder for the match's report")
arguments = parser.parse_args()

env = {"type": "pettingzoo", "factory": "pettingzoo.classic.connect_four_v3:env"}
seats, history, rng = ["player_0", "player_1"], [np.zeros(8)], np.random.default_rng(0)

with gymfleet.launch({"env": env}, simulators=2, envs_per_simulator=8) as fleet:
    with fleet.sampler(agents=dict.fromkeys(seats, as_policy(history[0]))) as sampler:
        for number in range(arguments.rounds):
            learner, opponent = seats if number % 2 else seats[::-1]
            weights, earlier = history[-1], history[rng.integers(len(history))]
            sampler.update(agents={learner: as_policy(weights), opponent: as_policy(earlier)})
            games = [match.agents[learner] for match in sampler.episodes(GAMES_A_ROUND)]
            step = np.mean([gradient_of(weights, own) for own in games], axis=0)
            history.append(weights + LEARNING_RATE / (10 + number) * step)
            print(f"round {number}: won {sum(own.total_reward > 0 for own in games)} of {len(games)}")
    policies = {"last": as_policy(history[-1]), "first": as_policy(history[0])}
    results = fleet.evaluate(policies, seats=seats, episodes=100, output=arguments.output)

print(results["verdict"])
raise SystemExit(0 if results["matches"][0]["better"] == "last" else "the last policy did not beat the first")
