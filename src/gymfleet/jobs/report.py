"""The HTML page about a `collect`."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.folder import video_path
from gymfleet.datasets.tally import Tally
from gymfleet.pages import charts
from gymfleet.pages.page import Clips, latest_faults, render
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.work import MAX_VIDEOS

_RETURNS_CHARTED = 1_000_000


def report_page(job: RolloutJob, tally: Tally, rows: Iterator[Row], folder: Path) -> str:
    """The text of report.html."""
    rows = itertools.islice(rows, _RETURNS_CHARTED)
    first, clips = list(itertools.islice(rows, MAX_VIDEOS)), Clips(folder)
    returns = [row.total_reward for row in itertools.chain(first, rows) if not row.fault]
    return render(
        "jobs/report.html",
        title=job.metadata.name,
        job=job,
        summary=tally.with_failures(job.spec.env.success_keys).summary(None),
        charted=len(returns),
        returns=charts.histogram(returns, "return", "episodes"),
        throughput=charts.rate_over_time([*tally.marks[:-1], (tally.seconds, tally.steps)], "steps a second"),
        clips=[(row, clips.of(path)) for row in first if (path := video_path(folder, row.episode)).exists()],
        faults=list(latest_faults(folder)),
        # Not the whole spec: a pod template may hold secrets.
        settings=json.loads(job.for_driver())["spec"],
    )
