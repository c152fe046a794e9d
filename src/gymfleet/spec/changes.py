"""The fields that cannot change once a job that ends has been created. Only the API server checks them."""

from collections.abc import Iterator

from gymfleet.spec.base import Rule
from gymfleet.spec.names import WORK_FIELDS

_HAD_WORK = " || ".join(f"has(oldSelf.{field})" for field in WORK_FIELDS)
# A field that has no default, and so may be absent, ends in "?".
_FIXED_IF_FINITE = (
    "env rendering seed health.outOfSpace health.maxFailedEpisodes? envsPerSimulator source? largeFiles? "
    "requirements? output? backoffLimit? ray.address? ray.cluster? ray.tokenSecret? ray.auth?"
)
_FIXED_IN = {
    "collect": "episodes policy videos keep maxAttempts? policyGpus policyKwargs? claimSize? chunk? agents?",
    # The driver reads these at its start. Their resources may change.
    "collect.shared": "replicas maxBatch",
    "collect.server": "protocol port timeoutSeconds url? command? image? keySecret? startTimeoutSeconds? "
    "adapter?",
    # CEL cannot see `metrics`, whose entries are text or maps.
    "evaluate": "policies parallelPolicies videos trajectories resume episodes? firstSeed? seeds? require? "
    "stop? claimSize? seats? watchSeconds? vary? log?",
    "driver": "command",
}


def _unchanged(field: str) -> str:
    path = field.removesuffix("?")
    same = f"self.{path} == oldSelf.{path}"
    if not field.endswith("?"):
        return same
    return f"has(self.{path}) ? has(oldSelf.{path}) && {same} : !has(oldSelf.{path})"


def _fixed_in_work(field: str, unchanged: str) -> Rule:
    work = field.partition(".")[0]
    message = f"{field.removesuffix('?')} cannot change in a job with {work}; create a new job"
    return Rule(message, f"!has(oldSelf.{work}) || !has(self.{work}) || ({unchanged})")


def _rules() -> Iterator[Rule]:
    for work in WORK_FIELDS:
        message = f"{work} cannot be added or removed; create a new job"
        yield Rule(message, f"has(self.{work}) == has(oldSelf.{work})")
    for field in _FIXED_IF_FINITE.split():
        message = f"{field.removesuffix('?')} cannot change in a job with collect, evaluate or driver"
        yield Rule(f"{message}; create a new job", f"!({_HAD_WORK}) || ({_unchanged(field)})")
    for part, names in _FIXED_IN.items():
        if part not in WORK_FIELDS:
            yield _fixed_in_work(part, f"has(self.{part}) == has(oldSelf.{part})")
        for field in (f"{part}.{name}" for name in names.split()):
            unchanged = _unchanged(field)
            if part not in WORK_FIELDS:
                unchanged = f"!has(self.{part}) || !has(oldSelf.{part}) || ({unchanged})"
            yield _fixed_in_work(field, unchanged)


RULES_ON_CHANGES = tuple(_rules())
