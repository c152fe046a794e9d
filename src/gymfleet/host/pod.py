"""What the pods that run a Ray node do alike."""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.spec import names
from gymfleet.worker.requirements import python_with

SCRATCH = Path(names.POD_SCRATCH)


def install_requirements(stopping: threading.Event) -> str:
    """Installs the job's `requirements`, and returns the interpreter that has them."""
    requirements = json.loads(os.environ.get(names.REQUIREMENTS_VARIABLE, "[]"))
    return python_with(requirements, SCRATCH / names.REQUIREMENTS_FOLDER, Path.cwd(), stopping)


def exit_status_of(work: Callable[[], int | None]) -> int | None:
    """Runs `work`. A FleetError gives status 1, and its headline is the last line of the pod's log."""
    try:
        return work()
    except FleetError as error:
        print(error.details, error.headline, sep="\n", file=sys.stderr)
        return 1
