"""Which changes refuse a resume, and which do not."""

import json
import logging
import os
from pathlib import Path

import pytest
from gymnasium import spaces

from gymfleet.errors import UsageError
from gymfleet.runs.code_versions import changes_of_env
from gymfleet.runs.policy import SOLE
from gymfleet.worker import file_digests
from gymfleet.worker.file_digests import Inputs, Source
from tests.support.datasets import described
from tests.support.jobs import make_job
from tests.unit.runs.records import recording

DESCRIPTION = described(spaces.Discrete(2))
LARGE = 80 * 2**20
NAMES_A_CHECKPOINT = {"policy": "mine:load", "policyKwargs": {"path": "runs/100.pt"}}
A_PROGRAM = {"server": {"protocol": "openpi", "command": ["python", "-m", "serve"]}}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    (folder := tmp_path / "source").mkdir()
    monkeypatch.chdir(folder)


def write(*names, text="first"):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(text)


def append(name):
    with open(name, "a") as file:
        file.write("more")


def evaluation(resume="asked", **policies):
    named = [{"name": name} | fields for name, fields in (policies or {"p": NAMES_A_CHECKPOINT}).items()]
    job = make_job(env={"factory": "arm:Arm"}, evaluate={"episodes": 1, "policies": named})
    return recording(Path(), Path("out").absolute(), job, DESCRIPTION, resume)


def play(inputs=None, resume="asked", **policies):
    """The policy `p` plays an episode. Returns the record."""
    with evaluation(resume, **policies) as provenance:
        provenance.number_for("p", inputs)
        provenance.folder.claim()
        provenance.save()
        return provenance


def opened_by_the_env(name):
    return Inputs({name: Source(Path()).read(name).digest})


def write_large(name):
    with open(name, "wb") as file:
        file.truncate(LARGE)


def change_one_byte(name):
    """Between two of the blocks that a sampled digest reads, and without a trace in the file's time."""
    before = os.stat(name)
    with open(name, "r+b") as file:
        os.pwrite(file.fileno(), b"\1", 2**16 + 1)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("meshes/arm.stl", NAMES_A_CHECKPOINT),
        ("weights.dat", NAMES_A_CHECKPOINT),
        ("runs/100.pt", NAMES_A_CHECKPOINT),
        ("runs/last.pt", {"policy": "mine:act"}),
        ("a.onnx_data", {"policy": "random"}),
        ("../b.onnx.data", {"policy": "../b.onnx"}),
        ("../saved/vecnormalize.pkl", {"policy": "../saved/model.zip"}),
        ("../policy.rknn", {"policy": "mine:load", "policyKwargs": {"path": "../policy.rknn"}}),
        ("../orbax/manifest.ocdbt", {"policy": "mine:load", "policyKwargs": {"path": "../orbax"}}),
        ("net.py", A_PROGRAM),
        ("../c.pt", {"server": {"protocol": "openpi", "command": ["serve", "--weights=../c.pt"]}}),
    ],
)
def test_a_changed_file_is_named(name, policy):
    write(name, "../b.onnx", "../saved/model.zip")
    write("mine.py")
    play(p=policy)
    write(name, text="other")
    with pytest.raises(UsageError, match=f"{Path(name).name} has changed since"):
        play(p=policy)


def play_seats(seating, inputs=None, **policies):
    named = [{"name": name} | fields for name, fields in policies.items()]
    evaluate = {"episodes": 1, "seats": ["x", "o"], "policies": named}
    job = make_job(env={"type": "pettingzoo", "factory": "arm:Arm"}, evaluate=evaluate)
    with recording(Path(), Path("out").absolute(), job, DESCRIPTION) as provenance:
        provenance.number_for(seating, inputs)
        provenance.folder.claim()
        provenance.save()


@pytest.mark.parametrize(
    ("name", "policy"), [("net.py", A_PROGRAM), ("runs/last.pt", {"policy": "mine:act"})]
)
def test_what_a_policy_may_load_unseen_counts_whoever_its_opponent_is(name, policy):
    write(name, "runs/100.pt")
    play_seats("p vs q", p=policy, q=NAMES_A_CHECKPOINT)
    write(name, text="other")
    with pytest.raises(UsageError, match=f"{name} has changed since"):
        play_seats("p vs q", p=policy, q=NAMES_A_CHECKPOINT)


def test_a_trainer_may_go_on_while_two_of_its_checkpoints_meet():
    write("runs/100.pt", "runs/last.pt")
    play_seats("p vs q", p=NAMES_A_CHECKPOINT, q=NAMES_A_CHECKPOINT)
    write("runs/last.pt", text="other")
    play_seats("q vs p", p=NAMES_A_CHECKPOINT, q=NAMES_A_CHECKPOINT)


def test_a_servers_greeting_is_compared_across_seats_and_opponents():
    policies = {"p": A_PROGRAM, "q": {}, "r": {}}
    play_seats("p vs q", Inputs(greetings={"x": {"step": "1"}}), **policies)
    play_seats("q vs p", Inputs(greetings={"o": {"step": "1"}}), **policies)
    with pytest.raises(UsageError, match="the step in the greeting of the policy p has changed"):
        play_seats("r vs p", Inputs(greetings={"o": {"step": "2"}}), **policies)


def test_what_users_change_all_day_refuses_nothing():
    others = [
        "train.py",
        "progress.csv",
        "stdout.txt",
        "plots.ipynb",
        "notes.txt",
        "README.md",
        "run.log",
        "logs/a.npz",
        "log",
        "runs/last.pt",
    ]
    others += [".cache/a", "venv/a", "earlier/scores/episodes.jsonl"]
    write(*others, "runs/100.pt", "runs/50.pt", "venv/pyvenv.cfg", "earlier/job.json")
    write("job.yaml", text="apiVersion: gymfleet.dev/v1alpha1")
    policy = {"policy": "mine:load", "policyKwargs": {"path": "runs/100.pt", "log": "run.log", "in": "."}}
    play(p=policy)
    write(*others, "runs/200.pt", "new.xml", text="other")
    append("job.yaml")
    os.unlink("runs/50.pt")
    resumed = play(p=policy, new={"policy": "mine:load", "policyKwargs": {"path": "runs/200.pt"}})
    assert (resumed.is_mixed, resumed.warnings) == (False, [])


def test_lerobots_trainer_may_go_on_unless_its_last_checkpoint_is_played():
    for step in ("100", "200"):
        names = ("pretrained_model/model.safetensors", "training_state/optimizer_state.safetensors")
        write(*(f"checkpoints/{step}/{name}" for name in names), text=step)
    last, fixed = Path("checkpoints/last"), {"policy": "checkpoints/100/pretrained_model"}
    last.symlink_to("100")
    play(p=fixed)
    last.unlink()
    last.symlink_to("200")
    assert not play(p=fixed).is_mixed
    play(p={"policy": f"{last}/pretrained_model"})
    last.unlink()
    last.symlink_to("100")
    with pytest.raises(UsageError, match=r"last/pretrained_model/model\.safetensors has changed"):
        play(p={"policy": f"{last}/pretrained_model"})


def test_the_files_of_a_policy_that_has_not_played_may_be_mended():
    write("broken.py", text="open('settings.yaml')")
    write("settings.yaml", "broken.onnx")
    policies = {"p": {"policy": "random"}, "a": {"policy": "broken:act"}, "b": {"policy": "broken.onnx"}}
    play(**policies)
    write("broken.py", "settings.yaml", "broken.onnx", text="mended")
    assert not play(**policies).is_mixed


def test_a_file_that_the_env_used_may_not_go():
    write("override.yaml")
    play(opened_by_the_env("override.yaml"))
    os.unlink("override.yaml")
    with pytest.raises(UsageError, match=r"override\.yaml has changed"):
        play()


@pytest.mark.parametrize("name", ["weights.bin", "../elsewhere.bin"])
def test_a_large_checkpoint_is_read_whole_and_its_progress_shown(name, monkeypatch, caplog):
    monkeypatch.setattr(file_digests, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(file_digests, "_MOST_BYTES", 0)
    policy = {"policy": "mine:load", "policyKwargs": {"path": name}}
    write_large(name)
    with caplog.at_level(logging.WARNING):
        play(p=policy)
    assert sum(line.endswith(".bin: 41 of 83 MB") for line in caplog.messages) == 1
    change_one_byte(name)
    with pytest.raises(UsageError, match=r"\.bin has changed"):
        play(p=policy)


def test_a_huge_file_that_nothing_names_is_not_read_and_still_counts():
    with open("films.tar", "wb") as file:
        file.truncate(500 * 10**9)
    play()
    assert not play().is_mixed
    os.utime("films.tar", (0, 0))
    with pytest.raises(UsageError, match=r"films\.tar has changed"):
        play()


def test_a_file_that_the_run_writes_is_no_input():
    write("scene.xml")
    play(Inputs(written=frozenset(["scene.xml"])))
    write("scene.xml", text="other")
    assert not play().is_mixed


def test_a_line_that_someone_else_adds_is_a_change():
    write("goals.csv")
    play(opened_by_the_env("goals.csv"))
    append("goals.csv")
    with pytest.raises(UsageError, match=r"goals\.csv has changed"):
        play()


def test_the_releases_record_resumes_until_a_file_changes_and_says_that_its_scoring_differs():
    write("mine.py", "old.pt")
    write_large("big.pt")
    play()
    # As the release wrote them.
    digests = {"mine.py": "de79ef7d39881708", "big.pt": "9dd832ecf48a9c3d", "gone.pt": "missing"}
    Path("out/scores/code.json").write_text(json.dumps([digests | {"the package engine": "1"}]))
    resumed = play()
    assert resumed.is_mixed
    assert [warning[:24] for warning in resumed.warnings] == ["an earlier gymfleet made"]
    assert resumed.outdated("p", [0]) == []
    change_one_byte("big.pt")
    with pytest.raises(UsageError, match=r"big\.pt has changed"):
        play()


def test_a_change_is_not_excused_by_an_older_version_that_never_knew_the_file():
    write("a.xml")
    play()
    write("a.xml", "b.xml", text="other")
    play(resume="changed")
    write("a.xml")
    write("b.xml", text="third")
    with pytest.raises(UsageError, match=r"a\.xml, b\.xml have changed"):
        play()


def test_only_what_a_policy_or_the_env_uses_outdates_scores():
    write("runs/100.pt", "shopping.dat")
    play()
    write("runs/100.pt", "shopping.dat", text="other")
    resumed = play(resume="changed")
    assert [resumed.outdated(policy, [0]) for policy in ("p", None)] == [["runs/100.pt"], []]
    assert resumed.outdated("p", [1]) == []
    assert changes_of_env(*json.loads(Path("out/scores/code.json").read_text())) == ["shopping.dat"]


def test_code_that_changes_during_a_collect_is_told_apart_and_an_unused_file_is_not():
    write("plot.dat")
    job = make_job(collect={"episodes": 4})
    with recording(Path(), Path("out").absolute(), job, DESCRIPTION) as provenance:
        numbers = [provenance.number_for(SOLE, Inputs({"env.py": "1"}))]
        write("plot.dat", text="other")
        numbers += (provenance.number_for(SOLE, Inputs({"env.py": it}, {"a.py": "1"})) for it in "121")
    assert numbers == [0, 0, 1, 0]
    assert provenance.warnings[0].startswith("env.py has changed")


@pytest.mark.parametrize("name", ["the image", "w.pt in the pod of the policy p"])
def test_an_evaluation_stops_where_two_pods_differ(name):
    with evaluation() as provenance:
        provenance.number_for("p", Inputs({}, {name: "1"}))
        with pytest.raises(UsageError, match=f"{name} has changed during the run"):
            provenance.number_for("p", Inputs({}, {name: "2"}))


def test_a_shared_policys_pod_may_have_other_files_than_the_workers():
    write("runs/100.pt")
    in_the_pod = Inputs({}, {"runs/100.pt in the pod of the policy p": "0123456789abcdef:5"})
    play(in_the_pod)
    assert not play(in_the_pod).is_mixed


def test_an_images_digest_follows_what_is_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(file_digests.sysconfig, "get_path", lambda _: str(tmp_path))
    digests = []
    for text in "first", "other", "first":
        write(tmp_path / "engine-1.dist-info/RECORD", text=text)
        digests.append(file_digests.image_digest())
    assert digests[0] == digests[2] != digests[1]


def test_a_link_that_leads_in_a_circle_ends_the_search():
    write("a.xml")
    os.symlink(".", "again")
    assert "a.xml" in Source(Path()).survey((), ())
