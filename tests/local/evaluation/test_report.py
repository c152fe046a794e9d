"""report.html in a real browser, with 50 tasks and 5 policies."""

import functools
import re

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from gymfleet.episodes.video import Video
from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.checkpoints.curves import analyse_curves
from gymfleet.runs.evaluate.ledger import CheckpointRecord, PolicyRecord
from gymfleet.runs.evaluate.paper import charts_of, paper_files
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.report import Subject, report_page
from gymfleet.runs.evaluate.videos import pick_episodes
from gymfleet.spec.figures import percent
from gymfleet.storage.disk import Disk
from tests.support.jobs import make_job
from tests.support.machine import require_packages
from tests.support.scores import made_up
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
MARKUP = "</script><img src=x onerror=alert(1)>"
TASKS = [MARKUP, r"$\frac$ 任务", *(f"task {n}" for n in range(48))]
POLICIES = ["_best", MARKUP, "c", "d", "a policy with a very long name " * 3]
EPISODES = 20
GROUPS = {task: MARKUP if n < 10 else "others" for n, task in enumerate(TASKS)}


@pytest.fixture(scope="module")
def scores():
    rng = np.random.default_rng(0)
    return {
        name: [
            s
            for task in TASKS
            for s in made_up((rng.random(EPISODES) < 0.9 - n / 6).tolist(), task, instruction=f"do {task}")
        ]
        for n, name in enumerate(POLICIES)
    }


@pytest.fixture(scope="module")
def page(scores, tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("report"), analyse(scores, groups=GROUPS)
    picks, video = pick_episodes(scores, results.ranking, 2), Video(10)
    for shade in range(0, 250, 25):
        video.add(np.full((32, 32, 3), shade, np.uint8))
    encoded = video.finish()
    for path in (folder / video_of(*play) for pick in picks for play in pick.plays):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded)
    job = make_job(
        env={
            "id": "Arm-v0",
            "tasks": [{"name": task} for task in TASKS],
            "resetOptions": {"start": "$episode"},
        }
    )
    records = dict.fromkeys(
        POLICIES, PolicyRecord(label="a:b", definition={"policyKwargs": {"path": MARKUP}})
    )
    alone = tmp_path_factory.mktemp("alone") / "report.html"
    alone.write_text(
        report_page(
            Subject("job", job, records, TASKS), results, scores, charts_of(results), picks, Disk(folder)
        )
    )
    return alone


@pytest.fixture(scope="module")
def browser(network, page):
    with network.opened():
        require_packages({"chromium": "chromium", "chromium-driver": "chromedriver"})
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--window-size=1200,900", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # With the driver's path, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        browser.get(page.as_uri())
        yield browser


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def test_the_verdict_comes_first_and_names_stay_text(browser):
    verdict = browser.find_element(By.ID, "verdict")
    assert verdict.text.startswith("_best is better than each of the other 4 policies.")
    assert verdict.location["y"] < 150
    assert texts(browser, "#tasks td:first-child") == [f"{task}do {task}" for task in TASKS]
    assert texts(browser, "#groups td:first-child") == [MARKUP, "others", "Average"]
    assert len(texts(browser, "#comparisons li")) == 10
    assert not browser.find_elements(By.TAG_NAME, "img")
    assert browser.get_log("browser") == []


def test_the_chart_has_axes_and_labels_that_do_not_overlap(browser):
    labels = [text.strip() for text in texts(browser, "svg text")]
    assert {"0%", "100%", "success rate, with its 95% interval", TASKS[1], "task 47"} <= set(labels)
    assert labels.count("_best") == 3  # a row of one chart, and the legends of the others
    boxes = browser.execute_script(
        "return [...document.querySelectorAll('svg text')].filter(e => e.textContent.startsWith('task '))"
        ".map(e => e.getBoundingClientRect()).map(box => [box.top, box.bottom])"
    )
    assert all(9 < bottom - top < following[0] - top for (top, bottom), following in zip(boxes, boxes[1:]))  # noqa: B905, RUF007


def test_the_list_of_episodes_is_filtered(browser, scores):
    assert len(texts(browser, "#episodes tbody tr")) == 50
    for name, choice in (("outcome", "failures"), ("policy", "c"), ("task", "task 3")):
        Select(browser.find_element(By.NAME, name)).select_by_visible_text(choice)
    failed = [s.number for s in scores["c"] if s.task == "task 3" and not s.success]
    assert texts(browser, "#episodes tbody td:first-child") == [
        f"{n * 50 + 5} task 3do task 3" for n in failed
    ]
    assert texts(browser, "#episodes tbody td:nth-child(2)") == list(map(str, failed))
    assert texts(browser, "output") == [f"{len(failed)} of 1,000 episodes"]


def test_the_videos_of_all_policies_stand_side_by_side_and_play_together(browser):
    pick = browser.find_element(By.CSS_SELECTOR, "#disagreement .pick")
    left, right, *_ = videos = pick.find_elements(By.TAG_NAME, "video")
    assert (left.location["y"], left.location["x"] < right.location["x"]) == (right.location["y"], True)
    assert len(videos) == len(POLICIES)
    pick.find_element(By.TAG_NAME, "button").click()
    wait_for(lambda: all(video.get_property("ended") for video in videos), "all to play to their ends")
    assert browser.find_elements(By.CSS_SELECTOR, "#failure video")


@pytest.mark.parametrize("width", [1200, 500])
def test_nothing_is_wider_than_the_window(browser, width):
    browser.set_window_size(width, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def checkpoints_page(folder):
    """The report of 50 checkpoints that learn and then collapse, of one that is broken, and of a baseline."""
    rng, tasks, scores, records = np.random.default_rng(0), ["reach", "push"], {}, {}

    def add(name, rate, step=None, is_replay=False):
        flags = {task: (rng.random(30) < rate).tolist() for task in tasks}
        own = [score for task in tasks for score in made_up(flags[task], task)]
        scores[name] = [score._replace(number=score.number + 30 * is_replay) for score in own]
        about = {"of": "ppo", "step": step, "name": "", "digests": {}, "stamp": "", "is_replay": is_replay}
        checkpoint = CheckpointRecord(**about) if step else None
        records[name] = PolicyRecord(label="a:b", definition={}, checkpoint=checkpoint)

    add(MARKUP, 0.4)
    for n in range(1, 52):
        add(f"ppo@{n * 20_000}", min(n / 25, 0.8) if n < 42 else 0.25, n * 20_000)
    scores["ppo@1020000"] = []
    analysed = functools.partial(analyse, unfinished={"ppo@1020000": "it cannot be loaded"})
    best = analyse_curves(scores, records, analysed, "")[1].curves["ppo"].best
    add(f"{best} on new episodes", 0.8, records[best].checkpoint.step, is_replay=True)
    shown, results = analyse_curves(scores, records, analysed, "")
    job = make_job(env={"id": "Arm-v0", "tasks": [{"name": task} for task in tasks]})
    text = report_page(
        Subject("job", job, records, tasks), results, shown, charts_of(results), [], Disk(folder)
    )
    (folder / "report.html").write_text(text)
    return results


def test_fifty_checkpoints_are_a_curve_and_only_the_best_has_rows_and_columns(browser, page, tmp_path):
    results = checkpoints_page(tmp_path)
    curve = results.curves["ppo"]
    browser.get((tmp_path / "report.html").as_uri())
    try:
        assert browser.find_element(By.CSS_SELECTOR, "#curves svg").location["y"] < 500
        labels = {text.strip() for text in texts(browser, "#curves svg text")}
        assert {"step", "1M", "100%", "ppo", "the best", "the best on new episodes"} <= labels
        rows = browser.find_elements(By.CSS_SELECTOR, "#curves tr:has(td)")
        best, again, latest = (row.text for row in rows if row.is_displayed())
        assert best.startswith(f"{curve.best}, the best")
        assert percent(curve.best_on_new_episodes.success_rate) in again
        assert latest.startswith("ppo@1000000, the latest")
        assert texts(browser, "#episodes th")[2:] == [curve.best, MARKUP]
        assert len(texts(browser, "#comparisons li")) == 1
        browser.find_element(By.CSS_SELECTOR, "#curves summary").click()
        assert sum(row.is_displayed() for row in rows) == 3 + 50
        assert "worse" in rows[-1].text
        assert texts(browser, "#curves li") == ["Step 1020000: it cannot be loaded"]
        assert not browser.find_elements(By.TAG_NAME, "img")
        assert browser.get_log("browser") == []
    finally:
        browser.get(page.as_uri())
    files = paper_files(results, charts_of(results))
    assert files["curves.pdf"].startswith(b"%PDF")
    assert set(re.findall(r"ppo@\d+", files["tables.md"].decode())) == {curve.best, "ppo@1000000"}
