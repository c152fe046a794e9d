"""Policies for envs of several agents, most of them for Connect Four, and a plain loop for that game."""

import numpy as np


def _among(allowed, context):
    return np.array([rng.choice(np.flatnonzero(row)) for rng, row in zip(context.rng, allowed, strict=True)])


def anywhere(observations, context):
    return _among(observations["action_mask"], context)


def tower(observations):
    """Piles its stones up in the column with the most of its own, of those that have room for four."""
    own, theirs = np.moveaxis(observations["observation"].sum(axis=1), -1, 0)
    return np.where(observations["action_mask"], own - 2 * theirs, -99).argmax(axis=1)


def leftmost(observations):
    return observations["action_mask"].argmax(axis=1)


def broken(observations):
    raise RuntimeError("no idea")


def plain_game(first, second):
    """Each player's actions and return, for two policies that take no context."""
    from pettingzoo.classic.connect_four.connect_four import env

    game, policies = env(), {"player_0": first, "player_1": second}
    actions, returns = {name: [] for name in policies}, dict.fromkeys(policies, 0)
    game.reset(seed=0)
    for agent in game.agent_iter():
        observation, reward, terminated, truncated, _ = game.last()
        returns[agent] += reward
        if terminated or truncated:
            game.step(None)
        else:
            actions[agent].append(policies[agent]({key: it[None] for key, it in observation.items()})[0])
            game.step(actions[agent][-1])
    return actions, returns


def rest(observations):
    """For mpe2."""
    return np.zeros(len(observations), int)


def stand(observations):
    """For the goalies of the stand-in Unity player."""
    return np.full((len(observations), 2), 0.25, np.float32)
