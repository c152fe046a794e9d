"""`python -m gymfleet.external`, which the agent starts in place of a simulator."""

import sys

from gymfleet.external.gateway import Gateway
from gymfleet.simulator.serve import main

if __name__ == "__main__":
    sys.exit(main(lambda _, progress: Gateway(progress), *map(int, sys.argv[1:])))
