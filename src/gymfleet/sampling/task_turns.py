"""How long a simulator with one env stays with a task. Each change of task builds the env anew."""

import time

# So that rebuilding takes about a twentieth of the time.
_TIMES_A_REBUILD = 20


class TaskTurns:
    """The task that a simulator is on, by its position in the job, and since when."""

    def __init__(self) -> None:
        self.task: int | None = None
        self.rebuild_seconds = 0.0
        self._since = 0.0

    @property
    def wanted(self) -> int | None:
        """The task that the next episode should have. None if it is time for any other."""
        return self.task if time.monotonic() - self._since < _TIMES_A_REBUILD * self.rebuild_seconds else None

    def note(self, task: int) -> None:
        if task != self.task:
            self.task, self._since = task, time.monotonic()
