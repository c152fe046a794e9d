"""Whether an episode succeeded, from its infos and the job's `env.success`."""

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
        self._at_reset = any(_flag(first_info, key) is not None for key in self._keys)

    def add(self, infos: Iterable[Mapping[Any, Any]]) -> None:
        """Those of further steps."""
        for info in infos:
            self._last = info
            for key in self._keys if info else ():
                if (flag := _flag(info, key)) is not None:
                    self._ever[key] = flag or self._ever.get(key, False)

    def verdicts(self, faulted: bool) -> tuple[bool | None, bool | None, bool | None]:
        """Success by the rule, at any step, and at the last. All are None if the env reported none."""
        if faulted:
            return (False,) * 3 if self._ever or self._at_reset else (None,) * 3
        # A key that the last step has comes before one that only earlier steps had.
        at_last = [key for key in self._keys if key in self._ever and _flag(self._last, key) is not None]
        if not self._ever:
            return None, None, None
        key = at_last[0] if at_last else next(key for key in reversed(self._keys) if key in self._ever)
        ever, last = self._ever[key], bool(_flag(self._last, key))
        when = self._when or ("last" if key == "is_success" else "any")
        return last if when == "last" else ever, ever, last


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


def number_in(info: Mapping[Any, Any], key: str) -> float | None:
    """Only one boolean or number counts. A dot in the key may lead into a dict."""
    value = info.get(key)
    if value is None and "." in key:
        outer, _, rest = key.partition(".")
        inner = info.get(outer)
        return number_in(inner, rest) if isinstance(inner, Mapping) else None
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value if isinstance(value, int | float) else None


def _flag(info: Mapping[Any, Any], key: str) -> bool | None:
    value = number_in(info, key)
    return None if value is None else value > 0
