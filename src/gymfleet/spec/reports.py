"""What a job's pods tell the operator. Fields are only ever added: images and operator upgrade apart."""

import base64
import math
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import Field

from gymfleet.spec import names
from gymfleet.spec.status import EvaluationStatus, FaultBrief, StatusModel, Summary

# A pod's containers share 12 KiB of termination messages in equal parts, so this leaves room for six.
MAX_REPORT_BYTES = 2000
MAX_LOST = 1000
MAX_DEMANDS = 64
MAX_WISH = 2**31
NODE_ID_LENGTH = 12
_PACKED = "zlib:"
_MAX_UNPACKED_BYTES = 2**18
_NO_TASKS = "the results by task were too many for the status; summary.json in the output has them"


def status_headers(pod: Mapping[str, Any]) -> dict[str, str]:
    """The headers with a pod's status key, from its spec. Whoever may read that sees the env's kwargs too."""
    variables = (v for container in pod["spec"]["containers"] for v in container.get("env") or ())
    key = next((v.get("value") for v in variables if v["name"] == names.STATUS_KEY_VARIABLE), None)
    return {names.STATUS_KEY_HEADER: key} if key else {}


class FaultTally(StatusModel):
    """The faults that one process has seen since it started."""

    # An id that changes when the process restarts, and its counts begin again.
    log: str = Field(default="", max_length=32)
    counts: dict[str, int] = Field(default_factory=dict, max_length=16)
    latest: list[FaultBrief] = Field(default_factory=list)


class SimulatorReport(StatusModel):
    """What one simulator is doing, and has done."""

    state: str
    memory_bytes: int = 0
    episodes: int = 0
    steps: int = 0
    steps_per_second: float = 0
    faults: int = 0
    recycled: int = 0
    # Episodes that have ended in a fault since one last ended without, and whether one ever has.
    failed_in_a_row: int = 0
    has_finished: bool = False


class WorkerReport(StatusModel):
    """An agent's answer on its status port."""

    ready: bool
    reason: str = ""
    message: str = ""
    # The manifest is to blame, so another pod would do no better.
    mistake: bool = False
    simulators: list[SimulatorReport] = Field(default_factory=list)
    faults: FaultTally = FaultTally()
    # The start of its Ray node's id, once it has joined.
    ray_node: str | None = None
    renderer: str | None = None
    # The hash of a source on a claim, once that differs from what this worker started with.
    new_source: str | None = Field(default=None, max_length=64)

    def only_counts(self) -> str:
        """The report as JSON, without any text that an env could have written."""
        return self.model_dump_json(
            include={"ready": True, "reason": True, "simulators": True, "faults": {"log", "counts"}}
        )


class Demand(StatusModel):
    """That many requests for these resources wait in Ray."""

    resources: dict[str, Annotated[float, Field(gt=0, le=1e18)]] = Field(max_length=32)
    count: int = Field(ge=1, le=10**9)


def how_many_fit(request: Iterable[tuple[str, float]], free: Mapping[str, float]) -> int:
    """How often the request fits into what is free."""
    return min((math.floor(free.get(name, 0) / amount + 1e-6) for name, amount in request), default=0)


class RayReport(StatusModel):
    """What the watcher sees of the job in its Ray cluster."""

    # Why the job cannot use the cluster, if it cannot.
    reason: str = ""
    message: str = ""
    # Whether the fields below are from the last few seconds.
    fresh: bool = False
    # By the start of their ids, the job's nodes that are not draining, and how long each has had no work.
    idle_seconds: dict[str, int] = Field(default_factory=dict)
    # By their addresses, the job's nodes that have lately left Ray, and how long ago.
    lost_seconds: dict[str, int] = Field(default_factory=dict, max_length=MAX_LOST)
    # The number of workers, and the requests that they have had no room for.
    workers: int = Field(default=0, ge=0)
    unmet: list[Demand] = Field(default_factory=list, max_length=MAX_DEMANDS)
    # Simulators that a sampler without a size could use.
    wish: int = Field(default=0, ge=0, le=MAX_WISH)
    # Seconds since a wish, a gap in the watch, or a waiting request that a worker could hold.
    calm_seconds: int = 0


class DriverReport(StatusModel):
    """The progress of gymfleet's own work, such as a `collect`, and at the end its result."""

    summary: Summary = Summary()
    evaluation: EvaluationStatus | None = None
    error: str | None = None
    # Whether the error is only that `evaluate.require` is not met.
    unmet: bool = False
    # What the driver waits for, while its policy cannot answer.
    policy_obstacle: str = ""
    # The faults that no agent saw.
    faults: FaultTally = FaultTally()

    def only_counts(self) -> str:
        """The report as JSON, without any text that an env or a policy could have written."""
        counts = {"episodes", "steps", "steps_per_second", "faults", "retries", "failed_episodes"}
        return self.model_dump_json(include={"summary": counts, "faults": {"log", "counts"}})

    def fitted(self) -> str:
        """The report as text that fits a termination message. A longer one would be cut, and unreadable."""
        warnings = [warning[:200] for warning in self.summary.warnings]
        tasks, returns = self.summary.tasks, self.summary.mean_returns
        faults = self.faults.model_copy(update={"latest": []})
        error = self.error and self.error[:500]
        evaluation = self.evaluation
        while True:
            fitting = {"warnings": warnings, "tasks": tasks, "mean_returns": returns}
            summary = self.summary.model_copy(update=fitting)
            report = DriverReport(
                summary=summary, evaluation=evaluation, error=error, unmet=self.unmet, faults=faults
            )
            text = report.model_dump_json(exclude_none=bool(evaluation))
            if len(text.encode()) > MAX_REPORT_BYTES:
                text = _PACKED + base64.b85encode(zlib.compress(text.encode(), 9)).decode()
            if len(text.encode()) <= MAX_REPORT_BYTES:
                return text
            if evaluation and evaluation.details:  # summary.json in the output has them all
                evaluation = evaluation.model_copy(update={"details": evaluation.details[:-1]})
            elif evaluation and evaluation.policies:
                evaluation = evaluation.model_copy(update={"policies": evaluation.policies[:-1]})
            elif returns:
                returns = None
            elif tasks:
                warnings, tasks = [_NO_TASKS, *warnings], {}
            elif warnings:
                warnings.pop()
            elif error and len(error) > 1:
                error = error[: len(error) // 2]
            elif evaluation and (evaluation.verdict or evaluation.headline):
                evaluation = evaluation.model_copy(update={"verdict": None, "headline": ""})
            else:
                return text

    @classmethod
    def from_fitted(cls, text: str) -> Self:
        """Reads the text that `fitted` gave. Raises ValueError for anything else."""
        if not text.startswith(_PACKED):
            return cls.model_validate_json(text)
        try:
            packed = base64.b85decode(text.removeprefix(_PACKED))
            return cls.model_validate_json(zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES))
        except zlib.error as error:
            raise ValueError(error) from None
