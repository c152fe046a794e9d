"""The RolloutJob. A field's docstring is its description in the CRD and in the field reference."""

import itertools
import json
import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator
from pydantic.alias_generators import to_snake

from gymfleet.spec import names, patterns
from gymfleet.spec.base import MAX_INT32, Model, Rule, needs
from gymfleet.spec.benchmarks import preset_of, with_preset
from gymfleet.spec.changes import RULES_ON_CHANGES
from gymfleet.spec.checkpoint_places import pattern_in_pods, why_keys_clash, without_buckets_of_checkpoints
from gymfleet.spec.env import Env, Requirement
from gymfleet.spec.evaluate import Evaluate, NamedPolicy
from gymfleet.spec.health import USUAL_FAILURE_LIMIT, Health
from gymfleet.spec.output import Output
from gymfleet.spec.pods import Image, PodSettings
from gymfleet.spec.policy import PolicyFields, Server, Shared
from gymfleet.spec.ray_cluster import Ray
from gymfleet.spec.rendering import Rendering
from gymfleet.spec.scaling import MAX_REPLICAS, Autoscaling, Update
from gymfleet.spec.source import LargeFiles, Source, Upload
from gymfleet.spec.work import BuiltInWork, Collect, Driver

MAX_NAME_LENGTH = 40
MAX_SIMULATORS_PER_REPLICA, MAX_ENVS_PER_SIMULATOR = 256, 1024
_NO_EVALUATE = (
    "the env types unity and external cannot repeat an episode, so no evaluate; collect with each policy, "
    "and use gymfleet compare"
)
_NO_EPISODES = "evaluate needs episodes or seeds"
_OBSERVES_PIXELS = "(has(self.rendering.observe) && self.rendering.observe != 'state')"
_GIVEN_WORK = [f"has(self.{field})" for field in names.WORK_FIELDS]
_HAS_WORK = " || ".join(_GIVEN_WORK)
_HAS_PLACE = "(has(self.output) && (has(self.output.claimName) || has(self.output.url)))"
_WORKER_FIELDS = (
    "env",
    "rendering",
    "seed",
    "simulatorsPerReplica",
    "envsPerSimulator",
    "health",
    "source",
    "largeFiles",
    "requirements",
    "drainSeconds",
)


class Spec(PodSettings):
    """What to run."""

    env: Env
    """How to build the env."""
    source: Source | None = None
    """Your own files: the working directory and import path of simulators, policies and `driver`. A local run
    takes a ConfigMap from the manifest's file, and otherwise uses the manifest's folder. So does
    `gymfleet submit`, if you leave this out."""
    large_files: list[LargeFiles] = Field(default_factory=list, max_length=8)
    """Folders beside the manifest, such as checkpoints, that reach pods through a claim or a bucket. On a
    cluster only."""
    requirements: list[Requirement] = Field(default_factory=list, max_length=64)
    """Lines of a pip requirements file, installed for policies, `driver` and all else that runs on Ray.
    Simulators do not see them."""
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """Worker pods, and the target of `kubectl scale`. With `autoscaling`, the least there are. In a local
    run, agents."""
    autoscaling: Autoscaling | None = None
    """Add workers when Ray has requests for this job's simulators that must wait. On a cluster only."""
    update: Update = Update()
    """The pace at which workers are replaced when their settings change. On a cluster only."""
    drain_seconds: int = Field(60, ge=0, le=86_400)
    """Time that a worker which is told to stop has to finish its episodes and other Ray work."""
    simulators_per_replica: int = Field(1, ge=1, le=MAX_SIMULATORS_PER_REPLICA)
    """Simulator processes in each worker."""
    envs_per_simulator: int = Field(1, ge=1, le=MAX_ENVS_PER_SIMULATOR)
    """Envs in each simulator. The policy sees them as one batch."""
    seed: int = Field(0, ge=0, le=2**53 - 1)
    """Keys the permutation that turns an episode's index into its seed."""
    rendering: Rendering = Rendering()
    """How frames are drawn, and whether observations hold them."""
    health: Health = Health()
    """Deadlines, what to do about bad data, and when to replace a simulator that has not failed."""
    collect: Collect | None = None
    """Collect episodes, then end. Without this, `evaluate` or `driver` the job is a standing fleet. Its
    container is named `driver`."""
    evaluate: Evaluate | None = None
    """Instead of `collect`: score and compare policies, then end. Its container is named `driver`."""
    driver: Driver | None = None
    """Instead of `collect`: run your trainer as a node of the job's Ray cluster, and end as it ends. Its
    container is named `driver`."""
    shared: Shared | None = None
    """Pods for the policy of `fleet.sampler(policy, shared=True)`, in a standing fleet or a job with
    `driver`."""
    output: Output | None = None
    """Where `collect` and `evaluate` write on a cluster, and the `$GYMFLEET_OUTPUT` of `driver`. Without a
    claim or a bucket, the job gets a claim of its own, which goes with it, and waits until it can have one.
    A local run writes to `--output`, or else to the bucket."""
    summary_only: bool | None = None
    """If true, the job gets no claim of its own, and keeps only its status and the latest fault reports. A
    job that has its claim already keeps it. On a cluster only."""
    backoff_limit: Annotated[int, Field(ge=0, le=1000)] | None = None
    """How often the driver may fail and start again before the job fails: by default 6, or 0 with
    `driver`. Evictions do not count, nor does deleting a running driver's pod without force. On a cluster
    only."""
    suspend: bool = False
    """Remove the job's pods, the driver's first, until this is false again. On a cluster only."""
    active_deadline_seconds: Annotated[int, Field(ge=1, le=MAX_INT32)] | None = None
    """The job fails if it has not ended this long after `status.startTime`. On a cluster only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=MAX_INT32)] | None = None
    """The job is deleted this long after it has ended. What it wrote to `output` stays, and a claim of its
    own goes. On a cluster only."""
    ray: Ray = Ray()
    """The job's Ray cluster."""
    image: Image | None = None
    """Image of all the job's pods. By default, the chart's worker image when the job was created. On a
    cluster only."""

    rules = (
        Rule(
            "set at most one of collect, evaluate and driver",
            f"[{', '.join(_GIVEN_WORK)}].filter(given, given).size() <= 1",
            lambda spec: sum(getattr(spec, field) is not None for field in names.WORK_FIELDS) <= 1,
        ),
        Rule(
            "shared is for samplers; in a job with evaluate, give it to each policy that is to be shared",
            "!(has(self.evaluate) && has(self.shared))",
            lambda spec: spec.evaluate is None or spec.shared is None,
        ),
        Rule(
            _NO_EVALUATE,
            "!has(self.evaluate) || !(self.env.type in ['unity', 'external'])",
            lambda spec: spec.evaluate is None or spec.env.can.seeds_episodes,
        ),
        Rule(
            _NO_EPISODES,
            "!has(self.evaluate) || has(self.evaluate.episodes) || has(self.evaluate.seeds) || "
            "has(self.env.benchmark)",
            lambda spec: spec.evaluate is None or spec.evaluate.episodes_a_task,
        ),
        Rule(
            "rendering.cameras needs observe: pixels or both",
            f"!has(self.rendering.cameras) || {_OBSERVES_PIXELS} || "
            "(has(self.env.benchmark) && !has(self.rendering.observe))",
            lambda spec: not spec.rendering.cameras or spec.rendering.observe != "state",
        ),
        Rule(
            "evaluate.claimSize is for the claim that a job without output gets; leave one of them out",
            f"!{_HAS_PLACE} || !has(self.evaluate) || !has(self.evaluate.claimSize)",
            lambda spec: not (spec.results.names_a_place and spec.evaluate and spec.evaluate.claim_size),
        ),
        Rule(
            "shared is for samplers; in a job with collect, use collect.shared",
            "!(has(self.collect) && has(self.shared))",
            lambda spec: spec.collect is None or spec.shared is None,
        ),
        Rule(
            "simulators that call in ask for one action at a time, so no collect.chunk or collect.server",
            "self.env.type != 'external' || !has(self.collect) || "
            "!(has(self.collect.chunk) || has(self.collect.server))",
            lambda it: not (it.env.can.calls_in and it.collect and (it.collect.chunk or it.collect.server)),
        ),
        Rule(
            "a simulator that calls in has one agent, so no collect.agents",
            "self.env.type != 'external' || !has(self.collect) || !has(self.collect.agents)",
            lambda it: not (it.env.can.calls_in and it.collect and it.collect.agents),
        ),
        Rule(
            "a LeRobot dataset has one robot; for several agents, use output.format minari",
            "!has(self.output) || self.output.format != 'lerobot' || "
            "(self.env.type != 'pettingzoo' && !(has(self.collect) && has(self.collect.agents)))",
            lambda it: (
                it.results.format != "lerobot"
                or not (it.env.type == "pettingzoo" or (it.collect and it.collect.agents))
            ),
        ),
        needs("output", *names.WORK_FIELDS, more=", which write to it"),
        Rule(
            "summaryOnly is for a job with collect, evaluate or driver and no output.claimName or url",
            f"!has(self.summaryOnly) || !self.summaryOnly || (({_HAS_WORK}) && !{_HAS_PLACE})",
            lambda spec: not spec.summary_only or spec.has_unplaced_results,
        ),
        Rule(
            "a driver writes its own files, so its output needs claimName, and has no url or format",
            "!has(self.output) || !has(self.driver) || "
            "(has(self.output.claimName) && self.output.format == 'minari')",
            lambda it: (
                not (it.output and it.driver) or (it.output.claim_name and it.output.format == "minari")
            ),
        ),
        Rule(
            "collect.claimSize is for the claim that a job without output gets; leave one of them out",
            f"!{_HAS_PLACE} || !has(self.collect) || !has(self.collect.claimSize)",
            lambda spec: not (spec.results.names_a_place and spec.collect and spec.collect.claim_size),
        ),
        Rule(
            "the env types unity and external have no render(), so no rendering.observe or collect.videos",
            f"!(self.env.type in ['unity', 'external']) || (!{_OBSERVES_PIXELS} && "
            "(!has(self.collect) || self.collect.videos == 0))",
            lambda spec: spec.env.can.renders or (spec.rendering.observe == "state" and not spec.videos),
        ),
        Rule(
            "a Unity player draws only in a window; use rendering.mode xvfb instead of egl",
            "self.env.type != 'unity' || !has(self.rendering.mode) || self.rendering.mode != 'egl'",
            lambda spec: spec.env.type != "unity" or spec.rendering.mode != "egl",
        ),
        Rule(
            "env type external has one gateway in each worker, which draws nothing; leave out "
            "simulatorsPerReplica, envsPerSimulator and rendering.mode",
            "self.env.type != 'external' || "
            "(self.simulatorsPerReplica == 1 && self.envsPerSimulator == 1 && "
            "(!has(self.rendering.mode) || self.rendering.mode == 'none'))",
            lambda spec: (
                spec.env.type != "external"
                or (spec.simulators_per_replica, spec.envs_per_simulator, spec.rendering.mode)
                == (1, 1, "none")
            ),
        ),
        needs("backoffLimit", *names.WORK_FIELDS, more=", whose pod it applies to"),
        Rule(
            "replicas is the least that autoscaling keeps, and cannot be above autoscaling.maxReplicas",
            "!has(self.autoscaling) || self.replicas <= self.autoscaling.maxReplicas",
            lambda spec: spec.autoscaling is None or spec.replicas <= spec.autoscaling.max_replicas,
        ),
        Rule(
            "largeFiles cannot be mounted inside source.configMap or source.claimName; leave source out",
            "!has(self.largeFiles) || size(self.largeFiles) == 0 || !has(self.source) || "
            "has(self.source.upload)",
            lambda spec: not (spec.large_files and spec.source and not spec.source.upload),
        ),
        *RULES_ON_CHANGES,
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_in_benchmark(cls, given: Any) -> Any:
        return with_preset(given) if isinstance(given, dict) else given

    @model_serializer(mode="wrap")
    def _keep_what_replaces_preset(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Dumps the fields that a benchmark sets even if they are defaults, or it would set them again."""
        fields = dump(self)
        for section, preset in preset_of(fields.get("env")).items():
            for key in preset.keys() - fields.get(section, {}).keys():
                value = getattr(getattr(self, section), to_snake(key), None)
                if value is not None:
                    fields.setdefault(section, {})[key] = value
        return fields

    @model_validator(mode="after")
    def _check_work(self) -> Self:
        if problem := self.why_not_to_play():
            raise ValueError(problem)
        return self

    @model_validator(mode="after")
    def _check_large_files(self) -> Self:
        for outer, inner in itertools.permutations((files.folder for files in self.large_files), 2):
            if f"{inner}/".startswith(f"{outer}/"):
                raise ValueError(f"largeFiles has {inner} twice, or inside another of its folders")
        if problem := why_keys_clash(self):
            raise ValueError(problem)
        return self

    def why_not_to_play(self) -> str | None:
        """Why this env cannot give the episodes that `evaluate` or `collect` asks for, if it cannot."""
        evaluate, starts = self.evaluate, self.env.stored_starts
        if evaluate and not self.env.can.seeds_episodes:
            return _NO_EVALUATE
        if evaluate and not evaluate.episodes_a_task:
            return _NO_EPISODES
        if evaluate and evaluate.repeated_seed is not None and not self.env.numbers_its_starts:
            return f"evaluate.seeds has {evaluate.repeated_seed} twice, which would count one episode twice"
        if starts and (wanted := self._episodes_a_task) > starts:
            return (
                f"{self.work_field} asks for {wanted:,} episodes of a task, and {self.env.benchmark} has "
                f"{starts} starts for each; ask for fewer, or for new starts with env.resetOptions: "
                "{start: random}"
            )
        return None

    @property
    def _episodes_a_task(self) -> int:
        if self.collect:
            attempts = self.collect.max_attempts or self.collect.episodes
            return math.ceil(attempts / (len(self.env.tasks) or 1))
        return self.evaluate.episodes_a_task if self.evaluate else 0

    @property
    def work(self) -> BuiltInWork | Driver | None:
        """What runs in the driver's pod. None in a standing fleet."""
        work: BuiltInWork | Driver | None = getattr(self, self.work_field)
        return work

    @property
    def built_in_work(self) -> BuiltInWork | None:
        """`work`, if it is gymfleet's own program."""
        return self.work if isinstance(self.work, BuiltInWork) else None

    @property
    def has_unplaced_results(self) -> bool:
        """Whether the job has results, and `output` names no claim or bucket for them."""
        return self.work is not None and not self.results.names_a_place

    @property
    def results(self) -> Output:
        """`output`, or its defaults."""
        return self.output or Output()

    @property
    def upload(self) -> Upload | None:
        """The folder that `gymfleet submit` has sent, if the job has one."""
        return self.source.upload if self.source else None

    @property
    def work_field(self) -> str:
        """The name of the field that has `work`."""
        return next((field for field in names.WORK_FIELDS if getattr(self, field)), "collect")

    @property
    def policies(self) -> list[PolicyFields]:
        """The policies that the job's work plays."""
        if self.collect and self.collect.agents:
            return list(self.collect.by_pattern.values())
        return (
            [self.work] if isinstance(self.work, PolicyFields) else list(getattr(self.work, "policies", []))
        )

    @property
    def named_policies(self) -> list[NamedPolicy]:
        return self.evaluate.policies if self.evaluate else []

    @property
    def checkpoint_patterns(self) -> list[str]:
        return [policy.checkpoints for policy in self.named_policies if policy.checkpoints]

    @property
    def key_variables(self) -> dict[str, str]:
        """By the name of each server's Secret, the variable in which the driver has its key."""
        secrets = sorted({it.server.key_secret for it in self.policies if it.server and it.server.key_secret})
        return {
            name: names.key_variable(name) if secrets[1:] else names.SERVER_KEY_VARIABLE for name in secrets
        }

    @property
    def server(self) -> Server | None:
        return self.work.server if isinstance(self.work, PolicyFields) else None

    @property
    def policy_pods(self) -> tuple[Literal["policy", "server"], Shared | Server] | None:
        """The role and the settings of the pods that the job's one policy has, if it has any."""
        if isinstance(self.work, PolicyFields):
            return self.work.pods
        return ("policy", self.shared) if self.shared else None

    @property
    def videos(self) -> int:
        return getattr(self.work, "videos", 0)

    @property
    def simulators(self) -> int:
        return self.replicas * self.simulators_per_replica


class Metadata(Model):
    """The part of a job's metadata that gymfleet reads."""

    name: str = Field(pattern=patterns.JOB_NAME, max_length=MAX_NAME_LENGTH)
    namespace: str = Field("default", pattern=patterns.NAMESPACE, max_length=63)
    uid: str = ""
    # The operator's note of the source that workers are to have. It is part of their revision.
    source_hash: str | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class RolloutJob(Model):
    """A fleet of simulators joined to a Ray cluster."""

    api_version: Literal["gymfleet.dev/v1alpha1"]
    kind: Literal["RolloutJob"]
    metadata: Metadata
    spec: Spec
    """What to run."""

    @property
    def output_folder(self) -> str:
        """The job's folder on the output volume."""
        return self.spec.results.path or f"{self.metadata.name}-{self.metadata.uid[:8]}"

    @property
    def ray_address(self) -> str:
        ray, namespace = self.spec.ray, self.metadata.namespace
        service = f"{ray.cluster}-head-svc" if ray.cluster else names.head_service(self.metadata.name)
        return ray.address or f"{service}.{namespace}.svc:{names.RAY_PORT}"

    @property
    def token_secret(self) -> str:
        ray = self.spec.ray
        return ray.token_secret or (
            names.kuberay_secret(ray.cluster) if ray.cluster else names.token_secret(self.metadata.name)
        )

    @property
    def external_url(self) -> str | None:
        host = f"{names.gateway_service(self.metadata.name)}.{self.metadata.namespace}.svc"
        return f"http://{host}:{names.GATEWAY_PORT}" if self.spec.env.can.calls_in else None

    def for_workers(self, **more: object) -> str:
        """The job as JSON, with only the fields that a worker needs, and `more`."""
        body = self.plain()
        # A worker must prove its frames if any episode is to be filmed.
        videos = self.spec.videos
        any_policy = {"policies": [{"name": "any"}]} if self.spec.evaluate else {}
        episodes = min(videos, self.spec.env.stored_starts or videos)
        work = {"episodes": episodes, "videos": videos, **any_policy}
        filmed = {self.spec.work_field: work} if videos else {}
        own = {key: value for key, value in body["spec"].items() if key in _WORKER_FIELDS}
        shared = {"shared": _without_pod_settings(self.spec.shared.plain())} if self.spec.shared else {}
        body["spec"] = own | filmed | shared | more
        return json.dumps(body, sort_keys=True)

    def for_revision(self) -> str:
        """`for_workers`, as the workers' revision hashes it."""
        health = self.spec.health
        # The API server has filled this value in for stored jobs, whose workers must not be replaced for it.
        if health.max_failed_episodes == USUAL_FAILURE_LIMIT:
            health = health.model_copy(update={"max_failed_episodes": None})
        return self.with_spec(health=health).for_workers()

    def for_driver(self) -> str:
        """The job as JSON, with what decides its episodes. Pod templates may hold secrets, and stay out."""
        if not (work := self.spec.built_in_work):
            return self.for_workers()
        fields = _without_pod_settings(self.spec.plain()[self.spec.work_field])
        if isinstance(work, PolicyFields):
            fields["policy"] = work.policy
            if agents := fields.get("agents"):
                fields["agents"] = {pattern: _without_pod_settings(it) for pattern, it in agents.items()}
        else:
            fields["policies"] = [_without_pod_settings(policy) for policy in fields["policies"]]
            for policy in fields["policies"]:
                if "checkpoints" in policy:
                    policy["checkpoints"] = pattern_in_pods(self.spec, policy["checkpoints"])
        files = self.spec.results.what_decides_files()
        return self.for_workers(**{self.spec.work_field: fields}, **({"output": files} if files else {}))

    def for_policy(self, position: int | None) -> Self:
        """The job as that policy's pods are made from it: as if it were the policy of a `collect`."""
        if position is None:
            return self
        fields = {name: getattr(self.spec.policies[position], name) for name in PolicyFields.model_fields}
        collect = Collect.model_construct(**fields, episodes=1)
        return self.with_spec(
            evaluate=None, collect=collect, large_files=without_buckets_of_checkpoints(self.spec)
        )

    def with_spec(self, **fields: object) -> Self:
        """A copy in which the spec has these fields, which are not validated."""
        return self.model_copy(update={"spec": self.spec.model_copy(update=fields)})


def _without_pod_settings(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_pod_settings(value) if key in ("shared", "server") else value
        for key, value in fields.items()
        if key not in ("resources", "podTemplate", "claimSize")
    }
