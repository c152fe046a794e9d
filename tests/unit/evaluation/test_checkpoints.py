"""Which files are checkpoints, when they are whole, and what is said of their scores."""

import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from gymfleet.errors import PolicyError
from gymfleet.policies.checkpoints.fetching import fetched, forget_fetched, read_files, with_digests
from gymfleet.policies.checkpoints.pattern import Pattern
from gymfleet.policies.checkpoints.wholeness import why_not_whole
from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.checkpoints.curves import analyse_curves, new_episodes, replay_of
from gymfleet.runs.evaluate.checkpoints.gate import judge_best
from gymfleet.runs.evaluate.checkpoints.watch import Watch
from gymfleet.runs.evaluate.ledger import CheckpointRecord, PolicyRecord
from gymfleet.runs.evaluate.terminal import results_table
from gymfleet.runs.policy import policies_of
from gymfleet.spec.evaluate import Require
from tests.support.jobs import make_job
from tests.support.scores import made_up
from tests.unit.policies.test_onnx_graphs import save_graph


def write(folder, *names, content=b"weights"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "files", "expected"),
    [
        ("m_*.pt", "m_010.pt m_9.pt m_0.pt m_best.pt", {0: "m_0.pt", 9: "m_9.pt", 10: "m_010.pt"}),
        ("*", "a_5_steps.zip a_vecnormalize_5_steps.pkl a_replay_buffer_5_steps.pkl", {5: "a_5_steps.zip"}),
        (
            "*",
            "5.onnx 5.onnx.data 6.h5 .7.pt 8.pt.tmp tmp-9/a 9.orbax-checkpoint-tmp-1/a",
            {5: "5.onnx", 6: "6.h5"},
        ),
        ("*/m_*.pt", "exp_new/m_1.pt exp_new/m_2.pt.part", {1: "exp_new/m_1.pt"}),
        ("tmp/*/tmp_model", "tmp/1/tmp_model", {1: "1/tmp_model"}),
        ("*.ckpt", "epoch=3-step=500.ckpt", {500: "epoch=3-step=500.ckpt"}),
        ("*/*.zip", "PPO_2/td3_70_steps.zip", {70: "PPO_2/td3_70_steps.zip"}),
        ("a[1]?/v2_*", "a[1]?/v2_30 a1b/v2_40", {30: "v2_30"}),
        ("m_*000.pt", "m_2000.pt m_2500.pt", {2000: "m_2000.pt"}),
        ("./c/*/model/", "c/0020/model/a c/0030/other/a c/last/model/a", {20: "0020/model"}),
        ("c_*/c-*", "c_0010/c-10", {10: "c_0010/c-10"}),
        (
            "m_*",
            "m_500k m_1M.pt m_1.5m.pt",
            {500_000: "m_500k", 1_000_000: "m_1M.pt", 1_500_000: "m_1.5m.pt"},
        ),
        ("*.ckpt", "epoch=0550-score=0.96.ckpt last.ckpt", {550: "epoch=0550-score=0.96.ckpt"}),
        ("*.pth", "last_Ant_ep_100_rew_50.5.pth", {100: "last_Ant_ep_100_rew_50.5.pth"}),
    ],
)
def test_steps_are_read_from_names_as_trainers_write_them(tmp_path, pattern, files, expected):
    write(tmp_path, *files.split())
    found = Pattern(pattern, tmp_path, has_factory=True).find()
    assert ({step: it.name for step, it in found.checkpoints.items()}, found.problems) == (expected, [])


def test_a_doubtful_step_is_a_problem_unless_it_has_been_scored(tmp_path):
    write(tmp_path, "a_1.pt", "b_01.pt", "c_2_loss_0.5.pt")
    pattern = Pattern("*.pt", tmp_path, has_factory=True)
    several, same = pattern.find().problems
    assert "several numbers in c_2_loss_0.5.pt" in several
    assert "a_1.pt, b_01.pt have the same step" in same
    assert not pattern.find().checkpoints
    assert pattern.find(known={1: "b_01.pt"}).checkpoints[1].name == "b_01.pt"
    write(tmp_path, "d_1000_steps_35.zip")
    assert "several numbers in d_1000_steps_35.zip" in Pattern("*.zip", tmp_path).find().problems[0]


@pytest.mark.parametrize(
    ("usual", "other"), [("m_50_steps.zip", "CartPole-v1.zip"), ("step_50", "epoch_3"), ("ep50", "last-v1")]
)
def test_a_number_of_another_kind_is_not_taken_for_a_step(tmp_path, usual, other):
    write(tmp_path, usual, other)
    found = Pattern("*", tmp_path, has_factory=True).find()
    assert list(found.checkpoints) == [50]
    assert found.problems[0].startswith(f"{other} is not numbered as {usual} is")


def test_a_model_has_only_its_own_statistics_and_a_loop_of_links_ends(tmp_path):
    write(tmp_path, "a_1_steps.zip", "a_vecnormalize_1_steps.pkl", "a_2_steps.zip", "vecnormalize.pkl")
    write(tmp_path, "step3/model.zip", "step3/vecnormalize.pkl")
    (tmp_path / "step3/loop").symlink_to(".")
    found = Pattern("*", tmp_path).find().checkpoints
    assert [it.statistics for it in found.values()] == ["a_vecnormalize_1_steps.pkl", None, None]
    assert sorted(found[3].stamps) == ["step3/model.zip", "step3/vecnormalize.pkl"]
    assert Pattern("*/model.zip", tmp_path).find().checkpoints[3].statistics == "step3/vecnormalize.pkl"


def test_only_the_trainers_folder_is_left_out_of_the_record():
    source = Path("/project")
    assert Pattern("runs/m_*.zip", source).covers("/project/runs/other.bin", source)
    assert not Pattern("runs/m_*.zip", source).covers("/project/robot.xml", source)
    assert Pattern("m_*", source).covers("/project/m_1/weights.bin", source)
    assert not Pattern("m_*", source).covers("/project/robot.xml", source)


def archive(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return file.getvalue()


def safetensors():
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 16]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(16)


@pytest.mark.parametrize(
    ("ending", "content"),
    [
        ("zip", archive(data=b"{}", policy=archive(weights=b"1234"), more=b"56")),
        ("safetensors", safetensors()),
        ("pkl", pickle.dumps([1, 2, 3])),
        ("json", b'{"a": 1}'),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_file_is_whole_only_with_its_last_byte(tmp_path, ending, content):
    for length in range(len(content) + 1):
        write(tmp_path, f"1.{ending}", content=content[:length])
        why = why_not_whole(Pattern(f"*.{ending}", tmp_path, True).find().checkpoints[1])
        assert (why is None) == (length == len(content)), length


def test_torchs_formats_are_known_under_a_pickles_ending(tmp_path):
    import torch

    torch.save(torch.ones(2), tmp_path / "1.pkl", _use_new_zipfile_serialization=False)
    torch.save(torch.ones(2), tmp_path / "2.pkl")
    write(tmp_path, "3.pkl", content=(tmp_path / "2.pkl").read_bytes()[:-30])
    found = Pattern("*.pkl", tmp_path, True).find().checkpoints
    assert [why_not_whole(it) for it in found.values()] == [None, None, "3.pkl is cut short"]


def test_an_onnx_graph_that_is_cut_in_the_middle_is_not_whole(tmp_path):
    content = Path(save_graph(tmp_path / "1.onnx", ["batch"])).read_bytes()
    write(tmp_path, "2.onnx", content=content[: len(content) // 2])
    found = Pattern("*.onnx", tmp_path).find().checkpoints
    assert [why_not_whole(it) for it in found.values()] == [None, "2.onnx is cut short"]


def test_a_loader_gets_the_weights_that_were_found_or_an_error(tmp_path, request):
    request.addfinalizer(forget_fetched)
    write(tmp_path, "1/a")
    found = Pattern("*", tmp_path).find().checkpoints[1]
    whole = with_digests(found)
    with fetched(whole, read_files(whole)) as copy:
        assert (copy != tmp_path, (copy / "1/a").read_bytes()) == (True, b"weights")
    shutil.rmtree(copy)
    write(tmp_path, "1/a")  # the same again, as in another pod
    with pytest.raises(PolicyError, match="1 was overwritten"), fetched(whole, {}) as folder:
        write(folder, "1/a", content=b"other weights")
    with pytest.raises(PolicyError, match="1 was overwritten"):
        read_files(whole)
    assert with_digests(found) is None
    shutil.rmtree(tmp_path / "1")
    with pytest.raises(PolicyError, match="1 has been deleted"):
        read_files(whole)


class Watched:
    """A watch of a folder's entries, on a clock of its own."""

    def __init__(self, folder):
        self.now = 0
        self.watch = Watch(Pattern("*", folder, has_factory=True), {}, lambda: self.now)

    def taken_after(self, seconds, is_last_look=False):
        self.watch.look()
        self.now += seconds
        self.watch.look()
        steps = []
        while found := self.watch.newest_whole(is_last_look):
            self.watch.take(found)
            steps.append(found.step)
        return steps


def test_a_folder_that_the_trainer_pauses_in_waits_for_its_other_files(tmp_path):
    watched = Watched(tmp_path)
    write(tmp_path, "1/config")
    assert watched.taken_after(10) == []
    write(tmp_path, "1/weights", "2/config")
    assert watched.taken_after(1) == []
    assert watched.taken_after(1) == [1]
    assert watched.taken_after(9999) == []
    write(tmp_path, "2/weights")
    (tmp_path / "last").symlink_to("1")
    assert watched.taken_after(9999) == []
    (tmp_path / "last").unlink()
    (tmp_path / "last").symlink_to("2")
    assert watched.taken_after(0) == [2]
    write(tmp_path, "3/config")
    assert watched.taken_after(2, is_last_look=True) == [3]


def test_a_checkpoint_comes_again_if_it_is_overwritten_but_not_while_it_is_deleted(tmp_path):
    watched = Watched(tmp_path)
    write(tmp_path, "1/a", "1/b", "2/a", "2/b")
    assert watched.taken_after(2) == [2, 1]
    (tmp_path / "1/a").unlink()
    assert (watched.taken_after(2), watched.watch.changed_at) == ([], 0)
    shutil.rmtree(tmp_path / "1")
    write(tmp_path, "2/a", content=b"other weights")
    assert (watched.taken_after(20), watched.watch.has_lost_any) == ([2], True)
    write(tmp_path, "3/a")
    assert watched.taken_after(2) == []
    shutil.rmtree(tmp_path / "3")
    assert (watched.taken_after(2), watched.watch.left_out) == ([], {3: "3 was deleted before its turn"})


def test_a_checkpoint_that_keeps_changing_is_given_up_and_a_log_is_no_change(tmp_path):
    watched, taken = Watched(tmp_path), []
    for size in range(1, 8):
        write(tmp_path, "1/cache", "2/train.log", content=b"x" * size)
        write(tmp_path, *["2/a"] * (size == 1))
        taken += watched.taken_after(20)
    assert (taken, watched.watch.problems) == (
        [2, 1, 1, 1, 1, 1],
        ["1 keeps changing, so it is scored no more"],
    )


def test_a_watch_names_its_trouble_until_there_is_a_checkpoint(tmp_path):
    watch, troubles = Watch(Pattern("m_*", tmp_path), {}), []
    for name in "m_1.pt", "m_2.zip", "m_02.zip":
        write(tmp_path, name)
        watch.look()
        troubles.append(watch.trouble[:27])
    assert troubles == ["gymfleet cannot load m_1.pt", "", "m_02.zip, m_2.zip have the "]


def curves_of(outcomes, again=None, **others):
    """`outcomes` has each checkpoint's, by step. `again` has a step and its outcomes on new episodes."""

    def record(step, is_replay=False):
        checkpoint = CheckpointRecord(of="ppo", step=step, name="", digests={}, stamp="", is_replay=is_replay)
        return PolicyRecord(label="", definition={}, checkpoint=checkpoint)

    scores = {f"ppo@{step}": made_up(own) for step, own in outcomes.items()}
    records = {f"ppo@{step}": record(step) for step in outcomes}
    scores |= {name: made_up(own) for name, own in others.items()}
    records |= {name: PolicyRecord(label="", definition={}) for name in others}
    if again:
        scores["again"] = [it._replace(number=it.seed) for it in made_up(again[1], first_seed=1000)]
        records["again"] = record(again[0], is_replay=True)
    return scores, analyse_curves(scores, records, analyse, "there are none")[1]


def test_equal_checkpoints_are_rarely_called_worse_than_the_luckiest():
    random = np.random.default_rng(0)
    curves = [curves_of(dict(enumerate(random.normal(size=(20, 30)).tolist())))[1].curves for _ in range(100)]
    assert sum(any(it["ppo"].behind_best) for it in curves) <= 5


def test_fifty_checkpoints_have_a_row_each_in_step_order_and_a_few_sentences():
    outcomes = {step: [n < 2 * min(step, 55 - step) for n in range(60)] for step in range(50, 0, -1)}
    _, results = curves_of(outcomes, baseline=[False] * 60)
    assert (results.curves["ppo"].best_step, len(results.comparisons)) == (28, 50)
    lines = results_table(results).splitlines()
    assert [line.split()[0] for line in lines[1:52]] == [*(f"ppo@{n}" for n in range(1, 51)), "baseline"]
    assert [line.split("  ")[-1].strip() for line in lines[27:29]] == ["not shown worse", "the best"]
    assert len(lines) < 56
    assert "including the latest, at step 50. ppo@28 is better than baseline" in lines[-1]


@pytest.mark.parametrize("whole", [[-3.0] * 9 + [-9.0], [-2.0] * 10])
def test_a_checkpoint_does_not_become_the_best_by_breaking_the_simulator(whole):
    assert curves_of({1: whole, 2: [-2.0] + ["fault"] * 9})[1].curves["ppo"].best_step == 1


def test_a_verdict_does_not_end_on_the_flattered_score():
    _, results = curves_of({1: [True] * 30, 2: [True] * 30}, a=[False] * 30, b=[False] * 30)
    assert results.verdict.endswith("ppo@2 is better than each of the other 2 policies.")


def test_a_gate_goes_by_new_episodes_and_a_former_bests_do_not_count():
    outcomes, require = {1: [False] * 10, 2: [True] * 10}, {"policy": "ppo", "minSuccessRate": 0.9}
    scores, results = curves_of(outcomes, again=(2, [True, False] * 5))
    assert not judge_best(results, scores, Require.model_validate(require)).met
    scores, results = curves_of(outcomes, again=(1, [True, False] * 5))
    assert results.curves["ppo"].why_no_new_episodes == "there are none"
    assert judge_best(results, scores, Require.model_validate(require)).message.endswith("that chose it")


def test_a_gate_fails_if_the_best_has_failed_in_its_new_episodes():
    scores, results = curves_of({1: [False] * 10, 2: [True] * 10})
    require = Require.model_validate({"policy": "ppo", "minSuccessRate": 0.5})
    assert judge_best(results, scores, require).met
    found = judge_best(results, scores | {replay_of("ppo@2"): []}, require)
    assert (found.met, found.message) == (False, "ppo@2 has not finished its new episodes: there are none")


@pytest.mark.parametrize(("episodes", "expected"), [(10, range(10, 20)), (40, range(40, 50)), (50, range(0))])
def test_new_episodes_end_with_a_benchmarks_starts(episodes, expected):
    evaluate = {"episodes": episodes, "policies": [{"name": "a", "checkpoints": "*"}]}
    numbers, why = new_episodes(make_job(env={"benchmark": "libero/spatial"}, evaluate=evaluate))
    assert (numbers, "no more than the 50 starts" in (why or "")) == (expected, not expected)


@pytest.mark.parametrize(
    "fields",
    [
        {"output": {"url": "s3://results/run", "endpoint": "http://127.0.0.1:1"}},
        {"largeFiles": [{"path": "ppo", "url": "s3://models/ppo", "endpoint": "http://127.0.0.1:1"}]},
    ],
)
def test_a_local_run_looks_for_checkpoints_at_the_manifests_endpoint(fields, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    evaluate = {"episodes": 1, "policies": [{"name": "a", "checkpoints": "s3://models/ppo/*.zip"}]}
    pattern = policies_of(make_job(evaluate=evaluate, **fields).spec, None)["a"].checkpoints
    assert pattern.store.endpoint == "http://127.0.0.1:1"
