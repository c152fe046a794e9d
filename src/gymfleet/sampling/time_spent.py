"""Where runners' time has gone, and which setting would help this job and this policy."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

from gymfleet.episodes.timing import Timing
from gymfleet.policies.packing import PackedPolicy
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.patterns import BUILT_IN_POLICIES
from gymfleet.spec.rendering import Rendering
from gymfleet.spec.status import TimeSpent
from gymfleet.wire.messages import Description

# A batch counts as full from this share of maxBatch.
_FULL = 0.9
# A smaller share of waiting is not worth a change.
_MUCH_WAITING = 0.2
# A message between processes costs well under this. Sharing a quicker policy would cost more than it saves,
# and a step that costs gymfleet more has large data, which several envs in a message do not make smaller.
_MESSAGE_SECONDS = 1e-3
_ONE_AT_A_TIME = "the server allows only one episode at a time"


@dataclass
class TimeAnalysis:
    """One policy's timing, with the settings that decide what could help."""

    timing: Timing
    description: Description
    policy: PackedPolicy
    # A shared policy's maxBatch. None for any other policy.
    max_batch: int | None
    # How many simulators are in use on this machine. None on a cluster.
    local_simulators: int | None

    def spent(self) -> TimeSpent | None:
        """The shares of the time, or None until anything has run."""
        it = self.timing
        waiting = it.queued + it.idle + it.outage
        total = it.simulators + it.replacing + it.policy + waiting
        if not (total and it.rows):
            return None
        seconds = {"simulators": it.simulators + it.replacing, "policy": it.policy, "waiting": waiting}
        if not capabilities_of(self.description.env_type).calls_in:  # such envs are not timed
            seconds["env"] = it.env - it.drawing + it.replacing
            seconds["drawing"] = it.drawing
            seconds["gymfleet"] = self._own_seconds
        return TimeSpent.model_validate(
            {name: round(part / total, 3) for name, part in seconds.items()}
            | {"mean_batch_size": round(it.rows / it.calls, 2) if it.calls else None}
            | {"advice": self._advice(total - it.outage)}
        )

    @property
    def _own_seconds(self) -> float:
        return max(0, self.timing.simulators - self.timing.env) if self.timing.env else 0

    def _advice(self, total: float) -> str:
        it = self.timing
        if it.idle > total / 2:
            return "Episodes are made faster than they are taken, so a larger fleet would not help."
        parts = [
            (it.simulators - it.drawing - self._own_seconds, self._for_env),
            (it.drawing, self._for_drawing),
            (self._own_seconds, self._for_own_cost),
            (it.replacing, self._for_replacing),
            (it.policy + it.queued, lambda: self._for_policy(total)),
        ]
        _, advise = max(parts, key=lambda part: part[0])
        return advise()

    def _for_env(self) -> str:
        return self._or_more_simulators("The env takes the most time", [])

    def _for_drawing(self) -> str:
        rendering, versions = self._rendering, self.description.versions
        is_observed = rendering.observe != "state"
        # With pybullet, `fast` leaves the env's own cameras as they are.
        has_quality = "mujoco" in versions or ("pybullet" in versions and is_observed)
        has_gl = "mujoco" in versions or "pybullet" in versions
        changes = {
            "raise chunk": self.timing.skipping and self.description.skips_frames and self._can_chunk,
            "set rendering.quality to fast": has_quality and rendering.quality != "fast" and self._is_free,
            # Other engines draw at their own size, and the frame is then scaled.
            "lower rendering.width and height": is_observed and has_gl and self._is_free,
            "draw fewer or smaller frames": not is_observed,
            "use rendering.mode gpu": has_gl and rendering.mode != "gpu",
        }
        finding, why = "Drawing takes the most time", self.description.why_every_frame
        if why and self.timing.skipping and self.timing.steps > self.timing.rows:
            finding += f", and frames inside a chunk are drawn too, since {why}"
        return self._or_more_simulators(finding, _chosen(changes))

    def _for_own_cost(self) -> str:
        steps = max(self.timing.steps, self.timing.rows)
        has_large_steps = self._own_seconds / steps > _MESSAGE_SECONDS
        changes = {
            "make observations and infos smaller": has_large_steps and self._is_free,
            "raise envsPerSimulator": self._can_batch and not has_large_steps,
        }
        return self._or_more_simulators("gymfleet's own work takes the most time", _chosen(changes))

    def _for_replacing(self) -> str:
        return "Replacing simulators takes the most time: fix their faults, or raise health.recycle."

    def _for_policy(self, total: float) -> str:
        it = self.timing
        if self.policy.server:
            changes = {
                "run more replicas of it": not self.policy.server.one_at_a_time,
                "raise chunk": self._can_chunk,
            }
            return f"The server takes the most time: {', or '.join(_chosen(changes)) or _ONE_AT_A_TIME}."
        if not self.max_batch:
            gains = not it.remembering and self.policy.policy not in BUILT_IN_POLICIES
            changes = {
                "raise envsPerSimulator for larger batches": gains and self._can_batch,
                "set shared": gains and it.policy > _MESSAGE_SECONDS * it.calls,
            }
            return self._or_more_simulators("The policy takes the most time", _chosen(changes))
        if it.rows >= _FULL * self.max_batch * it.calls:
            return "Batches are full: raise shared.maxBatch if the model has room, or else shared.replicas."
        if it.queued > _MUCH_WAITING * total:
            return f"Simulators queue for the policy: raise shared.replicas{' or chunk' * self._can_chunk}."
        changes = {"raise envsPerSimulator": self._can_batch}
        return self._or_more_simulators("Batches have room for more rows", _chosen(changes))

    def _or_more_simulators(self, finding: str, changes: list[str]) -> str:
        """The advice to make the changes, or else to add simulators, which helps whatever needs a core."""
        if self.policy.server and self.policy.server.one_at_a_time:
            return f"{finding}: {', or '.join(changes) or _ONE_AT_A_TIME}."
        if self.local_simulators is None:
            more = "raise replicas or simulatorsPerReplica, with more CPUs"
        elif self.local_simulators < (cores := len(os.sched_getaffinity(0))):
            more = f"raise simulatorsPerReplica, up to this machine's {cores} cores"
        else:
            more = "run more simulators on a cluster, since this machine's cores are full"
        return f"{finding}: {', '.join([*changes, f'or {more}']) if changes else more}."

    @property
    def _is_free(self) -> bool:
        """Whether advice may change what the policy sees. On a benchmark, that would leave the protocol."""
        return not self.description.benchmark

    @property
    def _can_chunk(self) -> bool:
        """A vla-eval server usually plays its own chunks, and then gives only one action at a time."""
        server = self.policy.server
        return self._is_free and bool(self.policy.chunk or not server or server.protocol != "vla-eval")

    @property
    def _can_batch(self) -> bool:
        """Whether more envs in a simulator are allowed, and would be stepped together."""
        description, server = self.description, self.policy.server
        has_one_gl_client = "pybullet" in description.versions and self._rendering.mode != "none"
        is_serial = self.timing.remembering or (server and server.one_at_a_time)
        return capabilities_of(description.env_type).resets_one_env and not (is_serial or has_one_gl_client)

    @property
    def _rendering(self) -> Rendering:
        job = json.loads(self.description.job or "{}")
        return Rendering.model_validate(job.get("spec", {}).get("rendering", {}))


def _chosen(changes: Mapping[str, object]) -> list[str]:
    return [change for change, applies in changes.items() if applies]
