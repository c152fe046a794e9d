"""Started by the agent, with the number of an inherited socket."""

from __future__ import annotations

import faulthandler
import os
import signal
import socket
import sys

from gymfleet.simulator.serve import serve
from gymfleet.wire.channel import Channel

if __name__ == "__main__":
    faulthandler.enable()
    # Exiting, rather than dying, lets envs close what they opened.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # Only now, so that a user's file cannot shadow a module that we import.
    sys.path.insert(0, os.getcwd())
    sys.exit(serve(Channel(socket.socket(fileno=int(sys.argv[1])))))
