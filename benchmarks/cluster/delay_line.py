"""A link to another network namespace that holds each packet for a while. Not every kernel has netem."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator

_TUNSETIFF, _BARE_TUNNEL = 0x400454CA, 0x1001
_MTU = 65000


class DelayLine:
    round_trip_seconds = 0.0

    @contextlib.contextmanager
    def to(self, pid: int) -> Iterator[None]:
        """That process has a network namespace of its own. Its only route then leads here."""
        near, far, closing = _tunnel("near"), _tunnel("far"), threading.Event()
        _ip(f"link set far netns {pid}\nlink set near up mtu {_MTU}\naddress add 10.79.0.1/24 dev near")
        _ip(
            f"link set lo up\nlink set far up mtu {_MTU}\naddress add 10.79.0.2/24 dev far\n"
            "route add default dev far",
            "nsenter",
            f"--target={pid}",
            "--net",
        )
        carrier = threading.Thread(target=self._carry, args=({near: far, far: near}, closing))
        carrier.start()
        try:
            yield
        finally:
            closing.set()
            carrier.join()
            os.close(near)
            os.close(far)

    def _carry(self, other_end: dict[int, int], closing: threading.Event) -> None:
        held: deque[tuple[float, int, bytes]] = deque()
        while not closing.is_set():
            wait = max(0, held[0][0] - time.perf_counter()) if held else 0.1
            for end in select.select(other_end, [], [], wait)[0]:
                due = time.perf_counter() + self.round_trip_seconds / 2
                held.append((due, other_end[end], os.read(end, _MTU)))
            while held and held[0][0] <= time.perf_counter():
                with contextlib.suppress(OSError):  # the other namespace has gone
                    os.write(*held.popleft()[1:])


def _tunnel(name: str) -> int:
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _BARE_TUNNEL))
    return end


def _ip(commands: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", "-batch", "-"], input=commands + "\n", text=True, check=True)
