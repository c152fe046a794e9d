"""RLlib's PPO learns CartPole from games that call in: `python examples/train_external_rllib.py`.

The games run in threads here. They need only a URL and a token, so they could be anywhere.
"""

import threading

import gymnasium
from ray.rllib.algorithms.ppo import PPOConfig

import gymfleet
from gymfleet.external import PolicyClient
from gymfleet.integrations.rllib import configure

GAMES, GOAL, MOST_ITERATIONS = 4, 100, 40


def episodes(client, seed, training):
    """Plays one episode after another, and yields after each step."""
    game = gymnasium.make("CartPole-v1", max_episode_steps=200)
    game.reset(seed=seed)
    while True:
        episode, (observation, _) = client.start_episode(training_enabled=training), game.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = game.step(client.get_action(episode, observation))
            client.log_returns(episode, reward)
            yield
        client.end_episode(episode, observation, truncated=not terminated)


def play(gateways, seed, stop):
    """One game trains. Beside it, at a slower pace, another only asks for actions."""
    with PolicyClient(gateways.url, token=gateways.token) as client:
        shown = episodes(client, GAMES + seed, training=False)
        for step, _ in enumerate(episodes(client, seed, training=True)):
            if stop.is_set():
                return
            if step % 10 == 0:
                next(shown)


config = (
    PPOConfig()
    .training(
        train_batch_size_per_learner=1000,
        minibatch_size=250,
        num_epochs=10,
        lr=2e-3,
        gamma=0.98,
        lambda_=0.8,
        vf_clip_param=1000,
    )
    .rl_module(model_config={"fcnet_hiddens": [32, 32], "vf_share_layers": False})
    .reporting(metrics_num_episodes_for_smoothing=20)
)

with gymfleet.launch({"env": {"type": "external", "id": "CartPole-v1"}}) as fleet:  # or gymfleet.connect(JOB)
    algorithm = configure(config, fleet).build_algo()  # the gateways answer from now on
    stop = threading.Event()
    games = [threading.Thread(target=play, args=(fleet.external, n, stop), daemon=True) for n in range(GAMES)]
    for game in games:
        game.start()
    for iteration in range(MOST_ITERATIONS):
        mean_return = algorithm.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {iteration}: mean return {mean_return:.1f}")
        if mean_return >= GOAL:
            break
    stop.set()
    for game in games:
        game.join()
    algorithm.stop()

raise SystemExit(0 if mean_return >= GOAL else f"the mean return did not reach {GOAL}")
