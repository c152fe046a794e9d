import subprocess
import sys
import threading

import gymnasium
import pytest

import gymfleet
from gymfleet import ManifestError, UsageError
from gymfleet.client.local.env_argument import pack_env
from tests.support.jobs import make_job

LIVE = gymnasium.make("CartPole-v1")
LOCK = threading.Lock()
DIGEST = """
import gymnasium
from gymfleet.client.local.env_argument import pack_env
class Mine(gymnasium.Env):
    level = {!r}
    def is_easy(self, task):
        return task in {{'reach', 'push', 'lift', 'open', 'close'}}
print(pack_env(lambda: Mine()).digest)
"""


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"env": LIVE}, "env is already built. A copy of a live env would share or lose its connection"),
        ({"env": lambda: LIVE}, "refers to an env that is already built.*build it inside the callable"),
        ({"env": lambda: LOCK}, "cannot be pickled.*lock"),
        ({"env": [dict, dict]}, "pass one callable, and their number as simulators"),
        ({"file": lambda: None}, "pass an id or a callable as env="),
        ({"file": "CartPole-v1"}, "pass an id or a callable as env="),
        ({"simulators": 2}, "launch needs an env"),
        ({"file": {"env": {"python": "python3.10"}}, "env": dict}, "cannot reach the other Python"),
    ],
)
def test_what_cannot_travel_is_refused_before_anything_starts(arguments, words):
    with pytest.raises(UsageError, match=words):
        gymfleet.launch(**arguments)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"env": {"id": "A-v0"}, "replica": 2}, "spec.replica: .*replicas"),
        ({"env": {"id": "A-v0", "kwargs": {"table": {1: 2}}}}, "env.kwargs.table: .*inside a callable"),
        ({"env": {"factory": dict}}, "env.factory: .*env=lambda"),
    ],
)
def test_a_mistake_in_a_dict_is_named_by_its_field(spec, words):
    with pytest.raises(ManifestError, match=words):
        gymfleet.launch(spec)


def test_the_same_code_has_one_digest_in_every_process_and_other_code_another():
    first, again, other = (
        subprocess.check_output([sys.executable, "-c", DIGEST.format(n * 32)]) for n in "aab"
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("env", "stored"),
    [
        ("CartPole-v1", {"id": "CartPole-v1", "imports": ["gymfleet.local.launched_env"]}),
        (dict, {"factory": "gymfleet.local.launched_env:dict"}),
    ],
)
def test_the_env_of_a_result_that_the_release_stored_is_the_same_env(env, stored):
    assert make_job(env=stored).spec.env == make_job(env=pack_env(env).fields).spec.env
