"""`reaper.py PARENT_PID` runs one command, and ends as it ended, once all its descendants are dead.

The reaper adopts orphans, so a process that left its session or its parent is still found. It kills them all
when the command ends, when its own parent dies, and on SIGUSR1. It imports nothing of ours, to stay small.
Outside Linux it adopts nobody, and so ends only the command.
"""

import ctypes
import os
import resource
import signal
import sys

# The command is not passed as arguments, so that `pgrep -f` finds it once.
COMMAND_VARIABLE = "GYMFLEET_WARDEN_COMMAND"
KILL_ALL = signal.SIGUSR1
_PARENT_THREAD_ENDED = signal.SIGUSR2
_PASSED_ON = (signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: -1)


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent dies, so that none escapes."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Has the kernel kill this process when the thread that forked it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _start(command: list[bytes]) -> int:
    pid = os.fork()
    if not pid:
        die_with_parent()
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvp(command[0], command)
    # The command's sockets must close when it dies.
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    return pid


def _await(command: int, parent: int) -> int:
    while True:
        number = signal.sigwait({signal.SIGCHLD, *_PASSED_ON, KILL_ALL, _PARENT_THREAD_ENDED, signal.SIGALRM})
        if number in _PASSED_ON:
            os.kill(command, number)
        elif number == KILL_ALL or os.getppid() != parent:
            os.kill(command, signal.SIGKILL)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                return os.waitstatus_to_exitcode(ended[1])


def _kill_descendants() -> None:
    """Kills children until none is left, since each death may leave new orphans here."""
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in filter(str.isdigit, os.listdir("/proc")):
                    if parent_of(pid) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
                signal.sigtimedwait({signal.SIGCHLD}, 0.1)
    except ChildProcessError:
        return


def parent_of(pid: str) -> int | None:
    """The id of a process's parent, or None if the process has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def end_as(status: int) -> None:
    """Exits with that status, or dies of that signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    sys.exit(status)


def main(parent: int) -> None:
    """Runs the command, and outlives all its descendants."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    adopt_orphans()
    if _prctl(_PR_SET_PDEATHSIG, _PARENT_THREAD_ENDED):
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)  # no signal will come, so it looks for itself
    if os.getppid() != parent:
        sys.exit("the parent process has already ended")
    status = _await(_start(bytes.fromhex(os.environ.pop(COMMAND_VARIABLE)).split(b"\0")), parent)
    _kill_descendants()
    end_as(status)


if __name__ == "__main__":
    main(int(sys.argv[1]))
