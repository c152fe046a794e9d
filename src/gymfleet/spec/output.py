"""`spec.output`: where the results of a job that ends go, and in which format."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, WithJsonSchema, model_validator

from gymfleet.spec import patterns
from gymfleet.spec.base import (
    Model,
    ObjectName,
    RelativePath,
    Rule,
    at_most_bytes,
    at_most_one,
    needs,
)

Format = Literal["minari", "lerobot"]
_FEATURE = re.compile(r"observation(\.[A-Za-z0-9_-]+)+")
Features = Annotated[
    dict[str, str | list[str]],
    at_most_bytes(8 * 1024),
    WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True}),
]


class Lerobot(Model):
    """The names and the frame rate of a LeRobot dataset."""

    fps: Annotated[float, Field(ge=1, le=1000)] | None = None
    """Steps a second of simulated time. By default the env's own rate, such as 1 / `dt`."""
    features: Features | None = None
    """By a feature's name, the key of the observation that it holds, or a list of keys to join. By default
    images are `observation.images.KEY`, and other numbers are joined as `observation.state`."""
    robot_type: Annotated[str, Field(pattern=patterns.LINE, max_length=253)] | None = None
    """The dataset's `robot_type`."""

    @model_validator(mode="after")
    def _check_features(self) -> Self:
        for name, keys in (self.features or {}).items():
            if not (_FEATURE.fullmatch(name) and keys):
                raise ValueError(
                    "features maps names such as observation.state or observation.images.top to keys of "
                    f"the observation, and cannot have {name!r:.60}: {keys!r:.60}"
                )
        return self


class Output(Model):
    """Where results are kept, and in which format."""

    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim in the job's namespace. If it is ReadWriteMany, workers write to it too."""
    path: RelativePath | None = None
    """A folder on that volume, which for `collect` and `evaluate` must be new or empty. By default, the
    job's name and the start of its UID."""
    url: Annotated[str, Field(pattern=patterns.BUCKET_URL, max_length=512)] | None = None
    """Instead of a claim: a new or empty folder in a bucket, such as `s3://bucket/runs/reach` or `gs://...`."""
    secret_name: ObjectName | None = None
    """A Secret of the usual variables for that bucket, such as `AWS_ACCESS_KEY_ID`. Without it, pods use
    their own identity. A local run reads its own variables."""
    endpoint: Annotated[str, Field(pattern=patterns.HTTP_URL, max_length=512)] | None = None
    """An S3 server other than Amazon's, such as `http://minio.storage:9000`."""
    format: Format = "minari"
    """The format of a `collect`'s dataset, and of an evaluation's trajectories."""
    lerobot: Lerobot | None = None
    """Settings of the format `lerobot`."""

    rules = (
        at_most_one("claimName", "url"),
        needs("path", "claimName", more="; a bucket's folder goes in url"),
        needs("secretName", "url"),
        Rule(
            "endpoint needs a url that starts with s3://",
            "!has(self.endpoint) || (has(self.url) && self.url.startsWith('s3://'))",
            lambda it: not it.endpoint or (it.url or "").startswith("s3://"),
        ),
        Rule(
            "lerobot needs format: lerobot",
            "!has(self.lerobot) || self.format == 'lerobot'",
            lambda it: it.lerobot is None or it.format == "lerobot",
        ),
    )

    @property
    def names_a_place(self) -> bool:
        return bool(self.claim_name or self.url)

    def what_decides_files(self) -> dict[str, object]:
        return {key: value for key, value in self.plain().items() if key in ("format", "lerobot")}
