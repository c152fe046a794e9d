"""Whether an episode succeeded, from its infos and the job's `env.success`."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

USUAL_KEYS = ("is_success", "success")
SuccessRule = tuple[str | None, str | None]
"""The `key` and `when` of `env.success`."""
USUAL_RULE: SuccessRule = (None, None)
Task = TypeVar("Task", bound=str | None)


class SuccessWatch:
    """Takes an episode's infos as they come, and keeps only what the verdict needs."""

    def __init__(self, rule: SuccessRule, infos: Sequence[Mapping[Any, Any]]) -> None:
        """`infos` are the episode's so far, from that of its reset."""
        self._keys, self._when = _keys_of(rule), rule[1]
        # By key: whether it was ever true after a step, for those that were there after any.
        self._ever: dict[str, bool] = {}
        self._last = infos[0] if infos else {}
        self.oddity: str | None = None
        """The first value of a success key that was neither a truth value nor a count, in words."""
        self.at_reset = _first_flag(self._last, self._keys)
        """Whether the episode was a success before its first step, or None if the env did not say."""
        self.add(infos[1:])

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
        if not self._ever:
            return None, None, None
        # A key that the last step has comes before one that only earlier steps had.
        at_last = [key for key in self._keys if key in self._ever and _flag(self._last, key) is not None]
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


def judged_by_others(
    tasks: Iterable[Task], reporting: Collection[Task], keys: Mapping[str | None, str | None]
) -> list[Task]:
    """The tasks that never reported their key, and have failed since another task reports the same one.

    An env may report its key only on success. `keys` has each task's `env.success.key`.
    """
    reported = {keys.get(task) for task in reporting} - {None}
    return [task for task in tasks if task not in reporting and keys.get(task) in reported]


def success_flags(infos: Iterable[Mapping[Any, Any]], rule: SuccessRule) -> list[bool]:
    """Whether each of these steps reports success."""
    keys = _keys_of(rule)
    return [bool(_first_flag(info, keys)) for info in infos]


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
    """The value under a key, whose dots may lead into dicts. An array of one element gives that element."""
    value = info.get(key)
    if value is None and "." in key:
        outer, _, rest = key.partition(".")
        inner = info.get(outer)
        return _value_in(inner, rest) if isinstance(inner, Mapping) else None
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def _keys_of(rule: SuccessRule) -> tuple[str, ...]:
    return (rule[0],) if rule[0] else USUAL_KEYS


def _first_flag(info: Mapping[Any, Any], keys: Iterable[str]) -> bool | None:
    return next((flag for key in keys if (flag := _flag(info, key)) is not None), None)


def _flag(info: Mapping[Any, Any], key: str) -> bool | None:
    return _as_flag(_value_in(info, key))


def _as_flag(value: Any) -> bool | None:
    """Whether a value means success. A fraction is only progress, and NaN or text gives no verdict."""
    return value >= 1 if isinstance(value, int | float) and value == value else None
