"""The start of a simulator's process, which inherits three files: its socket, its progress and its stack."""

import contextlib
import faulthandler
import os
import socket
import sys
from collections.abc import Callable

from gymfleet.simulator.lookup import source_path
from gymfleet.simulator.serve import Server
from gymfleet.simulator.simulation import Simulation
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import STACK_SIGNAL, Recipe
from gymfleet.wire.progress import PID, Progress


def main(
    new_simulation: Callable[[Recipe, Progress], Simulation], control: int, shared: int, stack: int
) -> int:
    """Serves the simulation that the recipe calls for. Returns the exit status."""
    for descriptor in (shared, stack):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stack)
    faulthandler.register(STACK_SIGNAL, stack)
    # If the kernel must kill for memory, it should take this process and not the agent or Ray.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    del sys.argv[1:]  # an env may parse them
    agent = Channel(socket.socket(fileno=control))
    recipe = agent.receive()
    assert isinstance(recipe, Recipe)
    progress = Progress(shared, recipe.envs)
    progress.header[PID] = os.getpid()
    simulation = new_simulation(recipe, progress)
    # Only now, so that a user's file cannot shadow a module that we import.
    sys.path[:0] = source_path()
    return Server(agent, recipe, progress, simulation).run()
