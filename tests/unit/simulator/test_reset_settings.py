import pytest

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.reset_settings import prepare_reset
from gymfleet.worker.recipes import recipe_for
from tests.samples.scored_envs import Aim
from tests.support.jobs import make_job

OPTIONS = {"level": 1, "state": {"at": ["$episode"]}, "file": "scene-$episode.xml"}


def recipe(**env):
    return recipe_for(make_job(env={"id": "a", **env}).spec)


def test_a_tasks_entries_go_on_top_and_the_number_is_filled_in():
    env, tasks = Aim(), [{"name": "a"}, {"name": "b", "resetOptions": {"level": 2}}]
    given = recipe(tasks=tasks, resetOptions=OPTIONS, resetAttributes={"scene": "$episode", "seconds": 1})
    assert prepare_reset(env, given, 1, 7) == {"level": 2, "state": {"at": [7]}, "file": "scene-7.xml"}
    assert (env.scene, repr(env.seconds)) == (7, "1.0")


def test_an_episode_without_a_number_gets_only_the_fixed_entries():
    env = Aim()
    assert prepare_reset(
        env, recipe(resetOptions=OPTIONS, resetAttributes={"scene": "$episode"}), 0, None
    ) == {"level": 1}
    assert env.scene is None


@pytest.mark.parametrize(("name", "problem"), [("sceen", "did you mean scene"), ("step", "is a method")])
def test_an_attribute_that_setting_would_not_reach_is_refused(name, problem):
    with pytest.raises(RecipeError, match=problem):
        prepare_reset(Aim(), recipe(resetAttributes={name: 1}), 0, 0)


@pytest.mark.parametrize("text", ["${episode}", "$Episode", "$episodes", "$(episode)", "$index", "a-$seed"])
def test_a_misspelt_placeholder_is_refused(text):
    with pytest.raises(ValueError, match=r"write \$episode"):
        recipe(resetOptions={"a": [text]})
