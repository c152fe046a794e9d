"""An episode's id says which gateway has it. It is signed, so that no gateway can be sent elsewhere."""

import base64
import hmac
from dataclasses import dataclass

from gymfleet.external.refusal import Refused


@dataclass(frozen=True)
class GatewayAddress:
    """The gateway that has an episode."""

    worker: str
    address: str
    # Another process may come to have the same address.
    gateway: str


class Ids:
    """Makes and reads episode ids with one key."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def make(self, home: GatewayAddress, number: int) -> str:
        place = base64.urlsafe_b64encode(f"{home.address} {home.gateway}".encode()).decode().rstrip("=")
        body = f"{home.worker.replace(' ', '-')}.{number}.{place}"
        return f"{body}.{self.signature(body)}"

    def read(self, episode_id: str) -> tuple[GatewayAddress, int]:
        body, _, signature = episode_id.rpartition(".")
        if not is_same(signature, self.signature(body)):
            raise Refused(404, "unknown_episode", f"this job has started no episode {episode_id!r:.120}")
        worker, number, place = body.rsplit(".", 2)
        address, gateway = base64.urlsafe_b64decode(place + "==").decode().split()
        return GatewayAddress(worker, address, gateway), int(number)

    def signature(self, text: str) -> str:
        return hmac.new(self._key, text.encode(errors="backslashreplace"), "sha256").hexdigest()[:24]


def is_same(given: str, expected: str) -> bool:
    """Compares secrets in constant time."""
    return hmac.compare_digest(
        given.encode(errors="backslashreplace"), expected.encode(errors="backslashreplace")
    )
