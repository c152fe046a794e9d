"""Runs in a container, with nothing of ours, and prints its other processes with their memory in MiB."""

import contextlib
import json
import os
from pathlib import Path


def describe(process: Path) -> dict[str, object]:
    text = (process / "smaps_rollup").read_text()
    fields = {line.partition(":")[0]: line.split()[1] for line in text.splitlines() if line.endswith("kB")}
    return {
        "pid": int(process.name),
        "command": (process / "cmdline").read_text().replace("\0", " ")[:200],
        # A page that several processes share counts for each in part.
        "proportional": int(fields["Pss"]) / 1024,
        "descriptors": len(os.listdir(process / "fd")),
    }


if __name__ == "__main__":
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, KeyError):  # it has ended
            if int(path.name) != os.getpid():
                found.append(describe(path))
    print(json.dumps(found))
