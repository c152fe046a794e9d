"""`spec.evaluate.vary`"""

import json
import re
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema

from gymfleet.spec.policy import MAX_CHUNK
from gymfleet.spec.problems import did_you_mean
from gymfleet.wire import variation as kinds
from gymfleet.wire.variation import Variation

MAX_SETTINGS, MAX_VALUES = 16, 32
_NAMED = (kinds.KWARGS, kinds.ATTRIBUTES, kinds.RESET_OPTIONS, kinds.POLICY_KWARGS)
# The least and the greatest value of the other kinds. Integer bounds ask for a whole number.
_RANGES = {
    kinds.CHUNK: (1, MAX_CHUNK),
    kinds.ACTION_DELAY: (0, 10_000),
    kinds.ACTION_NOISE: (0.0, 1e9),
    kinds.OBSERVATION_NOISE: (0.0, 1e9),
}
_NAME = re.compile(r"[^\s=]{1,60}")


def variations_in(vary: dict[str, list[Any]]) -> list[Variation]:
    return [Variation(setting, value) for setting, values in vary.items() for value in values]


def _checked(vary: dict[str, Any]) -> dict[str, list[Any]]:
    for setting, values in vary.items():
        _check_setting(setting)
        if not (isinstance(values, list) and 1 <= len(values) <= MAX_VALUES):
            raise ValueError(f"{setting} needs a list of 1 to {MAX_VALUES} values, not {values!r:.40}")
        own = [_checked_value(Variation(setting, value)) for value in values]
        [(text, count)] = Counter(Variation(setting, value).value_text for value in own).most_common(1)
        if count > 1:
            raise ValueError(f"{setting} has {text} twice")
        vary = vary | {setting: own}
    return vary


def _check_setting(setting: str) -> None:
    kind, _, name = setting.partition(".")
    if setting in _RANGES or (kind in _NAMED and _NAME.fullmatch(name) and name.isprintable()):
        return
    if kind in _NAMED:
        raise ValueError(f"{setting!r:.80} needs a name of up to 60 characters, as in {kind}.NAME")
    known = [*(f"{it}.{name or 'NAME'}" for it in _NAMED), *_RANGES]
    raise ValueError(f"{setting!r:.80} cannot be varied; {did_you_mean(setting, known)}")


def _checked_value(variation: Variation) -> Any:
    setting, value = variation
    if setting not in _RANGES:
        try:
            if json.loads(json.dumps(value, allow_nan=False)) == value:
                return value
        except (TypeError, ValueError):
            pass
        raise ValueError(f"{setting} has {value!r:.40}; give finite numbers, text, lists and maps by text")
    least, most = _RANGES[setting]
    is_whole = isinstance(least, int)
    if type(value) not in (int, float) or not least <= value <= most or (is_whole and value % 1):
        expected = f"whole numbers from {least} to {most:,}" if is_whole else "deviations, from 0"
        raise ValueError(f"{setting} takes {expected}, not {value!r:.40}")
    return int(value) if is_whole else value


Vary = Annotated[
    dict[str, Any],
    Field(max_length=MAX_SETTINGS),
    AfterValidator(_checked),
    # The CRD's rules could not name a field whose schema had lists of untyped values.
    WithJsonSchema(
        {"type": "object", "maxProperties": MAX_SETTINGS, "x-kubernetes-preserve-unknown-fields": True}
    ),
]
