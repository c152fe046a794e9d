"""What loggers are given: a point for each scored policy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from gymfleet.runs.evaluate.results import Figures, PolicyResult


class Point(NamedTuple):
    """One checkpoint of a curve. A plain policy is a curve with only the step 0."""

    curve: str
    step: int
    scalars: dict[str, float]
    # By tag, the video's file in the output.
    videos: dict[str, str]


class Logger(Protocol):
    """A destination of points. Its methods may be slow, or raise anything."""

    def show(self, points: Sequence[Point]) -> None:
        """Bring the destination up to date. `points` has all so far, by curve and step."""

    def finish(self) -> None:
        """Wait until the destination has everything."""

    def close(self) -> None:
        """Give up what is unfinished. Another thread calls this, and it must be quick."""


def scalars_of(policy: PolicyResult) -> dict[str, float]:
    """A policy's figures by their tags, without those that it lacks."""
    return {tag: value for tag, value in _tagged(policy) if value is not None}


def _tagged(policy: PolicyResult) -> Iterator[tuple[str, float | None]]:
    estimates = {
        "eval/success_rate": policy.estimate(by_success=True),
        "eval/mean_return": policy.estimate(by_success=False),
        "eval/mean_length": (policy.mean_length, policy.length_ci95),
        **{f"metrics/{key}": (metric.mean, metric.ci95) for key, metric in policy.metrics.items()},
    }
    for tag, (value, interval) in estimates.items():
        yield tag, value
        for end, bound in zip(("low", "high"), interval or (), strict=False):
            yield f"intervals/{tag.removeprefix('eval/')}/{end}", bound
    yield "eval/episodes", policy.episodes
    yield "eval/faulted", policy.faulted
    parts: dict[str, Figures] = {f"groups/{name}": it for name, it in policy.groups.items()}
    parts |= {f"tasks/{name}": it for name, it in policy.tasks.items()}
    if policy.group_average:
        parts["eval/group_average"] = policy.group_average
    for part, figures in parts.items():
        yield f"{part}/success_rate", figures.success_rate
        yield f"{part}/mean_return", figures.mean_return
