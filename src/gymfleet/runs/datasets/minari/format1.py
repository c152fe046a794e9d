"""Reads a dataset of format 1, which has no ledger: each part holds a run of episodes and all about them."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import h5py

from gymfleet.episodes.score import Score, digest_of
from gymfleet.episodes.success import USUAL_KEYS, SuccessWatch
from gymfleet.process.signals import checkpoint
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.minari.parts import DAMAGE, PARTS_FOLDER, at_step
from gymfleet.spec.env import Env
from gymfleet.storage.store import Store


def entries_of_parts(data: Store, count: int, env: Env) -> Iterator[Entry]:
    """Yield an entry for each of `count` episodes. A lost episode's entry names a file that is not there."""
    position = 0
    names = filter(re.compile(r"\d{10}\.hdf5").fullmatch, data.entries(PARTS_FOLDER))
    # A part that begins at `count` was written just before a kill, and never counted.
    for name in sorted(name for name in names if int(name[:10]) < count):
        checkpoint()
        for entry in _entries_in(data, f"{PARTS_FOLDER}/{name}", env) if int(name[:10]) >= position else ():
            yield from map(_lost, range(position, entry.attempt))
            yield entry
            position = entry.attempt + 1
    yield from map(_lost, range(position, count))


def _lost(position: int) -> Entry:
    return Entry(position, Score(None, 0, 0), files=[f"{PARTS_FOLDER}/lost"], position=position)


def _entries_in(data: Store, name: str, env: Env) -> list[Entry]:
    with (
        data.local_copy(name) as path,
        path.open("rb") as source,
        contextlib.suppress(*DAMAGE),
        h5py.File(source, "r") as file,
    ):
        groups = [group for group in file.values() if isinstance(group, h5py.Group)]
        size = path.stat().st_size // max(1, len(groups))
        return sorted(_entry(group, env)._replace(files=[name], size=size) for group in groups)
    return []


def _entry(group: Any, env: Env) -> Entry:
    about = group.attrs
    rewards = group["rewards"][()]
    index, task, fault = int(about["id"]), about.get("task"), about.get("fault")
    key, when = env.success_rules.get(task, (None, None))
    infos = _infos_in(group["infos"], [key] if key else list(USUAL_KEYS), len(rewards) + 1)
    score = Score(
        task,
        index // (len(env.tasks) or 1),
        int(about["seed"]),
        len(rewards),
        float(rewards.sum()),
        None,
        *SuccessWatch((key, when), infos).verdicts(bool(fault)),
        start=_start_of(group),
        retries=int(about.get("retries", 0)),
        fault=fault,
        fault_report=about.get("fault_report"),
        code=int(about.get("code", 0)),
    )
    return Entry(index, score, about.get("instruction"), at=index, position=index)


def _start_of(group: Any) -> str | None:
    """The digest of the first observation, or None if the episode's reset faulted."""
    with contextlib.suppress(IndexError):
        return digest_of(at_step(group["observations"], 0))
    return None


def _infos_in(columns: Any, keys: list[str], count: int) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key in keys:
        name = key.replace("/", "%2F")
        name = name if name in columns else name.replace(".", "/")
        if isinstance(column := columns.get(name), h5py.Dataset):
            values, mask = column[()], column.parent.get(f"_{name.rpartition('/')[2]}")
            for step in range(len(values)) if mask is None else mask[()].nonzero()[0]:
                infos[step][key] = values[step]
    return infos
