"""Writes the files that follow from an evaluation's scores. None of them is ever read back."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gymfleet.episodes.score import Score, finite
from gymfleet.runs.datasets.episodes_csv import TABLE_FILE, as_text
from gymfleet.runs.evaluate.analysis import Scores, counts_for_success, figures_of, grouped, judged_tasks
from gymfleet.runs.evaluate.ledger import Record
from gymfleet.runs.evaluate.paths import eval_info_of, video_of
from gymfleet.runs.evaluate.report import Subject, report_page
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.videos import pick_episodes
from gymfleet.runs.folder import Folder
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE, VIDEOS_FOLDER

_COLUMNS = (
    "policy episode task task_episode seed length return success success_any success_last retries fault"
)


def write_results(
    folder: Folder, job: RolloutJob, settings: Evaluate, record: Record, scores: Scores, results: Results
) -> None:
    """Write the summary, the tables and the report, and count the videos into `results`."""
    tasks: list[str | None] = [task.name for task in job.spec.env.tasks] or [None]
    judged = judged_tasks(scores)
    picks = pick_episodes(scores, results.ranking, settings.videos)
    filmed = folder.store.sizes(VIDEOS_FOLDER)
    picks = [pick for pick in picks if all(video_of(*play) in filmed for play in pick.plays)]
    videos: defaultdict[str, defaultdict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for policy, score in (play for pick in picks for play in pick.plays):
        videos[policy][score.task].append(video_of(policy, score))
    results.videos = sum(len(pick.plays) for pick in picks)
    folder.write(SUMMARY_FILE, json.dumps(results.model_dump()))
    folder.write(TABLE_FILE, episodes_csv(scores, tasks, judged, settings.metrics))
    for policy in record.policies:
        if policy in results.policies and results.policies[policy].complete:
            seconds = record.policies[policy].seconds
            info = eval_info(scores[policy], judged, job.spec.env.label, seconds, videos[policy])
            folder.write(eval_info_of(policy), json.dumps(info))
        else:  # it has no field that could say so
            folder.store.delete([eval_info_of(policy)])
    labels = {name: record.policies[name] for name in scores}
    subject = Subject(job.metadata.name, job, labels, tasks, settings.env_seeds, record.versions)
    folder.write(REPORT_FILE, report_page(subject, results, scores, picks, folder.store))


def episodes_csv(
    scores: Scores, tasks: Sequence[str | None], judged: Collection[str | None], metrics: Sequence[str]
) -> str:
    """The text of episodes.csv, with a row for each policy and episode."""
    has_code = any(score.code for own in scores.values() for score in own)
    columns = _COLUMNS.split() + ["code"] * has_code
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(columns + [as_text(f"info.{key}" if key in columns else key) for key in metrics])
    for policy, own in scores.items():
        for index, s in sorted((score.index_among(tasks), score) for score in own):
            which = [as_text(policy), index, as_text(s.task or ""), s.number, s.seed]
            flags = s.success, s.success_any, s.success_last
            verdicts = [int(bool(it)) if counts_for_success(s, judged) else None for it in flags]
            outcome = [s.length, s.total_reward, *verdicts, s.retries, s.fault]
            table.writerow([*which, *outcome, *[s.code] * has_code, *map(s.metrics.get, metrics)])
    return text.getvalue()


def eval_info(
    scores: Sequence[Score],
    judged: Collection[str | None],
    group: str,
    seconds: float,
    videos: Mapping[str | None, list[str]],
) -> dict[str, Any]:
    """One policy's eval_info.json. Each task is a group, and `group` names that of a job without tasks."""
    tasks = grouped(score for score in scores if not score.is_unplayed)
    per_task = [
        {
            "task_group": task or group,
            "task_id": 0,
            "metrics": {
                "sum_rewards": [finite(score.total_reward) for score in own],
                "max_rewards": [score.max_reward for score in own],
                "successes": [bool(score.success) if task in judged else None for score in own],
                "video_paths": videos.get(task, []),
            },
        }
        for task, own in tasks.items()
    ]
    overall = _aggregated(scores, judged, [path for paths in videos.values() for path in paths])
    return {
        "per_task": per_task,
        "per_group": {
            task or group: _aggregated(own, judged, videos.get(task, [])) for task, own in tasks.items()
        },
        "overall": overall | {"eval_s": seconds, "eval_ep_s": seconds / len(scores)},
    }


def _aggregated(scores: Sequence[Score], judged: Collection[str | None], videos: list[str]) -> dict[str, Any]:
    figures = figures_of(scores, judged)
    highest = [score.max_reward for score in scores if score.max_reward is not None and not score.fault]
    return {
        "avg_sum_reward": figures.mean_return,
        "avg_max_reward": finite(sum(highest) / len(highest)) if highest else None,
        "pc_success": figures.success_rate and 100 * figures.success_rate,
        "pc_success_ci95": figures.success_ci95 and [100 * bound for bound in figures.success_ci95],
        "n_success": figures.successes,
        "n_episodes": figures.episodes - figures.unplayed,
        "video_paths": videos,
    }
