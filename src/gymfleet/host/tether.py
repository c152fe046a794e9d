"""`tether.py PARENT_PID COMMAND...` becomes COMMAND, which the kernel kills when its parent dies.

A program of its own, because Python code between fork and exec is not safe in a process with threads.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    parent, *command = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):
        sys.exit("the parent process has already ended")
    os.execvp(command[0], command)
