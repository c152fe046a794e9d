"""What `.gitignore` files say of one file or folder. As in git, a walk does not enter an ignored folder."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from wcmatch import glob

from gymfleet.errors import UsageError

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


class Rule(NamedTuple):
    """One line of the file in `folder`."""

    folder: Path
    pattern: Any
    only_folders: bool
    ignores: bool


def is_ignored(path: Path, is_folder: bool, rules: list[Rule]) -> bool:
    """The last rule that names it decides."""
    text = str(path)
    for rule in reversed(rules):
        if (is_folder or not rule.only_folders) and rule.pattern.match(
            text[len(str(rule.folder)) :].lstrip("/")
        ):
            return bool(rule.ignores)
    return False


def rules_in(folder: Path) -> list[Rule]:
    """The rules of the folder's own `.gitignore`."""
    return _read(folder / ".gitignore", folder)


def rules_above(folder: Path) -> list[Rule]:
    """The rules of the repository that the folder is in, from the top down to its parent."""
    top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)
    git = top / ".git"
    if git.is_file():  # a worktree or a submodule
        git = top / git.read_text().partition("gitdir:")[2].strip()
        git = git.parents[1] if git.parent.name == "worktrees" else git
    parents = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    return _read(git / "info/exclude", top) + [rule for parent in parents for rule in rules_in(parent)]


def _read(file: Path, folder: Path) -> list[Rule]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.is_file() else []
    except UnicodeDecodeError:
        raise UsageError(
            f"{file} is not UTF-8 text, so what it leaves out is not known; save it so"
        ) from None
    rules = []
    for line in (re.sub(r"(?<!\\) +$", "", line) for line in lines if not line.startswith("#")):
        if name := line.removeprefix("!").removesuffix("/"):
            pattern = name.removeprefix("/") if "/" in name else f"**/{name}"
            rules.append(
                Rule(folder, glob.compile(pattern, flags=_FLAGS), line.endswith("/"), line[0] != "!")
            )
    return rules
