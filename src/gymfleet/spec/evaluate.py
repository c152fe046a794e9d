"""`spec.evaluate`"""

import itertools
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pydantic.alias_generators import to_snake

from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32, Model, Rule, at_most_one, needs, require_small
from gymfleet.spec.log import Log
from gymfleet.spec.metric import Metric
from gymfleet.spec.policy import PolicyFields
from gymfleet.spec.problems import did_you_mean
from gymfleet.spec.vary import Vary
from gymfleet.spec.work import BuiltInWork

MAX_POLICIES, MAX_SEEDS, MAX_METRICS, MAX_VIDEOS_A_TASK = 32, 2048, 32, 20
# Times the most tasks, this stays within the indices that episodes can have.
MAX_EPISODES = 1_000_000
# `evaluate` reaches the driver in an environment variable, as the env does.
MAX_EVALUATE_BYTES = 48 * 1024
Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]
PolicyName = Annotated[str, Field(pattern=patterns.LINE, max_length=100)]
Rate = Annotated[float, Field(ge=0, le=1)]


class NamedPolicy(PolicyFields):
    """One of the policies to score."""

    name: PolicyName
    """What the results call it."""
    checkpoints: Annotated[str, Field(pattern=patterns.CHECKPOINTS, max_length=512)] | None = None
    """A path or a bucket's URL, such as `runs/model_*_steps.zip`. Each match is scored as `NAME@STEP`, and
    the number that `*` matches is its step. With `policy`, that factory gets `checkpoint=PATH`."""

    rules = (
        Rule(
            "policyKwargs needs a policy that names a factory, or checkpoints",
            "!has(self.policyKwargs) || has(self.checkpoints) || self.policy != 'random'",
            lambda it: it.policy_kwargs is None or bool(it.checkpoints) or it.policy != "random",
        ),
        *PolicyFields.rules[1:],
        Rule(
            "a server loads its own weights, so it cannot have checkpoints",
            "!has(self.checkpoints) || !has(self.server)",
            lambda it: not (it.checkpoints and it.server),
        ),
        Rule(
            "with checkpoints, policy is a factory such as my_policies:load, or is left out",
            "!has(self.checkpoints) || self.policy.matches('^(random|[A-Za-z0-9_.]+:[A-Za-z0-9_.]+)$')",
            lambda it: not (it.checkpoints and patterns.is_saved_model(it.policy)),
        ),
    )

    @model_validator(mode="after")
    def _check_kwargs(self) -> Self:
        if self.checkpoints and "checkpoint" in (self.policy_kwargs or {}):
            raise ValueError("with checkpoints, gymfleet gives the factory its checkpoint; leave that out")
        return self


class Require(Model):
    """What one policy must achieve."""

    policy: PolicyName | None = None
    """The policy's name. Leave it out if there is only one."""
    min_success_rate: Rate | None = None
    """The policy's success rate must be at least this, from 0 to 1."""
    min_mean_return: float | None = None
    """The policy's mean return must be at least this."""
    not_worse_than: PolicyName | None = None
    """A test of these two alone must not find the policy of this name better, and must have had the
    episodes to do so."""
    margin: Annotated[float, Field(ge=0)] | None = None
    """With `notWorseThan`: the interval of the difference must instead rule out that it is worse by more
    than this, such as 0.05 of success rate."""

    rules = (
        Rule(
            "set minSuccessRate, minMeanReturn or notWorseThan",
            "has(self.minSuccessRate) || has(self.minMeanReturn) || has(self.notWorseThan)",
            lambda it: (it.min_success_rate, it.min_mean_return, it.not_worse_than) != (None, None, None),
        ),
        needs("margin", "notWorseThan"),
        Rule(
            "notWorseThan needs policy, and must name another one",
            "!has(self.notWorseThan) || (has(self.policy) && self.policy != self.notWorseThan)",
            lambda it: it.not_worse_than is None or it.policy not in (None, it.not_worse_than),
        ),
    )


def _not_with_seats(field: str, cel: str, is_set: Callable[[Any], object] | None = None) -> Rule:
    """The rule that an evaluation with `seats` lacks the field. `cel` and `is_set` say if it has it."""
    has_it = is_set or operator.attrgetter(to_snake(field))
    message = f"seats cannot go with {field}; leave one of them out"
    return Rule(message, f"!has(self.seats) || !({cel})", lambda it: not (it.seats and has_it(it)))


class Evaluate(BuiltInWork):
    """Policies to score on the same episodes, and to compare."""

    policies: list[NamedPolicy] = Field(min_length=1, max_length=MAX_POLICIES)
    """Each has a `name`, and the fields with which `collect` describes its policy."""
    episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] | None = None
    """How many each policy plays of each task. Set this or `seeds`, unless a benchmark does."""
    stop: Literal["whenSure"] | None = None
    """`whenSure` ends each comparison and the gate once more episodes could hardly change it. `episodes` is
    then the most."""
    first_seed: Annotated[int, Field(ge=0, le=MAX_INT32)] | None = None
    """With `episodes`: episode n of every task gets this plus n as the env's seed."""
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)] | None = None
    """The env's seed for each episode of each task. Set this or `episodes`."""
    seats: Annotated[list[PolicyName], Field(min_length=2, max_length=2)] | None = None
    """Two agents of a PettingZoo env, or patterns for two teams. Each pair of policies then plays each
    episode in both seatings, and the seat with the higher return wins."""
    vary: Vary | None = None
    """Lists of values, each of which every policy plays too, on the same episodes. The keys are
    `kwargs.NAME`, `attributes.NAME`, `resetOptions.NAME`, `policyKwargs.NAME`, `chunk`, `actionDelay` (in
    steps), and `actionNoise` and `observationNoise` (deviations)."""
    parallel_policies: int = Field(1, ge=1, le=MAX_POLICIES)
    """How many policies are loaded at once. They divide the simulators among them."""
    videos: int = Field(0, ge=0, le=MAX_VIDEOS_A_TASK)
    """How many episodes of each task to film for every policy: failures, and where policies disagree."""
    metrics: list[Metric] = Field(default_factory=list, max_length=MAX_METRICS)
    """Numbers in `info` to report. Each is a key, for the last step's value, or a map."""
    trajectories: bool = False
    """Keep the episodes too, as a Minari dataset for each policy and task."""
    require: Require | None = None
    """Unless this holds, the job fails. Its results are kept."""
    watch_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """Score `checkpoints` as a trainer writes them, until none has come for this long."""
    log: Log | None = None
    """Send the figures and videos to TensorBoard or Weights & Biases, on each checkpoint's own step."""
    resume: bool = False
    """Add to the evaluation that another job has left in `output.path`. On a cluster only."""

    rules = (
        at_most_one("episodes", "seeds"),
        at_most_one("firstSeed", "seeds"),
        Rule(
            "stop needs something to decide: a second policy, require, checkpoints or vary",
            "!has(self.stop) || size(self.policies) > 1 || has(self.require) || has(self.vary) || "
            "self.policies.exists(p, has(p.checkpoints))",
            lambda it: (
                it.stop is None or bool(it.policies[1:] or it.require or it.vary or it.has_checkpoints)
            ),
        ),
        Rule(
            "seats needs two different seats, and at least two policies to play each other",
            "!has(self.seats) || (self.seats[0] != self.seats[1] && size(self.policies) > 1)",
            lambda it: not it.seats or (len(set(it.seats)) == 2 and len(it.policies) > 1),
        ),
        *(
            _not_with_seats(field, f"has(self.{field})")
            for field in ("require", "stop", "vary", "log", "watchSeconds")
        ),
        _not_with_seats("trajectories", "self.trajectories"),
        _not_with_seats("parallelPolicies", "self.parallelPolicies > 1", lambda it: it.parallel_policies > 1),
        _not_with_seats(
            "checkpoints", "self.policies.exists(p, has(p.checkpoints))", lambda it: it.has_checkpoints
        ),
        Rule(
            "watchSeconds needs a policy with checkpoints",
            "!has(self.watchSeconds) || self.policies.exists(p, has(p.checkpoints))",
            lambda it: it.watch_seconds is None or it.has_checkpoints,
        ),
        Rule(
            "no name may start with NAME@ if the policy NAME has checkpoints, which get such names",
            "self.policies.all(a, !has(a.checkpoints) || "
            "!self.policies.exists(b, b.name.startsWith(a.name + '@')))",
            lambda it: (
                not any(b.startswith(f"{a.name}@") for a in it.policies if a.checkpoints for b in it.names)
            ),
        ),
        Rule(
            "two policies have the same name",
            "self.policies.all(a, self.policies.exists_one(b, a.name == b.name))",
            lambda it: len(set(it.names)) == len(it.policies),
        ),
        Rule(
            "with several policies, require needs the name of one as its policy",
            "!has(self.require) || has(self.require.policy) || size(self.policies) == 1",
            lambda it: it.require is None or it.require.policy is not None or len(it.policies) == 1,
        ),
        # `_check_names` does this for Python, with the nearest name.
        *(
            Rule(
                f"require.{field} must be the name of one of policies",
                f"!has(self.require) || !has(self.require.{field}) || "
                f"self.policies.exists(p, p.name == self.require.{field})",
            )
            for field in ("policy", "notWorseThan")
        ),
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        require = self.require or Require.model_construct()
        for field, name in (("policy", require.policy), ("notWorseThan", require.not_worse_than)):
            if name is not None and name not in self.names:
                hint = did_you_mean(name, self.names)
                raise ValueError(f"require.{field} is {name}, and no policy has that name; {hint}")
        return self

    @model_validator(mode="after")
    def _check_seatings(self) -> Self:
        if self.seats and self.metrics:  # which CEL cannot see
            raise ValueError("seats cannot go with metrics; leave one of them out")
        if self.seats and any("vs" in name.split() for name in self.names):
            raise ValueError('a seating is named "A vs B", so take the word "vs" out of the policies\' names')
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        require_small("the evaluation", self.plain(), MAX_EVALUATE_BYTES)
        return self

    @property
    def names(self) -> list[str]:
        return [policy.name for policy in self.policies]

    @property
    def has_checkpoints(self) -> bool:
        return any(policy.checkpoints for policy in self.policies)

    @property
    def seatings(self) -> dict[str, tuple[str, str]]:
        """By the name of each seating, the policies in the order of `seats`. Pairs stay together."""
        pairs = itertools.combinations(self.names if self.seats else (), 2)
        return {f"{a} vs {b}": (a, b) for pair in pairs for a, b in (pair, pair[::-1])}

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(metric.name for metric in self.metrics))

    @property
    def episodes_a_task(self) -> int:
        return self.episodes or len(self.seeds or ())

    @property
    def env_seeds(self) -> list[int] | None:
        """The seed of each episode of a task, unless they follow from `spec.seed`."""
        if self.first_seed is None:
            return self.seeds
        return list(range(self.first_seed, self.first_seed + self.episodes_a_task))

    @property
    def repeated_seed(self) -> int | None:
        seeds = sorted(self.seeds or ())
        return next((seed for seed, following in itertools.pairwise(seeds) if seed == following), None)
