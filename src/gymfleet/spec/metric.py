"""An entry of `evaluate.metrics`: a key of `info`, or a map that also says which steps count."""

from typing import Any, Literal

from pydantic import ConfigDict, SerializerFunctionWrapHandler, model_serializer, model_validator

from gymfleet.spec.base import Model
from gymfleet.spec.env import InfoKey
from gymfleet.spec.instruction import TEXT_OR_MAP


def _allow_text(schema: dict[str, Any]) -> None:
    as_text = {key: schema["properties"]["key"][key] for key in ("pattern", "maxLength")}
    del schema["type"], schema["properties"]["over"]["default"]
    schema |= TEXT_OR_MAP | as_text | {"maxProperties": 2}


class Metric(Model):
    """A number to report of each episode."""

    model_config = ConfigDict(json_schema_extra=_allow_text)

    key: InfoKey
    """A key of `info`. A dot leads into a dict."""
    over: Literal["last", "max", "min", "mean", "sum"] = "last"
    """What to take of the steps that have the key. By default `last`, the last step's value."""

    @model_validator(mode="before")
    @classmethod
    def _from_key(cls, given: Any) -> Any:
        if not isinstance(given, str | dict | cls):
            raise ValueError(f"must be a key of info, or {{key: KEY, over: max}}, not {given!r:.60}")
        return {"key": given} if isinstance(given, str) else given

    @model_serializer(mode="wrap")
    def _as_key(self, dump: SerializerFunctionWrapHandler) -> Any:
        return self.key if self.over == "last" else dump(self)

    @property
    def name(self) -> str:
        """What results call it, such as `max(coverage)`."""
        return self.key if self.over == "last" else f"{self.over}({self.key})"
