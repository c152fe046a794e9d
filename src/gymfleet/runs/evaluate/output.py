"""Writes the files that follow from an evaluation's scores. None of them is ever read back."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gymfleet.episodes.score import Score, finite
from gymfleet.runs.datasets.episodes_csv import TABLE_FILE, as_text
from gymfleet.runs.evaluate.analysis import (
    Scores,
    counts_for_success,
    figures_of,
    grouped,
    in_groups,
    judged_tasks,
)
from gymfleet.runs.evaluate.ledger import Record
from gymfleet.runs.evaluate.paper import CHART_FILES, PAPER_FOLDER, charts_of, paper_files
from gymfleet.runs.evaluate.paths import eval_info_of, video_of
from gymfleet.runs.evaluate.protocol import places_in_groups
from gymfleet.runs.evaluate.report import Subject, report_page
from gymfleet.runs.evaluate.results import Results, VariationResult
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.runs.evaluate.variations.comparing import pick_varied_episodes
from gymfleet.runs.evaluate.videos import VARIATION, Pick, pick_episodes
from gymfleet.runs.folder import Folder
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE, VIDEOS_FOLDER

_COLUMNS = (
    "policy episode task task_episode seed length return success success_any success_last retries fault"
)


def write_results(
    folder: Folder,
    job: RolloutJob,
    settings: Evaluate,
    record: Record,
    scores: Scores,
    results: Results,
    varied: Scores,
) -> None:
    """Write the summary, the tables and the report, and count the videos into `results`."""
    tasks = job.spec.env.task_keys
    judged = judged_tasks(scores)
    filmed = folder.store.sizes(VIDEOS_FOLDER)
    chosen = pick_episodes(scores, results.of_contenders().ranking, settings.videos)
    chosen += pick_varied_episodes(varied, results, settings.videos)
    picks = [
        Pick(pick.kind, plays)
        for pick in chosen
        if (plays := tuple(play for play in pick.plays if video_of(*play) in filmed))
    ]
    videos: defaultdict[str, defaultdict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for policy, score in (play for pick in picks if pick.kind != VARIATION for play in pick.plays):
        videos[policy][score.task].append(video_of(policy, score))
    results.videos = len({video_of(*play) for pick in picks for play in pick.plays})
    folder.write(SUMMARY_FILE, json.dumps(results.model_dump()))
    listed = {**scores, **varied, **scores}  # the headline's scores come first, and win
    folder.write(TABLE_FILE, episodes_csv(listed, tasks, judged, settings.metric_names, results.variations))
    places = places_in_groups(job)
    for policy in record.policies:
        if policy in results.policies and results.policies[policy].complete:
            seconds = record.policies[policy].seconds
            info = eval_info(
                scores[policy], judged, places, seconds, videos[policy], results.policies[policy].alpha
            )
            folder.write(eval_info_of(policy), json.dumps(info))
        else:  # it has no field that could say so
            folder.store.delete([eval_info_of(policy)])
    labels = {name: record.policies[name] for name in scores}
    subject = Subject(job.metadata.name, job, labels, tasks, settings.env_seeds)
    charts = charts_of(results)
    folder.write(REPORT_FILE, report_page(subject, results, scores, charts, picks, folder.store))
    files = paper_files(results, charts)
    for name, content in files.items():
        folder.write(f"{PAPER_FOLDER}/{name}", content)
    if folder.has_dataset:  # an earlier run may have had groups or tasks
        folder.store.delete([f"{PAPER_FOLDER}/{name}" for name in CHART_FILES if name not in files])


def episodes_csv(
    scores: Scores,
    tasks: Sequence[str | None],
    judged: Collection[str | None],
    metrics: Sequence[str],
    variations: Sequence[VariationResult] = (),
) -> str:
    """The text of episodes.csv, with a row for each policy and episode."""
    has_code = any(score.code for own in scores.values() for score in own)
    changes = {
        it.name: [
            it.setting,
            it.value if type(it.value) in (int, float) else as_text(it.variation.value_text),
        ]
        for it in variations
    }
    columns = _COLUMNS.split() + ["code"] * has_code + ["setting", "value"] * bool(changes)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(columns + [as_text(f"info.{key}" if key in columns else key) for key in metrics])
    for policy, own in scores.items():
        for index, s in sorted((score.index_among(tasks), score) for score in own):
            which = [as_text(policy), index, as_text(s.task or ""), s.number, s.seed]
            flags = s.success, s.success_any, s.success_last
            verdicts = [int(bool(it)) if counts_for_success(s, judged) else None for it in flags]
            outcome = [s.length, s.total_reward, *verdicts, s.retries, s.fault]
            change = changes.get(policy, ["", ""]) if changes else []
            table.writerow([*which, *outcome, *[s.code] * has_code, *change, *map(s.metrics.get, metrics)])
    return text.getvalue()


def eval_info(
    scores: Sequence[Score],
    judged: Collection[str | None],
    places: Mapping[str | None, tuple[str, int]],
    seconds: float,
    videos: Mapping[str | None, list[str]],
    alpha: float = ALPHA,
) -> dict[str, Any]:
    """One policy's eval_info.json. `places` has each task's group, and its number there."""

    def aggregated(own: Sequence[Score]) -> dict[str, Any]:
        figures = figures_of(own, judged, alpha=alpha)
        highest = [score.max_reward for score in own if score.max_reward is not None and not score.fault]
        return {
            "avg_sum_reward": figures.mean_return,
            "avg_max_reward": finite(sum(highest) / len(highest)) if highest else None,
            "pc_success": figures.success_rate and 100 * figures.success_rate,
            "pc_success_ci95": figures.success_ci95 and [100 * bound for bound in figures.success_ci95],
            "n_success": figures.successes,
            "n_episodes": figures.episodes,
            "video_paths": [path for task in grouped(own) for path in videos.get(task, [])],
            "predicted_video_paths": [],
        }

    def of_task(task: str | None, own: Sequence[Score]) -> dict[str, Any]:
        summary = aggregated(own)
        episodes = [
            {
                "episode_ix": score.number,
                "sum_reward": finite(score.total_reward),
                "max_reward": score.max_reward,
                "success": bool(score.success) if task in judged else None,
                "seed": score.seed,
                **({"metrics": score.metrics} if score.metrics else {}),
            }
            for score in own
        ]
        metrics = {
            "sum_rewards": [it["sum_reward"] for it in episodes],
            "max_rewards": [it["max_reward"] for it in episodes],
            "successes": [it["success"] for it in episodes],
            **{key: summary[key] for key in ("video_paths", "predicted_video_paths")},
            "per_episode": episodes,
        }
        counts = {key: summary[key] for key in ("n_episodes", "n_success", "pc_success", "pc_success_ci95")}
        return {
            "task_group": places[task][0],
            "task_id": places[task][1],
            "task": task,
            "metrics": metrics,
            **counts,
        }

    played = [score for score in scores if not score.is_unplayed]
    groups = in_groups(played, {task: group for task, (group, _) in places.items()})
    return {
        "per_task": [of_task(task, own) for task, own in grouped(played).items()],
        "per_group": {group: aggregated(own) for group, own in groups.items()},
        "overall": aggregated(played) | {"eval_s": seconds, "eval_ep_s": seconds / len(scores)},
    }
