"""Whether an env's episodes stay the same when the frames that nobody reads are skipped."""

import time
from collections.abc import Iterator
from typing import Any

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.cli.diagnose.simulator import Trial, TrialSimulator
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.values import encode

_NAME = "skipping"
_CHUNK = 4
# Each value that an evaluation would get, by its step and its name. The reset is step 0.
_Values = dict[tuple[int, str], bytes]


def check_unread_frames(simulator: TrialSimulator, first: Trial, seconds: float = 2) -> Iterator[Finding]:
    """Plays the seed and actions of `first` with every frame drawn, and again as a policy with chunks would.

    The first play ends after about `seconds`, but not before a whole chunk.
    """
    if not simulator.built.skips_frames:
        if reason := simulator.built.why_every_frame:
            yield Finding(_NAME, "pass", f"frames inside a chunk are drawn too, since {reason}")
        return
    drawn = _play(simulator, first.seed, first.actions, skips=False, deadline=time.monotonic() + seconds)
    actions = first.actions[: max(step for step, _ in drawn)]
    differing = _differences(drawn, _play(simulator, first.seed, actions, skips=True))
    if differing:
        # A value that differs anyway, such as a clock's, says nothing about skipping.
        unsteady = _differences(drawn, _play(simulator, first.seed, actions, skips=False))
        if any(step == 0 for step, _ in differing) or any(
            not name.startswith("info") for _, name in unsteady
        ):
            yield Finding(_NAME, "warn", "this cannot be told until the env repeats an episode from its seed")
            return
        unsteady_names = {name for _, name in unsteady}
        differing = [(step, name) for step, name in differing if name not in unsteady_names]
    if differing:
        step, name = differing[0]
        yield Finding(
            _NAME,
            "fail",
            f"{name} differs at step {step} when unread frames are skipped, so scores with chunk would be "
            "wrong; let drawing change only that step's pictures. Otherwise set evaluate.trajectories, "
            "which draws every frame, or remove the env's draw_frames if it has one",
        )
    else:
        yield Finding(_NAME, "pass", f"{len(actions):,} steps go the same when unread frames are skipped")


def _play(
    simulator: TrialSimulator, seed: int, actions: list[Any], skips: bool, deadline: float = float("inf")
) -> _Values:
    [[observation, _]], _ = simulator.timed(Reset([0], [seed], independent=True, numbers=[0]))
    values = {(0, "the observation"): encode(observation)}
    for step, action in enumerate(actions, 1):
        is_read = step % _CHUNK == 0 or step == len(actions)
        request = Step([0], [action], unread=[0] if skips and not is_read else None)
        [[observation, reward, terminated, truncated, info]], _ = simulator.timed(request)
        parts = {"the reward": reward, "the episode's end": [terminated, truncated]}
        if is_read:
            parts["the observation"] = observation
        parts |= {f"info[{key!r}]": value for key, value in info.items()}
        values |= {(step, name): encode(value) for name, value in parts.items()}
        if terminated or truncated or (is_read and time.monotonic() > deadline):
            break
    return values


def _differences(one: _Values, other: _Values) -> list[tuple[int, str]]:
    keys = sorted(one | other, key=lambda key: key[0])
    return [key for key in keys if one.get(key) != other.get(key)]
