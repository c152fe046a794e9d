import numpy as np
import pytest

import gymfleet

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda fleet: fleet.vector_env(2.0), "num_envs"),
        (lambda fleet: fleet.vector_env(0), "num_envs"),
        (lambda fleet: fleet.vector_env(2, on_fault="x"), "on_fault"),
        (lambda fleet: fleet.env(wait_timeout="3"), "wait_timeout"),
        (lambda fleet: fleet.sampler(wait_timeout=float("nan")), "wait_timeout"),
        (lambda fleet: fleet.sampler(envs="2"), "envs"),
        (lambda fleet: fleet.sampler().fragments(7, total=1e3), "total"),
        (lambda fleet: fleet.sampler().episodes(None), "count"),
        (lambda fleet: fleet.sampler().episodes(1, start=-1), "start"),
    ],
)
def test_a_bad_argument_is_named(fleet, call, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must be"):
        call(fleet)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ("sample_policies:absent", "^policy: sample_policies has no attribute absent"),
        (lambda rows: (np.zeros((len(rows), 2)), {"value": rows}), "returned a tuple.*gymfleet.PolicyOutput"),
        (lambda rows: np.zeros((len(rows), 5, 2)), "if it returns chunks of actions, set chunk"),
        (lambda rows: np.zeros((len(rows), 3)), r"not shape \(\d, 3\)$"),
    ],
)
def test_a_bad_policy_is_explained(fleet, policy, words):
    with fleet.sampler(policy, envs=1) as sampler, pytest.raises(gymfleet.PolicyError, match=words):
        next(sampler.episodes(1))
