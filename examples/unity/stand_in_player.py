#!/usr/bin/env python
"""Not Unity: a stand-in that speaks a player's gRPC protocol, to try a fleet without a build of your own.

Each agent walks along a line, and its episode ends at the goal or after six steps. A step's reward is the
environment parameter `reward` times the move. An agent's first sensor has its id, its episode, its step and
its place. Goalies are a second behaviour, with one more number in that sensor and two continuous actions.
"""

import argparse
import io
import os
import struct
import sys
import uuid

import grpc
import numpy as np
from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.observation_pb2 import PNG
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_output_pb2 import UnityOutputProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub
from PIL import Image

BEHAVIOR, GOALIE = "Walker?team=0", "Goalie?team=1"
GOAL, LONGEST = 3, 6
ENGINE_CHANNEL = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETER_CHANNEL = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
TIME_SCALE = 2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--mlagents-port", type=int, required=True)
parser.add_argument("-logFile")
parser.add_argument("-nographics", action="store_true")
parser.add_argument("-batchmode", action="store_true")
parser.add_argument("--agents", type=int, default=4)
parser.add_argument("--actions", choices=["continuous", "discrete", "hybrid"], default="continuous")
parser.add_argument("--staggered", action="store_true", help="agent i decides at every (i + 1)th tick")
parser.add_argument("--goalies", type=int, default=0, help="this many of the agents are goalies")
parser.add_argument("--group", action="store_true", help="the walkers' group gets 0.25 for each step")
parser.add_argument("--camera", action="store_true")


class Walker:
    def __init__(self, number, period, behavior):
        self.behavior = behavior
        self.id, self.period, self.episode = 100 + number, period, 0
        self.begin()

    def begin(self):
        self.episode += 1
        self.step, self.place, self.reward, self.move = 0, 0.0, 0.0, None


class Scene:
    def __init__(self, options):
        self.options, self.parameters = options, {"reward": 1.0}
        self.reset()

    def reset(self):
        periods = [number + 1 if self.options.staggered else 2 for number in range(self.options.agents)]
        behaviors = [BEHAVIOR] * (len(periods) - self.options.goalies) + [GOALIE] * self.options.goalies
        self.walkers = [Walker(number, period, behaviors[number]) for number, period in enumerate(periods)]
        self.ticks, self.asking = 0, []

    def describe(self, output):
        brain = output.rl_initialization_output.brain_parameters.add(brain_name=BEHAVIOR, is_training=True)
        brain.action_spec.num_continuous_actions = self.options.actions != "discrete"
        brain.action_spec.discrete_branch_sizes.extend(
            {"discrete": [3], "hybrid": [3, 2]}.get(self.options.actions, [])
        )
        brain.action_spec.num_discrete_actions = len(brain.action_spec.discrete_branch_sizes)
        if self.options.goalies:
            brain = output.rl_initialization_output.brain_parameters.add(brain_name=GOALIE, is_training=True)
            brain.action_spec.num_continuous_actions = 2

    def act(self, actions):
        waiting = {behavior: iter(given.value) for behavior, given in actions.items()}
        for walker in self.asking:
            action = next(waiting[walker.behavior])
            if action.discrete_actions and action.discrete_actions[0] == walker.step % 3:
                print(f"agent {walker.id} took a forbidden action")
            walker.move = sum(action.continuous_actions) + sum(action.discrete_actions)

    def tick(self, infos):
        """As in Unity, an episode's end is reported at once, and the next begins at a later decision."""
        self.asking = []
        for walker in self.walkers:
            agents = infos[walker.behavior].value
            if walker.move is not None:
                walker.step, walker.place = walker.step + 1, walker.place + walker.move
                walker.reward, walker.move = self.parameters["reward"] * walker.move, None
                if walker.place >= GOAL or walker.step == LONGEST:
                    self.observe(walker, agents.add(done=True, max_step_reached=walker.place < GOAL))
                    walker.begin()
            if self.ticks % walker.period == 0:
                self.observe(walker, agents.add())
                self.asking.append(walker)
        self.ticks += 1

    def observe(self, walker, agent):
        agent.id, agent.reward = walker.id, walker.reward
        numbers = [walker.id, walker.episode, walker.step, walker.place] + [1] * (walker.behavior == GOALIE)
        agent.observations.add(name="State", shape=[len(numbers)]).float_data.data.extend(numbers)
        if walker.behavior == GOALIE:
            return
        if self.options.group:
            agent.group_id, agent.group_reward = 1, 0.25 * bool(walker.step)
        if self.options.actions != "continuous":
            forbidden = [choice == walker.step % 3 for choice in range(3)]
            agent.action_mask.extend(forbidden + [False, False] * (self.options.actions == "hybrid"))
        if self.options.camera:
            picture, png = np.full((12, 16, 3), 128, np.uint8), io.BytesIO()
            if self.has_graphics():
                picture[:, walker.step] = (255, 10, 0)
            Image.fromarray(picture).save(png, "PNG")
            agent.observations.add(
                name="Camera", shape=[3, 12, 16], compression_type=PNG, compressed_data=png.getvalue()
            )

    def has_graphics(self):
        return not self.options.nographics and "DISPLAY" in os.environ

    def configure(self, data):
        while data:
            channel, [length] = uuid.UUID(bytes_le=data[:16]), struct.unpack_from("<i", data, 16)
            message, data = data[20 : 20 + length], data[20 + length :]
            if channel == PARAMETER_CHANNEL:
                self.parameters[message[4:-8].decode()] = struct.unpack("<f", message[-4:])[0]
            elif channel == ENGINE_CHANNEL and message[0] == TIME_SCALE:
                print(f"time scale {struct.unpack('<f', message[-4:])[0]:g}")


class Connection:
    def __init__(self, options):
        self._stub = UnityToExternalProtoStub(grpc.insecure_channel(f"localhost:{options.mlagents_port}"))

    def exchange(self, output=None):
        answer = self._stub.Exchange(UnityMessageProto(header={"status": 200}, unity_output=output))
        if answer.header.status != 200:
            sys.exit()
        return answer.unity_input.rl_input

    def greet(self, version="1.5.0"):
        greeting = {"communication_version": version, "capabilities": {"baseRLCapabilities": True}}
        self.exchange(UnityOutputProto(rl_initialization_output=greeting))


def play(scene, connection):
    order, described = connection.exchange(), False
    while True:
        scene.configure(order.side_channel)
        if order.command == RESET:
            scene.reset()
        else:
            scene.act(order.agent_actions)
        output = UnityOutputProto()
        infos = output.rl_output.agentInfos
        while not any(agents.value for agents in infos.values()):
            scene.tick(infos)
        if not described:
            scene.describe(output)
        order, described = connection.exchange(output), True


def open_log(options):
    sys.stdout = open(options.logFile or os.devnull, "w", buffering=1)  # noqa: SIM115


if __name__ == "__main__":
    options = parser.parse_args()
    open_log(options)
    connection = Connection(options)
    connection.greet()
    play(Scene(options), connection)
