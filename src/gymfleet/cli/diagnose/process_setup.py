"""Gives this process what a job's simulators find around them: working directory, import path and display."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from gymfleet.client.local.layout import LocalSource, local_source
from gymfleet.process.scratch import scratch_folder
from gymfleet.simulator.lookup import source_path
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import Spec
from gymfleet.worker.display import require_xvfb, start_display
from gymfleet.worker.simulator_python import local_variables


def find_source(
    given: Path | None, manifest: Path | str | None, folder: Path | None = None
) -> Manifest | Path:
    """Where an earlier run's code is: at --source, with its manifest, in `folder`, or else here."""
    if given:
        return given.absolute() if given.is_dir() else load(given.absolute())
    if manifest and os.path.isfile(manifest):
        return load(manifest)
    return folder if folder and folder.is_dir() else Path.cwd()


@contextlib.contextmanager
def as_in_a_simulator(spec: Spec, source: Manifest | Path) -> Iterator[LocalSource]:
    """Sets up a command's own process. Its environment and import path are not put back afterwards."""
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        place = local_source(source, scratch) if isinstance(source, Manifest) else LocalSource(source, {})
        os.environ.update(place.variables)
        os.environ.update(local_variables(spec.env, place.folder))
        if spec.rendering.has_display:
            require_xvfb()
            display, variables = start_display(scratch, echo=False)
            stack.callback(display.stop)
            os.environ.update(variables)
        stack.enter_context(contextlib.chdir(place.folder))
        sys.path[:0] = source_path()
        yield place
