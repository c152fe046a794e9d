"""Where the pods of an evaluation find its checkpoints: in a folder of `largeFiles`, or in a bucket."""

import json
import posixpath
from typing import TYPE_CHECKING

from gymfleet.spec.output import Output
from gymfleet.spec.source import LargeFiles

if TYPE_CHECKING:
    from gymfleet.spec.model import Spec


def folder_of(spec: "Spec", pattern: str) -> LargeFiles | None:
    """The entry of `largeFiles` that the pattern is inside, by its path or by its URL."""
    for files in spec.large_files:
        if posixpath.normpath(pattern).startswith(f"{files.folder}/"):
            return files
        if files.url and pattern.startswith(f"{files.url.rstrip('/')}/"):
            return files
    return None


def pattern_in_pods(spec: "Spec", pattern: str) -> str:
    """The pattern as the driver reads it. A folder that is in a bucket is read there, since it may grow."""
    files = folder_of(spec, pattern)
    if not (files and files.url) or "://" in pattern:
        return pattern
    return files.url.rstrip("/") + posixpath.normpath(pattern).removeprefix(files.folder)


def bucket_of(spec: "Spec", pattern: str) -> LargeFiles | Output | None:
    """The field whose `secretName` and `endpoint` open the pattern's bucket, if there is one."""
    if files := folder_of(spec, pattern):
        return files if files.url else None
    output = spec.results
    return output if output.url and pattern.startswith(f"{_scheme(output)}://") else None


def without_buckets_of_checkpoints(spec: "Spec") -> list[LargeFiles]:
    """The `largeFiles` that pods get whole. A bucket that only checkpoints come from is not downloaded."""
    buckets = [bucket_of(spec, pattern) for pattern in spec.checkpoint_patterns]
    others = json.dumps([spec.env.plain(), *(it.plain() | {"checkpoints": None} for it in spec.policies)])
    return [files for files in spec.large_files if files not in buckets or f"{files.folder}/" in others]


def why_keys_clash(spec: "Spec") -> str | None:
    """The driver has one set of variables for S3, and one for Google, for its output and its checkpoints."""
    buckets = [bucket_of(spec, pattern) for pattern in spec.checkpoint_patterns]
    first_by_scheme: dict[str, LargeFiles | Output] = {}
    for bucket in (it for it in (spec.results, *buckets) if it and it.url):
        first = first_by_scheme.setdefault(_scheme(bucket), bucket)
        if (first.secret_name, first.endpoint) != (bucket.secret_name, bucket.endpoint):
            return (
                f"the driver reads checkpoints from {bucket.url} with the keys of {first.url}; "
                "give both the same secretName and endpoint"
            )
    return None


def _scheme(bucket: LargeFiles | Output) -> str:
    return str(bucket.url).partition(":")[0]
