"""Whether an episode succeeded, from its infos and the job's `env.success`."""

import reprlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

USUAL_KEYS = ("is_success", "success")
SuccessRule = tuple[str | None, str | None]
"""The `key` and `when` of `env.success`."""
USUAL_RULE: SuccessRule = (None, None)
Task = TypeVar("Task", bound=str | None)


class SuccessWatch:
    """Takes an episode's infos as they come, and keeps only what the verdict needs."""

    def __init__(self, rule: SuccessRule, first_info: Mapping[Any, Any]) -> None:
        key, self._when = rule
        self._keys = (key,) if key else USUAL_KEYS
        # By key: whether it was ever true after a step, for those that were there after any.
        self._ever: dict[str, bool] = {}
        self._last = first_info
        self.oddity: str | None = None
        """The first value of a success key that was neither a truth value nor a count, in words."""
        flags = (_flag(first_info, key) for key in self._keys)
        self.at_reset = next((flag for flag in flags if flag is not None), None)
        """Whether the episode was a success before its first step, or None if the env did not say."""

    def add(self, infos: Iterable[Mapping[Any, Any]]) -> None:
        """Take the infos of further steps."""
        for info in infos:
            self._last = info
            for key in self._keys if info else ():
                if (value := _value_in(info, key)) is not None:
                    self._note(key, value)

    def verdicts(self, faulted: bool) -> tuple[bool | None, bool | None, bool | None]:
        """Success by the rule, at any step, and at the last. All are None if the env reported none."""
        if faulted:
            return (False,) * 3 if self._ever or self.at_reset is not None else (None,) * 3
        # A key that the last step has comes before one that only earlier steps had.
        at_last = [key for key in self._keys if key in self._ever and _flag(self._last, key) is not None]
        if not self._ever:
            return None, None, None
        key = at_last[0] if at_last else next(key for key in reversed(self._keys) if key in self._ever)
        ever, last = self._ever[key], bool(_flag(self._last, key))
        when = self._when or ("last" if key == "is_success" else "any")
        return last if when == "last" else ever, ever, last

    def _note(self, key: str, value: Any) -> None:
        flag = _as_flag(value)
        if flag is not None:
            self._ever[key] = flag or self._ever.get(key, False)
        if not self.oddity and (flag is None or 0 < value < 1):
            self.oddity = f"{key} was {reprlib.repr(value)}"


def success_in(infos: list[dict[Any, Any]], faulted: bool, rule: SuccessRule = USUAL_RULE) -> bool | None:
    """See `Episode.success`."""
    watch = SuccessWatch(rule, infos[0] if infos else {})
    watch.add(infos[1:])
    return watch.verdicts(faulted)[0]


def judged_by_others(
    tasks: Iterable[Task], reporting: Collection[Task], keys: Mapping[str | None, str | None]
) -> list[Task]:
    """An env may report its key only on success. So a key that one task reports judges all that have it.

    Returns the tasks that have failed by that rule. `keys` has each task's `env.success.key`.
    """
    reported = {keys.get(task) for task in reporting} - {None}
    return [task for task in tasks if task not in reporting and keys.get(task) in reported]


def success_flags(infos: Iterable[Mapping[Any, Any]], rule: SuccessRule) -> list[bool]:
    """Whether each of these steps reports success."""
    keys = (rule[0],) if rule[0] else USUAL_KEYS
    flags = ([_flag(info, key) for key in keys] for info in infos)
    return [next((flag for flag in of_step if flag is not None), False) for of_step in flags]


def oddity_warning(oddity: str) -> str:
    """The warning for a `SuccessWatch.oddity`."""
    return (
        f"the env's {oddity}, which is not counted as a success: only true, or a number of at least 1, is. "
        "Name another key in env.success, or have a wrapper say what success is"
    )


def solved_at_reset_warning(solved: int, episodes: int) -> str:
    """The warning that so many episodes began with their success key true."""
    return f"{solved:,} of {episodes:,} episodes were solved at their reset, before the policy acted"


def number_in(info: Mapping[Any, Any], key: str) -> float | None:
    """The boolean or number under that key, if there is exactly one."""
    value = _value_in(info, key)
    return value if isinstance(value, int | float) else None


def _value_in(info: Mapping[Any, Any], key: str) -> Any:
    """A dot in the key may lead into a dict. An array of one element gives that element."""
    value = info.get(key)
    if value is None and "." in key:
        outer, _, rest = key.partition(".")
        inner = info.get(outer)
        return _value_in(inner, rest) if isinstance(inner, Mapping) else None
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def _flag(info: Mapping[Any, Any], key: str) -> bool | None:
    return _as_flag(_value_in(info, key))


def _as_flag(value: Any) -> bool | None:
    """A fraction is progress toward success. NaN, text and collections give no verdict."""
    return value >= 1 if isinstance(value, int | float) and value == value else None
