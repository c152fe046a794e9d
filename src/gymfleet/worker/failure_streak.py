"""How one simulator has fared lately, which sets the pause before the next try and when to give up."""

from gymfleet.process.waiting import backoff
from gymfleet.spec.faults import Fault

# An env that has worked here gets more strikes, and the kubelet may wait 10 s to restart a display.
STRIKES_AT_FIRST, _STRIKES_LATER, _STRIKES_WITHOUT_DISPLAY = 3, 5, 8
_FIRST_PAUSE, _LONGEST_PAUSE_AFTER_AN_EPISODE = 0.25, 1.0
STEADY_SECONDS = 30.0


class FailureStreak:
    """The failures of one simulator since it last proved itself."""

    def __init__(self) -> None:
        self._has_worked = False
        self._failed_episodes = self._strikes = 0
        self._last: Fault | None = None
        self.failed_in_a_row = 0
        """Faults in episodes since the last finished one. Unlike the other counts, time does not reset it."""
        self.has_finished = False

    @property
    def unfit(self) -> Fault | None:
        """The fault that keeps this simulator from staying alive, if one does."""
        enough = _STRIKES_LATER if self._has_worked else STRIKES_AT_FIRST
        if self._has_worked and self._last and self._last.kind == "lost" and self._last.phase == "build":
            enough = _STRIKES_WITHOUT_DISPLAY
        mistake = self._last and self._last.field and not self._has_worked
        return self._last if mistake or self._strikes >= enough else None

    @property
    def needs_trial(self) -> bool:
        """Whether the next simulator must pass a trial. One fault in an episode says too little for that."""
        return self._strikes > 0 or self._failed_episodes > 1

    def started(self) -> None:
        self._has_worked = True
        if self._last and self._last.starting:
            self._strikes = 0

    def proved_itself(self) -> None:
        """Ends the streak, once the simulator has finished an episode or lived for STEADY_SECONDS."""
        self._failed_episodes = self._strikes = 0

    def finished_an_episode(self) -> None:
        self.failed_in_a_row, self.has_finished = 0, True

    def failed(self, fault: Fault) -> float:
        """Returns the seconds to pause. A fault in an episode may be the policy's doing, and is no strike."""
        in_episode = not fault.starting and fault.running > 0
        self._last = fault
        if in_episode:
            self._failed_episodes += 1
            self.failed_in_a_row += 1
            return backoff(self._failed_episodes - 1, _FIRST_PAUSE, _LONGEST_PAUSE_AFTER_AN_EPISODE)
        self._strikes += 1
        return backoff(self._strikes - 1, _FIRST_PAUSE)
