"""One supervised simulator to experiment on."""

import contextlib
import copy
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone
from gymfleet.process.signals import checkpoint
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import AskLoaded, Built, Loaded, Reset, Step
from gymfleet.wire.spaces import restore_space
from gymfleet.wire.values import encode
from gymfleet.worker.recipes import simulator_environment
from gymfleet.worker.supervisor import Supervisor, WorkerState

_LONGEST_EPISODE_STEPS = 200
_LONGEST_EPISODE_SECONDS = 3


class TrialFailed(Exception):
    """The simulator has had a fault."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass
class Trial:
    """The start of an episode of random actions."""

    seed: int
    observations: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    first_info: dict[Any, Any] = field(default_factory=dict)
    ended: bool = False

    def first_difference(self, other: "Trial") -> str | None:
        pairs = zip(self._moments(), other._moments(), strict=False)
        for step, (mine, theirs) in enumerate(pairs):
            if mine != theirs:
                return f"step {step}" if step else "reset"
        return None

    def _moments(self) -> list[bytes]:
        return [encode(list(pair)) for pair in zip(self.observations, [0.0, *self.rewards], strict=True)]


class TrialSimulator:
    """Runs single episodes for `check`."""

    def __init__(self, supervisor: Supervisor, simulator: LeasedSimulator) -> None:
        assert supervisor.built
        self._supervisor, self.simulator = supervisor, simulator
        self.built: Built = supervisor.built
        self.observation_space = restore_space(self.built.observation_space)
        self.action_space = restore_space(self.built.action_space)

    @property
    def warnings(self) -> dict[str, str]:
        return self.simulator.warnings

    def first_observation(self, seed: int) -> Any:
        return self.simulator.run(Reset([0], [seed], numbers=[0]))[0][0]

    def memory(self) -> int:
        """Resident bytes without the journal, which would look like a leak while it fills."""
        process = self._supervisor.process
        if not process:
            return 0
        process.measure(census=True)
        return process.memory - process.progress.journal_bytes

    def files(self) -> list[str]:
        """The files that the env has imported or read."""
        loaded = self.simulator.ask(AskLoaded())
        assert isinstance(loaded, Loaded)
        return loaded.files

    def run(self, seed: int, action_seed: int = 0, with_neighbour: bool = False) -> Trial:
        """Plays the start of an episode. A neighbour is another episode, in the simulator's next env."""
        actions = copy.deepcopy(self.action_space)
        actions.seed(action_seed)
        slots = [0, 1] if with_neighbour else [0]
        trial = Trial(seed)
        deadline = time.monotonic() + _LONGEST_EPISODE_SECONDS
        reset = Reset(slots, [seed + slot for slot in slots], independent=True, numbers=[0] * len(slots))
        observation, trial.first_info = self.simulator.run(reset)[0]
        trial.observations.append(observation)
        while not trial.ended and len(trial.actions) < _LONGEST_EPISODE_STEPS:
            checkpoint()
            action = actions.sample()
            trial.actions.append(action)
            rows = self.simulator.run(Step(slots, [action] * len(slots)))
            trial.observations.append(rows[0][0])
            trial.rewards.append(rows[0][1])
            trial.ended = rows[0][2] or rows[0][3]
            slots = slots[:1] if rows[-1][2] or rows[-1][3] else slots
            if time.monotonic() > deadline:
                break
        return trial


@contextlib.contextmanager
def start_simulator(job: RolloutJob) -> Iterator[TrialSimulator]:
    """Starts a simulator in a new process. Raises TrialFailed on any fault."""
    faults: list[Fault] = []
    shared = WorkerState(
        job, "check", simulator_environment(1), lambda fault, _: faults.append(fault), echo=False
    )
    supervisor = Supervisor(0, shared)
    thread = threading.Thread(target=supervisor.run)
    thread.start()
    try:
        near, far = map(Channel, socket.socketpair())
        with near, far:
            with shared.changed:
                while not shared.changed.wait_for(lambda: supervisor.idle, 0.05):
                    checkpoint()
                    if faults:
                        raise TrialFailed(faults[0])
                supervisor.lend(far, [])
            with contextlib.closing(LeasedSimulator.accept(near, near.receive())) as simulator:
                try:
                    yield TrialSimulator(supervisor, simulator)
                except SimulatorGone:
                    raise TrialFailed(faults[-1]) from None
                finally:
                    shared.stopping.set()
    finally:
        shared.stopping.set()
        thread.join()
