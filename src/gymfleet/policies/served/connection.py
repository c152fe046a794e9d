"""One connection to a policy server: what all protocols have in common."""

import contextlib
import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import msgpack
import numpy as np

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.packing import Endpoint
from gymfleet.spec import names

DIAL_SECONDS = 5
_LONGEST_DETAILS = 8000
# The fields of a greeting that differ between two replicas of one server, or after its restart.
_NOT_OF_THE_MODEL = re.compile(r"(server_)?(pid|host(name)?|pod|port|device|time(stamp)?|uptime.*|started.*)")


class Unreachable(Exception):
    """The server takes no connection just now."""


class CallFailed(Exception):
    """One call went wrong, and its connection is of no further use. `what` follows the server's name."""

    def __init__(self, what: str, details: str = "", timed_out: bool = False) -> None:
        super().__init__(what)
        self.details, self.timed_out = details[-_LONGEST_DETAILS:], timed_out


class ErrorReply(CallFailed):
    """The server has sent an error, which may be a whole traceback."""

    def __init__(self, text: str) -> None:
        earlier, _, last_line = text.strip().rpartition("\n")
        super().__init__(f"answered with an error: {last_line:.500}", text if earlier else "")


class OutOfStep(CallFailed):
    """Earlier replies may have been taken for those of other requests, so the episode must run again."""


class Connection:
    """The base of each protocol. Raises Unreachable, or PolicyError if trying again would not help."""

    # Whether the server keeps a memory of the episode, which goes with the connection.
    remembers: ClassVar[bool]
    # How many actions the project's own client carries out for each call, by benchmark.
    chunks: ClassVar[Mapping[str, int]] = {}

    def __init__(self, server: Endpoint, benchmark: str = "") -> None:
        """`benchmark` is the name without a suite, such as `libero`."""
        self.server, self.benchmark, self.opened_at = server, benchmark, time.monotonic()
        self.queued_seconds = 0.0
        """The part of its calls so far that the server says it did not spend on them."""
        self._closing = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                self._open()
                self._greet()
            except CallFailed as failure:
                raise Unreachable(f"instead of greeting, it {failure}; check server.protocol") from None
            except OSError as error:
                raise Unreachable(error.strerror or str(error)) from None
            on_failure.pop_all()

    def begin(self, episode: Recording) -> None:
        """Comes before an episode's first request."""

    def request_for(self, episode: Recording) -> dict[str, Any]:
        """The request that is sent without an adapter."""
        raise NotImplementedError

    def actions_of(self, reply: Mapping[str, Any]) -> Any:
        """The action or the chunk that is carried out without an adapter."""
        raise NotImplementedError

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """One call. Raises CallFailed."""
        raise NotImplementedError

    def end(self, episode: Recording) -> None:
        """Comes after an episode that has ended."""

    def close(self) -> None:
        self._closing.close()

    def _open(self) -> None:
        raise NotImplementedError

    def _greet(self) -> None:
        raise NotImplementedError

    def _note_greeting(self, greeting: Mapping[Any, Any]) -> None:
        self.server.greeting = dict(_digests_of_fields(greeting))

    def _encode(self, value: Any) -> Any:
        """The protocol's form of a value that msgpack does not know. Raises TypeError if it has none."""
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"it holds a {type(value).__name__}, and only plain data and numbers can be sent")
        return self._encode_array(value)

    def _encode_array(self, value: Any) -> Any:
        raise NotImplementedError

    def _decode(self, fields: dict[Any, Any]) -> Any:
        raise NotImplementedError

    def _packed(self, message: Any) -> bytes:
        try:
            return bytes(msgpack.packb(message, default=self._encode))
        except (TypeError, ValueError, OverflowError) as error:
            raise PolicyError(f"the request cannot be sent to {self.server.name}: {error}") from None

    def _unpacked(self, data: bytes) -> Any:
        try:
            return msgpack.unpackb(data, object_hook=self._decode, strict_map_key=False)
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise CallFailed(f"sent what cannot be read ({error!s:.200})") from None

    def _key_refused(self, sign: str) -> PolicyError:
        cause = "refused the key" if self.server.key else "needs a key"
        fix = (
            f"set server.keySecret to a Secret with it under {names.SERVER_KEY}, and in a local run also "
            f"{names.SERVER_KEY_VARIABLE}; in Python, pass it as key"
        )
        return PolicyError(f"{self.server.name} {cause} ({sign}); {fix}")

    def _timed_out(self) -> CallFailed:
        what = f"did not answer within {self.server.timeout_seconds:g} s (server.timeoutSeconds)"
        return CallFailed(what, timed_out=True)


def array_from(data: bytes, dtype: str, shape: list[int]) -> Any:
    """An array that its receiver may change."""
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _digests_of_fields(fields: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _digests_of_fields(value, f"{above}{key}.")
        elif not _NOT_OF_THE_MODEL.fullmatch(str(key)):
            content = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
            yield f"{above}{key}", hashlib.sha256(content).hexdigest()[:16]
