"""Finds the RolloutJob in a file and validates it."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.config_map import files_of
from gymfleet.spec.documents import MAX_DEPTH, Document, DocumentError, holds_arguments, parse
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.nulls import removes_a_default, with_applied_nulls
from gymfleet.spec.problems import MAX_EXPLAINED, FieldPath, ManifestError, Problem, explain, nearest

MAX_FILE_BYTES = 1024 * 1024
_PROBLEMS_SHOWN = 5
# Standard metadata that a job does not depend on.
_OTHER_METADATA = {
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
}


@dataclass(frozen=True)
class Manifest:
    """A validated RolloutJob, and the file that it came from."""

    job: RolloutJob
    path: Path
    document: Document
    # The files of the ConfigMap that `source` names, if that is in the same file.
    source_files: dict[str, bytes] | None = None
    # The file's other Kubernetes objects.
    others: Sequence[Document] = ()

    def locate(self, field: str) -> str:
        """`file:line` of a field such as `spec.env.imports[0]`."""
        parts = field.replace("[", ".").replace("]", "").split(".")
        return _place(self.path, self.document.line_of(tuple(int(p) if p.isdigit() else p for p in parts)))


def load(file: str | os.PathLike[str]) -> Manifest:
    """Reads and validates the one RolloutJob in a file. Raises ManifestError, which names the line."""
    path = Path(file)
    try:
        documents = parse(_read(path))
        if not documents:
            raise DocumentError(None, "is empty; it should hold a RolloutJob")
        objects = [item for document in documents for item in _objects(document)]
        document = _only_job(objects)
        if document.objections:
            raise document.objections[0]
        job = from_object(_drop_nulls(document.value, (), document))
        others = [item for item in objects if item is not document]
        return Manifest(job, path, document, _source_files(job, others, path), others)
    except DocumentError as error:
        raise ManifestError(f"{_place(path, error.line)}: {error}") from None
    except ValidationError as error:
        raise ManifestError(_report(error, path, document)) from None


def from_dict(given: Mapping[str, Any]) -> Manifest:
    """Validates a RolloutJob, or just its spec, given in Python. Its folder is the working directory."""
    body = _as_json(given, ())
    if body.keys().isdisjoint({"apiVersion", "kind", "spec"}):
        body = {"spec": body}
    body = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": "fleet"}} | body
    try:
        return Manifest(from_object(body), Path.cwd() / "<dict>", Document(body))
    except ValidationError as error:
        raise ManifestError("\n".join(map(str, explain(error, RolloutJob)[:_PROBLEMS_SHOWN]))) from None


def _as_json(value: Any, path: FieldPath) -> Any:
    if len(path) > MAX_DEPTH:
        raise ManifestError(f"the dict is nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    fix = "a manifest holds what JSON can, so pass this inside a callable, as env=lambda: ..."
    raise ManifestError(str(Problem(path, f"is {value!r:.60}; {fix}")))


def from_object(body: dict[str, Any]) -> RolloutJob:
    """Validates an object as the API server holds it, with its status and full metadata."""
    body = {key: value for key, value in with_applied_nulls(body).items() if key != "status"}
    metadata = body.get("metadata")
    if isinstance(metadata, dict):
        body["metadata"] = {key: value for key, value in metadata.items() if key not in _OTHER_METADATA}
    return RolloutJob.model_validate(body)


def _source_files(job: RolloutJob, objects: list[Document], path: Path) -> dict[str, bytes] | None:
    name = job.spec.source and job.spec.source.config_map
    if not name:
        return None
    config_maps = {}
    for item in objects:
        kind, metadata = str(item.value.get("kind")), item.value.get("metadata")
        if kind == "ConfigMap" and isinstance(metadata, dict):
            config_maps[str(metadata.get("name"))] = item
        elif kind != "ConfigMap" and kind.lower().strip(" .s") == "configmap":
            raise DocumentError(item.line_of(("kind",)), f"kind: must be ConfigMap, not {kind}")
    if name not in config_maps:
        if config_maps:
            warnings.warn(
                f"{path}: spec.source.configMap is {name}, and this file holds only "
                f"{', '.join(config_maps):.200}; the manifest's folder is used instead",
                stacklevel=2,
            )
        return None
    item = config_maps[name]
    if item.objections:
        raise item.objections[0]
    try:
        return files_of(item.value)
    except Problem as problem:
        raise DocumentError(item.line_of(problem.path), str(problem)) from None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        guess = nearest(path.name, (p.name for p in path.parent.glob("*"))) if missing else None
        hint = f"; did you mean {path.with_name(guess)}?" if guess else ""
        raise DocumentError(None, f"cannot be read: {error.strerror}{hint}") from None
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(None, f"is larger than {MAX_FILE_BYTES // 2**20} MiB, the limit for a manifest")
    return data


def _only_job(objects: list[Document]) -> Document:
    kinds = [str(item.value.get("kind")) for item in objects]
    jobs = [item for item, kind in zip(objects, kinds, strict=True) if kind == names.KIND]
    # A misspelt or missing kind is left for validation to name.
    jobs = jobs or [item for item in objects if _resembles_job(item.value)]
    if len(jobs) > 1:
        lines = ", ".join(str(job.line_of(())) for job in jobs[:10])
        raise DocumentError(None, f"holds {len(jobs)} RolloutJobs (lines {lines}); keep one in a file")
    if not jobs:
        others = sorted({kind[:40] for kind in kinds} - {"None"})[:10]
        found = f", only {', '.join(others)}" if others else ": no document has `kind: RolloutJob`"
        raise DocumentError(None, f"holds no RolloutJob{found}")
    return jobs[0]


def _resembles_job(body: dict[str, Any]) -> bool:
    return names.GROUP in str(body.get("apiVersion")) or str(body.get("kind")).lower() == "rolloutjob"


def _objects(document: Document) -> list[Document]:
    """The document, or its items if it is the List that `kubectl get` prints."""
    if not isinstance(document.value, dict):
        return []
    items = document.value.get("items")
    if not (str(document.value.get("kind")).endswith("List") and isinstance(items, list)):
        return [document]
    lines: dict[Any, dict[FieldPath, int]] = {}
    for path, line in document.lines.items():
        if len(path) > 1 and path[0] == "items":
            lines.setdefault(path[1], {})[path[2:]] = line
    return [
        Document(item, lines.get(index, {}), document.objections)
        for index, item in enumerate(items)
        if isinstance(item, dict)
    ]


def _drop_nulls(value: Any, path: FieldPath, document: Document) -> Any:
    """Drops keys without a value, as `kubectl apply` does, except where they remove a pod's default."""
    if len(path) > MAX_DEPTH:
        raise DocumentError(document.line_of(path), f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [_drop_nulls(item, (*path, index), document) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    for key, item in value.items():
        if item is None and holds_arguments(path):
            fix = "leave it out, or pass None in a factory"
            problem = Problem((*path, key), f"kubectl apply drops nulls; {fix}")
            raise DocumentError(document.line_of(problem.path), str(problem))
    kept = {key: item for key, item in value.items() if item is not None or removes_a_default(path)}
    return {key: _drop_nulls(item, (*path, key), document) for key, item in kept.items()}


def _report(error: ValidationError, path: Path, document: Document) -> str:
    problems = explain(error, RolloutJob, lambda field: document.line_of(field) or 0)
    count = len(problems) + max(0, error.error_count() - MAX_EXPLAINED)
    lines = [f"{_place(path, document.line_of(p.path))}: {p}" for p in problems[:_PROBLEMS_SHOWN]]
    if count > _PROBLEMS_SHOWN:
        lines.append(f"and {count - _PROBLEMS_SHOWN:,} more")
    return "\n".join(lines)


def _place(path: Path, line: int | None) -> str:
    return f"{path}:{line}" if line else str(path)
