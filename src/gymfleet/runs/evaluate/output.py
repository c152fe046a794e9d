"""Writes the files that follow from an evaluation's scores. None of them is ever read back."""

import json
from collections import defaultdict

from gymfleet.runs.datasets.episodes_csv import TABLE_FILE
from gymfleet.runs.evaluate.analysis import Scores, grouped, judged_tasks
from gymfleet.runs.evaluate.ledger import Record
from gymfleet.runs.evaluate.paths import eval_info_of, video_of
from gymfleet.runs.evaluate.report import Subject, report_page
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.tables import episodes_csv, eval_info
from gymfleet.runs.evaluate.videos import pick_episodes
from gymfleet.runs.folder import Folder
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE, VIDEOS_FOLDER


def write_results(
    folder: Folder, job: RolloutJob, settings: Evaluate, record: Record, scores: Scores, results: Results
) -> None:
    """It also counts the videos into `results`."""
    tasks: list[str | None] = [task.name for task in job.spec.env.tasks] or [None]
    judged = judged_tasks([grouped(own) for own in scores.values()])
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
    subject = Subject(job.metadata.name, job, labels, tasks, settings.seeds, record.versions)
    folder.write(REPORT_FILE, report_page(subject, results, scores, picks, folder.store))
