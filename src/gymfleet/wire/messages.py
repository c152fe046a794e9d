"""How a message travels, as its class name and its fields by name, and all messages but a lease's."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from gymfleet.wire.layouts import RowCodec
from gymfleet.wire.values import Buffer, WireError, decode, encode_parts

PROTOCOL_VERSION = 3
# The reason in the State of a worker that has been told to stop.
DRAINING = "Draining"
# The kind of a Failure that is the holder's mistake.
REFUSED = "refused"
# Makes a simulator write its Python stack. A real-time signal, which envs and engines leave alone.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", 0)

_BY_NAME: dict[str, type[Message]] = {}
_BY_TAG: dict[int, tuple[type[Message], RowCodec]] = {}


class Message:
    """The base of every message."""

    # For fields that do not travel as they are: how to pack them, and how to unpack them.
    blocks: ClassVar[dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]]] = {}
    # The codecs whose bare rows `from_rows` turns into this message.
    codecs: ClassVar[tuple[RowCodec, ...]] = ()

    def __init_subclass__(cls) -> None:
        _BY_NAME[cls.__name__] = cls
        _BY_TAG.update({codec.tag[0]: (cls, codec) for codec in cls.codecs})

    @classmethod
    def from_rows(cls, rows: list[list[Any]]) -> Message:
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        return b"".join(self.to_parts())

    def to_parts(self) -> list[Buffer]:
        """The message's bytes, in the parts that `encode_parts` makes."""
        fields = dict(vars(self))
        for name, (pack, _) in self.blocks.items():
            fields[name] = pack(fields[name])
        return encode_parts([PROTOCOL_VERSION, type(self).__name__, fields])


def from_bytes(data: Buffer) -> Message:
    """Raises WireError unless it is a message of this protocol version."""
    if data and data[0] in _BY_TAG:
        kind, codec = _BY_TAG[data[0]]
        return kind.from_rows(codec.unpack(data))
    match decode(data):
        case [version, name, fields] if (
            version == PROTOCOL_VERSION and type(name) is str and name in _BY_NAME
        ):
            try:
                for field, (_, unpack) in _BY_NAME[name].blocks.items():
                    fields[field] = unpack(fields[field])
                return _BY_NAME[name](**fields)
            except (TypeError, ValueError, KeyError, SyntaxError) as error:
                raise WireError(f"not a valid {name}: {error}") from None
        case [int(version), *_] if version != PROTOCOL_VERSION:
            raise WireError(
                f"the other side speaks protocol {version} and this one {PROTOCOL_VERSION}; "
                "use the same gymfleet version on both"
            )
    raise WireError("not a gymfleet message")


@dataclass
class Failure(Message):
    """The answer to any request that went wrong. `field` is set when the manifest is to blame."""

    message: str
    field: str | None = None
    details: str = ""
    kind: str = "exception"


# Between the agent and a simulator.


@dataclass
class Recipe(Message):
    """How to build a simulator's envs."""

    type: str
    id: str | None
    factory: str | None = None
    imports: list[str] = dataclasses.field(default_factory=list)
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_episode_steps: int | None = None
    wrappers: list[tuple[str, dict[str, Any]]] = dataclasses.field(default_factory=list)
    rendering_mode: str = "none"
    observe: str = "state"
    envs: int = 1
    out_of_space: str = "warn"
    probe_seconds: float = 5
    recycle_episodes: int | None = None
    recycle_bytes: int | None = None
    # Seeds the global generators while envs are built, and the reset that tries them out.
    build_seed: int = 0
    trial_seed: int = 0
    # The job's.
    seed: int = 0
    # Each has a name, perhaps an id, and kwargs.
    tasks: list[tuple[str, str | None, dict[str, Any]]] = dataclasses.field(default_factory=list)
    # By name, the tasks that have a `max_episode_steps` of their own.
    task_limits: dict[str, int] = dataclasses.field(default_factory=dict)
    benchmark: str | None = None
    # The fields of the benchmark's View. Its env draws by itself, so `observe` is then `state`.
    view: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The benchmark's, whose versions are to be recorded.
    packages: list[str] = dataclasses.field(default_factory=list)
    # Positions of the tasks to try out besides the first.
    trial_tasks: list[int] = dataclasses.field(default_factory=list)
    cameras: list[str] = dataclasses.field(default_factory=list)
    width: int | None = None
    height: int | None = None
    fast: bool = False
    allow_flat_frames: bool = False
    videos: int = 0
    # The manifest's field that asks for them.
    videos_field: str = "spec.collect.videos"
    # Each task's reset options and attributes, from `Env.resets`.
    resets: dict[str | None, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)
    gpus: int = 1
    # The simulator's position in its worker.
    number: int = 0
    # `env.unity` or `env.external`, with the model's own names.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The agent's deadlines, for a simulator that can give a better reason just before them.
    start_seconds: float = 120
    step_seconds: float = 30
    # Whether these envs have passed their trial. If so, the next three are what it found.
    tried: bool = False
    # By a task's position, if pixels are observed.
    frame_shapes: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    # The positions of those tasks whose episodes change if `render()` is left out.
    must_render: list[int] = dataclasses.field(default_factory=list)
    warnings: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def needs_frames(self) -> bool:
        return self.videos > 0 or self.view.get("observe", self.observe) != "state"

    @property
    def has_camera(self) -> bool:
        return self.needs_frames or bool(self.width or self.height)


@dataclass(kw_only=True)
class Built(Message):
    """What the envs are like. As the answer to a Recipe, they are ready for a lease."""

    observation_space: list[Any]
    action_space: list[Any]
    versions: dict[str, str]
    gymnasium_spec: str | None = None
    render_mode: str | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_episode_steps: int | None = None
    # The info of the step that tried the env out.
    step_info: dict[Any, Any] = dataclasses.field(default_factory=dict)
    # All of the above is of the first task. By name, the fields in which each task that was tried differs.
    tasks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    renderer: str | None = None
    # In simulated time, with all wrappers. Each task has its own, and None means that the env does not say.
    steps_per_second: float | None = None
    # Why an evaluation would give wrong scores, and the cure.
    unscorable: str | None = None
    # The names of those that an evaluation measures below.
    training_wrappers: str = ""
    # Whether unread steps draw less. If they cannot although the env has pictures to skip, why not.
    skips_frames: bool = False
    why_every_frame: str = ""
    # The two spaces of each of PettingZoo's agents, or of each of a scene's behaviours.
    agents: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    # Whether one agent moves at a time.
    in_turns: bool = False
    # In a scene, the behaviour of each slot's agent.
    seats: list[str] = dataclasses.field(default_factory=list)


@dataclass
class Tried(Message):
    """Answers a Recipe: envs were built, reset and stepped. That leaves marks, so they serve no lease."""

    blocks: ClassVar = {"built": (vars, lambda fields: Built(**fields))}
    built: Built
    frame_shapes: dict[int, tuple[int, ...]]
    must_render: list[int]
    warnings: dict[str, str]

    def applied_to(self, recipe: Recipe) -> Recipe:
        return dataclasses.replace(
            recipe,
            tried=True,
            frame_shapes=self.frame_shapes,
            must_render=self.must_render,
            warnings=self.warnings,
        )


@dataclass
class Fresh(Message):
    """Answers a Recipe that has been tried: new envs are ready for a lease."""


@dataclass
class Attach(Message):
    """A socket follows. Serve it until it closes. For a holder, `faults` has reports that nobody has had."""

    faults: list[str] = dataclasses.field(default_factory=list)


@dataclass
class Released(Message):
    """That socket has closed."""


# Between the agent and others on its machine or pod.


@dataclass
class AskState(Message):
    """Answered with State."""


@dataclass
class State(Message):
    """Whether a worker is ready, and if not, why."""

    ready: bool
    reason: str
    message: str
    # The report of what keeps a simulator from staying alive.
    fault: str | None = None


@dataclass
class Describe(Message):
    """Answered with Description."""


@dataclass
class Description(Built):
    """What a worker runs: what its envs are like, and the job's settings."""

    recipe_hash: str
    seed: int
    envs_per_simulator: int
    simulators_per_replica: int
    max_failed_episodes: int | str
    # That its Ray node offers.
    gpus: int = 0
    env_type: str = "gymnasium"
    benchmark: str | None = None
    source_hash: str | None = None
    # The digest of the env that `launch` was given, and then the files that this env names.
    launched: list[str] = dataclasses.field(default_factory=list)
    policy_seconds: float = 120
    max_episode_bytes: int | None = None
    # Each task's instruction, from `Env.instructions`.
    instructions: dict[str | None, Any] = dataclasses.field(default_factory=dict)
    # Each task's rule for success, from `Env.success_rules`.
    success_rules: dict[str | None, Any] = dataclasses.field(default_factory=dict)
    # The job as JSON, from `RolloutJob.for_workers`.
    job: str = dataclasses.field(default="", repr=False)
    # The replicas and maxBatch of `spec.shared`.
    shared: list[int] | None = None
    # The URL and the token with which simulators call in.
    external: list[str] | None = dataclasses.field(default=None, repr=False)


@dataclass
class Lease(Message):
    """Answered with Refusal, or Attach and a simulator's socket. If that one fails, Faulted follows."""

    # A connection follows this message, and the simulator is to serve that. No socket comes back.
    brings_socket: bool = False
    # False for a user's own task or actor, which a draining worker serves until it has finished.
    can_move: bool = True


@dataclass
class Refusal(Message):
    """No simulator can be lent just now."""

    message: str
    unfit: bool
    faults: list[str]
    no_room: bool = False
    leaving: bool = False


@dataclass
class Faulted(Message):
    """The lease has ended with this fault."""

    report: str


# From `gymfleet replay` to the process that it starts.


@dataclass
class Rerun(Message):
    """A fault's episode, for `gymfleet replay` to hand to the simulators' Python. Messages are encoded."""

    recipe: bytes
    # Each has a name, the seconds after which its stack is shown, and a request. The first builds the env.
    calls: list[tuple[str, float, bytes | None]]
    close_seconds: float
    debug: bool
    # A crash or a hang leaves nothing to look at afterwards, so the debugger must come before it.
    debug_before: bool


# Between a subprocess and the process that reaches Ray for it.


@dataclass
class SelectJob(Message):
    """Comes first, and names the job. Describe and Lease then follow, and AskState asks why a lease ended."""

    namespace: str
    job: str
    recipe_hash: str | None
    direct: bool
