"""Keeps two runs from writing to one folder."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from typing import IO

from gymfleet.errors import FleetError, FolderBusy
from gymfleet.process.signals import checkpoint
from gymfleet.spec.names import JOB_FILE, OWNER_FILE
from gymfleet.storage.store import Store

# Where there are no locks, the owner shows that it lives by writing its file anew.
RENEW_SECONDS, EXPIRY_SECONDS = 4.0, 12.0
_OPEN = "open"


class Ownership:
    """The folder's OWNER_FILE names the run that may write. Every commit checks it first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.token = secrets.token_hex(8)
        self.was_taken = False
        self._lock: IO[bytes] | None = None
        self._state, self._renewals = "closed", 0
        self._writing, self._closing = threading.Lock(), threading.Event()
        self._renewer: threading.Thread | None = None

    def take_new(self, job: bytes) -> None:
        """Take a folder that was empty when the run began, and write `job` into it."""
        taken = FleetError(f"another run has taken {self._store}; choose a new folder")
        try:
            self._store.create(OWNER_FILE, self._text())
        except FileExistsError:
            raise taken from None
        if self._store.exists(JOB_FILE):
            self._store.delete([OWNER_FILE])
            raise taken
        self._hold(job)

    def take_over(self, job: bytes, keep_job: Callable[[], bool]) -> None:
        """Take an earlier run's folder, or raise FolderBusy. `job` is written unless `keep_job()`."""
        busy = FolderBusy(f"another run is writing to {self._store}")
        try:
            self._lock = self._store.lock(JOB_FILE)
        except BlockingIOError:
            raise busy from None
        if not self._lock and (seen := _read(self._store)):
            until = time.monotonic() + EXPIRY_SECONDS
            while time.monotonic() < until and (now := _read(self._store)):
                if now != seen:
                    raise busy
                checkpoint()
                time.sleep(RENEW_SECONDS / 8)
        self._store.write(OWNER_FILE, self._text())
        self._hold(None if keep_job() else job)

    def require(self) -> None:
        """Raise FleetError if this run has had the folder, and lost it."""
        if self.was_taken and not self._owns(self._store):
            raise FleetError(
                f"{self._store} is no longer this run's: it was removed, or another has taken it"
            )

    def open_to_workers(self) -> None:
        if self._state != _OPEN:
            self._state = _OPEN
            self._renew(self._store)

    def close(self) -> None:
        self._closing.set()
        if self._renewer:
            self._renewer.join(RENEW_SECONDS)
        with contextlib.suppress(OSError):
            if self._owns(self._store.impatient()):
                self._store.impatient().delete([OWNER_FILE])
        if self._lock:
            self._lock.close()

    def _hold(self, job: bytes | None) -> None:
        self.was_taken = True
        if job is not None:
            self._store.write(JOB_FILE, job)
            if self._lock:  # the lock is on the file that was replaced
                self._lock.close()
            self._lock = self._store.lock(JOB_FILE)
        if not self._lock:
            self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
            self._renewer.start()

    def _keep_renewing(self) -> None:
        while not self._closing.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):
                self._renew(self._store.impatient())

    def _renew(self, store: Store) -> None:
        with self._writing:
            self._renewals += 1
            if self._owns(store) and not self._closing.is_set():
                store.write(OWNER_FILE, self._text())

    def _owns(self, store: Store) -> bool:
        return self.was_taken and _read(store).startswith(self.token.encode())

    def _text(self) -> bytes:
        return f"{self.token} {self._state} {self._renewals}\n".encode()


def is_open_to(store: Store, token: str) -> bool:
    """Whether a worker sees the very folder of the run with that token, and may write there."""
    return _read(store).startswith(f"{token} {_OPEN}".encode())


def _read(store: Store) -> bytes:
    try:
        return store.read(OWNER_FILE)
    except (FileNotFoundError, NotADirectoryError):
        return b""
