"""mlagents-envs, with a port on loopback and a deadline on every wait."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.communicator_objects.observation_pb2 import PNG
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import (
    add_UnityToExternalProtoServicer_to_server,
)
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityEnvironmentException, UnityObservationException
from mlagents_envs.rpc_communicator import RpcCommunicator, UnityToExternalServicerImplementation
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.unity.process import FIELD, PlayerProcess
from gymfleet.simulator.validity import Invalid
from gymfleet.wire.messages import Recipe

_OK = 200
_POLL_SECONDS = 0.1
# Waits end before the agent's deadline does, since the agent's report could not name a cause.
_SHARE_OF_DEADLINE = 0.8
_SMALL_WINDOW = 84


class _Connection(RpcCommunicator):  # type: ignore[misc]
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(0, 0)
        self.deadline = self.seconds = 0.0
        self.setting = ""
        self.last_output: Any = None
        try:
            self.process = PlayerProcess(recipe, self.port)
        except RecipeError:
            self.close()
            raise

    def create_server(self) -> None:
        """Listens on a free loopback port. mlagents-envs would use every interface and a fixed port."""
        options = (("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1))
        self.server = grpc.server(ThreadPoolExecutor(2), options=options)
        self.unity_to_external = UnityToExternalServicerImplementation()
        add_UnityToExternalProtoServicer_to_server(self.unity_to_external, self.server)
        self.port = self.server.add_insecure_port("127.0.0.1:0")
        self.server.start()
        self.is_open = True

    def allow(self, seconds: float, setting: str) -> None:
        self.setting = setting
        self.seconds = seconds * _SHARE_OF_DEADLINE
        self.deadline = time.monotonic() + self.seconds

    def poll_for_timeout(self, poll_callback: Any = None) -> None:
        while not self.unity_to_external.parent_conn.poll(_POLL_SECONDS):
            self.process.require_running()
            self.require_time_left()

    def require_time_left(self, what: str = "") -> None:
        if time.monotonic() > self.deadline:
            silent = {"connect": "did not connect", "handshake": "did not finish the handshake"}
            what = what or silent.get(self.process.moment, "did not answer")
            advice = f"if it is only slow, raise health.{self.setting}TimeoutSeconds"
            raise self.process.fault("hang", f"{what} within {self.seconds:.3g} s ({advice})")

    def initialize(self, inputs: Any, poll_callback: Any = None) -> Any:
        """Does the handshake. mlagents-envs would wait for the second message without a limit."""
        pipe = self.unity_to_external.parent_conn
        self.poll_for_timeout()
        greeting = pipe.recv().unity_output
        self.process.moment = "handshake"
        pipe.send(UnityMessageProto(header={"status": _OK}, unity_input=inputs))
        self.poll_for_timeout()
        pipe.recv()
        self.process.moment = "play"
        return greeting

    def exchange(self, inputs: Any, poll_callback: Any = None) -> Any:
        self.last_output = super().exchange(inputs)
        if self.last_output is None:
            self.process.stop()
            raise self.process.fault("crash", "closed its connection")
        return self.last_output


class Player:
    """One Unity player, connected."""

    def __init__(self, recipe: Recipe) -> None:
        logging.getLogger("mlagents_envs.side_channel.side_channel_manager").disabled = True
        self.line = _Connection(recipe)
        self.line.allow(recipe.start_seconds, "start")
        self._recipe = recipe
        self._unity: Any = None

    def connect(self) -> None:
        recipe, line = self._recipe, self.line
        engine, parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
        # These are mlagents-learn's settings. A camera sensor has its own size.
        engine.set_configuration_parameters(
            recipe.width or _SMALL_WINDOW,
            recipe.height or _SMALL_WINDOW,
            0 if recipe.fast else None,
            recipe.settings["time_scale"],
            target_frame_rate=-1,
            capture_frame_rate=60,
        )
        for name, value in recipe.settings["environment_parameters"].items():
            if not name.isascii():
                raise RecipeError(
                    f"{FIELD}.environmentParameters", f"Unity takes only ASCII names, not {name}"
                )
            parameters.set_float_parameter(name, value)
        on_our_line = type("Unity", (UnityEnvironment,), {"_get_communicator": lambda *_: line})
        try:
            self._unity = on_our_line(seed=recipe.build_seed % 2**31, side_channels=[engine, parameters])
        except (UnityEnvironmentException, ValueError):
            line.process.moment = "handshake"
            raise line.process.fault("exception", "speaks another version of the protocol than 1.x") from None

    @property
    def behaviors(self) -> dict[str, Any]:
        """The behaviours' specs. A behaviour is known once one of its agents has asked for a decision."""
        return dict(self._unity.behavior_specs)

    def steps(self, behavior: str) -> Any:
        """Returns the agents that ask for a decision, and those whose episode has ended."""
        return self._unity.get_steps(behavior)

    def require_time_left(self) -> None:
        """Bounds a wait for an agent's decision, during which the player's other messages keep coming."""
        self.line.require_time_left("had an agent that asked for no decision")

    def compressed_sensors(self, behavior: str) -> list[bool]:
        [agent, *_] = self.line.last_output.rl_output.agentInfos[behavior].value
        return [sensor.compression_type == PNG for sensor in agent.observations]

    def act(self, behavior: str, continuous: Any, discrete: Any) -> None:
        self._unity.set_actions(behavior, ActionTuple(continuous, discrete))

    def advance(self, restart: bool = False) -> None:
        try:
            if restart:
                self._unity.reset()
            else:
                self._unity.step()
        except UnityObservationException as error:
            cure = "build it with com.unity.ml-agents 3 or later, whose cameras are channels-first"
            raise RecipeError(f"{FIELD}.executable", f"{error!s:.300}; {cure}") from None
        except RuntimeError as error:
            if " provided had " not in str(error):
                raise
            raise Invalid(f"the Unity player's data is not finite: {error}") from None

    def close(self) -> None:
        self.line.close()
        self.line.process.stop()
