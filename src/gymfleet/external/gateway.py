"""A worker's gateway. To its agent it is a simulator, and a sampler's runner leases it as one."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from gymfleet.external.calls import Calls
from gymfleet.external.episode_store import EpisodeStore
from gymfleet.external.server import Server
from gymfleet.external.spaces import declaration_of, declared_space
from gymfleet.simulator.backends.backend import Backend
from gymfleet.simulator.build import build_instance
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.process_state import versions
from gymfleet.simulator.simulation import Simulation
from gymfleet.wire.lease_messages import AnswerClients
from gymfleet.wire.messages import Built, Message, Recipe
from gymfleet.wire.progress import IDLE, PROBE, Progress
from gymfleet.wire.spaces import Space, describe_space

_T = TypeVar("_T")
_SWEEP_SECONDS = 0.5


class Gateway(Simulation):
    """Runs the HTTP server in a thread, and passes its questions to the runner."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._loop = asyncio.new_event_loop()
        self._built: Built | None = None

    def build(self, recipe: Recipe) -> Built:
        """Starts the server on the first call only, since episodes outlast a sampler."""
        if not self._built:
            observations, actions = _spaces(recipe)
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
            self._await(self._listen(recipe, observations, actions))
            self._built = Built(
                observation_space=describe_space(observations),
                action_space=describe_space(actions),
                versions=versions(),
            )
        self.probe()
        return self._built

    def answer(self, request: Message) -> Message:
        if not isinstance(request, AnswerClients):
            return super().answer(request)
        self._progress.enter(PROBE)
        traffic = self._await(self._store.serve(request))
        self._progress.enter(IDLE)
        return traffic

    def check(self) -> None:
        """Hangs if the event loop is stuck, so that the agent replaces the gateway."""
        self._await(asyncio.sleep(0))

    def _await(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, recipe: Recipe, observations: Space, actions: Space) -> None:
        try:
            spaces = {
                "observation_space": declaration_of(observations),
                "action_space": declaration_of(actions),
            }
        except ValueError as error:
            raise RecipeError("spec.env", str(error)) from None
        self._store = EpisodeStore(recipe.settings, self._progress)
        calls = Calls(self._store, observations, actions, recipe.out_of_space)
        await Server(calls, self._store.gateway, spaces, recipe.settings).listen()
        self._sweep()

    def _sweep(self) -> None:
        self._loop.call_later(_SWEEP_SECONDS, self._sweep)
        self._store.expire()


def _spaces(recipe: Recipe) -> tuple[Space, Space]:
    if recipe.id or recipe.factory:
        with build_instance(recipe, 0, Backend(recipe)).env as env:
            return env.observation_space, env.action_space
    settings = recipe.settings
    try:
        return (
            declared_space(settings["observation_space"], "observationSpace"),
            declared_space(settings["action_space"], "actionSpace"),
        )
    except ValueError as error:
        raise RecipeError("spec.env.external", str(error)) from None
