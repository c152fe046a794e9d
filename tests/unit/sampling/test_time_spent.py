import os
from dataclasses import replace

import pytest

from gymfleet.episodes.timing import Timing
from gymfleet.policies.packing import Endpoint, PackedPolicy
from gymfleet.sampling.time_spent import TimeAnalysis
from gymfleet.spec.status import TimeSpent
from gymfleet.wire.messages import Description
from tests.support.jobs import make_job

CORES = len(os.sched_getaffinity(0))
SERVER = Endpoint("openpi", "ws://model", 1, 1)
LONE_SERVER = replace(SERVER, one_at_a_time=True)
FEW, MANY = {"rows": 10, "calls": 10}, {"rows": 10**5, "calls": 10**5}
ENV, POLICY = Timing(8, 2, env=7, **FEW), Timing(2, 8, env=1, **FEW)
OWN, DRAWING = Timing(8, 2, env=1, **MANY), Timing(8, 2, env=7, drawing=6, **FEW)
PIXELS = {"observe": "pixels", "mode": "egl"}
MORE = "raise replicas or simulatorsPerReplica, with more CPUs."
WATCHED, SMALLER = {"why_every_frame": "Log sees them"}, f"draw fewer or smaller frames, or {MORE}"


def spent(timing, policy="a:b", server=None, max_batch=None, local=None, engine="", rendering=None, **facts):
    job = make_job(rendering=rendering or {}).for_workers()
    spaces = {"observation_space": [], "action_space": []}
    description = Description("", 0, 1, 1, 0, **spaces, versions={engine: "1"}, job=job, **facts)
    return TimeAnalysis(timing, description, PackedPolicy(policy, server=server), max_batch, local).spent()


@pytest.mark.parametrize(
    ("timing", "job", "ending"),
    [
        (ENV, {}, f"The env takes the most time: {MORE}"),
        (replace(ENV, outage=500), {"max_batch": 16}, f"The env takes the most time: {MORE}"),
        (ENV, {"local": CORES - 1}, f": raise simulatorsPerReplica, up to this machine's {CORES} cores."),
        (ENV, {"local": CORES}, ": run more simulators on a cluster, since this machine's cores are full."),
        (ENV, {"server": LONE_SERVER}, ": the server allows only one episode at a time."),
        (replace(ENV, replacing=9), {}, "or raise health.recycle."),
        (replace(ENV, idle=11), {}, "would not help."),
        (OWN, {}, f"own work takes the most time: raise envsPerSimulator, or {MORE}"),
        (replace(OWN, remembering=1), {}, f": {MORE}"),
        (OWN, {"env_type": "unity"}, f": {MORE}"),
        (OWN, {"engine": "pybullet", "rendering": PIXELS}, f": {MORE}"),
        (replace(OWN, **FEW), {}, f": make observations and infos smaller, or {MORE}"),
        (replace(OWN, **FEW, steps=10**5), {}, f": raise envsPerSimulator, or {MORE}"),
        (replace(DRAWING, skipping=1, steps=50), WATCHED, f"too, since Log sees them: {SMALLER}"),
        (replace(DRAWING, skipping=1, steps=10), WATCHED, f"the most time: {SMALLER}"),
        (replace(OWN, **FEW), {"benchmark": "pusht"}, f": {MORE}"),
        (
            replace(DRAWING, skipping=1),
            {"engine": "mujoco", "rendering": PIXELS, "skips_frames": True, "benchmark": "libero"},
            f"Drawing takes the most time: use rendering.mode gpu, or {MORE}",
        ),
        (
            DRAWING,
            {"engine": "mujoco", "rendering": PIXELS, "skips_frames": True},
            "Drawing takes the most time: set rendering.quality to fast, lower rendering.width and height, "
            f"use rendering.mode gpu, or {MORE}",
        ),
        (
            replace(DRAWING, skipping=1),
            {
                "engine": "mujoco",
                "rendering": PIXELS | {"mode": "gpu", "quality": "fast"},
                "skips_frames": True,
            },
            f": raise chunk, lower rendering.width and height, or {MORE}",
        ),
        (replace(DRAWING, skipping=1), {"rendering": PIXELS}, f": {MORE}"),
        (
            DRAWING,
            {"engine": "pybullet"},
            f": draw fewer or smaller frames, use rendering.mode gpu, or {MORE}",
        ),
        (POLICY, {}, f": raise envsPerSimulator for larger batches, set shared, or {MORE}"),
        (replace(POLICY, **MANY), {}, f": raise envsPerSimulator for larger batches, or {MORE}"),
        (replace(POLICY, remembering=1), {}, f"The policy takes the most time: {MORE}"),
        (POLICY, {"policy": "random"}, f"The policy takes the most time: {MORE}"),
        (Timing(1, 4, 5, rows=160, calls=10), {"max_batch": 16}, "or else shared.replicas."),
        (Timing(1, 4, 5, rows=80, calls=10), {"max_batch": 16}, "shared.replicas or chunk."),
        (POLICY, {"max_batch": 16}, f"room for more rows: raise envsPerSimulator, or {MORE}"),
        (Timing(2, 8, rows=10), {"server": SERVER}, ": run more replicas of it, or raise chunk."),
        (Timing(2, 8, rows=10), {"server": LONE_SERVER}, ": raise chunk."),
        (Timing(2, 8, rows=10), {"server": replace(SERVER, protocol="vla-eval")}, "replicas of it."),
        (Timing(2, 8, rows=10), {"server": SERVER, "benchmark": "libero"}, ": run more replicas of it."),
        (Timing(2, 8, rows=10), {"server": LONE_SERVER, "benchmark": "libero"}, "one episode at a time."),
        (Timing(1, 4, 5, rows=80, calls=10), {"max_batch": 16, "benchmark": "libero"}, "shared.replicas."),
    ],
)
def test_the_advice_has_only_what_can_help_with_the_largest_share(timing, job, ending):
    assert spent(timing, **job).advice.endswith(ending)


def test_shares_and_the_batch_size():
    time = spent(Timing(9, 4, 3, 2, env=8, drawing=5, replacing=2, rows=25, calls=10))
    assert time.in_words == (
        "25% in the env, 25% drawing, 20% in the policy, 5% in gymfleet, 25% waiting; 2.5 rows in a call"
    )
    assert time.simulators == 0.55


def test_a_summary_without_the_parts_of_simulators_still_reads():
    stored = TimeSpent.model_validate({"simulators": 0.1, "policy": 0.4, "waiting": 0.5})
    assert stored.in_words == "10% in simulators, 40% in the policy, 50% waiting"


def test_envs_that_call_in_get_no_shares_that_nobody_has_measured():
    time = spent(Timing(8, 2, env=8, **FEW), env_type="external")
    assert time.in_words.startswith("80% in simulators, 20% in the policy, 0% waiting")
