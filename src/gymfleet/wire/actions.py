"""An episode's actions as text for a fault report, with every bit and dtype intact."""

import base64
import zlib
from typing import Any

from gymfleet.wire.values import WireError, decode, encode

MAX_PACKED_BYTES = 256 * 1024


def pack_actions(actions: list[Any]) -> str | None:
    """Returns the actions as text, or None if that would be too long for a report."""
    packed = base64.b64encode(zlib.compress(encode(actions))).decode()
    return packed if len(packed) <= MAX_PACKED_BYTES else None


def unpack_actions(packed: str) -> list[Any]:
    """The reverse of `pack_actions`."""
    try:
        actions = decode(zlib.decompress(base64.b64decode(packed)))
    except (zlib.error, ValueError) as error:
        raise WireError(str(error)) from None
    if not isinstance(actions, list):
        raise WireError("not a list of actions")
    return actions
