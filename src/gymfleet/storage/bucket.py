"""A folder in an S3 or Google Cloud Storage bucket. Credentials are those of the process that uses it."""

import contextlib
import functools
import os
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from obstore import exceptions
from obstore.store import GCSStore, S3Store

from gymfleet.process.waiting import Wait, backoff
from gymfleet.storage.google_keys import token_provider
from gymfleet.storage.store import DRAFT_SUFFIX, Stamp, Store, Unreachable

Result = TypeVar("Result")
# Large files go up in pieces, and this bounds the memory that takes.
_UPLOAD: dict[str, Any] = {"chunk_size": 16 * 2**20, "max_concurrency": 3}
_RETRIES: Any = {"max_retries": 5, "retry_timeout": timedelta(seconds=20)}
# The longest wait for the next bytes of an answer. The first bytes come only once an upload has ended, so
# each timeout doubles this for the next try.
STALL_SECONDS, _MOST_DOUBLINGS = 120.0, 4
# Without conditional writes, a rival that has found no file gets this long to write its own.
SETTLE_SECONDS = 2.0
_TRIES_WITHOUT_WAITING = 3
_STATUS = re.compile(r"status code: (\d{3})")
_MAY_PASS = re.compile(r"408|429|5(?!01)..")
_CODE_AND_MESSAGE = re.compile(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", re.DOTALL)
_NO_KEYS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "set GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY",
}


class _Hiccup(Unreachable):
    """An answer that concerns one request only, and that obstore does not try again."""


class _Stalled(Unreachable):
    """Nothing has come for too long."""


@dataclass(frozen=True)
class Bucket(Store):
    """The folder at `url`: `s3://bucket/folder` or `gs://bucket/folder`, with no slash at its end."""

    url: str
    endpoint: str | None = None
    waits: bool = True
    after_outage: Callable[[], None] | None = None

    def __str__(self) -> str:
        return self.url

    def inside(self, name: str) -> Self:
        return replace(self, url=f"{self.url}/{name}")

    def impatient(self) -> Self:
        return replace(self, waits=False, after_outage=None)

    def checking(self, check: Callable[[], None]) -> Self:
        return replace(self, after_outage=check)

    def require_writable(self) -> None:
        name = f".{secrets.token_hex(4)}{DRAFT_SUFFIX}"
        self.entries()  # first, since some servers make the bucket that a file is put into
        self.write(name, b"")
        self.delete([name])

    def entries(self, folder: str = "") -> set[str]:
        return {name for name in self._listed(folder) if not name.endswith(DRAFT_SUFFIX)}

    def sizes(self, folder: str = "") -> dict[str, int]:
        return {name: stamp.size for name, stamp in self.stamps(folder).items()}

    def stamps(self, folder: str = "") -> dict[str, Stamp]:
        """The stamp of each file below `folder`, by its whole name."""
        start = len(self._key("")) + bool(self._key(""))
        return self._call(
            lambda client: {
                it["path"][start:]: _stamp(it)
                for page in client.list(self._key(folder) or None, chunk_size=1000)
                for it in page
                if it["path"] != self._key(folder)
            }
        )

    def exists(self, name: str) -> bool:
        try:
            self._call_on(name, lambda client: client.head(self._key(name)))
        except FileNotFoundError:
            return False
        return True

    def read(self, name: str) -> bytes:
        return self._call_on(name, lambda client: bytes(client.get(self._key(name)).bytes()))

    def download(self, name: str, path: Path) -> Stamp:
        """Copy the file to that path, and return the stamp of what was copied."""

        def get(client: Any) -> Stamp:
            answer = client.get(self._key(name))
            stamp = _stamp(answer.meta)
            with path.open("wb") as file:  # each try starts anew
                file.writelines(answer.stream())
            return stamp

        return self._call_on(name, get)

    @contextlib.contextmanager
    def local_copy(self, name: str) -> Iterator[Path]:
        with tempfile.NamedTemporaryFile(prefix="gymfleet-") as copy:
            self.download(name, Path(copy.name))
            yield Path(copy.name)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            self.copy_in(name, file)

    def write(self, name: str, data: bytes) -> None:
        self._call(lambda client: client.put(self._key(name), data, **_UPLOAD))

    def copy_in(self, name: str, source: IO[bytes]) -> None:
        def put(client: Any) -> None:
            source.seek(0)
            client.put(self._key(name), source, **_UPLOAD)

        self._call(put)

    def create(self, name: str, data: bytes) -> None:
        if not (self.exists(name) or self._create_alone(name, data)):
            time.sleep(SETTLE_SECONDS)
        if self.read(name) != data:
            raise FileExistsError("it exists")

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self._call_on(name, lambda client: client.delete(self._key(name)))  # noqa: B023

    def _key(self, name: str) -> str:
        return "/".join(filter(None, [*self.url.split("/")[3:], name]))

    def _listed(self, folder: str) -> set[str]:
        listed = self._call(lambda client: client.list_with_delimiter(self._key(folder) or None))
        paths = [*listed["common_prefixes"], *(it["path"] for it in listed["objects"])]
        # A console makes an empty object for a new folder.
        return {path.rpartition("/")[2] for path in paths if path != self._key(folder)}

    def _create_alone(self, name: str, data: bytes) -> bool:
        """Write the file unless it exists. Return whether the server keeps rivals from replacing it."""
        try:
            for _ in range(2):  # some servers ignore the condition, which the second write shows
                self._call(lambda client: client.put(self._key(name), data, mode="create"))
        except FileExistsError:
            return True
        except Unreachable:
            raise
        except OSError:  # Backblaze B2 refuses the condition; any other refusal comes again here
            if not self.exists(name):
                self.write(name, data)
        return False

    def _call_on(self, name: str, request: Callable[[Any], Result]) -> Result:
        """Make a request for a file that may be missing. With keys for one folder, that gives a 403."""
        try:
            return self._call(request)
        except PermissionError:
            folder, _, file = name.rpartition("/")
            if file not in self._listed(folder):
                raise FileNotFoundError("it has no such file") from None
        return self._call(request)  # it may have appeared in between

    def _call(self, request: Callable[[Any], Result]) -> Result:
        scheme, _, bucket = self.url.split("/")[:3]
        wait = Wait(None, logged=True)
        failures = stalls = 0
        while True:
            seconds = STALL_SECONDS * 2 ** min(stalls, _MOST_DOUBLINGS)
            try:
                return request(_client(scheme[:-1], bucket, self.endpoint, seconds, os.getpid()))
            except FileNotFoundError:
                raise FileNotFoundError("it has no such file, or there is no such bucket") from None
            except exceptions.BaseError as error:
                failure = _as_os_error(error, scheme[:-1])
            failures += 1
            stalls += isinstance(failure, _Stalled)
            is_brief = isinstance(failure, _Hiccup) and failures < _TRIES_WITHOUT_WAITING
            if not (is_brief or (self.waits and isinstance(failure, Unreachable))):
                raise failure
            wait.check(lambda: f"{self}: {failure}")  # noqa: B023
            time.sleep(backoff(failures, longest=2))
            if self.after_outage:
                self.after_outage()


def _stamp(facts: Any) -> Stamp:
    """Servers quote a tag in some answers and not in others."""
    return Stamp(facts["size"], (facts["e_tag"] or "").strip('"'))


@functools.cache
def _client(scheme: str, bucket: str, endpoint: str | None, stall_seconds: float, pid: int) -> Any:
    """The client of this process. `pid` is in the cache's key, since connections do not survive a fork."""
    # `timeout` covers a whole body, and cannot be turned off.
    options: Any = {
        "timeout": timedelta(days=30),
        "read_timeout": timedelta(seconds=stall_seconds),
        "allow_http": True,
    }
    if scheme == "gs":
        provider = token_provider()
        return GCSStore(bucket, credential_provider=provider, client_options=options, retry_config=_RETRIES)
    # A bulk delete is a request to the whole bucket, which keys for one folder may not make.
    settings: Any = {"disable_bulk_delete": True} | ({"endpoint": endpoint} if endpoint else {})
    return S3Store(bucket, **settings, client_options=options, retry_config=_RETRIES)


def _as_os_error(error: Exception, scheme: str) -> OSError:
    text, _, source = str(error).partition("\n\nDebug source")
    found, answer = _STATUS.search(text), _CODE_AND_MESSAGE.search(text)
    status = found[1] if found else ""
    cause = f"{answer[2]} ({answer[1]})" if answer else " ".join(text.split())[:400]
    # obstore takes every 409 for a file that exists, but S3 means that two requests have met.
    if status == "409" or (status == "400" and "<Code>RequestTimeout</Code>" in text):
        return _Hiccup(cause)
    if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
        return FileExistsError("it exists")
    if isinstance(error, exceptions.UnauthenticatedError):  # also for whatever a token provider raises
        return Unreachable(cause) if f"provider: {Unreachable.__name__}:" in text else OSError(cause)
    if "169.254.169.254" in text or "metadata.google.internal" in text:
        return Unreachable(f"there are no credentials, and this machine has no identity; {_NO_KEYS[scheme]}")
    if "redirect" in text.lower():
        return OSError("the bucket is in another region; set AWS_REGION")
    if isinstance(error, exceptions.PermissionDeniedError):
        return PermissionError(cause)
    if not status and "kind: Timeout" in source:
        return _Stalled(cause)
    may_pass = _MAY_PASS.fullmatch(status) if status else "HTTP error" in text or "request" in text
    return Unreachable(cause) if may_pass else OSError(cause)
