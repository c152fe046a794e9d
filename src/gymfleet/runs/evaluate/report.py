"""The HTML page about the policies of an evaluation."""

import base64
import hashlib
import json
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

from markupsafe import Markup

from gymfleet.episodes.score import finite
from gymfleet.runs.evaluate.analysis import Scores, counts_for_success, judged_tasks
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.results import Figures, Results
from gymfleet.runs.evaluate.videos import Pick
from gymfleet.runs.pages import charts
from gymfleet.runs.pages.page import Clips, latest_faults, render
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.store import Store

# The most episodes that the page lists, of all policies together. episodes.csv has the rest.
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
    # False for a comparison of several runs, whose `job` is that of the first.
    is_one_run: bool = True


def report_page(
    subject: Subject, results: Results, scores: Scores, picks: Sequence[Pick], folder: Store
) -> str:
    """The text of report.html. All `picks` have their videos in `folder`."""
    order = [*results.ranking, *(name for name in results.policies if name not in results.ranking)]
    policies = {name: results.policies[name] for name in order}
    clips = Clips(folder)
    script = resources.files(__package__).joinpath("report.js").read_text()
    tasks = results.task_names
    by_task = {name: [it.tasks.get(task, Figures()) for task in tasks] for name, it in policies.items()}
    return render(
        "evaluate/report.html",
        title=subject.title,
        subject=subject,
        results=results,
        policies=policies,
        overall=_chart(results, order, {"": list(policies.values())}),
        by_task=_chart(results, tasks, by_task) if len(tasks) > 1 else None,
        picks=[
            (
                pick.kind,
                pick.plays[0][1].index_among(subject.tasks),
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


def _chart(results: Results, rows: Sequence[str], series: Mapping[str, Sequence[Figures]]) -> Markup:
    """Chart the figure that policies are ranked by. Each series has its figures for each row."""
    if results.by_success:
        what, estimate = "success rate", operator.attrgetter("success_rate", "success_ci95")
    else:
        what, estimate = "mean return", operator.attrgetter("mean_return", "return_ci95")
    estimates = {name: list(map(estimate, figures)) for name, figures in series.items()}
    return charts.intervals(rows, estimates, f"{what}, with its 95% interval", results.by_success)


def _episode_list(subject: Subject, scores: Scores, order: Sequence[str]) -> dict[str, object]:
    """The data of report.js. A row has an episode's index, task and seed, then each policy's play or null."""
    tasks = subject.tasks
    judged = judged_tasks(scores)
    rows: dict[tuple[int, int], list[object]] = {}
    for column, policy in enumerate(order, start=3):
        for score in scores[policy]:
            index = score.index_among(tasks)
            blank: list[object] = [index, tasks.index(score.task), score.seed, *[None] * len(order)]
            row = rows.setdefault((index, score.seed), blank)
            success = int(bool(score.success)) if counts_for_success(score, judged) else None
            row[column] = [success, finite(float(f"{score.total_reward:.5g}")), score.length, score.fault]
    listed = [rows[key] for key in sorted(rows)[: _PLAYS_LISTED // len(order)]]
    return {"tasks": tasks, "policies": order, "rows": listed, "all": len(rows)}
