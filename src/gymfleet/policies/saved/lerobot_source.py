"""Where a LeRobot checkpoint is, in a folder or on the Hub, and whether this Python can load it."""

import importlib.metadata
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from gymfleet.errors import PolicyError
from gymfleet.simulator.lookup import source_path

_CONFIG = "config.json"
_LEAST_VERSION, _LEAST_PYTHON = "0.7.1", (3, 12)
_HUB_ID = re.compile(r"(?a)(?P<owner>\w[\w-]*)/\w[\w.-]*(?P<revision>@[\w./-]+)?")
# A model's name may have dots, as GR00T-N1.5-3B has, but does not end as a file's does.
_FILE_ENDING = re.compile(r"\.[a-z]+$")


class Checkpoint(NamedTuple):
    """A checkpoint as LeRobot's loaders take it, and its name in the job."""

    name: str
    path: str
    revision: str | None = None


def is_checkpoint(folder: Path) -> bool:
    return os.path.isfile(folder / _CONFIG) and any(folder.glob("*.safetensors"))


def is_hub_id(name: str) -> bool:
    """Whether a name means the Hub. `a/b` is a path, perhaps a mistyped one, if the source has an `a`."""
    found = _HUB_ID.fullmatch(name)
    if not found or (not found["revision"] and _FILE_ENDING.search(name)):
        return False
    telling = name if found["revision"] else found["owner"]
    return not any(os.path.lexists(Path(folder, telling)) for folder in source_path())


def on_disk(name: str, folder: Path) -> Checkpoint:
    _require_lerobot(f"{name} is a LeRobot checkpoint, which")
    # A trainer may move the link `last` while the files are being read.
    return Checkpoint(name, str(folder.resolve()))


def on_the_hub(name: str) -> Checkpoint:
    """Pins the revision, so that the weights and the processors are of one commit."""
    no_folder = f"there is no folder {name} where the policy loads, in {os.getcwd()}"
    _require_lerobot(f"{no_folder}, and a checkpoint from the Hub")
    from huggingface_hub import hf_hub_download

    model, _, revision = name.partition("@")
    try:
        config = hf_hub_download(model, _CONFIG, revision=revision or None)
    except (OSError, ValueError) as error:
        raise PolicyError(
            f"{no_folder}, and the Hugging Face Hub gave no checkpoint of that name; a private one needs "
            "HF_TOKEN",
            "policy",
            str(error),
        ) from None
    return Checkpoint(name, model, Path(config).parent.name)


def _require_lerobot(subject: str) -> None:
    try:
        version = importlib.metadata.version("lerobot")
    except importlib.metadata.PackageNotFoundError:
        version = None
    if version and Version(version) >= Version(_LEAST_VERSION):
        return
    found = f"lerobot {version}" if version else "no lerobot"
    cure = "install gymfleet with the extra lerobot, or build the image with it in EXTRAS"
    if sys.version_info < _LEAST_PYTHON:
        cure = f"lerobot needs Python 3.12 or later, so in such a Python {cure} and such a BASE"
    raise PolicyError(
        f"{subject} needs lerobot {_LEAST_VERSION} or later, and the workers' Python "
        f"{sys.version_info.major}.{sys.version_info.minor} has {found}; {cure}",
        "policy",
    )
