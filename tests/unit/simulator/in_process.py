"""A simulator's envs in the test's own process."""

import contextlib
import dataclasses
import sys
from unittest import mock

from gymfleet.simulator.envs import Envs
from gymfleet.wire.lease_messages import Step
from gymfleet.wire.progress import Progress
from gymfleet.worker.recipes import recipe_for
from tests.support.jobs import make_job


@contextlib.contextmanager
def envs_of(make=None, rendering=None, **env):
    """Yields what the trial found, and fresh envs. `make` is a factory."""
    given = {"factory": f"{__name__}:make"} if make else {}
    recipe = recipe_for(make_job(env=given | env, rendering=rendering or {}).spec)
    recipe = dataclasses.replace(recipe, trial_tasks=list(range(1, len(recipe.tasks))))
    envs = Envs(Progress.unwatched())
    with (
        mock.patch.object(sys.modules[__name__], "make", make, create=True),
        # A back end takes over the engines of its whole process, and other tests share this one.
        mock.patch("gymfleet.simulator.backends.backend.when_imported"),
        mock.patch("gymfleet.simulator.rendering.modes.set_up", return_value=None),
        contextlib.closing(envs),
    ):
        tried = envs.build(recipe)
        envs.build(tried.applied_to(recipe))
        yield tried.built, envs


def play(envs, reset, act):
    """The rows of one episode's steps. `act` gets each observation."""
    [[observation, _]], rows = envs.run(reset), []
    while not (rows and any(rows[-1][2:4])):
        rows += envs.run(Step([0], [act(observation)]))
        observation = rows[-1][0]
    return rows
