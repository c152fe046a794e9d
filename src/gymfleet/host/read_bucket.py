"""Writes a bucket's folder to stdout as a tar archive, for `gymfleet fetch`. Its pod has the job's keys."""

import sys
import tarfile

from gymfleet.errors import FleetError
from gymfleet.storage.places import is_result, store_at
from gymfleet.storage.store import explained


def main(url: str, *left_out: str) -> None:
    """Writes the results at `url`, less the folders `left_out`."""
    store = store_at(url).impatient()
    with explained(store, FleetError, "read"), tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name in (name for name in store.sizes() if is_result(name, left_out)):
            with store.local_copy(name) as path:
                path.chmod(0o644)
                archive.add(path, name)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except FleetError as error:
        sys.exit(str(error))
