"""The flags of `gymfleet run` that take the place of a manifest's fields."""

import argparse
import os

from gymfleet.errors import FleetError, PolicyError, UsageError
from gymfleet.policies.saved.lerobot_source import is_hub_id
from gymfleet.spec.benchmarks import preset_of
from gymfleet.spec.evaluate import MAX_EPISODES, MAX_VIDEOS_A_TASK, Evaluate
from gymfleet.spec.load import Manifest
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.patterns import is_saved_model
from gymfleet.spec.problems import ManifestError
from gymfleet.spec.work import Collect

_OF_COLLECT = ("policy", "videos", "format", "episodes")


def with_overrides(manifest: Manifest, arguments: argparse.Namespace) -> RolloutJob:
    """The manifest's job, with what the flags of `gymfleet run` change."""
    spec = manifest.job.spec
    if not (spec.work or arguments.episodes):
        raise ManifestError(
            f"{manifest.path}: has no spec.collect, spec.evaluate or spec.driver, so it is a standing fleet; "
            "pass --episodes N, or use gymfleet.launch from Python"
        )
    changes: dict[str, object] = {"replicas": arguments.replicas or spec.replicas or 1}
    if spec.evaluate:
        changes["evaluate"] = _evaluate_with(spec.evaluate, arguments)
    elif spec.collect or (arguments.episodes and not spec.built_in_work):
        collect = spec.collect.plain() if spec.collect else {}
        if spec.shared:
            collect["shared"] = spec.shared.plain()
        if arguments.policy and arguments.policy != collect.get("policy"):
            # They describe the policy that it replaces.
            collect = {
                key: it for key, it in collect.items() if key not in ("policyKwargs", "server", "agents")
            }
        flags = {name: getattr(arguments, name) for name in ("episodes", "policy", "videos")}
        given = {name: value for name, value in flags.items() if value is not None}
        # As typed, a path is not relative to the manifest.
        if is_saved_model(arguments.policy) and not is_hub_id(arguments.policy):
            # A final slash may be all that marks a folder.
            given["policy"] = os.path.abspath(arguments.policy) + "/" * arguments.policy.endswith("/")
        if (most := collect.get("maxAttempts")) and given.get("episodes", 0) > most:
            raise UsageError(f"--episodes is more than collect.maxAttempts, which is {most:,}")
        changes |= {"collect": Collect.model_validate(collect | given), "driver": None, "shared": None}
    elif flag := next((name for name in _OF_COLLECT if getattr(arguments, name)), None):
        cure = f"to collect with --{flag} instead, add --episodes N" if spec.driver else f"leave --{flag} out"
        raise UsageError(f"this job runs spec.{spec.work_field}; {cure}")
    if arguments.videos and "mode" not in spec.rendering.model_fields_set:
        # A benchmark's mode is filled in only for a manifest that draws.
        preset = preset_of(spec.env.plain()).get("rendering", {})
        changes["rendering"] = spec.rendering.model_copy(update={"mode": preset.get("mode", "none")})
    if arguments.format and arguments.format != spec.results.format:
        changes["output"] = spec.results.model_copy(update={"format": arguments.format, "lerobot": None})
    return manifest.job.with_spec(**changes)


def _evaluate_with(evaluate: Evaluate, arguments: argparse.Namespace) -> Evaluate:
    if arguments.policy:
        raise UsageError("--policy is for collect; this job scores the policies in spec.evaluate.policies")
    most = {"episodes": len(evaluate.seeds) if evaluate.seeds else MAX_EPISODES, "videos": MAX_VIDEOS_A_TASK}
    given = {name: value for name in most if (value := getattr(arguments, name)) is not None}
    for name, value in given.items():
        if value > most[name]:
            raise UsageError(f"--{name} can be at most {most[name]:,} for each task of this evaluation")
    if evaluate.seeds:
        given["seeds"] = evaluate.seeds[: given.pop("episodes", None)]
    return evaluate.model_copy(update=given)


def located(error: FleetError, manifest: Manifest, arguments: argparse.Namespace) -> str:
    """The error's headline, after the flag or the manifest's line that is to blame."""
    if error.field and isinstance(error, PolicyError) and arguments.policy:
        return f"--policy: {error.message}"
    if error.field == "spec.replicas" and arguments.replicas:
        return f"--replicas: {error.message}"
    return f"{manifest.locate(error.field)}: {error.headline}" if error.field else error.message
