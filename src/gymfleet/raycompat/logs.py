"""Ray's log monitor, which sends what tasks print to their clients."""

import contextlib
import logging
import os
import threading
import time
from pathlib import Path

from ray._private import log_monitor
from ray._private.node import Node

# Longer than the step of any file system's timestamps.
_SETTLE_SECONDS = 2
_TIDY_SECONDS = 1


class _TidyMonitor(log_monitor.LogMonitor):  # type: ignore[misc]
    """Ray keeps the logs of workers that have ended open, until it has 200. Each lost runner leaves two."""

    _changed = 0
    _settles_at: float | None = None
    _tidy_at = 0.0

    def should_update_filenames(self, last_file_updated_time: float) -> bool:
        """Ray searches the folder ten times a second, also when no file has come."""
        with contextlib.suppress(OSError):
            if (changed := os.stat(self.logs_dir).st_mtime_ns) != self._changed:
                self._changed, self._settles_at = changed, time.monotonic() + _SETTLE_SECONDS
        if self._settles_at is None or not super().should_update_filenames(last_file_updated_time):
            return False
        if time.monotonic() >= self._settles_at:
            self._settles_at = None  # this search finds whatever came with the same timestamp
        return True

    def check_log_files_and_publish_updates(self) -> bool:
        if time.monotonic() < self._tidy_at:
            return bool(super().check_log_files_and_publish_updates())
        # Before reading, so that a worker's last words are sent.
        ended = [
            log
            for log in self.open_file_infos
            if isinstance(log.worker_pid, int) and not self.is_proc_alive_fn(log.worker_pid)
        ]
        if super().check_log_files_and_publish_updates():
            return True
        for log in ended:
            self.open_file_infos.remove(log)
            log.file_handle.close()
            path = Path(log.filename)
            with contextlib.suppress(OSError):
                path.rename(path.parent / "old" / path.name)
        self._tidy_at = time.monotonic() + _TIDY_SECONDS
        return False


def monitor_logs_in_a_thread(node: Node, dashboard: bool) -> None:
    """The caller has loaded Ray, and has nothing else to do. A dashboard shows logs only where they began."""
    log_monitor.logger.setLevel(logging.WARNING)
    monitor = (log_monitor.LogMonitor if dashboard else _TidyMonitor)(
        node.node_ip_address,
        node.get_logs_dir_path(),
        node.get_gcs_client(),
        log_monitor.is_proc_alive,
        gcs_address=node.gcs_address,
    )
    threading.Thread(target=monitor.run, daemon=True).start()
