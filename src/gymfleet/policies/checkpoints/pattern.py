"""Finds the checkpoints that a pattern matches, and their steps."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Self

from gymfleet.policies.checkpoints.trees import DiskTree, ListedTree, Tree
from gymfleet.policies.saved.zoo import SETTINGS_FILES, STATISTICS_FILE
from gymfleet.spec.checkpoint_places import bucket_of
from gymfleet.spec.evaluate import NamedPolicy
from gymfleet.spec.figures import listed
from gymfleet.spec.model import Spec
from gymfleet.spec.policy import PolicyFields
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Stamp, Store
from gymfleet.worker.file_digests import is_log

# The names under which trainers and copying tools write what they rename once it is whole.
DRAFT = re.compile(
    r"(?i)^te?mp[-_.]|[-_.]te?mp([-_.][0-9a-f]+)?$|\.te?mp\.|\.(part|partial|incomplete|new|lock)$"
)
# What Stable-Baselines3 and ONNX write beside a model, under a name with the same step.
_BESIDE_A_MODEL = re.compile(r"_(vecnormalize|replay_buffer)_\d+_steps\.pkl$|\.onnx[._]data$")
_ENDING = re.compile(r"\.[A-Za-z]\w*$")
_NUMBER = re.compile(r"(?i)([0-9]+(?:\.[0-9]+)?)([km])(?![a-z0-9])|[0-9]+")
_UNITS = {"k": 10**3, "m": 10**6}
_HIGHEST_STEP = 10**18
# What stands before or after a number that counts a training's progress, the surest sign first.
_LABELS = (
    (r"(?i)steps?[-_=]?$", r"(?i)[-_]?steps(?![a-z])"),
    (r"(?i)(?<![a-z])(ep|epoch|episode|iter|iteration)[-_=]?$", r"(?i)[-_]?(epochs|episodes)(?![a-z])"),
    ("", ""),
)


@dataclass(frozen=True)
class Checkpoint:
    """One match as it was at one moment. Names are relative to the pattern's folder."""

    pattern: "Pattern"
    name: str
    step: int
    # Its files, and those beside it that it needs.
    stamps: Mapping[str, Stamp]
    # The file of VecNormalize that was saved with it.
    statistics: str | None = None
    # By file. They are taken once the checkpoint is whole.
    digests: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_folder(self) -> bool:
        return self.name not in self.stamps

    @property
    def label(self) -> str:
        """Its path as the pattern spells it."""
        return self.pattern.folder + self.name

    @property
    def size(self) -> int:
        return sum(stamp.size for stamp in self.stamps.values())


@dataclass
class Matches:
    """What one look has found."""

    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    # Why matches with a number in their names are left out, although they could be loaded.
    problems: list[str] = field(default_factory=list)
    # Why there is no checkpoint, if there is none.
    why_none: str = ""


@dataclass(frozen=True)
class Pattern:
    """A path or a bucket's URL in which `*` is any text within one name. No other character is special."""

    text: str
    # The folder that a relative path starts from.
    root: Path = Path()
    # Without a factory, only what gymfleet can load by itself is a checkpoint.
    has_factory: bool = False
    # The bucket's server, unless the environment names one.
    endpoint: str | None = None

    @classmethod
    def of(cls, spec: Spec, policy: PolicyFields, root: Path = Path()) -> Self | None:
        """The `checkpoints` of one of a manifest's policies, if it has any."""
        if not (isinstance(policy, NamedPolicy) and policy.checkpoints):
            return None
        bucket = bucket_of(spec, policy.checkpoints)
        return cls(policy.checkpoints, root, policy.policy != "random", bucket.endpoint if bucket else None)

    @cached_property
    def folder(self) -> str:
        """The folders before the first `*`, with a final slash unless there are none."""
        return self.text[: self.text.partition("*")[0].rfind("/") + 1]

    @property
    def store(self) -> Store:
        """Raises UsageError for a URL that is not a bucket's."""
        store = store_at(self.folder, self.endpoint)
        return Disk(self.root / store.path) if isinstance(store, Disk) else store

    def find(self, known: Mapping[int, str] = {}) -> Matches:
        """Look once, or raise OSError. Of two matches with one step, a `known` name is taken."""
        store = self.store.impatient()
        if isinstance(store, Disk):
            tree: Tree = DiskTree(store.path)
        else:
            tree = ListedTree(store.stamps())  # type: ignore[attr-defined]
        found, names = Matches(), sorted(self._names(tree, "", self._parts))
        loadable, unloadable = [], []
        for name in names:
            label, steps = self._steps_in(name)
            stamps = tree.files(name) if steps else {}
            stamps = {file: it for file, it in stamps.items() if not is_log(posixpath.basename(file))}
            if name in stamps and not (self.has_factory or name.endswith((".zip", ".onnx"))):
                unloadable.append(name)
            elif stamps:
                loadable.append((label, name, steps, stamps))
        by_step: defaultdict[int, list[Checkpoint]] = defaultdict(list)
        surest_label, surest, *_ = min(loadable, default=(0, ""))
        for label, name, steps, stamps in loadable:
            if label != surest_label:  # beside rl_model_500_steps.zip, CartPole-v1.zip is not step 1
                problem = f"{self.folder}{name} is not numbered as {surest} is"
                found.problems.append(f"{problem}; make the pattern match only one of them")
            elif len(steps) > 1:
                found.problems.append(
                    f"* matches several numbers in {self.folder}{name}; let it match only the step"
                )
            else:
                by_step[steps[0]].append(self._checkpoint(tree, name, steps[0], stamps))
        for step, rivals in sorted(by_step.items()):
            chosen = [it for it in rivals if it.name == known.get(step)] or rivals
            if len(chosen) == 1:
                found.checkpoints[step] = chosen[0]
            if len(rivals) > 1:
                both = listed([it.label for it in rivals])
                found.problems.append(f"{both} have the same step; make the pattern match only one of them")
        found.why_none = self._why_none(tree, names, unloadable)
        return found

    def covers(self, path: str, source: Path) -> bool:
        """Whether the trainer may change this absolute path. `source` is the job's own folder."""
        if not isinstance(store := self.store, Disk):
            return False
        for top in {os.path.abspath(store.path), os.path.realpath(store.path)}:
            if Path(path).is_relative_to(top):
                first = os.path.relpath(path, top).partition("/")[0]
                if not source.is_relative_to(top) or self._parts[0].fullmatch(first):
                    return True
        return False

    @cached_property
    def _below(self) -> list[str]:
        return [part for part in self.text.removeprefix(self.folder).split("/") if part not in ("", ".")]

    @cached_property
    def _parts(self) -> list[re.Pattern[str]]:
        # As in a shell, `*` matches no hidden name.
        return [
            re.compile(r"(?!\.)" * part.startswith("*") + "([^/]*)".join(map(re.escape, part.split("*"))))
            for part in self._below
        ]

    def _names(self, tree: Tree, folder: str, parts: list[re.Pattern[str]]) -> Iterator[str]:
        for entry in filter(parts[0].fullmatch, tree.entries(folder)):
            is_other = DRAFT.search(entry) or _BESIDE_A_MODEL.search(entry)
            # A pattern that spells such a name out means it.
            if is_other and not (DRAFT.search(parts[0].pattern.replace("\\", "")) or not parts[0].groups):
                continue
            name = posixpath.join(folder, entry)
            yield from self._names(tree, name, parts[1:]) if parts[1:] else [name]

    def _steps_in(self, name: str) -> tuple[int, list[int]]:
        """The first of `_LABELS` that a matched number has, and the different numbers that have it."""
        numbers = list(self._numbers_in(name))
        for label, (leading, trailing) in enumerate(_LABELS):
            steps = {
                value
                for before, value, after in numbers
                if re.search(leading, before) or re.match(trailing, after)
            }
            if steps:
                return label, sorted(steps)
        return 0, []

    def _numbers_in(self, name: str) -> Iterator[tuple[str, int, str]]:
        """Each number that `*` matches in whole or in part, between the texts before and after it."""
        for part, text in zip(self._parts, name.split("/"), strict=True):
            match = part.fullmatch(text)
            assert match
            spans = [match.span(group + 1) for group in range(part.groups)]
            for number in _NUMBER.finditer(_ENDING.sub("", text)):
                is_matched = any(start < number.end() and number.start() < end for start, end in spans)
                value = int(Decimal(number[1]) * _UNITS[number[2].lower()]) if number[2] else int(number[0])
                if is_matched and value < _HIGHEST_STEP:
                    yield text[: number.start()], value, text[number.end() :]

    def _checkpoint(self, tree: Tree, name: str, step: int, stamps: dict[str, Stamp]) -> Checkpoint:
        """The checkpoint, with the files beside it that its loader reads."""
        folder, statistics = posixpath.dirname(name), None
        beside = [f"{name}.data", f"{name}_data"] if name.endswith(".onnx") else []
        if name.endswith(".zip"):
            own = [re.sub(r"_(\d+_steps)\.zip$", r"_vecnormalize_\1.pkl", name)]
            if "*" not in self._below[-1]:  # each checkpoint has a folder to itself
                own += (posixpath.join(folder, file) for file in (STATISTICS_FILE, "vec_normalize.pkl"))
            statistics = next((file for file in own if file != name and tree.files(file)), None)
            of_zoo = SETTINGS_FILES if statistics else (*SETTINGS_FILES, STATISTICS_FILE)
            runs = (entry for entry in tree.entries(folder) if re.search(r"-v\d+$", entry))
            beside = [posixpath.join(folder, run, file) for run in runs for file in of_zoo]
        for file in filter(None, [statistics, *beside]):
            stamps |= tree.files(file)
        return Checkpoint(self, name, step, stamps, statistics)

    def _why_none(self, tree: Tree, names: list[str], unloadable: list[str]) -> str:
        if unloadable:
            return (
                f"gymfleet cannot load {self.folder}{unloadable[0]} by itself; set policy to a factory, "
                "module:attribute, which gets checkpoint=PATH"
            )
        if names:
            return f"{self.text} matches {listed(names)}, but no files with a number where * is"
        if entries := sorted(tree.entries("")):
            return f"nothing matches {self.text}; {self.store} has {listed(entries)}"
        return f"nothing matches {self.text}, since {self.store} is empty or does not exist"
