"""The HTML page about the policies of an evaluation."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from markupsafe import Markup

from gymfleet.episodes.score import finite
from gymfleet.runs.evaluate import tables
from gymfleet.runs.evaluate.analysis import Scores, counts_for_success, grouped, judged_tasks
from gymfleet.runs.evaluate.checkpoints.report import every_checkpoint, highlights
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.protocol import in_words
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.variations import showing
from gymfleet.runs.evaluate.videos import Pick
from gymfleet.runs.pages.charts import Chart
from gymfleet.runs.pages.page import Clips, latest_faults, numbered_starts, render
from gymfleet.spec.figures import alike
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
    # False for a comparison of several runs, whose `job` is that of the first.
    is_one_run: bool = True


def report_page(
    subject: Subject,
    results: Results,
    scores: Scores,
    charts: Mapping[str, Chart],
    picks: Sequence[Pick],
    folder: Store,
) -> str:
    """The text of report.html. All `picks` have their videos in `folder`."""
    whole = results
    # Only the section on curves has more of their checkpoints than the best.
    results = whole.of_contenders() if whole.contenders else whole
    order = [*results.ranking, *(name for name in results.policies if name not in results.ranking)]
    policies = {name: results.policies[name] for name in order}
    clips = Clips(folder)
    script = resources.files(__package__).joinpath("report.js").read_text()
    figures = list(policies.values())
    groups = tables.group_rows(figures)
    numbered = numbered_starts(subject.job.spec.env)
    return render(
        "evaluate/report.html",
        title=subject.title,
        subject=subject,
        results=results,
        policies=policies,
        columns=[*tables.policy_columns(figures).items(), *tables.metric_columns(figures).items()],
        groups=groups,
        average_note=groups and tables.average_note(groups),
        tasks=tables.task_rows(figures),
        charts=charts,
        variations=showing.table_of(results),
        variations_note=showing.NOTE,
        highlights=highlights(whole),
        curves={name: (it, every_checkpoint(whole, it)) for name, it in whole.curves.items()},
        protocol=in_words(results.protocol),
        instructions=_instructions(scores),
        numbered=numbered,
        picks=[
            (
                pick.kind,
                pick.plays[0][1].index_among(subject.tasks),
                [(policy, score, clips.of(video_of(policy, score))) for policy, score in pick.plays],
            )
            for pick in picks
        ],
        episodes=_episode_list(subject.tasks, numbered, scores, order),
        faults=list(latest_faults(folder)) if subject.is_one_run else [],
        settings=json.loads(subject.job.with_spec(collect=None, evaluate=None).for_workers())["spec"],
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _instructions(scores: Scores) -> dict[str | None, list[str]]:
    """The different instructions of each task that has any."""
    said = grouped(score for own in scores.values() for score in own if score.instruction)
    return {task: list(dict.fromkeys(str(it.instruction) for it in own)) for task, own in said.items()}


def _episode_list(
    tasks: Sequence[str | None], numbered: Sequence[str | None], scores: Scores, order: Sequence[str]
) -> dict[str, object]:
    """The data of report.js, which says what a row has."""
    judged = judged_tasks(scores)
    write = alike(score.total_reward for own in scores.values() for score in own)
    rows: dict[tuple[int, int], list[object]] = {}
    texts: dict[str, int] = {}
    for column, policy in enumerate(order, start=-len(order)):
        for score in scores[policy]:
            index, start = score.index_among(tasks), score.number if score.task in numbered else None
            text = texts.setdefault(score.instruction, len(texts)) if score.instruction else None
            blank: list[object] = [
                index,
                tasks.index(score.task),
                start,
                score.seed,
                text,
                *[None] * len(order),
            ]
            row = rows.setdefault((index, score.seed), blank)
            success = int(bool(score.success)) if counts_for_success(score, judged) else None
            row[column] = [success, write(finite(score.total_reward)), score.length, score.fault]
    listed = [rows[key] for key in sorted(rows)[: _PLAYS_LISTED // len(order)]]
    return {
        "tasks": tasks,
        "numbered": bool(numbered),
        "instructions": list(texts),
        "rows": listed,
        "all": len(rows),
    }
