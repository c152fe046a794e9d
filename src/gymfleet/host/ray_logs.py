"""Ray's log monitor, which sends what tasks print to their clients."""

import contextlib
import logging
import threading
from pathlib import Path

from ray._private import log_monitor
from ray._private.node import Node


class _TidyMonitor(log_monitor.LogMonitor):  # type: ignore[misc]
    """Ray keeps the logs of workers that have ended open, until it has 200. Each lost runner leaves two."""

    def check_log_files_and_publish_updates(self) -> bool:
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
