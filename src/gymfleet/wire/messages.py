"""Every message. One travels as its class name and its fields by name."""

from __future__ import annotations

import dataclasses
import itertools
import signal
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from gymfleet.wire.columns import pack_column, pack_rows, unpack_column, unpack_rows
from gymfleet.wire.layouts import RowCodec
from gymfleet.wire.values import Buffer, WireError, decode, encode_parts

PROTOCOL_VERSION = 3
# The reason in the State of a worker that has been told to stop.
DRAINING = "Draining"
# Makes a simulator write its Python stack. A real-time signal, which envs and engines leave alone.
STACK_SIGNAL = getattr(signal, "SIGRTMAX", 0)

_BY_NAME: dict[str, type[Message]] = {}
# A Step or Results travels as bare rows if they have a layout. No other message begins with these bytes.
STEP_ROWS, STEPPED_ROWS, _OTHER_ROWS = RowCodec(b"S"), RowCodec(b"T"), RowCodec(b"R")
_ROW_CODECS = {codec.tag[0]: codec for codec in (STEP_ROWS, STEPPED_ROWS, _OTHER_ROWS)}
_STEP_PARTS = 5


class Message:
    """The base of every message."""

    # For fields that do not travel as they are: how to pack them, and how to unpack them.
    blocks: ClassVar[dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]]] = {}

    def __init_subclass__(cls) -> None:
        _BY_NAME[cls.__name__] = cls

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
    if data and (codec := _ROW_CODECS.get(data[0])):
        rows = codec.unpack(data)
        if codec is not STEP_ROWS:
            return Results(rows, {})
        if not rows or len(rows[0]) < 2:
            raise WireError("not a valid Step: it has no actions")
        slots, actions, *resets = map(list, zip(*rows, strict=True))
        return Step(slots, actions, resets=resets[0] if resets else None)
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


# Between a lease's holder and its simulator. A slot is the position of an env in the simulator.


@dataclass
class Reset(Message):
    """Answered with Results whose rows are [observation, info]."""

    slots: list[int]
    seeds: list[int | None]
    # Their indices, for reports.
    episodes: list[int] | None = None
    options: list[dict[Any, Any] | None] | None = None
    # The state of each env's generator, with which a reset that had no seed can be repeated.
    generators: list[dict[str, Any] | None] | None = None
    # The name of each one's task. Without them, a slot keeps the task that it has.
    tasks: list[str] | None = None
    # Whether these are a sampler's episodes: the engine forgets earlier ones, and infos get action masks.
    # In lock-step an env is left as it is under Gymnasium.
    independent: bool = False
    # The number of each one's episode in its task, for `$episode`.
    numbers: list[int] | None = None
    # Whether these are an evaluation's episodes: whole games with their own rewards, whatever the training
    # wrappers make of them.
    scored: bool = False

    def of_slot(self, slot: int) -> Reset:
        """What it asks of one env, as a request to a simulator that has only that one."""
        at = self.slots.index(slot)
        return Reset(
            [0],
            [self.seeds[at]],
            options=self.options and [self.options[at]],
            generators=self.generators and [self.generators[at]],
            independent=self.independent,
            numbers=self.numbers and [self.numbers[at]],
            scored=self.scored,
        )


# The fields of a Reset that a fault report stores, in this order. An older report has only the first ones.
REPORTED_OF_RESET = ("seeds", "options", "generators", "numbers", "independent", "scored")


def ended_slots(slots: list[int], rows: list[list[Any]]) -> list[int]:
    """The slots whose episodes have ended, given the rows that answer their Step."""
    return [slots[at] for at, row in enumerate(rows) if row[2] or row[3]]


@dataclass
class Step(Message):
    """Answered with Results whose rows are [observation, reward, terminated, truncated, info]."""

    blocks: ClassVar = {"actions": (pack_column, unpack_column)}
    slots: list[int]
    actions: list[Any]
    # The slots whose observation nobody reads. They get None for it, and need not draw.
    unread: list[int] | None = None
    # The slots to reset after the step: at once if they take no step, and otherwise if that ends the episode.
    resets: list[int] | None = None

    def to_bytes(self) -> bytes:
        if self.unread or (self.resets and self.resets != self.slots):
            return super().to_bytes()
        # A row is a slot and its action, and then the slot again if it is among the resets.
        columns = (self.slots, self.actions, self.resets) if self.resets else (self.slots, self.actions)
        return STEP_ROWS.pack([*zip(*columns, strict=True)]) or super().to_bytes()

    def next_reset(self, ended: Container[int]) -> Reset | None:
        """The Reset that is answered next without being sent, unless the Results say spent or leaving."""
        if not self.resets or (not ended and self.resets == self.slots):
            return None
        slots = [slot for slot in self.resets if slot in ended or slot not in self.slots]
        return Reset(slots, [None] * len(slots)) if slots else None


@dataclass
class Chunk(Message):
    """Several actions for each slot. Each of its `steps` is answered as a Step is.

    Results as for Render follow that answer, if any of the step's slots is `filmed`.
    """

    slots: list[int]
    actions: list[list[Any]]
    filmed: list[int]
    # By slot, how many of its first steps are unread.
    unread: dict[int, int] = dataclasses.field(default_factory=dict)

    def steps(self, ended: Container[int]) -> Iterator[tuple[Step, Render]]:
        """The caller adds a slot to `ended` when its episode ends, and its other actions are dropped."""
        for turn in itertools.count():
            pairs = zip(self.slots, self.actions, strict=True)
            due = {
                slot: actions[turn] for slot, actions in pairs if turn < len(actions) and slot not in ended
            }
            if not due:
                return
            unread = [slot for slot in due if turn < self.unread.get(slot, 0)]
            filmed = [slot for slot in self.filmed if slot in due]
            yield Step(list(due), list(due.values()), unread), Render(filmed)


@dataclass
class AccessAttribute(Message):
    """Gets, sets or calls an attribute. Answered with Results whose rows are as `attributes` packs them.

    For each slot, `call` takes [name, args, kwargs], `set` [name, packed value], `get` and `has` a name,
    `restore` what `Changes` has encoded, and `wrappers` nothing. A row ends with whether it changed the env.
    """

    slots: list[int]
    verb: str
    arguments: list[Any]
    tasks: list[str] | None = None


@dataclass
class StepScene(Message):
    """Steps a scene, whose agents begin, end and ask for actions when they will. It gives one to each that
    has asked, or with `restart` resets them all.

    Answered with Results whose rows are [slot, first, observation, reward, terminated, truncated, info].
    """

    slots: list[int]
    actions: list[Any]
    restart: bool = False


@dataclass
class AnswerClients(Message):
    """Brings a gateway actions. Answered with GatewayActivity, once there is any or after `seconds`."""

    # By a question's number, the action, extras, state and policy version; or an error's text.
    answers: dict[int, Any]
    seconds: float
    # Finished episodes are numbered from 1. Those up to `delivered` are forgotten, and up to `seen` not sent.
    delivered: int = 0
    seen: int = 0
    has_room: bool = True
    # Episodes of which the sampler wants to hear when they are no longer open.
    watched: list[int] = dataclasses.field(default_factory=list)


@dataclass
class GatewayActivity(Message):
    """The questions that wait in a gateway, and the episodes that have ended."""

    # Tells this gateway from the one that it has replaced.
    gateway: str
    # Each has its number, its episode's number, the observation, the last info, the state, and the steps.
    questions: list[list[Any]]
    # Each has its number, its encoded steps, the last observation, and whether it was truncated.
    finished: list[list[Any]]
    warnings: dict[str, str]
    # Whether the worker is draining, and the gateway has nothing left.
    drained: bool
    # The episodes among `watched` that have closed.
    closed: list[int]


@dataclass
class Render(Message):
    """Answered with Results whose rows are [frame]. If `render` raises, that is None, with a warning."""

    slots: list[int]


@dataclass
class Results(Message):
    """A row for each slot of the request."""

    blocks: ClassVar = {"rows": (pack_rows, unpack_rows)}
    rows: list[list[Any]]
    # Those that this lease has not had yet. They go by topic, so that many simulators give one warning.
    warnings: dict[str, str]
    # The simulator is to be recycled: finish its episodes, begin no more, and end the lease.
    spent: bool = False
    # The simulator's worker is draining: do the same, and take the next simulator elsewhere.
    leaving: bool = False

    def to_parts(self) -> list[Buffer]:
        if self.warnings or self.spent or self.leaving or not self.rows:
            return super().to_parts()
        packed = (STEPPED_ROWS if len(self.rows[0]) == _STEP_PARTS else _OTHER_ROWS).pack(self.rows)
        return [packed] if packed else super().to_parts()


@dataclass
class AskTimes(Message):
    """Answered with Times."""


@dataclass
class Times(Message):
    """The seconds inside calls of envs since the lease last asked, and the part that went into drawing."""

    env: float
    drawing: float


@dataclass
class ShareMemory(Message):
    """Offers a `SharedBuffer` for large Results. It has no answer."""

    path: str
    name: str


@dataclass
class AskLoaded(Message):
    """Answered with Loaded. With `retire`, the simulator is replaced once this lease ends."""

    retire: bool = False


@dataclass
class Loaded(Message):
    """The files that the simulator has loaded and written, since it was last asked in this lease."""

    files: list[str]
    written: list[str]
    started_at: float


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
