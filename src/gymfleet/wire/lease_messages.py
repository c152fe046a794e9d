"""The messages between a lease's holder and its simulator. A slot is an env's position in the simulator."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from gymfleet.wire.columns import pack_column, pack_rows, unpack_column, unpack_rows
from gymfleet.wire.layouts import RowCodec
from gymfleet.wire.messages import Message
from gymfleet.wire.values import Buffer, WireError

# A Step or Results travels as bare rows if they have a layout. No other message begins with these bytes.
STEP_ROWS, STEPPED_ROWS, _OTHER_ROWS = RowCodec(b"S"), RowCodec(b"T"), RowCodec(b"R")
_STEP_PARTS = 5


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
    # The setting and the value of an evaluation's `Variation`. A change of it may close every slot's env.
    variation: list[Any] | None = None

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
            variation=self.variation,
        )


# The fields of a Reset that a fault report stores, in this order. An older report has only the first ones.
REPORTED_OF_RESET = ("seeds", "options", "generators", "numbers", "independent", "scored", "variation")


def ended_slots(slots: list[int], rows: list[list[Any]]) -> list[int]:
    """The slots whose episodes have ended, given the rows that answer their Step."""
    return [slots[at] for at, row in enumerate(rows) if row[2] or row[3]]


@dataclass
class Step(Message):
    """Answered with Results whose rows are [observation, reward, terminated, truncated, info]."""

    blocks: ClassVar = {"actions": (pack_column, unpack_column)}
    codecs: ClassVar = (STEP_ROWS,)
    slots: list[int]
    actions: list[Any]
    # The slots whose observation nobody reads. They get None for it, and need not draw.
    unread: list[int] | None = None
    # The slots to reset after the step: at once if they take no step, and otherwise if that ends the episode.
    resets: list[int] | None = None

    @classmethod
    def from_rows(cls, rows: list[list[Any]]) -> Step:
        if not rows or len(rows[0]) < 2:
            raise WireError("not a valid Step: it has no actions")
        slots, actions, *resets = map(list, zip(*rows, strict=True))
        return cls(slots, actions, resets=resets[0] if resets else None)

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

    The rows of its Results are [slot, first, observation, reward, terminated, truncated, info, behaviour].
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
class TryVariation(Message):
    """Builds and resets an env under a variation. Answered with Results of one row, [complaint or None]."""

    blocks: ClassVar = {"reset": (vars, lambda fields: Reset(**fields))}
    reset: Reset


@dataclass
class Results(Message):
    """A row for each slot of the request."""

    blocks: ClassVar = {"rows": (pack_rows, unpack_rows)}
    codecs: ClassVar = (STEPPED_ROWS, _OTHER_ROWS)
    rows: list[list[Any]]
    # Those that this lease has not had yet. They go by topic, so that many simulators give one warning.
    warnings: dict[str, str]
    # The simulator is to be recycled: finish its episodes, begin no more, and end the lease.
    spent: bool = False
    # The simulator's worker is draining: do the same, and take the next simulator elsewhere.
    leaving: bool = False

    @classmethod
    def from_rows(cls, rows: list[list[Any]]) -> Results:
        return cls(rows, {})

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
class CollectGarbage(Message):
    """Runs Python's collector, so that `check` can tell garbage from a leak. It has no answer."""


@dataclass
class ShareMemory(Message):
    """Offers a `SharedBuffer` for large Results. It has no answer."""

    path: str
    name: str


@dataclass
class UsePipes(Message):
    """Offers `Pipes`. Answered on the socket, with Results whose one row says whether they take over."""

    ends: list[tuple[str, str]]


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
