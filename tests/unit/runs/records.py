"""A run's record without a fleet."""

import contextlib

from gymfleet.leasing.workers import Workers
from gymfleet.runs.policy import policies_of
from gymfleet.runs.provenance import Provenance
from gymfleet.runs.teams import as_played
from tests.support.datasets import folder_at


@contextlib.contextmanager
def recording(source, output, job, description, resume="asked", about=None):
    """Yields the record of a run that works in `source`, once it has read the files."""
    contents = "data" if job.spec.collect else "scores"
    with contextlib.closing(folder_at(output, job, resume, contents)) as folder:
        policies = as_played(job.spec, policies_of(job.spec, None))
        provenance = Provenance(folder, contents, job, policies, bool(job.spec.collect))
        if about:
            provenance.assume_if_unknown(about)
        provenance.take(Workers.on_this_machine("default", "job", source), description, None)
        provenance.folder = folder
        yield provenance
