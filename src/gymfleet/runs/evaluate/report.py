"""The HTML page about the policies of an evaluation."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

from markupsafe import Markup

from gymfleet.episodes.score import finite
from gymfleet.runs.evaluate.analysis import Scores, counts_for_success, grouped, judged_tasks
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.results import Figures, Results
from gymfleet.runs.evaluate.tables import index_of
from gymfleet.runs.evaluate.videos import Pick
from gymfleet.runs.pages import charts
from gymfleet.runs.pages.page import Clips, latest_faults, render
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.store import Store

# Of all policies together. episodes.csv has the rest.
_PLAYS_LISTED = 100_000


@dataclass(frozen=True)
class Subject:
    """What was scored."""

    title: str
    job: RolloutJob
    policies: Mapping[str, PolicyRecord]
    tasks: Sequence[str | None]
    seeds: Sequence[int] | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    # Otherwise it is a comparison of several, and `job` is that of the first.
    is_one_run: bool = True


def report_page(
    subject: Subject, results: Results, scores: Scores, picks: Sequence[Pick], folder: Store
) -> str:
    """The text of report.html. All `picks` have their videos in `folder`."""
    order = [*results.ranking, *(name for name in results.policies if name not in results.ranking)]
    policies, clips = {name: results.policies[name] for name in order}, Clips(folder)
    script = resources.files(__package__).joinpath("report.js").read_text()
    estimates = [_estimate(policy, results.by_success) for policy in policies.values()]
    across = f"{'success rate' if results.by_success else 'mean return'}, with its 95% interval"
    return render(
        "evaluate/report.html",
        title=subject.title,
        subject=subject,
        results=results,
        policies=policies,
        overall=charts.intervals(order, {"": estimates}, across, results.by_success),
        by_task=_task_chart(results, order, across),
        picks=[
            (
                pick.kind,
                index_of(pick.plays[0][1], subject.tasks),
                [(policy, score, clips.of(video_of(policy, score))) for policy, score in pick.plays],
            )
            for pick in picks
        ],
        episodes=_episode_list(subject, scores, order),
        faults=list(latest_faults(folder)) if subject.is_one_run else [],
        settings=json.loads(subject.job.with_spec(collect=None, evaluate=None).for_workers())["spec"],
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _estimate(figures: Figures | None, by_success: bool) -> charts.Estimate:
    figures = figures or Figures()
    return (
        (figures.success_rate, figures.success_ci95)
        if by_success
        else (figures.mean_return, figures.return_ci95)
    )


def _task_chart(results: Results, order: Sequence[str], across: str) -> Markup | None:
    tasks, by_success = results.task_names, results.by_success
    series = {
        name: [_estimate(results.policies[name].tasks.get(task), by_success) for task in tasks]
        for name in order
    }
    return charts.intervals(tasks, series, across, by_success) if len(tasks) > 1 else None


def _episode_list(subject: Subject, scores: Scores, order: Sequence[str]) -> dict[str, object]:
    """For report.js. A row has an episode's index, task and seed, and then each policy's play or null."""
    judged, tasks = judged_tasks([grouped(own) for own in scores.values()]), subject.tasks
    rows: dict[tuple[int, int], list[object]] = {}
    for position, policy in enumerate(order):
        for score in scores[policy]:
            index = index_of(score, tasks)
            row = rows.setdefault(
                (index, score.seed), [index, tasks.index(score.task), score.seed, *[None] * len(order)]
            )
            success = int(bool(score.success)) if counts_for_success(score, judged) else None
            row[3 + position] = [
                success,
                finite(float(f"{score.total_reward:.5g}")),
                score.length,
                score.fault,
            ]
    listed = [rows[key] for key in sorted(rows)[: _PLAYS_LISTED // len(order)]]
    return {"tasks": tasks, "policies": order, "rows": listed, "all": len(rows)}
