"""One supervised simulator to experiment on."""

import contextlib
import copy
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gymfleet.cli.diagnose.budget import Budget
from gymfleet.leasing.agents import agent_spaces
from gymfleet.leasing.lease import LeasedSimulator, SimulatorGone
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.agents import AGENTS, allowed_action, random_action
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import AskLoaded, CollectGarbage, Loaded, Reset, Step, StepScene
from gymfleet.wire.messages import Built, Tried
from gymfleet.wire.spaces import restore_space
from gymfleet.wire.values import encode
from gymfleet.worker.recipes import simulator_environment
from gymfleet.worker.supervisor import Supervisor, WorkerState

SEED = 1_000_003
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
    # In an env of several agents: the first observation and info with which each had to act.
    agents: dict[str, tuple[Any, dict[Any, Any]]] = field(default_factory=dict)
    ended: bool = False
    reset_seconds: float = 0
    step_seconds: float = 0

    @property
    def goes_on(self) -> bool:
        is_short = (
            len(self.actions) < _LONGEST_EPISODE_STEPS and self.step_seconds <= _LONGEST_EPISODE_SECONDS
        )
        return is_short and not self.ended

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

    def __init__(
        self, supervisor: Supervisor, simulator: LeasedSimulator, budget: Budget, starts: int
    ) -> None:
        """`starts` is how many stored starts the seeds go round, from start 0 at SEED."""
        assert supervisor.built
        assert supervisor.process
        self._supervisor, self.simulator, self._budget = supervisor, simulator, budget
        self._starts = starts
        self.tried = supervisor.tried
        self.build_seconds = supervisor.process.build_seconds
        self.episodes = 0
        self.built: Built = supervisor.built
        self.observation_space = restore_space(self.built.observation_space)
        self.action_space = restore_space(self.built.action_space)

    @property
    def warnings(self) -> dict[str, str]:
        return self.simulator.warnings

    def reset(self, seed: int) -> None:
        self.timed(Reset([0], [seed], numbers=[0]))

    def memory(self) -> int:
        """Resident bytes without the journal, which would look like a leak while it fills."""
        process = self._supervisor.process
        if not process:
            return 0
        process.measure(census=True)
        return process.memory - process.progress.journal_bytes

    def collect_garbage(self) -> None:
        self.simulator.send(CollectGarbage().to_bytes())

    def files(self) -> list[str]:
        """The files that the env has imported or read."""
        loaded = self.simulator.ask(AskLoaded())
        assert isinstance(loaded, Loaded)
        return loaded.files

    def run(self, seed: int, action_seed: int = 0, with_neighbour: bool = False) -> Trial:
        """Plays the start of an episode. A neighbour is another episode, in the simulator's next env."""
        if self.built.seats:
            return self._run_scene(seed, action_seed)
        actions, has_agents = copy.deepcopy(self.action_space), bool(self.built.agents)
        actions.seed(action_seed)
        slots = [0, 1] if with_neighbour else [0]
        trial = Trial(seed)
        seeds = [seed + slot for slot in slots]
        reset = Reset(slots, [*seeds], independent=True, numbers=[(it - SEED) % self._starts for it in seeds])
        rows, trial.reset_seconds = self.timed(reset)
        observation, trial.first_info = rows[0]
        trial.observations.append(observation)
        while trial.goes_on:
            observation, info = rows[0][0], rows[0][-1]
            action = random_action(actions, observation, info, has_agents)
            trial.actions.append(action)
            chosen = [action] * len(slots)
            if has_agents:
                trial.agents = {it: (observation[it], info[AGENTS][it][-1]) for it in action} | trial.agents
                # A neighbour has other agents to move, and must not draw from this episode's generator.
                chosen[1:] = [
                    random_action(self.action_space, it[0], it[-1], True) for it in rows[1 : len(slots)]
                ]
            rows, seconds = self.timed(Step(slots, chosen))
            trial.step_seconds += seconds
            trial.observations.append(rows[0][0])
            trial.rewards.append(rows[0][1])
            trial.ended = rows[0][2] or rows[0][3]
            slots = slots[:1] if rows[-1][2] or rows[-1][3] else slots
        return trial

    def _run_scene(self, seed: int, action_seed: int) -> Trial:
        """Plays all agents of a scene, until every behaviour has acted and some episode has ended."""
        actions = {name: space for name, (_, space) in agent_spaces(self.built).items()}
        for space in actions.values():
            space.seed(action_seed)
        trial = Trial(seed)
        self.episodes += 1
        events, trial.reset_seconds = self.timed(StepScene([], [], restart=True))
        while trial.goes_on:
            chosen = {}
            for slot, _, observation, _, terminated, truncated, info, behavior in events:
                if not (terminated or truncated):
                    trial.agents.setdefault(behavior, (observation, info))
                    chosen[slot] = allowed_action(actions[behavior], observation, info)
            trial.actions.append(chosen)
            events, seconds = self.timed(StepScene(list(chosen), list(chosen.values())))
            trial.step_seconds += seconds
            trial.ended = len(trial.agents) == len(actions) and any(any(event[4:6]) for event in events)
        return trial

    def timed(self, request: Reset | Step | StepScene) -> tuple[list[list[Any]], float]:
        """Returns the rows and their seconds. The budget never stops a call, so a hang shows as a fault."""
        self._budget.activity = lambda: "playing episodes"
        self._budget.check()
        self.episodes += isinstance(request, Reset)
        started = time.perf_counter()
        rows = self.simulator.run(request)
        return rows, time.perf_counter() - started


@contextlib.contextmanager
def start_simulator(
    job: RolloutJob, budget: Budget | None = None, tried: Tried | None = None
) -> Iterator[TrialSimulator]:
    """Starts a simulator in a new process, after a trial unless one is given. A fault raises TrialFailed."""
    budget = budget or Budget()
    with _supervised(job, budget, tried) as (supervisor, shared, faults):
        near, far = map(Channel, socket.socketpair())
        with near, far:
            with shared.changed:
                _await(lambda: supervisor.idle, shared, faults, budget)
                supervisor.lend(far, [])
            with contextlib.closing(LeasedSimulator.accept(near, near.receive())) as simulator:
                try:
                    yield TrialSimulator(supervisor, simulator, budget, job.spec.env.stored_starts or 1)
                except SimulatorGone:
                    raise TrialFailed(faults[-1]) from None
                finally:
                    shared.stopping.set()


def try_envs(job: RolloutJob, budget: Budget) -> Tried:
    """Runs only a simulator's trial, and builds no envs for use. A fault raises TrialFailed."""
    with _supervised(job, budget, only_trial=True) as (supervisor, shared, faults), shared.changed:
        _await(lambda: supervisor.tried, shared, faults, budget)
        assert supervisor.tried
        return supervisor.tried


@contextlib.contextmanager
def _supervised(
    job: RolloutJob, budget: Budget, tried: Tried | None = None, only_trial: bool = False
) -> Iterator[tuple[Supervisor, WorkerState, list[Fault]]]:
    faults: list[Fault] = []
    shared = WorkerState(
        job, "check", simulator_environment(1), lambda fault, _: faults.append(fault), echo=False
    )
    supervisor = Supervisor(0, shared, tried)
    budget.activity = lambda: supervisor.activity
    thread = threading.Thread(target=supervisor.run, args=(only_trial,))
    thread.start()
    try:
        yield supervisor, shared, faults
    finally:
        shared.stopping.set()
        thread.join()


def _await(condition: Callable[[], object], shared: WorkerState, faults: list[Fault], budget: Budget) -> None:
    """Waits for a starting simulator. The caller must hold `shared.changed`."""
    while not shared.changed.wait_for(condition, 0.05):
        if faults:
            raise TrialFailed(faults[0])
        budget.check()
