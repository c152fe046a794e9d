"""Real checkpoints as policies, with no fleet. test_lerobot.py runs these in LeRobot's Python."""

import gc
import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium import spaces
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy
from lerobot.processor import (
    AbsoluteActionsProcessorStep,
    NormalizerProcessorStep,
    ObservationProcessorStep,
    ProcessorStepRegistry,
    RelativeActionsProcessorStep,
)
from safetensors.torch import load_file, save_file

from gymfleet.episodes.recording import add_steps
from gymfleet.errors import PolicyError
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack, pack_named
from gymfleet.simulator.benchmarks.env import View
from gymfleet.simulator.benchmarks.pusht import PushT
from tests.samples.lerobot_policies import PUSHT, lerobot_eval, save_checkpoint
from tests.support.jobs import make_job
from tests.unit.policies.playing import episode_of

STEPS = 11
BENCHMARK = make_job(env={"benchmark": "pusht"}).spec.env.plain()


def pusht():
    return PushT(View(observe="both"))


def load(packed, env=BENCHMARK, observed=None):
    made = pusht()
    return unpack(packed, {None: (observed or made.observation_space, made.action_space)}, env=env)


def play(policy, *seeds):
    """Each episode's actions. An episode begins one step after the one before, so they interleave."""
    running = []
    for turn in range(STEPS + len(seeds) - 1):
        if turn < len(seeds):
            env = pusht()
            running.append((env, episode_of(seeds[turn], *env.reset(seed=seeds[turn]))))
        active = [(env, episode) for env, episode in running if len(episode.actions) < STEPS]
        if asking := [episode for _, episode in active if not episode.planned]:
            policy.choose(asking)
        for env, episode in active:
            add_steps([episode], [env.step(episode.planned[0][0])])
    return np.array([episode.actions for _, episode in running]).tolist()


def planned(policy, observation=None, **fields):
    episode = episode_of(0, observation or pusht().reset(seed=0)[0], **fields)
    policy.choose([episode])
    return [action.tolist() for action, _, _ in episode.planned]


def relative(before, after):
    anchor = RelativeActionsProcessorStep(enabled=True)
    before.steps.insert(-1, anchor)
    after.steps.insert(1, AbsoluteActionsProcessorStep(enabled=True, relative_step=anchor))


@ProcessorStepRegistry.register("drifting")
@dataclass
class Drifting(ObservationProcessorStep):
    """A processor with a memory of its episode, which also shows the tasks that it was given."""

    tasks = []  # noqa: RUF012

    def reset(self):
        self.steps = 0

    def observation(self, observation):
        self.steps += 1
        self.tasks.extend(self.transition["complementary_data"]["task"])
        return observation | {"observation.state": observation["observation.state"] + self.steps}

    def transform_features(self, features):
        return features


def drifting(before, after):
    before.steps.append(Drifting())


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("act"))


@pytest.mark.parametrize(
    ("settings", "remembers"),
    [
        ({}, False),
        ({"edit": relative}, False),
        ({"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}, True),
        ({"edit": drifting}, True),
        ({"edit": lambda *both: (relative(*both), drifting(*both))}, True),
        ({"kind": "diffusion"}, True),
    ],
    ids=["chunks", "relative chunks", "ensemble", "processor", "relative steps", "diffusion"],
)
def test_interleaved_episodes_play_as_in_lerobot_eval(tmp_path, monkeypatch, settings, remembers):
    select = DiffusionPolicy.select_action

    def with_fixed_noise(self, batch):
        torch.manual_seed(0)
        return select(self, batch)

    monkeypatch.setattr(DiffusionPolicy, "select_action", with_fixed_noise)
    folder = save_checkpoint(tmp_path / "model", **settings)
    theirs = lerobot_eval(tmp_path / "out", folder, 2, f"--env.episode_length={STEPS}")
    policy = load(pack(folder))
    assert bool(policy.copies) == remembers
    assert play(policy, 1000, 1001) == [episode["actions"] for episode in theirs]
    assert theirs[0]["actions"] != theirs[1]["actions"]
    assert len(planned(policy)) == (1 if remembers else 4)


def test_a_diffusions_noise_follows_the_episode(tmp_path):
    policy = load(pack(save_checkpoint(tmp_path, "diffusion")))
    assert play(policy, 7) == play(policy, 8, 7)[1:]


def test_a_batch_gives_each_row_its_own_chunk(act):
    policy = load(pack(act))
    observations = [pusht().reset(seed=seed)[0] for seed in range(3)]
    episodes = list(map(episode_of, range(3), observations))
    assert policy.choose(episodes).calls == 1
    together = [[action for action, _, _ in episode.planned] for episode in episodes]
    np.testing.assert_allclose(together, [planned(policy, it) for it in observations], atol=1e-3)
    assert np.abs(np.diff(together, axis=0)).max() > 0.1


def test_chunk_and_config_say_how_much_is_played(act):
    whole = planned(load(pack(act, chunk=6)))
    assert len(whole) == 6
    assert planned(load(pack(act, {"config": {"n_action_steps": 2}}))) == whole[:2]
    with pytest.raises(PolicyError, match="predicts only 6 actions"):
        load(pack(act, chunk=7))
    ensemble = {"config": {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}}
    with pytest.raises(PolicyError, match="keeps a history, so it must see every step"):
        load(pack(act, ensemble, chunk=2))


def test_simulators_that_call_in_get_a_chunk_step_by_step(act):
    made = pusht()
    named = pack(act, {"features": {"observation.image": "pixels.top"}})
    external = {"type": "external", "id": "gym_pusht/PushT-v0"}
    policy = unpack(named, {None: (made.observation_space, made.action_space)}, env=external)
    assert len(planned(policy)) == 1
    assert play(policy, 3, 4) == play(load(pack(act)), 3, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature": {}}, "takes no option feature; did you mean features"),
        ({"features": "pixels"}, "features must be a map"),
        ({"features": {"observation.image": None}}, "a key or a list of keys, not to None"),
        ({"features": {"observation.image": "pixels.tpo"}}, "did you mean pixels.top"),
        ({"config": {"n_action_step": 2}}, "no setting n_action_step; did you mean n_action_steps"),
        ({"config": {"n_action_steps": "many"}}, "n_action_steps"),
    ],
)
def test_a_wrong_option_is_named(act, options, message):
    with pytest.raises(PolicyError, match=message):
        load(pack(act, options))


def test_it_loads_without_the_gpu_and_the_backbone_that_it_was_trained_with(act, tmp_path, monkeypatch):
    folder = shutil.copytree(act, tmp_path / "model")
    for file in (folder / "config.json", folder / "policy_preprocessor.json"):
        assert '"cpu"' in file.read_text()
        file.write_text(file.read_text().replace('"cpu"', '"cuda:3"'))
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_backbone_weights"] = "ResNet18_Weights.IMAGENET1K_V1"
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", None)
    assert planned(load(pack_named(str(folder), None, None))) == planned(load(pack(act)))


def test_a_checkpoint_that_was_trained_with_a_rename_map_takes_the_datasets_names(tmp_path):
    def renamed(before, after):
        before.steps[0].rename_map = {"observation.images.top": "observation.images.camera1"}

    base = {"observation.images.camera1": (3, 224, 224), "observation.state": (2,)}
    own = {"observation.images.top": (3, 96, 96), "observation.state": (2,)}
    expected = planned(load(pack(save_checkpoint(tmp_path / "own", inputs=own))))
    assert planned(load(pack(save_checkpoint(tmp_path / "base", inputs=base, edit=renamed)))) == expected


def test_a_fine_tuned_model_takes_its_datasets_state_and_not_its_base_models(tmp_path, monkeypatch):
    def with_the_datasets_statistics(before, after):
        state = {"mean": torch.full((2,), 256.0), "std": torch.full((2,), 50.0)}
        base = before.steps[-1]
        before.steps[-1] = NormalizerProcessorStep(
            base.features, base.norm_map, base.stats | {"observation.state": state}
        )

    def padding(self, batch):  # as pi0 and SmolVLA do
        states.append(state := batch["observation.state"])
        return predict(self, batch | {"observation.state": torch.nn.functional.pad(state, (0, 30))})

    predict, states = ACTPolicy.predict_action_chunk, []
    monkeypatch.setattr(ACTPolicy, "predict_action_chunk", padding)
    inputs = PUSHT | {"observation.state": (32,)}
    planned(load(pack(save_checkpoint(tmp_path, inputs=inputs, edit=with_the_datasets_statistics))))
    np.testing.assert_allclose(states[-1][0], (pusht().reset(seed=0)[0]["state"] - 256) / 50, atol=1e-5)


def test_a_model_whose_actions_are_wider_than_its_config_says_is_refused(tmp_path, monkeypatch):
    """X-VLA gives 20 numbers whatever its dataset had, and only an env processor converts them."""
    monkeypatch.setattr(ACTPolicy, "predict_action_chunk", lambda *_: torch.zeros(1, 6, 20))
    policy = load(pack(save_checkpoint(tmp_path, edit=lambda _, after: after.steps.pop(0))))
    with pytest.raises(PolicyError, match="gives actions of 20 numbers"):
        planned(policy)


def test_the_task_is_the_text_that_a_dataset_would_have(tmp_path):
    policy = load(pack(save_checkpoint(tmp_path, edit=drifting)))
    Drifting.tasks.clear()
    for fields in ({"instruction": "push it", "task": "push"}, {"task": "push"}, {}):
        planned(policy, **fields)
    assert Drifting.tasks[-3:] == ["push it", "push", "pusht"]


def test_another_env_is_refused(act):
    with pytest.raises(
        PolicyError, match=r"takes observation.image \[3, 96, 96\], .* gives observation.state"
    ):
        load(pack(act), {}, spaces.Box(0, 1, (2,)))
    with pytest.raises(PolicyError, match=r"gives actions of 2 numbers, and the env takes Discrete\(3\)"):
        unpack(pack(act), {None: (pusht().observation_space, spaces.Discrete(3))}, env=BENCHMARK)


def test_a_dropped_policy_frees_its_network(act):
    def networks():
        gc.collect()
        return sum(type(it) is ACTPolicy for it in gc.get_objects())

    before, policy = networks(), load(pack(act))
    planned(policy)
    assert networks() == before + 1
    del policy
    assert networks() == before


def test_missing_weights_are_named(act, tmp_path):
    folder = shutil.copytree(act, tmp_path / "model")
    weights = load_file(act / "model.safetensors")
    del weights["model.action_head.bias"]
    save_file(weights, folder / "model.safetensors")
    assert "model.action_head.bias" in load(pack(folder)).warnings["policy weights"]
    assert not load(pack(act)).warnings
