"""The folder of an RL Baselines3 Zoo run, read as the Zoo's enjoy.py reads it.

logs/ppo/Pendulum-v1_1/
    Pendulum-v1.zip, best_model.zip, rl_model_*_steps.zip
    Pendulum-v1/
        config.yml, args.yml, vecnormalize.pkl
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from gymfleet.errors import PolicyError

SETTINGS_FILES = _CONFIG, _ARGUMENTS = "config.yml", "args.yml"
STATISTICS_FILE = "vecnormalize.pkl"
# The Zoo samples actions for Atari and MiniGrid.
_SAMPLED = re.compile(r"^(ALE|MiniGrid)-|(NoFrameskip|Deterministic)-v[04]$")


@dataclass(frozen=True)
class ZooRun:
    """What a run did to its env, and so what its models expect."""

    statistics: Path | None
    frame_stack: int
    deterministic: bool
    # Each wrapper is an entry of `env.wrappers`.
    wrappers: list[dict[str, Any]]
    vector_wrappers: list[dict[str, Any]]
    env_kwargs: dict[str, Any]

    @classmethod
    def of(cls, model: Path) -> Self | None:
        """Reads the run around a model, or returns None if the model is not in a Zoo folder."""
        if not (folder := _settings_in(model.parent)):
            return None
        config, arguments = _read(folder / _CONFIG), _read(folder / _ARGUMENTS)
        wrappers = _wrappers(config.get("env_wrapper"))
        is_atari = any(wrapper["factory"].endswith(":AtariWrapper") for wrapper in wrappers)
        return cls(
            statistics=folder / STATISTICS_FILE if config.get("normalize") else None,
            frame_stack=config.get("frame_stack") or 1,
            deterministic=not (is_atari or _SAMPLED.search(folder.name)),
            wrappers=wrappers,
            vector_wrappers=_wrappers(config.get("vec_env_wrapper")),
            env_kwargs=arguments.get("env_kwargs") or config.get("env_kwargs") or {},
        )

    def lacking_in(self, env: Mapping[str, Any]) -> list[str]:
        """The settings of the run that the job's `spec.env` does not repeat, as a manifest has them."""
        lacking = []
        given = iter(env.get("wrappers", ()))  # one iterator, so that their order counts
        if not all(any(_is_same(wrapper, other) for other in given) for wrapper in self.wrappers):
            lacking.append(f"env.wrappers: {json.dumps(self.wrappers, default=str)}")
        if not _includes(env.get("kwargs", {}), self.env_kwargs):
            lacking.append(f"env.kwargs: {json.dumps(self.env_kwargs, default=str)}")
        lacking += (f"what the vec_env_wrapper {it['factory']} does" for it in self.vector_wrappers)
        return lacking


def final_model_in(run: Path) -> Path:
    """The model that enjoy.py takes by default."""
    if not (folder := _settings_in(run)):
        below = (run / above / "pretrained_model" for above in ("", "last", "checkpoints/last"))
        meant = next((f"did you mean {it}?" for it in below if it.is_dir()), None)
        raise PolicyError(
            f"{run} is not the folder of an RL Zoo run, which has ENV.zip, ENV/{_CONFIG} and "
            f"ENV/{_ARGUMENTS}, or a LeRobot checkpoint's pretrained_model, which has config.json and "
            f".safetensors files; {meant or 'name one of those, or a .zip or .onnx file'}",
            "policy",
        )
    if not (model := run / f"{folder.name}.zip").is_file():
        raise PolicyError(f"{run} has no {model.name}; name another model in it, such as the best", "policy")
    return model


def settings_beside(model: Path) -> list[Path]:
    """The files that must travel with a model of a Zoo run."""
    folder = _settings_in(model.parent)
    paths = [folder / name for name in (*SETTINGS_FILES, STATISTICS_FILE)] if folder else []
    return [path for path in paths if path.is_file()]


def _settings_in(run: Path) -> Path | None:
    folders = [path.parent for path in run.glob(f"*/{_CONFIG}") if path.with_name(_ARGUMENTS).is_file()]
    # An env's name ends in its version, which sets the Zoo's folder apart from other projects' settings.
    named = [f for f in folders if re.search(r"-v\d+$", f.name) or (run / f"{f.name}.zip").is_file()]
    return named[0] if len(named) == 1 else None


def _wrappers(given: Any) -> list[dict[str, Any]]:
    """Converts the Zoo's wrapper or list of them. Each is a dotted name, or a dict of name and kwargs."""
    if not given:
        return []
    wrappers = []
    for entry in given if isinstance(given, list) else [given]:
        name, kwargs = next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
        wrappers.append({"factory": ":".join(name.rsplit(".", 1))} | ({"kwargs": kwargs} if kwargs else {}))
    return wrappers


def _is_same(wrapper: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Compares wrappers by class name and kwargs, but not by module: many are found in two modules."""
    names = {each["factory"].rpartition(":")[2] for each in (wrapper, other)}
    return len(names) == 1 and _includes(other.get("kwargs", {}), wrapper.get("kwargs", {}))


def _includes(given: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(given.get(key) == value for key, value in wanted.items() if key != "render_mode")


class _PlainLoader(yaml.SafeLoader):
    """Reads the Python objects in the Zoo's files as plain data, so that workers need not have the Zoo."""


def _as_plain(loader: Any, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return tag.removeprefix("name:")
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    items = loader.construct_sequence(node, deep=True)
    return dict(*items) if tag.endswith(".OrderedDict") else items


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", _as_plain)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.load(path.read_bytes(), _PlainLoader))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise PolicyError(f"cannot read the RL Zoo's {path.name}: {error}", "policy") from None
