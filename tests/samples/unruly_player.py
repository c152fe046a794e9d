#!/usr/bin/env python
"""The example's stand-in player with a flaw, or playing a recording that a real player made."""

import os
import signal
import subprocess
import threading
from pathlib import Path

import stand_in_player as base
from google.protobuf.internal.decoder import _DecodeVarint32
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto

base.parser.add_argument("--flaw")
base.parser.add_argument("--demo", type=Path)
base.parser.add_argument("--once", type=Path, help="the flaw strikes only the player that makes this file")
options = base.parser.parse_args()


def hang():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Event().wait()


class Flawed(base.Scene):
    def act(self, actions):
        super().act(actions)
        if options.flaw == "hangs in the trial":
            print("IndexOutOfRangeException: Index was outside the bounds of the array")
            hang()
        # No neutral or random action is this large.
        if any(walker.move > 50 for walker in self.asking) and not (options.once and options.once.exists()):
            if options.once:
                options.once.touch()
            if options.flaw == "hangs":
                print("NullReferenceException: Object reference not set to an instance of an object")
                hang()
            if options.flaw == "nan":
                self.asking[0].place = float("nan")
            if options.flaw == "crashes":
                os.abort()

    def observe(self, walker, agent):
        super().observe(walker, agent)
        if options.flaw == "respawns":
            agent.id += 1000 * walker.episode

    def has_graphics(self):
        return options.flaw != "grey" and super().has_graphics()


class Recording(base.Scene):
    """After its last record it cuts the episode, with no reward, and starts over."""

    def reset(self):
        data, at, messages = options.demo.read_bytes(), 33, []
        while at < len(data):
            length, at = _DecodeVarint32(data, at)
            messages.append(data[at : at + length])
            at += length
        self.brain = BrainParametersProto.FromString(messages[0])
        self.records = [AgentInfoActionPairProto.FromString(each).agent_info for each in messages[1:]]
        self.played = 0

    def describe(self, output):
        self.brain.brain_name = base.BEHAVIOR
        output.rl_initialization_output.brain_parameters.append(self.brain)

    def act(self, actions):
        pass

    def tick(self, infos):
        agents = infos[base.BEHAVIOR].value
        agents.append(self.records[min(self.played, len(self.records) - 1)])
        if self.played == len(self.records):
            agents[0].reward, agents[0].done, agents[0].max_step_reached = 0, True, True
        self.played = (self.played + 1) % (len(self.records) + 1)


base.open_log(options)
print("Mono path[0] = 'Walker_Data/Managed'")
print("Preloaded 'libgrpc_csharp_ext.x64.so'")
if options.flaw == "never connects":
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    print("Unable to open display, and no supported renderers")
    hang()
connection = base.Connection(options)
connection.greet("2.0.0" if options.flaw == "other protocol" else "1.5.0")
if options.flaw == "dies in the handshake":
    print("DllNotFoundException: grpc_csharp_ext")
    os._exit(3)
if options.flaw == "hangs in the handshake":
    hang()
base.play((Recording if options.demo else Flawed)(options), connection)
