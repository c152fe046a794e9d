"""A short PPO whose policy runs on the workers: `gymfleet run examples/train-fragments.yaml`"""

from collections import Counter, deque

import numpy as np
import torch
from torch import nn

import gymfleet

GOAL, MOST_STEPS, STEPS_A_ROUND = 150, 200_000, 1024
DISCOUNT, LAMBDA, CLIP, EPOCHS = 0.98, 0.8, 0.2, 20


def network(outputs):
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


def as_policy(actor):
    """In numpy, which is quicker than torch on a few rows, and spares the workers from importing it."""
    *hidden, last = [(layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in actor[::2]]

    def policy(observations, context):
        for weights, bias in hidden:
            observations = np.tanh(observations @ weights + bias)
        logits = observations @ last[0] + last[1]
        log_probs = logits - np.logaddexp(logits[:, :1], logits[:, 1:])
        actions = (np.log([1 - rng.random() for rng in context.rng]) > log_probs[:, 0]).astype(np.int64)
        return gymfleet.PolicyOutput(actions, {"log_prob": log_probs[np.arange(len(actions)), actions]})

    return policy


@torch.no_grad()
def as_batch(fragment, critic):
    observations = torch.from_numpy(fragment.observations)
    values = critic(observations)[:, 0].numpy()
    # Cut by a window, a time limit or a fault, the episode would have gone on, and keeps its value.
    if fragment.terminated:
        values[-1] = 0
    advantages = fragment.rewards + DISCOUNT * values[1:] - values[:-1]
    for step in reversed(range(len(fragment) - 1)):
        advantages[step] += DISCOUNT * LAMBDA * advantages[step + 1]
    columns = fragment.actions, fragment.extras["log_prob"], advantages, advantages + values[:-1]
    return observations[:-1], *map(torch.from_numpy, columns)


def improve(actor, critic, optimizer, batches):
    observations, actions, old_log_probs, advantages, targets = map(torch.cat, zip(*batches, strict=True))
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    for _ in range(EPOCHS):
        log_probs = actor(observations).log_softmax(1).gather(1, actions[:, None])[:, 0]
        ratios = (log_probs - old_log_probs).exp()
        gain = torch.min(ratios * advantages, ratios.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
        optimizer.zero_grad()
        ((critic(observations)[:, 0] - targets).square().mean() - gain).backward()
        optimizer.step()


torch.set_num_threads(1)
actor, critic = network(2), network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=2e-3)
so_far, returns, steps, mean_return = Counter(), deque([0.0], maxlen=20), 0, 0.0

with gymfleet.connect() as fleet, fleet.sampler(as_policy(actor)) as sampler:
    while mean_return < GOAL and steps < MOST_STEPS:
        fragments = list(sampler.fragments(128, total=STEPS_A_ROUND))
        improve(actor, critic, optimizer, [as_batch(fragment, critic) for fragment in fragments])
        sampler.update(as_policy(actor))
        for fragment in fragments:
            steps += len(fragment)
            so_far[fragment.index] += fragment.total_reward
            if fragment.terminated or fragment.truncated:
                returns.append(so_far.pop(fragment.index))
        mean_return = np.mean(returns)
        print(f"steps {steps}, faults {sampler.fault_counts.total()}, mean return {mean_return:.1f}")

raise SystemExit(0 if mean_return >= GOAL else f"the mean return did not reach {GOAL}")
