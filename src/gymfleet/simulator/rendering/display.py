"""A connection to the X display. It breaks when the display restarts, as the env's own will have."""

import ctypes
import os

from gymfleet.simulator.problems import Disconnected


class DisplayConnection:
    """Through XCB, which reports a broken connection where Xlib would end the process."""

    def __init__(self) -> None:
        self._xcb = xcb = ctypes.CDLL("libxcb.so.1")
        xcb.xcb_connect.restype = xcb.xcb_get_input_focus_reply.restype = ctypes.c_void_p
        xcb.xcb_get_input_focus.restype = ctypes.c_uint
        self._free = ctypes.CDLL(None).free
        self._name = os.environ.get("DISPLAY")
        self._connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
        if xcb.xcb_connection_has_error(self._connection):
            raise Disconnected(f"the X display {self._name} takes no connection")

    def check(self) -> None:
        """One round trip that changes nothing."""
        request = ctypes.c_uint(self._xcb.xcb_get_input_focus(self._connection))
        reply = self._xcb.xcb_get_input_focus_reply(self._connection, request, None)
        if not reply:
            raise Disconnected(f"the X display {self._name} has stopped or restarted")
        self._free(ctypes.c_void_p(reply))
