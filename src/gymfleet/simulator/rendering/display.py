"""A connection to the X display, which breaks along with the env's own when the display restarts."""

import ctypes
import os

from gymfleet.simulator.problems import EngineFault


class DisplayConnection:
    """Uses XCB, which reports a broken connection where Xlib would end the process."""

    def __init__(self) -> None:
        self._xcb = xcb = ctypes.CDLL("libxcb.so.1")
        xcb.xcb_connect.restype = xcb.xcb_get_input_focus_reply.restype = ctypes.c_void_p
        xcb.xcb_get_input_focus.restype = ctypes.c_uint
        self._free = ctypes.CDLL(None).free
        self._name = os.environ.get("DISPLAY")
        self._connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
        if xcb.xcb_connection_has_error(self._connection):
            raise EngineFault("lost", f"the X display {self._name} takes no connection")

    def check(self) -> None:
        """Raises EngineFault unless the display answers a request that changes nothing."""
        request = ctypes.c_uint(self._xcb.xcb_get_input_focus(self._connection))
        reply = self._xcb.xcb_get_input_focus_reply(self._connection, request, None)
        if not reply:
            raise EngineFault("lost", f"the X display {self._name} has stopped or restarted")
        self._free(ctypes.c_void_p(reply))
