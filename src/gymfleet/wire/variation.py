"""One thing that an evaluation changes about its episodes, as the spec, runners and simulators know it."""

import hashlib
import json
import re
from typing import Any, NamedTuple

KWARGS, ATTRIBUTES, RESET_OPTIONS, POLICY_KWARGS = "kwargs", "attributes", "resetOptions", "policyKwargs"
CHUNK, ACTION_DELAY = "chunk", "actionDelay"
ACTION_NOISE, OBSERVATION_NOISE = "actionNoise", "observationNoise"
# Text that could be taken for no other value needs no quotes.
_PLAIN = re.compile(r"(?!(true|false|null)$)[A-Za-z_][\w./-]*", re.ASCII)
_LONGEST_TEXT, _DIGEST = 40, 8


class Variation(NamedTuple):
    """A setting of `evaluate.vary`, such as `kwargs.g`, and one of its values."""

    setting: str
    value: Any

    @property
    def kind(self) -> str:
        return self.setting.partition(".")[0]

    @property
    def name(self) -> str:
        """The argument, attribute or option. Empty for a kind that has none."""
        return self.setting.partition(".")[2]

    @property
    def is_of_env(self) -> bool:
        """Whether a simulator carries it out. The others change how the policy is loaded."""
        return self.kind not in (POLICY_KWARGS, CHUNK)

    @property
    def value_text(self) -> str:
        """The value as one short line, which is the same before and after Kubernetes has stored it."""
        text = json.dumps(_as_stored(self.value), sort_keys=True, separators=(",", ":"))
        if isinstance(self.value, str) and _PLAIN.fullmatch(self.value):
            text = self.value
        if len(text) <= _LONGEST_TEXT:
            return text
        return f"{text[: _LONGEST_TEXT - _DIGEST]}~{hashlib.sha256(text.encode()).hexdigest()[:_DIGEST]}"

    def __str__(self) -> str:
        return f"{self.setting}={self.value_text}"


def _as_stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_stored(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_as_stored, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
