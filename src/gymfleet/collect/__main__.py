"""The main process of a collect Job's pod. It has no credentials, so the operator comes for its reports."""

import contextlib
import os
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path

from gymfleet.client.fleet import Fleet
from gymfleet.client.session import node_session
from gymfleet.collect.collection import Collection
from gymfleet.collect.dataset import require_free
from gymfleet.errors import FleetError
from gymfleet.host.assignment import Share, assigned_head, assigned_job
from gymfleet.host.signals import interrupt_on_signals
from gymfleet.host.status_server import serve_status
from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport

_TERMINATION_MESSAGE = Path("/dev/termination-log")


def main() -> int:
    job, share = assigned_job(), Share.from_environment()
    folder = Path(output) if (output := os.environ.get(names.OUTPUT_VARIABLE)) else None
    collection = Collection(job, folder)

    def report(error: str | None = None) -> str:
        summary = collection.summary()
        on_volume = summary.dataset and os.path.relpath(summary.dataset, names.OUTPUT_MOUNT)
        return DriverReport(
            summary=summary.model_copy(update={"dataset": on_volume}), error=error
        ).fitted_json()

    serve_status(share.ip, {"/status": lambda: (200, report())})
    interrupt_on_signals()
    error = None
    try:
        if folder:
            require_free(folder)
        session = node_session(assigned_head(), None, None, share)
        with (
            session,
            Fleet(job.metadata.namespace, job.metadata.name, ExitStack(), None) as fleet,
        ):
            collection.run(fleet)
    except FleetError as failure:
        print(failure, file=sys.stderr)
        error = failure.headline
    except KeyboardInterrupt:
        error = "the driver's pod was told to stop, by an eviction or a deletion"
    except Exception as failure:
        traceback.print_exc()
        error = f"{type(failure).__name__}: {failure}"
    print(final := report(error))
    with contextlib.suppress(OSError):
        _TERMINATION_MESSAGE.write_text(final)
    return 1 if error else 0


if __name__ == "__main__":
    sys.exit(main())
