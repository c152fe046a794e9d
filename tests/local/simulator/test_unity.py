"""The official mlagents-envs against stand-in players that speak its gRPC protocol."""

import json
import shutil
import sys

import numpy as np
import psutil
import pytest
from gymnasium import spaces

import gymfleet
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack
from gymfleet.policies.routing import PolicyVersions
from gymfleet.policies.team import pack_team
from gymfleet.sampling.orders import Order
from gymfleet.sampling.scene_simulator import SceneSimulator
from gymfleet.spec.names import SIMULATOR_PYTHON_VARIABLE, UNITY_PYTHON_VARIABLE
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.messages import Description
from tests.local.commands import Run, descendants
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.episodes import open_dataset
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES, ROOT
from tests.support.unity import PLAYERS, assert_hybrid_dataset, assert_is_one_walkers_episode
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
RECORDINGS = ROOT.parent / "shared/data/unity"


@pytest.fixture(scope="module")
def scene(python_310, tmp_path_factory):
    """Gives the arguments of `supervised` for a player with those arguments."""
    folder = tmp_path_factory.mktemp("players")
    for player in PLAYERS:
        shutil.copy(player, folder)

    def arguments(*args, agents=2, variables=None, unity=None, **spec):
        player = {"executable": str(folder / "unruly_player.py"), "args": [f"--agents={agents}", *args]}
        return {
            "variables": {SIMULATOR_PYTHON_VARIABLE: python_310} | (variables or {}),
            "env": {"type": "unity", "unity": player | (unity or {})},
            "envsPerSimulator": agents,
        } | spec

    return arguments


def rolled_out(worker, count, chunk=None, packed=None):
    """As a runner would."""
    lease, policy, slots = worker.lease(), PolicyVersions(), worker.site.job.spec.envs_per_simulator
    scene = SceneSimulator(Description("", 0, slots, 1, 0, **vars(worker.supervisor.built)), policy)
    policy.add(0, unpack(packed or pack("random", chunk=chunk), scene.spaces, masked=not chunk), in_use=())
    scene.attach(lease)
    scene.accept(Order(indices=range(count)))
    episodes = []
    while scene.has_work:
        asking = scene.needing_actions()
        policy.choose([episode for episode in asking if not episode.planned])
        episodes += (ended.as_episode(*scene.spaces[ended.role]) for ended in scene.step(asking, 1)[0])
    return sorted(episodes, key=lambda episode: episode.index)


def test_the_example_collects_agents_that_decide_at_different_times(python_310, tmp_path, leftovers):
    manifest, env = EXAMPLES / "unity/walkers.yaml", {UNITY_PYTHON_VARIABLE: python_310}
    result = Run(manifest, "--output=out", "--json", "--verbose", cwd=tmp_path, env=env).finish()
    assert (result.summary["episodes"], result.summary["faults"]) == (100, {})
    assert "player: time scale 20" in result.stderr
    dataset = open_dataset(tmp_path / "out")
    assert_hybrid_dataset(dataset, reward=0.5)
    assert {episode.observations[0, 0] for episode in dataset} == {100, 101, 102, 103}
    assert not leftovers()


@pytest.mark.parametrize(
    ("args", "chunk"),
    [(["--actions=discrete"], None), (["--staggered", "--flaw=respawns"], None), (["--staggered"], 3)],
)
def test_each_episode_is_one_agents_whole(scene, args, chunk):
    with supervised(**scene(*args, agents=3)) as worker:
        episodes = rolled_out(worker, 20, chunk)
    assert [episode.index for episode in episodes] == list(range(20))
    for e in episodes:
        assert_is_one_walkers_episode(e.observations, e.actions.ravel(), e.rewards, e.terminated, e.truncated)


def test_each_behaviour_has_its_policy_and_a_group_keeps_its_reward(scene):
    def walk(observations, context):
        assert set(context.agent) == {"Walker?team=0"}
        return np.full((len(observations), 1), 0.25, np.float32)

    def keep_goal(observations):
        return np.tile(np.float32([1, 0.5]), (len(observations), 1))

    team = pack_team({"Walker": pack(walk), "Goalie*": pack(keep_goal)})
    with supervised(**scene("--goalies=2", "--group", "--staggered", agents=4)) as worker:
        episodes = rolled_out(worker, 20, packed=team)
        assert worker.supervisor.built.seats == ["Goalie?team=1"] * 2 + ["Walker?team=0"] * 2
    expected = {"Walker?team=0": (4, [0.25] * 6, [0.25] * 6), "Goalie?team=1": (5, [1.5] * 2, [0] * 2)}
    assert {episode.agent for episode in episodes} == expected.keys()
    for e in episodes:
        size, moves, of_group = expected[e.agent]
        assert_is_one_walkers_episode(e.observations[:, :4], moves, e.rewards, e.terminated, e.truncated)
        assert (e.observations.shape[1], e.group_rewards.tolist(), e.agents) == (size, of_group, {e.agent: e})


@pytest.mark.skipif(not RECORDINGS.exists(), reason="the recordings are not part of the project")
@pytest.mark.parametrize(
    ("name", "records", "dones", "reward", "observation", "action"),
    [
        ("Expert3DBall", 549, 0, 54.8, 8, spaces.Box(-1, 1, (2,))),
        ("ExpertBasic", 73, 10, 9.28, 20, spaces.Discrete(3)),
    ],
)
def test_recordings_of_real_players_come_through_whole(
    scene, name, records, dones, reward, observation, action
):
    with supervised(**scene(f"--demo={RECORDINGS / name}.demo", agents=1)) as worker:
        episodes = rolled_out(worker, dones + 1)
    # The last is cut by the stand-in, with one observation of its own.
    assert [episode.terminated for episode in episodes] == [True] * dones + [False]
    assert sum(len(episode.observations) for episode in episodes) - 1 == records
    assert sum(episode.total_reward for episode in episodes) == pytest.approx(reward, abs=1e-4)
    assert episodes[0].observations.shape[1:] == (observation,)
    assert episodes[0].actions[0] in action


def test_in_lock_step_with_same_step_autoreset_no_step_is_missing(scene):
    with fleet_without_ray(1, **scene(agents=3)) as fleet:
        envs = fleet.vector_env(3, autoreset_mode="SameStep")
        observations, _ = envs.reset(seed=0)
        moves, whole = np.float32([[1], [0.7], [0.1]]), 0
        logs = [([first], []) for first in observations]
        for _ in range(12):
            observations, rewards, terminated, truncated, info = envs.step(moves)
            for slot, (seen, earned) in enumerate(logs):
                ended = terminated[slot] or truncated[slot]
                seen.append(info["final_obs"][slot] if ended else observations[slot])
                earned.append(rewards[slot])
                if ended:
                    assert_is_one_walkers_episode(
                        seen, [moves[slot, 0]] * len(earned), earned, terminated[slot], truncated[slot]
                    )
                    logs[slot], whole = ([observations[slot]], []), whole + 1
        assert (whole, envs.warnings) == (4 + 2 + 2, [])
        assert envs.reset()[0][:, 1:].tolist() == [[1, 0, 0]] * 3


def test_next_step_autoreset_is_refused_unless_the_scene_has_one_agent(scene):
    with fleet_without_ray(1, **scene()) as fleet, pytest.raises(gymfleet.UsageError, match='"SameStep"'):
        fleet.vector_env(2)
    with fleet_without_ray(1, **scene(agents=1)) as fleet:
        envs = fleet.vector_env(1)
        seen, earned, whole = [envs.reset()[0][0]], [], 0
        while whole < 3:
            [observation], [reward], [terminated], [truncated], _ = envs.step(np.float32([[0.7]]))
            seen.append(observation)
            earned.append(reward)
            if terminated or truncated:
                assert_is_one_walkers_episode(
                    seen, [np.float32(0.7)] * len(earned), earned, terminated, truncated
                )
                seen, earned, whole = [envs.step(np.float32([[9]]))[0][0]], [], whole + 1
        assert not envs.warnings


def test_each_lease_gets_a_new_player_and_recycling_leaves_room_for_episodes(scene):
    with supervised(**scene(health={"recycle": {"afterEpisodes": 2}})) as worker:
        first, pid = worker.lease(), worker.supervisor.process.pid
        first.run(Reset([0], [1]))
        first.close()
        assert len(rolled_out(worker, 2)) == 2
        assert worker.supervisor.process.pid != pid


def test_lock_step_is_refused_before_an_agent_gets_an_action_that_nobody_chose(scene):
    with fleet_without_ray(1, **scene("--staggered", agents=3)) as fleet:
        for make in (fleet.env, lambda: fleet.vector_env(2, autoreset_mode="SameStep")):
            with pytest.raises(gymfleet.UsageError, match="must be a multiple of 3"):
                make()
        envs = fleet.vector_env(3, autoreset_mode="SameStep")
        for _ in range(2):
            envs.reset()
            with pytest.raises(gymfleet.UsageError, match="decide at different times"):
                envs.step(np.float32([[0.25]] * 3))
        assert not envs.fault_counts


def test_a_camera_gives_its_bytes_with_a_display_and_the_port_is_on_loopback(scene, display):
    with supervised(**scene("--camera", variables=display, rendering={"mode": "xvfb"})) as worker:
        [[observation, _]] = worker.lease().run(Reset([0], [1]))
        sockets = psutil.Process(worker.supervisor.process.pid).net_connections("tcp")
    expected = np.full((12, 16, 3), 128, np.uint8)
    expected[:, 0] = (255, 10, 0)
    np.testing.assert_array_equal(observation["Camera"], expected, strict=True)
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_a_camera_that_sees_only_grey_is_not_ready(scene, display):
    with supervised(
        **scene("--camera", "--flaw=grey", variables=display, rendering={"mode": "xvfb"})
    ) as worker:
        assert "all one colour, [128, 128, 128]" in worker.next_fault().message


@pytest.mark.parametrize(
    ("args", "changes", "field", "expected"),
    [
        (["--camera"], {}, "rendering.mode", "camera sensor Camera would see only grey; use xvfb"),
        ([], {"envsPerSimulator": 1}, "envsPerSimulator", "is 1, and the scene has 2 agents (2 of Walker"),
        ([], {"envsPerSimulator": 3}, "envsPerSimulator", "is 3, and the scene has 2 agents"),
        (["--goalies=1"], {"envsPerSimulator": 1}, "envsPerSimulator", "1 of Goalie?team=1, 1 of Walker"),
        (["--goalies=1"], {"unity": {"behavior": "Walker"}}, "env.unity.behavior", "Goalie?team=1 without a"),
        ([], {"unity": {"behavior": "Runner"}}, "env.unity.behavior", "no behaviour Runner; it has Walker"),
        ([], {"unity": {"executable": "/nowhere/game"}}, "env.unity.executable", "does not exist"),
        (["-logFile", "x"], {}, "env.unity.args", "-logFile is set for you"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(scene, args, changes, field, expected):
    with supervised(**scene(*args, **changes)) as worker:
        fault = worker.next_fault()
    assert fault.field == f"spec.{field}"
    assert expected in fault.message


@pytest.mark.parametrize(
    ("flaw", "kind", "what", "cause"),
    [
        ("never connects", "hang", "did not connect within", "it got no display or graphics"),
        ("hangs in the handshake", "hang", "did not finish the handshake", "does not fit mlagents-envs"),
        ("dies in the handshake", "crash", "exited with status 3 in the handshake", "gRPC's plug-in"),
        ("hangs in the trial", "hang", "did not answer within", "a script threw IndexOutOfRange"),
        ("other protocol", "exception", "another version of the protocol", "does not fit mlagents-envs"),
    ],
)
def test_a_player_that_does_not_start_leaves_its_log_and_no_process(
    scene, leftovers, flaw, kind, what, cause
):
    with supervised(**scene(f"--flaw={flaw}", health={"startTimeoutSeconds": 10})) as worker:
        fault = worker.next_fault()
    assert fault.kind == kind
    assert what in fault.message
    assert cause in fault.message.partition("the likely cause: ")[2]
    assert "The player's log:\nMono path[0]" in fault.traceback
    assert not leftovers()


@pytest.mark.parametrize(
    ("flaw", "kind", "words"),
    [
        ("hangs", "hang", "a script threw NullReferenceException"),
        ("crashes", "crash", "killed by signal 6 while playing"),
        ("nan", "invalid", "observations provided had NaN"),
    ],
)
def test_a_player_that_fails_later_is_replaced_and_cannot_be_replayed(scene, tmp_path, flaw, kind, words):
    with supervised(**scene(f"--flaw={flaw}", health={"stepTimeoutSeconds": 4})) as worker:
        simulator = worker.lease()
        [player] = descendants("unruly_player.py")
        simulator.run(Reset([0, 1], [1, 2]))
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Step([0, 1], [np.float32([99])] * 2))
        wait_for(lambda: not player.is_running(), "the player's end", timeout=10)
        assert len(worker.lease().run(Reset([0, 1], [1, 2]))) == 2
    assert (gone.value.fault.kind, words in gone.value.fault.message) == (kind, True)
    if flaw == "crashes":
        result = Run(gone.value.fault.save(tmp_path), command="replay", cwd=tmp_path).finish()
        assert (result.status, "cannot be seeded" in result.last_line) == (2, True)


@pytest.mark.long
def test_a_sampler_replaces_faulted_episodes_and_gives_fragments_where_sb3_is_refused(
    scene, python_310, tmp_path
):
    from gymfleet.integrations.sb3 import FleetVecEnv

    def policy(observations, context):
        return np.float32([[99 if index == 5 else 0.4] for index in context.episode])

    spec = scene("--staggered", "--flaw=crashes", f"--once={tmp_path}/struck", agents=3)
    manifest = write_job(tmp_path, env=spec["env"] | {"python": python_310}, envsPerSimulator=3)
    checks = json.loads(Run(manifest, "--json", command="check", cwd=tmp_path).finish().stdout)["checks"]
    assert {check["name"] for check in checks if check["status"] != "pass"} == {"seeds", "files"}
    with gymfleet.launch(manifest) as fleet:
        with fleet.sampler(policy) as sampler:
            episodes = list(sampler.episodes(12))
            fragments = list(sampler.fragments(4, total=50))
        assert sampler.fault_counts == {"crash": 1}
        envs = FleetVecEnv(fleet, 3)
        assert envs.reset().shape == (3, 4)
        with pytest.raises(gymfleet.UsageError, match="decide at different times"):
            envs.step(np.zeros((3, 1), np.float32))
        envs.close()
    assert [(e.index, e.fault) for e in episodes] == [(index, None) for index in range(12)]
    for e in episodes:
        assert_is_one_walkers_episode(e.observations, e.actions.ravel(), e.rewards, e.terminated, e.truncated)
    assert sum(map(len, fragments)) >= 50
    for fragment in fragments:
        assert fragment.observations[:, 2].tolist() == list(
            range(fragment.start, fragment.start + len(fragment) + 1)
        )


@pytest.mark.long
def test_a_sampler_plays_two_behaviours_through_a_crash_and_check_passes(scene, python_310, tmp_path):
    def walk(observations):
        return np.float32([[99 if episode == 3 else 0.4] for episode in observations[:, 1]])

    spec = scene("--goalies=1", "--staggered", "--flaw=crashes", f"--once={tmp_path}/struck", agents=3)
    manifest = write_job(tmp_path, env=spec["env"] | {"python": python_310}, envsPerSimulator=3)
    checks = json.loads(Run(manifest, "--json", command="check", cwd=tmp_path).finish().stdout)["checks"]
    assert {check["name"] for check in checks if check["status"] != "pass"} <= {"seeds", "files"}
    with gymfleet.launch(manifest) as fleet:
        with pytest.raises(gymfleet.UsageError, match="no pattern matches the agent Goalie"):
            fleet.sampler(agents={"Walker": walk})
        with fleet.sampler(
            agents={"Walker": {"policy": walk, "shared": True}, "Goalie": "random"}
        ) as sampler:
            fragments = list(sampler.fragments(4, total=120))
    assert sampler.fault_counts == {"crash": 1}
    shapes = {(it.agent, it.observations.shape[1], it.actions.shape[1]) for it in fragments}
    assert shapes == {("Walker?team=0", 4, 1), ("Goalie?team=1", 5, 2)}
    for it in fragments:
        np.testing.assert_allclose(np.diff(it.observations[:, 3]), it.actions.sum(axis=1), atol=1e-4)


def test_without_its_python_a_local_run_says_how_to_get_one(tmp_path):
    manifest = write_job(
        tmp_path, env={"type": "unity", "unity": {"executable": "a"}, "python": sys.executable}
    )
    result = Run(manifest, command="check", cwd=tmp_path).finish()
    assert result.status == 2
    assert "is Python 3.11" in result.last_line
    assert "micromamba create" in result.last_line
