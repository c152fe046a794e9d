"""Saved models, against their own library on the same observations."""

import collections

import gymnasium
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import yaml
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from gymfleet import PolicyError
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack, pack_named
from tests.unit.policies.playing import BOX, actions_of, episode_of, step


def small():
    """A new dict each time, since models change theirs."""
    return {"policy_kwargs": {"net_arch": [8]}, "seed": 0}


class Noise(gymnasium.Env):
    """Random observations of any space."""

    def __init__(self, observation_space=BOX, action_space=BOX):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def vector_of(make):
    return DummyVecEnv([(lambda: gymnasium.make(make)) if isinstance(make, str) else make])


def saved(model, folder, name="model.zip"):
    model.save(folder / name)
    return folder / name


def policy_of(packed, env, /, **arguments):
    return unpack(packed, {None: (env.observation_space, env.action_space)}, **arguments)


def assert_acts_as(model, wrapped, policy, deterministic=True):
    """`wrapped` is the model's vector env, over an env whose first steps the policy gets bare."""
    inner = wrapped.unwrapped
    seen, memory = wrapped.reset(), None
    episode = None
    for _ in range(6):
        bare = {key: part[0].copy() for key, part in inner.buf_obs.items()}
        bare = bare.get(None, bare)
        episode = episode or episode_of(0)
        episode.observations[-1] = bare
        expected, memory = model.predict(seen, memory, deterministic=deterministic)
        np.testing.assert_array_equal(step(policy, episode), expected)
        seen = wrapped.step(expected)[0]


@pytest.mark.parametrize(
    ("algorithm", "env", "options"),
    [
        ("PPO", "Pendulum-v1", {"use_sde": True}),
        ("SAC", "Pendulum-v1", {}),
        ("DQN", "Acrobot-v1", {}),
        ("PPO", Noise(action_space=spaces.MultiBinary(3)), {}),
        ("ARS", "Pendulum-v1", {"zero_policy": False}),
        ("TQC", "Pendulum-v1", {"use_sde": True}),
        ("CrossQ", "Pendulum-v1", {}),
        ("QRDQN", "Acrobot-v1", {}),
        ("TRPO", "Acrobot-v1", {}),
    ],
)
def test_a_saved_sb3_model_acts_as_its_predict_does_also_once_its_file_has_gone(
    tmp_path, algorithm, env, options
):
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    model = kind("MlpPolicy", env, **small(), **options)
    if hasattr(model, "replay_buffer"):
        model.learn(8)
    model.save(path := tmp_path / "my model.zip")
    packed = pack(path)
    path.unlink()
    observations, actions = actions_of(packed, model.observation_space, model.action_space)
    np.testing.assert_array_equal(actions, model.predict(observations, deterministic=True)[0])


def test_a_model_that_was_trained_on_normalised_observations_needs_their_statistics(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = stable_baselines3.A2C("MlpPolicy", env).learn(20)
    model.save("model.zip")
    env.save("env.pkl")
    both = env.observation_space, env.action_space
    with pytest.raises(PolicyError, match="trained with VecNormalize; set the option vec_normalize"):
        actions_of(pack_named("model.zip", None, None), *both)
    observations, actions = actions_of(pack_named("model.zip", {"vec_normalize": "env.pkl"}, None), *both)
    np.testing.assert_array_equal(
        actions, model.predict(env.normalize_obs(observations), deterministic=True)[0]
    )


@pytest.mark.parametrize(
    "make",
    ["Pendulum-v1", lambda: Noise(spaces.Box(-np.inf, np.inf, (2,), np.float64))],
    ids=["bounds", "dtype"],
)
def test_an_off_policy_model_that_shows_normalising_needs_the_statistics(tmp_path, make):
    env = VecNormalize(vector_of(make))
    model = SAC("MlpPolicy", env, buffer_size=99, **small()).learn(50)
    path = saved(model, tmp_path)
    with pytest.raises(PolicyError, match="was trained with VecNormalize; set the option vec_normalize"):
        policy_of(pack(path), env)
    env.save(tmp_path / "env.pkl")
    env.training = False
    assert_acts_as(model, env, policy_of(pack(path, {"vec_normalize": tmp_path / "env.pkl"}), env))


def test_an_off_policy_model_that_cannot_show_normalising_says_so_and_is_refused_beside_statistics(tmp_path):
    env = VecNormalize(vector_of(lambda: Noise(spaces.Box(-99, 99, (2,)))))
    path = saved(SAC("MlpPolicy", env, buffer_size=99, **small()).learn(20), tmp_path)
    [warning] = policy_of(pack(path), env).warnings.values()
    assert "does not show whether it was trained with VecNormalize" in warning
    env.save(tmp_path / "env.pkl")
    for packed in (pack(path), pack_named(str(path), None, None)):
        with pytest.raises(PolicyError, match=r"env\.pkl lies beside it; set the option vec_normalize"):
            policy_of(packed, env)
    assert not policy_of(pack(path, {"vec_normalize": False}), env).warnings


def test_an_off_policy_model_that_shows_bare_observations_is_taken_as_it_is(tmp_path):
    path = saved(SAC("MlpPolicy", Noise(), buffer_size=99, **small()).learn(20), tmp_path)
    VecNormalize(vector_of(Noise)).save(tmp_path / "other.pkl")
    assert not policy_of(pack(path), Noise()).warnings


@pytest.mark.parametrize("space", [spaces.Discrete(5), spaces.MultiDiscrete([2, 3])])
def test_a_maskable_model_keeps_to_the_masks_and_is_refused_without(tmp_path, space):
    env = Noise(action_space=space)
    model = sb3_contrib.MaskablePPO("MlpPolicy", env, **small())
    policy = policy_of(pack(saved(model, tmp_path)), env)
    masks, rows = ~np.eye(5, dtype=bool), np.ones((5, 2))
    actions = step(policy, *(episode_of(n, rows[n], {"action_mask": masks[n]}) for n in range(5)))
    np.testing.assert_array_equal(actions, model.predict(rows, action_masks=masks, deterministic=True)[0])
    assert (actions != model.predict(rows, deterministic=True)[0]).any()
    both = [{"action_masks": mask, "action_mask": ~mask} for mask in masks]
    np.testing.assert_array_equal(step(policy, *(episode_of(n, rows[n], both[n]) for n in range(5))), actions)
    with pytest.raises(PolicyError, match=r"trained with action masks.*action_masks\(\)"):
        step(policy, episode_of(0))


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_gsde_noise_has_the_trained_size_and_lasts_for_an_episode(tmp_path, kind):
    model = kind("MlpPolicy", Noise(), use_sde=True, **small())
    getattr(model.policy, "actor", model.policy).log_std.data -= 3
    policy = policy_of(pack(saved(model, tmp_path), {"deterministic": False}), Noise())
    episodes = [episode_of(seed) for seed in range(300)]
    ours, theirs = step(policy, *episodes), []
    for _ in episodes:
        model.policy.reset_noise()  # as load does
        theirs.append(model.predict(np.ones(2))[0])
    np.testing.assert_allclose(ours.std(0), np.std(theirs, 0), rtol=0.25)
    np.testing.assert_array_equal(step(policy, *episodes[:3]), ours[:3])
    np.testing.assert_array_equal(step(policy, episode_of(7)), ours[7:8])
    assert not policy.warnings


@pytest.mark.parametrize("kind", [DQN, sb3_contrib.QRDQN])
def test_a_q_network_explores_at_its_saved_rate_unless_it_is_deterministic(tmp_path, kind):
    env = Noise(action_space=spaces.Discrete(4))
    model = kind("MlpPolicy", env, buffer_size=1, **small())
    model.exploration_rate = 0.4
    path, greedy = saved(model, tmp_path), model.predict(np.ones(2), deterministic=True)[0]
    theirs = [model.predict(np.ones(2))[0] for _ in range(2000)]
    ours = step(policy_of(pack(path, {"deterministic": False}), env), *map(episode_of, range(2000)))
    np.testing.assert_allclose(np.bincount(ours, minlength=4), np.bincount(theirs), atol=100)
    assert (step(policy_of(pack(path), env), *map(episode_of, range(50))) == greedy).all()


def test_a_recurrent_model_keeps_a_memory_for_each_episode(tmp_path):
    env = vector_of(Noise)
    model = sb3_contrib.RecurrentPPO(
        "MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 4, "n_lstm_layers": 2}
    )
    policy = policy_of(pack(saved(model, tmp_path)), env)
    assert_acts_as(model, env, policy)
    older, rows = episode_of(1), np.ones((1, 2))
    first, memory = model.predict(rows, deterministic=True)
    step(policy, older)
    expected = np.concatenate([first, model.predict(rows, memory, deterministic=True)[0]])
    np.testing.assert_allclose(step(policy, episode_of(2), older), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("net", "space"),
    [
        ("CnnPolicy", spaces.Box(0, 255, (36, 36, 1), np.uint8)),
        ("MultiInputPolicy", spaces.Dict(arm=BOX, camera=spaces.Box(0, 255, (3, 36, 36), np.uint8))),
    ],
)
def test_frames_are_stacked_as_by_vec_frame_stack(tmp_path, net, space):
    env = VecFrameStack(vector_of(lambda: Noise(space)), 3)
    model = PPO(net, env, n_steps=2, batch_size=2, **small())
    path = saved(model, tmp_path)
    with pytest.raises(PolicyError, match=r"trained on the observation space.*set the option frame_stack"):
        policy_of(pack(path), env.venv)
    assert_acts_as(model, env, policy_of(pack(path, {"frame_stack": 3}), env.venv))


def test_a_vec_normalize_around_the_stack_normalises_whole_stacks(tmp_path):
    env = VecNormalize(VecFrameStack(vector_of("Pendulum-v1"), 2))
    model = stable_baselines3.A2C("MlpPolicy", env, **small()).learn(50)
    env.training = False
    env.save(statistics := tmp_path / "statistics.pkl")
    path, options = saved(model, tmp_path), {"vec_normalize": statistics}
    with pytest.raises(PolicyError, match="set the option frame_stack"):
        policy_of(pack(path, options), env.unwrapped)
    assert_acts_as(model, env, policy_of(pack(path, options | {"frame_stack": 2}), env.unwrapped))


def test_a_model_of_other_spaces_is_refused(tmp_path):
    path, other = saved(PPO("MlpPolicy", Noise(), **small()), tmp_path), spaces.Box(-1, 1, (2,))
    with pytest.raises(PolicyError, match=r"trained on the action space Box\(-9.0.*would get Box\(-1.0"):
        policy_of(pack(path, {"check_env": False}), Noise(action_space=other))
    with pytest.raises(PolicyError, match=r"trained on the observation space.*check_env to false"):
        policy_of(pack(path), Noise(other))
    policy_of(pack(path, {"check_env": False}), Noise(other))
    policy_of(pack(path), Noise(spaces.Box(-9, 9, (2,), np.float32)))


def zoo_run(folder, model, env_name="Pendulum-v1", env_kwargs=None, **config):
    """With the tags that the Zoo's train.py writes."""
    (settings := folder / f"{env_name}_1" / env_name).mkdir(parents=True)
    (settings / "config.yml").write_text(yaml.dump(collections.OrderedDict(config)))
    arguments = yaml.dump(collections.OrderedDict(env="NAME", env_kwargs=env_kwargs))
    name = f"!!python/object/new:huggingface_sb3.naming_schemes.EnvironmentName {{args: [{env_name}]}}"
    (settings / "args.yml").write_text(arguments.replace("NAME", name))
    model.save(settings.parent / f"{env_name}.zip")
    return settings.parent


def test_a_zoo_run_is_normalised_and_then_stacked_by_its_folder_or_a_model_in_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = VecFrameStack(VecNormalize(vector_of("Pendulum-v1")), 2)
    model = stable_baselines3.A2C("MlpPolicy", env, **small()).learn(50)
    run = zoo_run(tmp_path, model, normalize="{'norm_obs': True, 'norm_reward': False}", frame_stack=2)
    with pytest.raises(PolicyError, match="was trained with VecNormalize"):
        policy_of(pack(run), env.unwrapped)
    env.venv.save(run / "Pendulum-v1/vecnormalize.pkl")
    env.venv.training = False
    best = saved(model, run, "best_model.zip")
    for name in (run.name, f"{run.name}/", f"{run.name}/best_model.zip"):
        assert_acts_as(model, env, policy_of(pack_named(name, None, None), env.unwrapped))
    sent = [pack(run), pack(best)]
    run.rename(tmp_path / "gone")
    for packed in sent:
        assert_acts_as(model, env, policy_of(packed, env.unwrapped))


def test_a_zoo_runs_wrappers_and_kwargs_are_named_until_the_job_has_them(tmp_path):
    wrappers = [{"rl_zoo3.wrappers.FrameSkip": {"skip": 2}}, "my.Smooth"]
    run = zoo_run(tmp_path, PPO("MlpPolicy", Noise(), **small()), env_kwargs={"g": 5}, env_wrapper=wrappers)
    given = [{"factory": "rl_zoo3.wrappers:FrameSkip", "kwargs": {"skip": 2}}, {"factory": "my:Smooth"}]
    with pytest.raises(PolicyError) as raised:
        policy_of(pack(run), Noise())
    named = raised.value.message.partition("; add ")[2].partition(", or if")[0]
    assert [yaml.safe_load(part) for part in named.split(" and ")] == [
        {"env.wrappers": given},
        {"env.kwargs": {"g": 5}},
    ]
    with pytest.raises(PolicyError, match="FrameSkip"):
        policy_of(pack(run), Noise(), env={"wrappers": given[::-1], "kwargs": {"g": 5}})
    policy_of(pack(run), Noise(), env={"wrappers": given, "kwargs": {"g": 5.0}})
    policy_of(pack(run, {"check_env": False}), Noise())


@pytest.mark.parametrize(("name", "samples"), [("PongNoFrameskip-v4", True), ("Hopper-v4", False)])
def test_a_zoo_run_samples_its_actions_where_the_zoo_does(tmp_path, name, samples):
    policy = policy_of(pack(zoo_run(tmp_path, PPO("MlpPolicy", Noise(), **small()), name)), Noise())
    assert (step(policy, episode_of(0)) != step(policy, episode_of(1))).any() == samples


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("missing.onnx", None, r"there is no file missing\.onnx"),
        ("text.zip", None, "wasn't a zip-file"),
        ("text.onnx", None, "Protobuf parsing failed"),
        ("text.zip", {"vecNormalize": False}, "did you mean vec_normalize"),
        ("text.zip", {"deterministic": "no"}, "deterministic must be true or false"),
        ("text.zip", {"frame_stack": 0}, "frame_stack must be at least 1"),
        ("text.onnx", {"bounds": "squash"}, "bounds must be clip or scale or ignore"),
        (".", None, "is not the folder of an RL Zoo run"),
    ],
)
def test_a_file_that_cannot_be_used_is_an_error_with_the_cause(tmp_path, monkeypatch, name, options, words):
    monkeypatch.chdir(tmp_path)
    for file in ("text.zip", "text.onnx"):
        (tmp_path / file).write_text("version https://git-lfs.example/spec/v1")
    with pytest.raises(PolicyError, match=words):
        actions_of(pack(name, options), BOX, BOX)
