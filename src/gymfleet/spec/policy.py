"""A policy, and where it runs: beside each simulator, shared by all, or behind a server."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import (
    FreeForm,
    Model,
    ObjectName,
    Rule,
    at_most_bytes,
    exactly_one,
)
from gymfleet.spec.env import Attribute
from gymfleet.spec.health import Seconds
from gymfleet.spec.pods import Argument, Image, PodSettings

# A policy's kwargs and a server's command reach the driver in an environment variable, as the env does.
_SMALL = at_most_bytes(8 * 1024)
MAX_CHUNK = 1000
# GR00T's server has no HTTP.
HEALTH_PATHS = {"openpi": "/healthz", "vla-eval": "/health"}
_START_SECONDS_OF_URL, _START_SECONDS_OF_COMMAND = 120, 1200


class Shared(PodSettings):
    """The replicas of a policy that all simulators share."""

    replicas: int = Field(1, ge=1, le=256)
    """Copies of the policy. On a cluster each has a pod, whose container is named `policy`."""
    max_batch: int = Field(16, ge=1, le=65_536)
    """The most rows that the policy gets in one call."""
    image: Image | None = None
    """Instead of `spec.image`. It must be built on the worker image. On a cluster only."""


class Server(PodSettings):
    """A policy behind a server."""

    protocol: Literal["openpi", "vla-eval", "gr00t"]
    """What the server speaks."""
    url: Annotated[str, Field(pattern=patterns.SERVER_URL, max_length=512)] | None = None
    """A server that runs already, such as `ws://pi0:8000` or `tcp://gr00t:5555`. Set this or `command`."""
    command: Annotated[list[Argument], Field(min_length=1, max_length=256), _SMALL] | None = None
    """The program and arguments of a server for gymfleet to run. No shell reads them. Set this or `url`."""
    image: Image | None = None
    """The image of `command`, which needs no gymfleet. By default `spec.image`. On a cluster only."""
    port: int = Field(8000, ge=1, le=65_535)
    """Where `command` listens. It also gets this as `$PORT`. gr00t needs another, usually 5555."""
    replicas: int = Field(1, ge=1, le=256)
    """Pods that run `command`, in a container named `server`. On a cluster only."""
    key_secret: ObjectName | None = None
    """A Secret whose key `api_key` holds the server's API key. A local run reads `$GYMFLEET_SERVER_KEY`."""
    timeout_seconds: Seconds = 120
    """Time for one call to the server."""
    start_timeout_seconds: Seconds | None = None
    """How long the server may take no connection, at first or after it has failed. By default 120 with
    `url`, and 1200 with `command`."""
    adapter: Attribute | None = None
    """`module:attribute`, called as `adapter(observation, context, infer)` for one row. It returns that
    row's action or chunk. By default, a benchmark's server gets what its project's own client sends."""
    one_episode_at_a_time: bool | None = None
    """Whether the server keeps one memory for all its connections. By default, true if a vla-eval server's
    greeting or a few trial calls show that."""

    rules = (
        exactly_one("url", "command"),
        Rule(
            "image, port and replicas are for a server with command; a url has its port in it",
            "has(self.command) || (!has(self.image) && self.port == 8000 && self.replicas == 1)",
            lambda it: it.command is not None or (it.image, it.port, it.replicas) == (None, 8000, 1),
        ),
        Rule(
            "the url starts with tcp:// for gr00t, and with ws:// or wss:// for the other protocols",
            "!has(self.url) || self.url.startsWith('tcp://') == (self.protocol == 'gr00t')",
            lambda it: it.url is None or it.url.startswith("tcp://") == (it.protocol == "gr00t"),
        ),
        # The API server fills the default in whatever the protocol is, and stored jobs have it.
        Rule(
            "gr00t with command needs a port other than the default, 8000; NVIDIA's server listens on 5555",
            "!has(self.command) || self.protocol != 'gr00t' || self.port != 8000",
            lambda it: it.command is None or (it.protocol, it.port) != ("gr00t", 8000),
        ),
    )

    @property
    def start_seconds(self) -> float:
        default = _START_SECONDS_OF_URL if self.url else _START_SECONDS_OF_COMMAND
        return self.start_timeout_seconds or default

    def url_at(self, host: str) -> str:
        """The address of `command`, if it runs on that host."""
        scheme = "tcp" if self.protocol == "gr00t" else "ws"
        return f"{scheme}://{host}:{self.port}"


class PolicyFields(Model):
    """The fields that describe one policy."""

    policy: str = Field("random", pattern=patterns.POLICY, max_length=253)
    """`random`; `module:attribute` naming a callable that maps a batch of observations to actions; the path
    of a Stable-Baselines3 `.zip`, an RL Zoo run's folder or an `.onnx` file; or a LeRobot checkpoint's folder
    or Hub id."""
    policy_kwargs: Annotated[FreeForm, _SMALL] | None = None
    """If set, even to `{}`, `policy` names a factory, which is called with these for each copy. For a file,
    its options."""
    shared: Shared | None = None
    """Load the policy once for each replica instead of once for each simulator, and batch all their rows."""
    server: Server | None = None
    """Instead of `policy`: ask a server for actions."""
    chunk: Annotated[int, Field(ge=1, le=MAX_CHUNK)] | None = None
    """The policy returns at least this many actions for each row, and this many are carried out before it is
    asked again. By default a LeRobot checkpoint's `n_action_steps`, and for a server on a benchmark, as many
    as its project's own client carries out."""
    policy_gpus: float = Field(0, ge=0, le=1)
    """The fraction of one of its worker's GPUs that each runner asks Ray for. A worker has one runner for
    each simulator."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "policyKwargs needs a policy that names a factory",
            "!has(self.policyKwargs) || self.policy != 'random'",
            lambda it: it.policy_kwargs is None or it.policy not in patterns.BUILT_IN_POLICIES,
        ),
        Rule(
            "server takes the place of policy and shared; leave those out",
            "!has(self.server) || (self.policy == 'random' && !has(self.shared))",
            lambda it: it.server is None or (it.policy == "random" and it.shared is None),
        ),
        Rule(
            "policyGpus is for a policy beside each simulator; with shared or server, put the GPU in their "
            "resources",
            "self.policyGpus == 0.0 || !(has(self.shared) || has(self.server))",
            lambda it: not (it.policy_gpus and (it.shared or it.server)),
        ),
    )

    @property
    def sorted_kwargs(self) -> dict[str, Any] | None:
        """`policyKwargs` with the keys of its maps sorted, as the API server stores them."""
        ordered: dict[str, Any] | None = json.loads(json.dumps(self.policy_kwargs, sort_keys=True))
        return ordered

    @property
    def pods(self) -> tuple[Literal["policy", "server"], Shared | Server] | None:
        """The role and the settings of the policy's pods, if it has any."""
        if self.shared:
            return "policy", self.shared
        return ("server", self.server) if self.server and self.server.command else None

    def what_decides_actions(self) -> dict[str, Any]:
        """The fields that decide actions, by their manifest names. Where a policy runs changes none."""
        deciding = {"protocol", "url", "command", "image", "adapter"}
        server = self.server.model_dump(include=deciding) if self.server else None
        return {
            "policy": self.policy,
            "policyKwargs": self.policy_kwargs,
            "chunk": self.chunk,
            "server": server,
        }

    @property
    def policy_label(self) -> str:
        if not self.server:
            return self.policy
        return f"{self.server.protocol} server {self.server.url or self.server.image or ''}".strip()
