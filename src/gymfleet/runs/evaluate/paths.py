"""Where an evaluation's files are, inside its folder. Names of policies and tasks may be any text."""

import hashlib
import re

from gymfleet.episodes.score import Score
from gymfleet.spec.names import TRAJECTORIES_FOLDER, VIDEOS_FOLDER


def video_of(policy: str, score: Score) -> str:
    """An episode's video, named by its number in its task, which stays the same when tasks are added."""
    task = "episode" if score.task is None else file_name(score.task)
    return f"{videos_of(policy)}/{task}-{score.number:04}.mp4"


def videos_of(policy: str) -> str:
    """The folder of one policy's videos."""
    return f"{VIDEOS_FOLDER}/{file_name(policy)}"


def trajectories_of(policy: str, task: str | None) -> str:
    """The folder of one policy's dataset of one task."""
    return f"{TRAJECTORIES_FOLDER}/{file_name(policy)}" + ("" if task is None else f"/{file_name(task)}")


def eval_info_of(policy: str) -> str:
    """A policy's results in LeRobot's format."""
    return f"policies/{file_name(policy)}/eval_info.json"


def file_name(name: str) -> str:
    """The name itself if it is plain. Otherwise a digest keeps it apart from similar ones."""
    plain = re.sub(r"^[.-]|\.new$|[^A-Za-z0-9_.-]", "_", name)
    return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
