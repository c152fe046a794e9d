"""The HTML page about a `collect`."""

import itertools
import json

from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.tally import Tally
from gymfleet.runs.folder import video_name
from gymfleet.runs.pages import charts
from gymfleet.runs.pages.page import Clips, latest_faults, numbered_starts, render
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.spec.work import MAX_VIDEOS
from gymfleet.storage.store import Store

_RETURNS_CHARTED, _EPISODES_WITH_CAMERAS = 1_000_000, 4


def report_page(job: RolloutJob, tally: Tally, dataset: Dataset, folder: Store) -> str:
    """The text of report.html."""
    rows = itertools.islice(dataset.episodes(), _RETURNS_CHARTED)
    first, clips = list(itertools.islice(rows, MAX_VIDEOS)), Clips(folder)
    returns = [row.score.total_reward for row in itertools.chain(first, rows) if not row.score.fault]
    filmed = [(row, name) for row in first if (name := video_name(row.position or 0)) in clips.sizes]
    return render(
        "collect/report.html",
        title=job.metadata.name,
        job=job,
        summary=tally.summary(None, job.spec.env.success_keys),
        charted=len(returns),
        returns=charts.histogram(returns, "return", "episodes"),
        throughput=charts.rate_over_time([*tally.marks[:-1], (tally.seconds, tally.steps)], "steps a second"),
        clips=[(row, clips.of(name)) for row, name in filmed],
        cameras=[
            (row, [(it.camera, clips.embed(f"{DATA_FOLDER}/{it.file}", it.video)) for it in own])
            for row, own in zip(first, dataset.cameras_of(_EPISODES_WITH_CAMERAS), strict=False)
        ],
        numbered=numbered_starts(job.spec.env),
        faults=list(latest_faults(folder)),
        # Not the whole spec: a pod template may hold secrets.
        settings=json.loads(job.for_driver())["spec"],
    )
