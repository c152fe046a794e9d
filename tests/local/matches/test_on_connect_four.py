"""`fleet.collect` and `fleet.evaluate` with several agents, on one fleet whose simulator is killed twice."""

import json
import threading

import msgpack
import pytest
from websockets.sync.server import serve

import gymfleet
from tests.local.commands import Run
from tests.samples.match_policies import leftmost, plain_game, tower
from tests.support.agent_datasets import read_matches
from tests.support.episodes import read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
SEATS = ["player_0", "player_1"]
TOWER, LEFTMOST, ANYWHERE = (f"match_policies:{name}" for name in ("tower", "leftmost", "anywhere"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def kills(tmp_path_factory):
    return tmp_path_factory.mktemp("kills")


@pytest.fixture(scope="module")
def fleet(source, kills):
    env = {
        "type": "pettingzoo",
        "factory": "agent_envs:game",
        "kwargs": {"name": "four", "kills": str(kills)},
    }
    with gymfleet.launch(write_job(source, env=env, envsPerSimulator=2, rendering={"width": 64})) as fleet:
        yield fleet


def test_a_collect_keeps_whole_matches_amid_kills_and_resumes_with_the_same_policies(fleet, kills, tmp_path):
    agents = {"player_*": leftmost, "player_0": {"policy": TOWER, "shared": True}}
    summary = fleet.collect(agents=agents, episodes=6, output=tmp_path, videos=1)
    assert summary["retries"] >= len(list(kills.iterdir())) == 2
    with pytest.raises(gymfleet.UsageError, match=r"made with spec\.collect\.agents"):
        fleet.collect(agents=agents | {"player_*": TOWER}, episodes=8, output=tmp_path, resume=True)
    summary = fleet.collect(agents=agents, episodes=8, output=tmp_path, resume=True)
    actions, returns = plain_game(tower, leftmost)
    assert (summary["episodes"], summary["mean_returns"]) == (8, returns)
    matches = read_matches(tmp_path)
    assert list(matches) == list(range(8))
    for index, own in matches.items():
        assert {name: episode.actions.tolist() for name, (_, episode) in own.items()} == actions
        assert {name: episode.rewards.sum() for name, (_, episode) in own.items()} == returns
        assert {about["seed"] for about, _ in own.values()} == {gymfleet.episode_seed(0, index)}
    assert len(decoded((tmp_path / "videos/episode-0000.mp4").read_bytes())[0]) == summary["steps"] / 8 + 1


def test_each_pair_plays_both_seatings_and_a_resume_plays_only_the_new_ones(fleet, source, tmp_path):
    policies, output = {"<tower>": TOWER, "any": ANYWHERE}, tmp_path / "out"
    first = fleet.evaluate(policies, seats=SEATS, episodes=12, output=output)
    policies["left"] = leftmost
    results = fleet.evaluate(policies, seats=SEATS, episodes=12, output=output, resume=True, videos=1)
    assert results == json.loads((output / "summary.json").read_text())

    games = read_table(output)
    assert len(games) == sum(it.read_text().count("\n") for it in output.glob("scores/episodes*")) == 6 * 12
    assert len({game["seed"] for game in games}) == 12
    for match in results["matches"]:
        winners = [it["winner"] for it in games if {it["first"], it["second"]} == {match["a"], match["b"]}]
        assert [match[key] for key in ("wins", "draws", "losses")] == [
            winners.count(name) for name in (match["a"], "", match["b"])
        ]
    against_any, against_left, _ = results["matches"]
    assert against_any["p_value"] == first["matches"][0]["p_value"] < against_any["p_adjusted"]
    plain = plain_game(tower, leftmost)[1]["player_0"], plain_game(leftmost, tower)[1]["player_1"]
    assert [it["wins"] - it["losses"] for it in against_left["by_seat"].values()] == [12 * it for it in plain]
    assert (against_left["better"], next(iter(results["ratings"]))) == ("left", "left")
    assert any("alike between <tower> and left" in warning for warning in results["warnings"])
    page = (output / "report.html").read_text()
    assert (results["videos"], page.count("<video"), "<tower>" in page) == (6, 6, False)

    [game] = [it for it in games if (it["policy"], it["episode"]) == ("any vs left", "7")]
    arguments = output, 7, "--policy=any vs left", f"--source={source}", "--output=game.mp4"
    filmed = Run(*arguments, cwd=tmp_path, command="film").finish()
    assert filmed.status == 0, filmed.stderr
    assert len(decoded((tmp_path / "game.mp4").read_bytes())[0]) == int(game["length"]) + 1
    for other in {"seats": SEATS[::-1]}, {}:
        with pytest.raises(gymfleet.UsageError, match=r"made with spec\.evaluate\.seats"):
            fleet.evaluate(policies, episodes=12, output=output, resume=True, **other)


def test_a_resume_notices_that_a_members_server_has_new_weights(fleet, tmp_path):
    greeting = {"step": 100, "callers": 0}

    def answer(connection):
        greeting["callers"] += 1
        connection.send(msgpack.packb(greeting))
        for _ in connection:
            connection.send(msgpack.packb({"actions": 6}))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        served = {"server": {"protocol": "openpi", "url": f"ws://127.0.0.1:{server.socket.getsockname()[1]}"}}
        arguments = {"agents": {"player_0": served, "player_1": LEFTMOST}, "output": tmp_path}
        fleet.collect(episodes=1, **arguments)
        assert fleet.collect(episodes=2, resume=True, **arguments)["episodes"] == 2
        greeting["step"] = 200
        with pytest.raises(gymfleet.UsageError, match="step in the greeting of the policy player_0 has"):
            fleet.collect(episodes=3, resume=True, **arguments)


def test_a_broken_policy_stops_only_its_own_matches(fleet):
    policies = {"tower": TOWER, "broken": "match_policies:broken", "left": LEFTMOST}
    with pytest.warns(UserWarning, match="no idea"):
        results = fleet.evaluate(policies, seats=SEATS, episodes=1)
    assert [(it["a"], it["b"]) for it in results["matches"]] == [("tower", "left")]
    assert [name for name, it in results["policies"].items() if it["error"]] == ["broken"]
    assert set(results["ratings"]) == {"tower", "left"}
    with pytest.raises(gymfleet.PolicyError, match="for broken, the policy raised"):
        fleet.evaluate({name: policies[name] for name in ("tower", "broken")}, seats=SEATS, episodes=1)


def test_what_cannot_work_is_refused_and_leaves_nothing(fleet, tmp_path):
    two, output = {"a": TOWER, "b": LEFTMOST}, tmp_path / "out"
    for message, arguments in {
        "'player_2' matches no agent": {"seats": ["player_0", "player_2"]},
        "seats cannot go with metrics": {"seats": SEATS, "metrics": ["moves"]},
        "seats cannot go with vary": {"seats": SEATS, "vary": {"actionDelay": [1]}},
        "seats cannot go with log": {"seats": SEATS, "log": {"tensorboard": True}},
        "trajectories": {"trajectories": True},
    }.items():
        with pytest.raises(gymfleet.UsageError, match=message):
            fleet.evaluate(two, episodes=1, output=output, **arguments)
    for message, arguments in {
        "no pattern matches the agent player_1": {"agents": {"player_0": TOWER}},
        "each pattern has its own policy": {"agents": {"*": TOWER}, "policy": TOWER},
        "a LeRobot dataset has one robot": {"format": "lerobot"},
    }.items():
        with pytest.raises(gymfleet.UsageError, match=message):
            fleet.collect(episodes=1, output=output, **arguments)
    assert not list(output.rglob("*"))
