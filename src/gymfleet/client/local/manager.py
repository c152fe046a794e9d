"""`python -m gymfleet.client.local.manager LAUNCHER_PID SCRATCH [without-head]`: a local run's kubelet.

The manager runs the display, the head and the agents. It has a process and a session of its own, so that
it can clear up after a launcher that was killed.
"""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path

from gymfleet.client.local.layout import Layout
from gymfleet.process.assignment import NodeResources, assigned_head, assigned_job
from gymfleet.process.children import Child, python_module, reap_orphans
from gymfleet.process.reaper import adopt_orphans
from gymfleet.process.signals import stop_on_signals
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names
from gymfleet.worker.display import start_display

# How long an agent may take to leave, on top of the time that envs get to close.
_LEAVE_SECONDS = 4
STOP_AGENTS, WITHOUT_HEAD = signal.SIGUSR1, "without-head"


class Manager:
    """Starts a local run's processes, and restarts those that are killed."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spec = assigned_job().spec
        self._env = dict(os.environ)
        self._display: list[Child] = []
        self._head: list[Child] = []
        self._agents: list[Child] = []
        self.is_only_for_the_head = False
        """Whether this manager's fleet has closed, while other fleets still use its head."""

    def start_head(self) -> None:
        spec = self._spec
        port = int(assigned_head().rpartition(":")[2])
        # The head stands in for the driver's node, so it has this machine's GPUs, and for a trainer its CPUs.
        cpus = len(os.sched_getaffinity(0)) if spec.driver else 0
        fleet, python = self._env[names.FLEET_VARIABLE], self._env[names.PYTHON_VARIABLE]
        options = {"num-cpus": cpus, "num-gpus": None}
        head = RayNode.head(self._layout.root, NodeResources.from_environment(), port, fleet, python, options)
        self._head.append(head.child)

    def start_agents(self) -> None:
        spec = self._spec
        if spec.rendering.has_display:
            display, variables = start_display(self._layout.root)
            self._display.append(display)
            self._env |= variables
        for number in range(spec.replicas):
            self._agents.append(self._start_agent(number))

    def watch(self, launcher: int, stopping: threading.Event) -> None:
        while os.getppid() == launcher and not stopping.wait(0.1):
            if self.is_only_for_the_head and self._agents:
                self._stop_agents()
            for child in self._children():
                if child.running:
                    continue
                child.stop()
                # A killed child comes back, as a container would. One that gave up would do so again.
                if child in self._display:
                    self._display[0], _ = start_display(self._layout.root, self._env["DISPLAY"])
                elif child in self._agents and child.process.returncode <= 0:
                    reap_orphans(keep={other.process.pid for other in self._children()})
                    number = self._agents.index(child)
                    self._agents[number] = self._start_agent(number)
                else:
                    sys.exit(f"{child.name} {child.ending}")

    def stop(self) -> None:
        self._stop_agents()
        reap_orphans(keep=set())
        shutil.rmtree(self._layout.root, ignore_errors=True)

    def _stop_agents(self) -> None:
        # SIGINT lets envs close, and skips the drain, for which no holder is left.
        for agent in self._agents:
            agent.process.send_signal(signal.SIGINT)
        for agent in self._agents:
            agent.wait(self._spec.health.close_timeout_seconds + _LEAVE_SECONDS)
        self._agents, self._display = [], []
        reap_orphans(keep={head.process.pid for head in self._head})
        shutil.rmtree(self._layout.worker(0), ignore_errors=True)  # the launcher waits for this

    def _children(self) -> list[Child]:
        return [*self._display, *self._head, *self._agents]

    def _start_agent(self, number: int) -> Child:
        folder = self._layout.worker(number)
        folder.mkdir(exist_ok=True)
        name = f"worker {number}"
        env = self._env | {names.WORKER_VARIABLE: name}
        if ports := env.get(names.GATEWAY_PORT_VARIABLE):
            env[names.GATEWAY_PORT_VARIABLE] = ports.split(",")[number]
        return Child(name, python_module("gymfleet.agent", str(folder)), env=env)


def main(launcher: str, scratch: str, *options: str) -> None:
    """Runs until the launcher ends or it is told to stop."""
    adopt_orphans()
    stopping = stop_on_signals()
    manager = Manager(Layout(Path(scratch)))
    signal.signal(STOP_AGENTS, lambda *_: setattr(manager, "is_only_for_the_head", True))
    try:
        if WITHOUT_HEAD not in options:
            manager.start_head()
        manager.start_agents()
        manager.watch(int(launcher), stopping)
    finally:
        manager.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
