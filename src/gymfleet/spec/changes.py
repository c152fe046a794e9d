"""The fields that cannot change once a job that ends has been created. Only the API server checks them."""

from gymfleet.spec.base import Rule
from gymfleet.spec.names import WORK_FIELDS

_HAD_WORK = " || ".join(f"has(oldSelf.{field})" for field in WORK_FIELDS)
_RAY_FIELDS = ("ray.address", "ray.cluster", "ray.tokenSecret", "ray.auth")


def _fixed_if_finite(field: str, unchanged: str | None = None) -> Rule:
    unchanged = unchanged or f"self.{field} == oldSelf.{field}"
    return Rule(
        f"{field} cannot change in a job with collect, evaluate or driver; create a new job",
        f"!({_HAD_WORK}) || ({unchanged})",
    )


def _fixed_in(work: str, field: str, unchanged: str | None = None) -> Rule:
    unchanged = unchanged or f"self.{work}.{field} == oldSelf.{work}.{field}"
    return Rule(
        f"{work}.{field} cannot change in a job with {work}; create a new job",
        f"!has(oldSelf.{work}) || !has(self.{work}) || ({unchanged})",
    )


def _same_or_absent(field: str) -> str:
    return (
        f"has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
    )


def _fixed_in_policy(part: str, always_set: tuple[str, ...], optional: tuple[str, ...] = ()) -> list[Rule]:
    """The rules for `shared` or `server`, which the driver reads at its start. Resources may change."""
    path = f"collect.{part}"
    same = {name: f"self.{path}.{name} == oldSelf.{path}.{name}" for name in always_set}
    same |= {name: _same_or_absent(f"{path}.{name}") for name in optional}
    absent = f"!has(self.{path}) || !has(oldSelf.{path})"
    return [
        _fixed_in("collect", part, f"has(self.{path}) == has(oldSelf.{path})"),
        *(_fixed_in("collect", f"{part}.{name}", f"{absent} || ({cel})") for name, cel in same.items()),
    ]


RULES_ON_CHANGES = (
    *(
        Rule(
            f"{work} cannot be added or removed; create a new job",
            f"has(self.{work}) == has(oldSelf.{work})",
        )
        for work in WORK_FIELDS
    ),
    _fixed_if_finite("env"),
    _fixed_if_finite("rendering"),
    _fixed_if_finite("seed"),
    _fixed_if_finite("health.outOfSpace"),
    _fixed_if_finite("health.maxFailedEpisodes", _same_or_absent("health.maxFailedEpisodes")),
    _fixed_if_finite("envsPerSimulator"),
    *(
        _fixed_if_finite(field, _same_or_absent(field))
        for field in ("source", "largeFiles", "requirements", "output", "backoffLimit", *_RAY_FIELDS)
    ),
    _fixed_in("collect", "episodes"),
    _fixed_in("collect", "policy"),
    _fixed_in("collect", "videos"),
    _fixed_in("collect", "keep"),
    _fixed_in("collect", "maxAttempts", _same_or_absent("collect.maxAttempts")),
    _fixed_in("collect", "policyGpus"),
    _fixed_in("collect", "policyKwargs", _same_or_absent("collect.policyKwargs")),
    _fixed_in("collect", "claimSize", _same_or_absent("collect.claimSize")),
    _fixed_in("collect", "chunk", _same_or_absent("collect.chunk")),
    *_fixed_in_policy("shared", ("replicas", "maxBatch")),
    *_fixed_in_policy(
        "server",
        ("protocol", "port", "timeoutSeconds"),
        ("url", "command", "image", "keySecret", "startTimeoutSeconds", "adapter"),
    ),
    *(
        _fixed_in("evaluate", field)
        for field in ("policies", "parallelPolicies", "videos", "trajectories", "resume")
    ),
    *(
        _fixed_in("evaluate", field, _same_or_absent(f"evaluate.{field}"))
        for field in ("episodes", "seeds", "metrics", "require", "claimSize")
    ),
    _fixed_in("driver", "command"),
)
