"""Reads a dataset's episodes as scores, and their actions, without loading their observations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from gymfleet.datasets.minari_parts import group_name, infos_in
from gymfleet.datasets.minari_reader import read_stored, rows_of_parts
from gymfleet.episodes.score import Score, digest_of
from gymfleet.episodes.success import USUAL_KEYS, SuccessWatch
from gymfleet.process.signals import checkpoint
from gymfleet.spec.env import Env
from gymfleet.spec.names import DATA_FOLDER


def stored_scores(folder: Path, env: Env) -> Iterator[Score]:
    """In order. `env` is that of the job that made them."""
    rules = env.success_rules
    for name, rows in rows_of_parts(folder, read_stored(folder).metadata["total_episodes"]):
        checkpoint()
        with h5py.File(folder / DATA_FOLDER / name, "r", locking=False) as file:
            for row in rows:
                group = file[group_name(row.episode)]
                key, when = rules.get(row.task, (None, None))
                infos = infos_in(group["infos"], [key] if key else list(USUAL_KEYS), row.length + 1)
                watch = SuccessWatch((key, when), infos[0])
                watch.add(infos[1:])
                success, ever, last = watch.verdicts(bool(row.fault))
                has_start = row.length or not row.fault
                yield Score(
                    row.task,
                    row.episode // (len(env.tasks) or 1),
                    row.seed,
                    row.length,
                    row.total_reward,
                    success=success,
                    success_any=ever,
                    success_last=last,
                    start=_start(group, env) if has_start else None,
                    retries=row.retries,
                    fault=row.fault,
                )


def stored_actions(folder: Path, index: int) -> list[Any]:
    """Those of one episode, as its env got them."""
    [name] = [name for name, episodes in read_stored(folder).parts.items() if index in episodes]
    with h5py.File(folder / DATA_FOLDER / name, "r", locking=False) as file:
        group = file[group_name(index)]
        return [_at_step(group["actions"], step) for step in range(len(group["rewards"]))]


def _start(group: Any, env: Env) -> str:
    """Episodes that no seed decides are never the same as another run's, however they begin."""
    first = _at_step(group["observations"], 0)
    return digest_of(first if env.can.seeds_episodes else [first, group.file.filename])


def _at_step(stored: Any, step: int) -> Any:
    if isinstance(stored, h5py.Dataset):
        value = stored[step]
        return value.decode() if isinstance(value, bytes) else value
    if "_index_0" in stored:
        return tuple(_at_step(stored[f"_index_{position}"], step) for position in range(len(stored)))
    return {key: _at_step(inner, step) for key, inner in stored.items()}
