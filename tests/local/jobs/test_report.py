"""One run with tasks, videos and faults, and all that it leaves."""

import base64
from html.parser import HTMLParser

import numpy as np
import pytest

import gymfleet
from tests.local.commands import Run
from tests.support.episodes import open_dataset, read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="alert(1)">{{ 7*7 }}, 2'
TASKS = [
    {"name": MARKUP, "kwargs": {"pace": 2}},
    {"name": "odd 3", "kwargs": {"pace": 3}},
    {"name": "broken 4", "kwargs": {"flaw": "raises"}},
    {"name": "dark 5", "kwargs": {"flaw": "unfilmable"}},
]
SPEC = {
    "env": {"factory": "scene_envs:Stripe", "tasks": TASKS},
    "envsPerSimulator": 2,
    "health": {"maxFailedEpisodes": 2},
    "collect": {"episodes": 8, "videos": 5, "policy": "scene_envs:paced"},
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts += filter(None, [data.strip()])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return folder / "out", Run(
        write_job(folder, **SPEC), "--output=out", "--json", cwd=folder
    ).finish().summary


def test_results_are_by_task(run):
    folder, summary = run
    by_task = [
        (name, t["episodes"], t["mean_return"], t["success_rate"], t["faults"])
        for name, t in summary["tasks"].items()
    ]
    assert by_task == [
        (MARKUP, 2, 8, 1, {}),
        ("odd 3", 2, 12, 0, {}),
        ("broken 4", 0, None, 0, {"exception": 6}),
        ("dark 5", 2, 4, 0, {}),
    ]
    assert summary["success_rate"] == 2 / 8
    names, dataset = [task["name"] for task in TASKS] * 2, open_dataset(folder)
    assert [row["task"] for row in read_table(folder)] == names
    finished = [name for name in names if name != "broken 4"]
    assert [about["task"] for about in dataset.storage.get_episode_metadata(range(6))] == finished
    assert [episode.actions[0] for episode in dataset] == [1, 0, 0] * 2


def test_the_first_episodes_alone_are_filmed(run):
    folder, summary = run
    assert sorted(path.name for path in (folder / "videos").iterdir()) == [
        f"episode-000{n}.mp4" for n in (0, 1, 3)
    ]
    assert summary["videos"] == 3
    assert summary["warnings"] == [
        "faults cut 2 of the episodes short, so the dataset leaves out attempts 2, 6; episodes.csv has their "
        "seeds",
        "2 of 8 episodes were solved at their reset, before the policy acted",
        "an episode has no video: render() raised RuntimeError: lens cap",
    ]
    frames, rate = decoded((folder / "videos/episode-0001.mp4").read_bytes())
    assert (rate, frames[0].shape) == (5, (34, 48, 3))
    assert [np.flatnonzero(frame[16, :, 0] > 128).mean().round() for frame in frames] == [4, 12, 20, 28, 36]
    drawn = [int(np.ptp(episode.infos["frames"])) for episode in open_dataset(folder)]
    assert drawn[3:] == [4, 0, 0]


def test_the_report_stands_alone_and_users_text_stays_text(run):
    folder, _ = run
    page = Page((folder / "report.html").read_text())
    assert not {"script", "img", "link", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    videos = [base64.b64decode(source.removeprefix("data:video/mp4;base64,")) for source in sources]
    assert videos == [path.read_bytes() for path in sorted((folder / "videos").iterdir())]
    row = page.texts.index(MARKUP)
    assert page.texts[row : row + 6] == [MARKUP, "2", "8", "8.00", "100.0%", "none"]
    assert "6 exception" in page.texts
    assert any("RuntimeError: <script>alert('step')</script> (task broken 4" in text for text in page.texts)
    assert {"Throughput", "Returns of 6 episodes"} <= set(page.texts)


def test_a_sampler_films_its_first_episodes_wherever_it_starts(tmp_path):
    manifest = write_job(tmp_path, env={"factory": "scene_envs:Stripe"}, rendering={"width": 32})
    with gymfleet.launch(manifest) as fleet, fleet.sampler(videos=2) as sampler:
        episodes = [*sampler.episodes(1, start=9), *sampler.episodes(2)]
    assert [(each.index, each.video is not None) for each in episodes] == [(9, True), (10, True), (11, False)]
