"""How scores were measured, and where that departs from a benchmark's published protocol."""

import json
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gymfleet.episodes.score import Score
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.results import Protocol, Results
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.runs.evaluate.wording import episodes, joined
from gymfleet.runs.folder import what_decides_episodes
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.figures import listed
from gymfleet.spec.model import RolloutJob, Spec

# The maps to which a task adds entries. It replaces any other field whole.
_MAPS = ("kwargs", "resetOptions", "resetAttributes")
# These only choose packages and the renderer, which the protocol states as they were.
_STATED = ("env.requirements", "env.python", "rendering.mode")
_LONGEST_VALUE = 200


def protocol_of(
    job: RolloutJob, finished: Iterable[Sequence[Score]], versions: Mapping[str, str], renderer: str | None
) -> Protocol:
    """`finished` has the scores of each policy that has all its episodes."""
    by_policy = list(finished)
    counts = [count for own in by_policy for count in Counter(score.task for score in own).values()]
    scores = [score for own in by_policy for score in own]
    protocol = Protocol(
        benchmark=job.spec.env.benchmark,
        tasks=len({score.task for score in scores}),
        episodes=_common(counts),
        versions=dict(versions),
        renderer=renderer,
    )
    if protocol.benchmark:
        protocol.rules = BENCHMARKS[protocol.benchmark].protocol
        bare = _bare(job)
        if _leaves_observe_open(bare):
            protocol.observe = job.spec.rendering.observe
        protocol.departures = [*_other_episodes(bare, scores, counts), *_other_settings(job, bare)]
    return protocol


def combined(by_run: Mapping[str, Protocol]) -> Protocol:
    """The protocol of several runs. A departure that not all have names its runs."""
    protocols = list(by_run.values())
    departures = []
    for departure in dict.fromkeys(text for it in protocols for text in it.departures):
        runs = [run for run, it in by_run.items() if departure in it.departures]
        departures.append(departure if len(runs) == len(by_run) else f"in {joined(runs)}, {departure}")
    packages = dict.fromkeys(name for it in protocols for name in it.versions)
    changes = {
        "episodes": _common(it.episodes for it in protocols),
        "versions": {name: each_of(it.versions.get(name) for it in protocols) for name in packages},
        "renderer": each_of(it.renderer for it in protocols),
        "observe": each_of(it.observe for it in protocols),
        "departures": departures,
    }
    return protocols[0].model_copy(update=changes)


def add_looks(results: Results) -> None:
    """Let the results, which have their variations, say that they were looked at more than once."""
    protocol = results.protocol
    if results.stopped_early:
        protocol.looks.append("The evaluation stopped early, once its result was sure.")
        protocol.departures += ["it stopped early, once the result was sure"] * bool(protocol.benchmark)
    if varied := [it.episodes for it in results.variations if it.stopped_early]:
        sentence = (
            f"{len(varied):,} of {len(results.variations):,} variations stopped early, with a sure effect."
        )
        protocol.looks.append(sentence)
        results.verdict, results.stopped_early = f"{results.verdict} {sentence}", True
    stopped = [it.episodes for it in results.policies.values() if it.stopped_early] + varied
    if stopped and not results.by_success:
        # The rule of three: a rarer outcome is missing from that many episodes one time in twenty or more.
        results.warnings.append(
            f"returns decided after {episodes(min(stopped))}, so the intervals do not allow for an outcome "
            f"that is rarer than about 1 in {max(2, min(stopped) // 3):,} and moves the return far"
        )
    if any(policy.alpha < ALPHA for policy in results.policies.values()):
        protocol.looks.append(
            "Intervals and p-values are widened to allow for repeated looks at the results."
        )


def chunks_of(policies: Mapping[str, PolicyRecord]) -> dict[str, int]:
    """The `chunk` of each policy that has one. Scores change with it, and no benchmark fixes it."""
    return {name: chunk for name, it in policies.items() if (chunk := it.definition.get("chunk"))}


def each_of(values: Iterable[str | None]) -> str | None:
    """The different values in words, or None if there is none."""
    return " and ".join(dict.fromkeys(filter(None, values))) or None


def in_words(protocol: Protocol) -> list[str]:
    """The sentences that a report or a paper needs, but for the departures."""
    tasks = f" of each of {protocol.tasks:,} tasks" if protocol.tasks > 1 else ""
    sentences = [f"Each policy played {episodes(protocol.episodes)}{tasks}."] if protocol.episodes else []
    sentences += protocol.looks
    packages: Iterable[str] = protocol.versions
    if protocol.benchmark:
        sentences[:0] = [f"The protocol of {protocol.benchmark}:", *protocol.rules]
        packages = [*BENCHMARKS[protocol.benchmark].packages, "gymfleet"]
    if versions := [f"{name} {protocol.versions[name]}" for name in packages if name in protocol.versions]:
        sentences.append(f"The simulators had {joined(versions)}.")
    if protocol.observe:
        sentences.append(f"rendering.observe was {protocol.observe}.")
    if chunks := [f"{chunk} for {name}" for name, chunk in protocol.chunks.items()]:
        sentences.append(f"The chunk, or actions carried out for each call, was set to {joined(chunks)}.")
    if protocol.renderer:
        sentences.append(f"The renderer was {protocol.renderer}.")
    return sentences


def settings_of(job: RolloutJob, task: str | None) -> dict[str, Any]:
    """By field, all that decides a task's episodes but their seeds. Its own fields replace the env's."""
    fields = what_decides_episodes(job.with_spec(collect=None))
    del fields["spec.seed"]
    rendering = _usual_frames(job) | {"observe": job.spec.rendering.observe} | fields.pop("spec.rendering")
    settings = {f"rendering.{key}": value for key, value in rendering.items()}
    for part in fields.pop("spec.env"), *(it.plain() for it in job.spec.env.of_task(task).tasks):
        for key in part.keys() - {"name", "benchmark"}:
            entries = (
                {f"{key}.{name}": it for name, it in part[key].items()} if key in _MAPS else {key: part[key]}
            )
            settings |= {f"env.{path}": value for path, value in entries.items()}
    return settings | fields


def places_in_groups(job: RolloutJob) -> dict[str | None, tuple[str, int]]:
    """Each task's group and its position there, which stays the same if a benchmark's others are left out."""
    env = job.spec.env
    known = _bare(job).spec.env.tasks if env.benchmark else []
    members: defaultdict[str, list[str | None]] = defaultdict(list)
    for task in (*known, *env.tasks):
        members[task.group or task.name].append(task.name)
    groups: dict[str | None, str] = {task.name: task.group or task.name for task in env.tasks}
    places = {name: (it, list(dict.fromkeys(members[it])).index(name)) for name, it in groups.items()}
    return places or {None: (env.label, 0)}


def _usual_frames(job: RolloutJob) -> dict[str, Any]:
    """The fields of `rendering` that a benchmark's env chooses if the job does not."""
    if not job.spec.env.benchmark:
        return {}
    env = pkgutil.resolve_name(BENCHMARKS[job.spec.env.benchmark].factory)
    return {"cameras": list(env.CAMERAS), "height": env.SIZE[0], "width": env.SIZE[1]}


def _common(counts: Iterable[int | None]) -> int | None:
    different = set(counts)
    return different.pop() if len(different) == 1 else None


def _bare(job: RolloutJob) -> RolloutJob:
    """The job that has nothing but this one's benchmark."""
    fields = {"env": {"benchmark": job.spec.env.benchmark}, "evaluate": {"policies": [{"name": "any"}]}}
    return job.model_copy(update={"spec": Spec.model_validate(fields)})


def _leaves_observe_open(bare: RolloutJob) -> bool:
    """Whether the protocol is for policies with frames and for those without."""
    return "observe" not in bare.spec.rendering.model_fields_set


def _other_episodes(bare: RolloutJob, scores: Sequence[Score], counts: Sequence[int]) -> Iterator[str]:
    settings = bare.spec.evaluate
    assert settings
    wanted = bare.spec.env.task_keys
    played = dict.fromkeys(score.task for score in scores)
    if played and (lacking := [task for task in wanted if task and task not in played]):
        yield f"it leaves out {len(lacking):,} of the {len(wanted):,} tasks ({listed(lacking)})"
    if added := [task for task in played if task not in wanted]:
        yield f"it adds tasks of its own ({listed(added)})"
    each = " of each task" * (len(played) > 1)
    for count in sorted(set(counts) - {settings.episodes_a_task}):
        yield f"it has {episodes(count)}{each} instead of {settings.episodes_a_task:,}"
    if bare.spec.env.stored_starts:  # they take the place of seeds
        return
    most = max((score.number for score in scores), default=0) + 1
    numbering = EvaluationNumbering(
        bare.spec.seed, seeds=settings.model_copy(update={"episodes": most}).env_seeds
    )
    for score in scores:
        if score.seed != (seed := numbering.seed(0, score.task, score.number)):
            yield f"it has other seeds, such as {score.seed} instead of {seed}"
            break


def _other_settings(job: RolloutJob, bare: RolloutJob) -> Iterator[str]:
    """Yield a sentence for each field and value that the bare benchmark does not have."""
    tasks = job.spec.env.task_keys
    passed_over = {*_STATED, "rendering.observe"} if _leaves_observe_open(bare) else {*_STATED}
    if not any(task.group for task in bare.spec.env.tasks):
        passed_over.add("env.group")
    found: defaultdict[tuple[str, str], dict[str | None, str]] = defaultdict(dict)
    for task in tasks:
        ours, theirs = settings_of(job, task), settings_of(bare, task)
        for field in sorted((ours | theirs).keys() - passed_over):
            if ours.get(field, ...) != theirs.get(field, ...):
                found[field, _shown(ours, field) or "the default"][task] = _shown(theirs, field)
    for (field, value), by_task in found.items():
        where = f" of {listed(list(by_task))}" if len(by_task) < len(tasks) else ""
        usual = list(dict.fromkeys(filter(None, by_task.values())))
        yield f"{field}{where} is {value}" + (f" instead of {listed(usual)}" if usual else "")


def _shown(settings: Mapping[str, Any], field: str) -> str:
    text = json.dumps(settings[field], ensure_ascii=False) if field in settings else ""
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
