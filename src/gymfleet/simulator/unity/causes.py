"""What a player's log says about why it has failed."""

from __future__ import annotations

import re

_AT_THE_START = (
    (
        r"error while loading shared libraries: (\S+?):",
        "it lacks the library {0}; install that in the image, or copy the build's whole folder",
    ),
    (
        r"Data folder not found|There should be '.*_Data'|Failed to load UnityPlayer",
        "its _Data folder or UnityPlayer.so is missing; copy the build's whole folder",
    ),
    (
        r"(?i)(unable to|failed to|could not|cannot) open (x )?display|valid graphics context|"
        r"No supported renderers|Unable to find a supported OpenGL|Desktop is 0 x 0|video subsystem",
        "it got no display or graphics; use rendering.mode xvfb, or a server build in mode none",
    ),
    (
        r"DllNotFoundException.*grpc|Error loading native library",
        "it could not load gRPC's plug-in; build for Linux x86_64, and copy the build's whole folder",
    ),
    (
        r"Couldn't connect to trainer|Will perform inference|communication API version",
        "it gave the connection up and plays by itself; its ML-Agents package must speak protocol 1.x",
    ),
)
_AT_ANY_TIME = ((r"(?m)^(\w*Exception\b.{0,200})", "a script threw {0}"),)
_BY_MOMENT = {
    "connect": "the first scene has no agent whose Behavior Type is Default, or the build has no ML-Agents",
    "handshake": "its ML-Agents package does not fit mlagents-envs 1.1.0, or the scene fails as it loads",
    "play": "a script is stuck, or no agent asks for decisions",
}


def likely_cause(log: str, moment: str, status: int | None) -> str:
    """`status` is None while it runs."""
    if status == -9:
        return "it was killed, perhaps for lack of memory"
    for pattern, cause in _AT_ANY_TIME if moment == "play" else (*_AT_THE_START, *_AT_ANY_TIME):
        if found := re.search(pattern, log):
            return cause.format(*found.groups())
    if status is not None and moment != "handshake":
        return "it crashed; see its log" if status else "a script called Application.Quit"
    return _BY_MOMENT[moment]
