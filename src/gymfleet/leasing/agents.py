"""The agents of a job's env, and which of a sampler's patterns each belongs to."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from gymfleet.errors import UsageError
from gymfleet.wire.messages import Built
from gymfleet.wire.spaces import Space, restore_space

_NAMES_SHOWN = 12


def plays_matches(description: Built) -> bool:
    """Whether an episode holds several agents, as PettingZoo's do. In a Unity scene each has its own."""
    return bool(description.agents) and not description.seats


def agent_spaces(description: Built) -> dict[str, tuple[Space, Space]]:
    """Each agent's observation space and action space. A scene's agents go by their behaviours."""
    return {name: (restore_space(it[0]), restore_space(it[1])) for name, it in description.agents.items()}


def assign(patterns: Collection[str], names: Collection[str]) -> dict[str, list[str]]:
    """The agents of each pattern. Raises UsageError unless each agent has a pattern, and each pattern one.

    The most specific pattern wins, since Kubernetes does not keep the order of a map.
    """
    if not names:
        raise UsageError("this env has one agent, so it takes a policy, and not one for each of agents")
    listed = ", ".join(list(names)[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    for pattern in patterns:
        if not any(_specificity(pattern, name) for name in names):
            raise UsageError(f"the pattern {pattern!r:.120} matches no agent; the env has {listed}")
    assigned: dict[str, list[str]] = {pattern: [] for pattern in patterns}
    for name in names:
        best = max((_specificity(pattern, name) for pattern in patterns), default=0)
        if not best:
            raise UsageError(
                f"no pattern matches the agent {name}, so it has no policy; the env has {listed}"
            )
        winners = [pattern for pattern in patterns if _specificity(pattern, name) == best]
        if len(winners) > 1:
            raise UsageError(
                f"the patterns {winners[0]!r} and {winners[1]!r} match the agent {name} equally well; "
                "make one more specific"
            )
        assigned[winners[0]].append(name)
    if idle := [pattern for pattern, own in assigned.items() if not own]:
        raise UsageError(f"the pattern {idle[0]!r} has no agent, since more specific ones take all of them")
    return assigned


def seated(seats: Collection[str], tasks: Sequence[Built]) -> dict[str, list[str]]:
    """The agents of each of `evaluate.seats`. Raises UsageError unless every task fills both seats."""
    try:
        for task in tasks:
            if not plays_matches(task):
                raise UsageError("seats needs a PettingZoo env, and this one has one agent")
            assign(seats, task.agents)
    except UsageError as error:
        raise UsageError(error.message, "spec.evaluate.seats") from None
    return assign(seats, dict.fromkeys(name for task in tasks for name in task.agents))


def _specificity(pattern: str, name: str) -> float:
    """0 if the pattern does not match. A Unity behaviour also goes by its name without `?team=N`."""
    if pattern == name:
        return float("inf")
    if not (fnmatchcase(name, pattern) or fnmatchcase(name.partition("?team=")[0], pattern)):
        return 0
    is_plain = not set(pattern) & set("*?[")
    return 1 + len(pattern.replace("*", "")) + is_plain / 2
