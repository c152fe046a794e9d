"""`spec.source` and `spec.largeFiles`: where the user's own files are."""

import math
from typing import Annotated, Literal

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import Model, ObjectName, RelativePath, Rule, exactly_one, needs

MAX_FOLDER_BYTES = 200 * 10**6
# Secrets hold 1 MiB each, and take room in etcd, which the whole cluster depends on.
PART_BYTES, MAX_PARTS = 10**6, 8
ARCHIVE_KEY = "part"
Role = Literal["worker", "driver", "policy", "server"]


class Upload(Model):
    """The folder that `gymfleet submit` has sent."""

    digest: str = Field(pattern=patterns.SHA256, max_length=64)
    """The SHA-256 of its archive."""
    archive_bytes: int = Field(ge=1, le=2 * MAX_FOLDER_BYTES)
    """The size of that archive."""
    folder_bytes: int = Field(ge=0, le=MAX_FOLDER_BYTES)
    """The size of its files."""

    @property
    def label(self) -> str:
        """The short form of the digest, in labels and in the names of Secrets."""
        return self.digest[:12]

    @property
    def parts(self) -> int:
        """How many Secrets hold the archive. With 0, it is on a claim of the job's own."""
        parts = math.ceil(self.archive_bytes / PART_BYTES)
        return parts if parts <= MAX_PARTS else 0


class Source(Model):
    """Where the user's own files are."""

    config_map: ObjectName | None = None
    """A ConfigMap in the job's namespace, each of whose keys is a file. Set this or `claimName`."""
    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim in the job's namespace, mounted read-only. Set this or `configMap`."""
    path: RelativePath | None = None
    """A folder on that volume. By default, its top."""
    upload: Upload | None = None
    """`gymfleet submit` sets this, in a job that names no other source."""

    rules = (
        Rule(
            "set exactly one of configMap and claimName",
            "[has(self.configMap), has(self.claimName), has(self.upload)].exists_one(given, given)",
            lambda source: [source.config_map, source.claim_name, source.upload].count(None) == 2,
        ),
        needs("path", "claimName"),
    )


class LargeFiles(Model):
    """A folder that is too large for `gymfleet submit`, and that `gymfleet upload` copies instead."""

    path: RelativePath
    """The folder, relative to the manifest's. Pods have it at the same relative path."""
    claim_name: ObjectName | None = None
    """The PersistentVolumeClaim that holds it at that path, mounted read-only. Set this or `url`."""
    url: Annotated[str, Field(pattern=patterns.BUCKET_URL, max_length=512)] | None = None
    """The folder in a bucket that holds its files. Each pod downloads them before it starts."""
    secret_name: ObjectName | None = None
    """A Secret of the usual variables for that bucket, as in `output`."""
    endpoint: Annotated[str, Field(pattern=patterns.HTTP_URL, max_length=512)] | None = None
    """An S3 server other than Amazon's."""
    roles: list[Role] = Field(default_factory=list, max_length=4)
    """The pods that get it, of `worker`, `driver`, `policy` and `server`. By default, all that run your
    code."""

    rules = (
        exactly_one("claimName", "url"),
        Rule(
            "secretName and endpoint need url",
            "has(self.url) || !(has(self.secretName) || has(self.endpoint))",
            lambda files: bool(files.url or not (files.secret_name or files.endpoint)),
        ),
    )

    @property
    def folder(self) -> str:
        return self.path.rstrip("/")
