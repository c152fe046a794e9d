"""Gives this process what a job's simulators find around them: working directory, import path and display."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from gymfleet.client.local.layout import LocalSource, local_source
from gymfleet.process.scratch import scratch_folder
from gymfleet.simulator.lookup import source_path
from gymfleet.spec import names
from gymfleet.spec.load import Manifest
from gymfleet.spec.model import Spec
from gymfleet.worker.display import require_xvfb, start_display
from gymfleet.worker.requirements import user_cache
from gymfleet.worker.simulator_python import prepare_python


@contextlib.contextmanager
def as_in_a_simulator(spec: Spec, source: Manifest | Path) -> Iterator[LocalSource]:
    """For a command's own process: its environment and import path are not put back."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        place = local_source(source, scratch) if isinstance(source, Manifest) else LocalSource(source, {})
        os.environ.update(place.variables)
        os.environ[names.SIMULATOR_PYTHON_VARIABLE] = prepare_python(spec.env, user_cache(), place.folder)
        if spec.rendering.has_display:
            require_xvfb()
            display, variables = start_display(scratch, echo=False)
            stack.callback(display.stop)
            os.environ.update(variables)
        if search_path := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
        stack.enter_context(contextlib.chdir(place.folder))
        sys.path[:0] = source_path()
        yield place
