"""`python -m gymfleet.simulator`, which the agent starts."""

import gc
import sys

from gymfleet.simulator.envs import Envs
from gymfleet.simulator.serve import main
from gymfleet.simulator.simulation import Simulation
from gymfleet.simulator.unity.simulation import UnitySimulation
from gymfleet.wire.messages import Recipe
from gymfleet.wire.progress import Progress


def _new_simulation(recipe: Recipe, progress: Progress) -> Simulation:
    return UnitySimulation(progress) if recipe.type == "unity" else Envs(progress)


if __name__ == "__main__":
    gc.freeze()  # each rebuild collects, which then passes over what is imported by now
    sys.exit(main(_new_simulation, *map(int, sys.argv[1:])))
