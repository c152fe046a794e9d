"""Tiny checkpoints with random weights, and LeRobot's own evaluation. These need LeRobot's Python."""

import json
import sys
from pathlib import Path

import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors

PUSHT = {"observation.image": (3, 96, 96), "observation.state": (2,)}
_TINY = {
    "act": {"dim_model": 32, "dim_feedforward": 32, "n_heads": 2, "n_encoder_layers": 1, "chunk_size": 6},
    "diffusion": {"down_dims": (16, 32), "horizon": 8, "num_inference_steps": 2},
}


def _feature(name, shape):
    kinds = {"action": FeatureType.ACTION, "observation.environment_state": FeatureType.ENV}
    return PolicyFeature(FeatureType.VISUAL if len(shape) == 3 else kinds.get(name, FeatureType.STATE), shape)


def _statistics(shape):
    """Those of PushT, whose numbers go from 0 to 512."""
    scale, shape = (1, (3, 1, 1)) if len(shape) == 3 else (512, shape)
    figures = {"min": 0.0, "max": 1.0, "mean": 0.5, "std": 0.1}
    return {name: torch.full(shape, scale * figure) for name, figure in figures.items()}


def save_checkpoint(folder, kind="act", inputs=PUSHT, seed=0, edit=None, **settings):
    """`edit` may change the two processors before they are saved."""
    torch.manual_seed(seed)
    config = make_policy_config(
        kind,
        input_features={name: _feature(name, shape) for name, shape in inputs.items()},
        output_features={"action": _feature("action", (2,))},
        **{"device": "cpu", "pretrained_backbone_weights": None, "n_action_steps": 4}
        | _TINY[kind]
        | settings,
    )
    statistics = {name: _statistics(shape) for name, shape in (inputs | {"action": (2,)}).items()}
    processors = make_pre_post_processors(config, dataset_stats=statistics)
    if edit:
        edit(*processors)
    for part in (get_policy_class(kind)(config), *processors):
        part.save_pretrained(folder)
    return folder


def lerobot_eval(folder, checkpoint, episodes, *flags):
    """Runs `lerobot-eval` on PushT. Returns each episode's seed, actions, rewards and success."""
    from lerobot.scripts import lerobot_eval as script

    played, rollout, arguments = [], script.rollout, sys.argv

    def watched(**given):
        result = rollout(**given)
        actions, rewards = (result[key][0].tolist() for key in ("action", "reward"))
        success = bool(result["success"].any())
        played.append({"seed": given["seeds"][0], "actions": actions, "rewards": rewards, "success": success})
        return result

    script.rollout = watched
    sys.argv = ["lerobot-eval", f"--policy.path={checkpoint}", f"--output_dir={folder}", "--env.type=pusht"]
    sys.argv += [
        f"--eval.n_episodes={episodes}",
        "--eval.batch_size=1",
        "--eval.use_async_envs=false",
        *flags,
    ]
    try:
        script.eval_main()
    finally:
        script.rollout, sys.argv = rollout, arguments
    return played


if __name__ == "__main__":
    result, checkpoint, *rest = sys.argv[1:]
    if not Path(checkpoint).exists():
        save_checkpoint(Path(checkpoint))
    Path(result).write_text(json.dumps(lerobot_eval(f"{result}-files", checkpoint, *rest)))
