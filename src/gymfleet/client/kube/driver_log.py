"""What a job's drivers print, each line once, however often they or the connection are replaced."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from gymfleet.client.kube.api import KubeJob, explained
from gymfleet.spec.status import timestamp


class DriverLog:
    """Remembers how far each driver's log has been read."""

    def __init__(self) -> None:
        # For each pod, the time from which to read, and the lines since then that have been given out.
        self._since: dict[str, str] = {}
        self._seen: dict[str, Counter[bytes]] = {}
        self._finished: set[str] = set()

    def new_lines(self, job: KubeJob) -> Iterator[bytes]:
        """The lines that were printed since the last call. Raises FleetError if the API cannot be asked."""
        for pod in job.pods("driver"):
            name = pod.metadata.name
            states = {it.name: it.state for it in pod.status.container_statuses or ()}
            if not (state := states.get("driver")) or name in self._finished:
                continue
            is_lost = pod.metadata.deletion_timestamp and not _is_ready(pod)
            if state.terminated:
                yield from self._read(job, name, has_ended=True)
                self._finished.add(name)
            elif state.running and not is_lost:
                yield from self._read(job, name, has_ended=False)

    def _read(self, job: KubeJob, pod: str, has_ended: bool) -> Iterator[bytes]:
        path = f"/api/v1/namespaces/{job.namespace}/pods/{pod}/log?container=driver&timestamps=true"
        with explained(f"read the log of {pod}"):
            text = job.get(path + (f"&sinceTime={self._since[pod]}" if pod in self._since else ""), {})
        # What follows the last newline may not be a whole line yet.
        lines = [line for line in text.split(b"\n")[: None if has_ended else -1] if line[:4].isdigit()]
        seen = self._seen.get(pod, Counter()).copy()
        for line in lines:
            if seen[line]:
                seen[line] -= 1
            else:
                yield line.partition(b" ")[2]
        if lines:
            # A second earlier, since the two streams of a container can overtake each other.
            latest = datetime.fromisoformat(lines[-1].partition(b" ")[0].decode())
            self._since[pod] = timestamp(latest.astimezone(UTC) - timedelta(seconds=1))
            self._seen[pod] = Counter(lines)


def _is_ready(pod: Any) -> bool:
    return any(it.type == "Ready" and it.status == "True" for it in pod.status.conditions or ())
