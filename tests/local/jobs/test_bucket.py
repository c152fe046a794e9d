"""Runs whose output is in a real S3 server."""

import contextlib
import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import parse_qs, unquote, urlsplit

import obstore
import pytest
from obstore.store import S3Store

import gymfleet
from gymfleet.errors import FolderBusy, StoreUnreachable
from gymfleet.storage import bucket
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Unreachable
from tests.local.commands import Run, descendants
from tests.samples.camera_envs import Arm
from tests.support.datasets import episode, folder_at, write, writing
from tests.support.episodes import assert_dataset_replays, assert_dataset_walks_home, read_table
from tests.support.jobs import write_job, write_slow_walk
from tests.support.lerobot import assert_rows_as_in_a_plain_loop, read_rows
from tests.support.machine import cannot_run
from tests.support.s3 import BUCKET, S3Server, install_minio
from tests.support.s3_proxy import proxy_to
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
ARM = {"factory": "camera_envs:Arm", "instruction": {"info": "words"}}
COLLECT = {"policy": "camera_envs:follow"}


@pytest.fixture(scope="module")
def server(network, tmp_path_factory):
    with network.opened():
        install_minio()
    with S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def url(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    bucket._client.cache_clear()
    return f"s3://{BUCKET}/runs/{secrets.token_hex(4)}"


@pytest.fixture
def proxy(server, url, monkeypatch):
    """Stands between gymfleet and MinIO. obstore's own tries are off, since they take seconds."""
    monkeypatch.setitem(bucket._RETRIES, "max_retries", 0)
    with proxy_to(server.endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


def fetched(url, folder):
    finished = Run(url, folder, cwd=folder.parent, command="fetch").finish()
    assert finished.status == 0, finished.stderr
    return folder


@pytest.mark.parametrize(
    ("variable", "place", "expected"),
    [
        ({}, "s3://no-such-bucket/run", "bucket does not exist"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, None, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, None, "InvalidAccessKeyId"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, None, "AWS_ENDPOINT_URL must be http://"),
        ({}, "s4://results/run", "must be a path, or s3://bucket/folder"),
    ],
)
def test_a_wrong_bucket_or_key_fails_before_anything_starts(url, tmp_path, variable, place, expected):
    job = write_job(tmp_path, collect={"episodes": 1})
    finished = Run(job, "--output", place or url, cwd=tmp_path, env=variable).finish()
    assert (finished.status, "Starting" in finished.stderr) == (2, False)
    assert expected in finished.last_line


def test_a_server_that_is_not_there_is_told_from_a_refusal(url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    with pytest.raises(StoreUnreachable, match=r"127\.0\.0\.1:9"):
        folder_at(url)


def test_a_second_run_is_refused_while_the_first_lives(url, monkeypatch):
    monkeypatch.setattr("gymfleet.storage.ownership.RENEW_SECONDS", 0.1)
    with writing(url) as writer:
        writer.add(episode(0))
        with pytest.raises(FolderBusy):
            folder_at(url, resume="asked")
        writer.add(episode(1))
    write(url, [episode(2)], resume="asked")
    assert store_at(url).read("episodes.csv").count(b"\n") == 4


def assert_a_run_writes_and_resumes(url):
    write(url, [episode(0), episode(1)])
    write(url, [episode(2)], resume="asked")
    assert store_at(url).read("episodes.csv").count(b"\n") == 4
    assert not store_at(url).exists(".owner")


@pytest.mark.timeout(60)
def test_a_download_may_take_any_time_while_bytes_keep_coming(url, proxy, monkeypatch):
    store, data = store_at(url).impatient(), secrets.token_bytes(2**16)
    store.write("video", data)
    monkeypatch.setattr(bucket, "STALL_SECONDS", 1.5)
    proxy.rule = lambda exchange: exchange.trickle(2)
    with store.local_copy("video") as path:
        assert path.read_bytes() == data


@pytest.mark.long
def test_a_download_of_over_two_minutes_ends(url, proxy):
    store, data = store_at(url).impatient(), secrets.token_bytes(2**16)
    store.write("video", data)
    proxy.rule = lambda exchange: exchange.trickle(130)
    assert store.read("video") == data


@pytest.mark.timeout(60)
def test_a_download_that_stalls_is_noticed_and_made_again(url, proxy, monkeypatch):
    store, data, over = store_at(url), secrets.token_bytes(2**16), threading.Event()
    store.write("video", data)
    monkeypatch.setattr(bucket, "STALL_SECONDS", 0.3)
    stalls = ["impatient", "patient"]

    def stall(exchange):
        if stalls:
            stalls.pop()
            pauses = iter([0, 0, 60])
            exchange.answer(*exchange.ask_minio(), pause=lambda: over.wait(next(pauses, 0)))

    proxy.rule = stall
    try:
        with pytest.raises(Unreachable):
            store.impatient().read("video")
        with store.local_copy("video") as path:
            assert (path.read_bytes(), stalls) == (data, [])
    finally:
        over.set()


@pytest.mark.timeout(60)
def test_a_slow_upload_gets_more_time_with_each_try(url, proxy, monkeypatch):
    monkeypatch.setattr(bucket, "STALL_SECONDS", 0.2)
    proxy.rule = lambda exchange: time.sleep(0.3 * (exchange.command == "PUT"))
    store_at(url).write("part", b"steps")
    assert store_at(url).read("part") == b"steps"


def refuse_conditions(exchange):
    if "If-None-Match" in exchange.headers:
        exchange.refuse(501, "NotImplemented")


def ignore_conditions(exchange):
    """The header is signed, so MinIO's refusal is what must go: the file is then written past it."""
    status, body, headers = exchange.ask_minio()
    if status == 412:
        direct = S3Store(
            BUCKET, endpoint=f"http://{exchange.server.minio}", client_options={"allow_http": True}
        )
        direct.put(unquote(exchange.path).removeprefix(f"/{BUCKET}/"), exchange.body)
        status, body, headers = 200, b"", {"ETag": '"written"'}
    exchange.answer(status, body, headers)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("rule", [refuse_conditions, ignore_conditions])
def test_without_conditional_writes_a_run_works_and_one_of_two_rivals_wins(url, proxy, monkeypatch, rule):
    monkeypatch.setattr(bucket, "SETTLE_SECONDS", 1, raising=False)
    both_have_looked = threading.Barrier(2)

    def race(exchange):
        if exchange.command == "PUT" and not both_have_looked.broken:
            with contextlib.suppress(threading.BrokenBarrierError):
                both_have_looked.wait(30)
            both_have_looked.abort()
        rule(exchange)

    def wins(name):
        with contextlib.suppress(FileExistsError):
            store_at(f"{url}-race").create("owner", name)
            return True
        return False

    proxy.rule = race
    with ThreadPoolExecutor() as threads:
        won = dict(zip([b"a", b"b"], threads.map(wins, [b"a", b"b"]), strict=True))
    assert [name for name in won if won[name]] == [store_at(f"{url}-race").read("owner")]
    assert not wins(b"late")
    monkeypatch.setattr(bucket, "SETTLE_SECONDS", 0)
    assert_a_run_writes_and_resumes(url)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("answer", [(400, "RequestTimeout"), (409, "ConditionalRequestConflict")])
def test_a_run_outlasts_one_such_answer_to_each_of_its_writes(url, proxy, monkeypatch, answer):
    monkeypatch.setattr(bucket, "backoff", lambda *_, **__: 0)
    refused = set()

    def refuse_once(exchange):
        request = exchange.command, exchange.path, exchange.body
        if exchange.command in ("PUT", "POST", "DELETE") and request not in refused:
            refused.add(request)
            exchange.refuse(*answer)

    proxy.rule = refuse_once
    assert_a_run_writes_and_resumes(url)
    assert any(path.endswith(".owner") for _, path, _ in refused)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("answer", [(400, "InvalidRequest"), (501, "NotImplemented"), (403, "AccessDenied")])
def test_a_lasting_refusal_is_not_waited_out(url, proxy, answer):
    proxy.rule = lambda exchange: exchange.refuse(*answer)
    for call in (lambda store: store.write("part", b""), lambda store: store.read("part")):
        with pytest.raises(OSError, match=answer[1]):
            call(store_at(url))


def test_keys_for_one_folder_work_although_a_missing_file_is_refused(url, proxy):
    folder = url.removeprefix(f"s3://{BUCKET}/") + "/"

    def as_ceph(exchange):
        place = urlsplit(exchange.path)
        key = (
            place.path.removeprefix(f"/{BUCKET}").lstrip("/") or parse_qs(place.query).get("prefix", [""])[0]
        )
        if not key.startswith(folder) or key.endswith("secret"):
            return exchange.refuse(403, "AccessDenied")
        answer = exchange.ask_minio()
        return exchange.refuse(403, "AccessDenied") if answer[0] == 404 else exchange.answer(*answer)

    store_at(url).write("secret", b"")
    proxy.rule = as_ceph
    assert_a_run_writes_and_resumes(f"{url}/run")
    with pytest.raises(PermissionError, match="AccessDenied"):
        store_at(url).read("secret")


@pytest.fixture
def federation(network, proxy, server, tmp_path, monkeypatch):
    """Makes the proxy Google's token exchange, and lets MinIO serve the files of whoever has its token.

    Returns the exchange's next statuses, after which it answers 200.
    """
    if not network.sealed:
        cannot_run("needs a network of its own")
    statuses, minio = [], S3Store(BUCKET, endpoint=server.endpoint)

    def as_google(exchange):
        if exchange.path == "/token":
            form = parse_qs(exchange.body.decode())
            is_valid = form["subject_token"] == ["the pod's"] and "cloud-platform" in form["scope"][0]
            status = statuses.pop(0) if statuses else 200 if is_valid else 400
            token = {"access_token": "exchanged", "expires_in": 3600}
            exchange.answer(
                status, json.dumps(token if status == 200 else {"error": "invalid_grant"}).encode()
            )
        elif exchange.headers["Authorization"] == "Bearer exchanged":
            key = unquote(exchange.path).removeprefix(f"/{BUCKET}/")
            exchange.path = obstore.sign(minio, exchange.command, key, timedelta(minutes=1))
            exchange.path, exchange.headers = exchange.path.removeprefix(server.endpoint), {}
        else:
            exchange.refuse(401, "AuthenticationRequired")

    (tmp_path / "token").write_text("the pod's")
    credentials = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{proxy.endpoint}/token",
        "credential_source": {"file": str(tmp_path / "token")},
    }
    (tmp_path / "credentials.json").write_text(json.dumps(credentials))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("GOOGLE_BASE_URL", proxy.endpoint)
    proxy.rule = as_google
    return statuses


@pytest.mark.timeout(60)
@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_federated_google_credentials_are_exchanged_and_an_outage_of_that_is_waited_out(url, federation):
    store = store_at(url.replace("s3:", "gs:"))
    federation += [400, 503, 503]
    with pytest.raises(OSError, match="invalid_grant"):
        store.write("part", b"steps")
    with pytest.raises(Unreachable, match="503"):
        store.impatient().write("part", b"steps")
    store.write("part", b"steps")
    assert (store.read("part"), federation) == (b"steps", [])


def test_collect_evaluate_compare_and_fetch_work_on_a_bucket(url, tmp_path):
    job = write_job(tmp_path, env=ARM, simulatorsPerReplica=2, rendering={"width": 48})
    with gymfleet.launch(job) as fleet:
        summary = fleet.collect(COLLECT["policy"], episodes=12, output=f"{url}/demos/", format="lerobot")
        arguments = {"output": f"{url}/test", "videos": 1, "trajectories": True}
        fleet.evaluate({"follow": COLLECT["policy"]}, episodes=6, **arguments)
        fleet.evaluate({"follow": COLLECT["policy"]}, episodes=12, resume=True, **arguments)
    assert summary["dataset"] == f"{url}/demos"
    seeds = [gymfleet.episode_seed(0, index) for index in range(12)]
    assert_rows_as_in_a_plain_loop(read_rows(fetched(f"{url}/demos", tmp_path / "demos")), seeds)
    evaluation = fetched(f"{url}/test", tmp_path / "test")
    assert_dataset_replays(Arm(), evaluation / "trajectories/follow", 12)
    assert "data:video/mp4" in (evaluation / "report.html").read_text()
    compared = Run(f"{url}/demos", f"{url}/test", "--json", cwd=tmp_path, command="compare").finish().summary
    assert [(it["paired"], it["episodes"], it["p_value"]) for it in compared["comparisons"]] == [
        (True, 12, 1)
    ]


def run_and_kill_a_worker_the_server_and_the_driver(job, url, server):
    """Returns how many episodes the bucket has after that."""

    def committed():
        with contextlib.suppress(OSError):
            return store_at(url).impatient().read("episodes.csv").count(b"\n") - 1
        return 0

    def await_more():
        before = committed()
        wait_for(lambda: committed() > before + 3, "more episodes", 120)

    run = Run(job, cwd=job.parent)
    await_more()
    descendants("gymfleet.agent")[0].kill()
    await_more()
    server.kill()
    wait_for(lambda: "has been waiting" in run.stderr_so_far, "the driver to tell of the outage", 120)
    server.start()
    await_more()
    run.process.kill()
    run.finish()
    return committed()


def assert_each_file_is_in_the_ledger(out, episodes):
    lines = [line for path in out.glob("data/ledger/*") for line in path.read_text().splitlines()]
    named = {out / "data" / name for line in lines for name in json.loads(line)["files"]}
    assert named == {
        path
        for suffix in ("parts/*", "videos/*/*/*", "**/chunk-*/*.parquet")
        for path in out.glob(f"data/{suffix}")
    }
    assert len(lines) == len(read_table(out)) == episodes


def test_kills_and_an_outage_of_the_bucket_change_no_episode(url, server, tmp_path):
    job, hurry = write_slow_walk(tmp_path, 400, output={"url": url})
    assert run_and_kill_a_worker_the_server_and_the_driver(job, url, server) < 400
    hurry()
    assert Run(job, "--resume", "--json", cwd=tmp_path).finish().summary["failed_episodes"] == 0
    out = fetched(url, tmp_path / "out")
    assert_dataset_walks_home(out, 400)
    assert_each_file_is_in_the_ledger(out, 400)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["minari", "lerobot"])
def test_nothing_is_lost_or_doubled_when_a_worker_the_server_and_the_driver_are_killed(
    url, server, tmp_path, kind
):
    env, output = ARM | {"kwargs": {"seconds": 0.1}}, {"url": url, "format": kind}
    job = write_job(tmp_path, env=env, replicas=2, collect=COLLECT | {"episodes": 130}, output=output)
    assert run_and_kill_a_worker_the_server_and_the_driver(job, url, server) < 130
    assert Run(job, "--resume", "--json", cwd=tmp_path).finish().summary["episodes"] == 130
    out = fetched(url, tmp_path / "out")
    if kind == "minari":
        assert_dataset_replays(Arm(), out, 130)
    else:
        assert_rows_as_in_a_plain_loop(
            read_rows(out), [gymfleet.episode_seed(0, index) for index in range(130)]
        )
    assert_each_file_is_in_the_ledger(out, 130)
