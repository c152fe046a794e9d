"""`download URL FOLDER` brings one of `spec.largeFiles` from its bucket, before the pod starts."""

import sys

from gymfleet.errors import FleetError
from gymfleet.storage.places import copy_files, store_at


def main(url: str, folder: str) -> None:
    """Copies the files. If that raises FleetError, the kubelet tries again."""
    if not copy_files(store_at(url).impatient(), store_at(folder)):
        raise FleetError(f"{url} has no files; send them with gymfleet upload")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except FleetError as error:
        sys.exit(str(error))
