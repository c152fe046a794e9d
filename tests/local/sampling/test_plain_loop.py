"""Generated envs give the same through a sampler, a dataset and a vector env as in a plain loop."""

import contextlib
import copy

import numpy as np
import pytest
from gymnasium import spaces

import gymfleet
from tests.samples.generated_envs import Generated
from tests.support.datasets import write
from tests.support.episodes import assert_identical, open_dataset
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
ENVS, EPISODES = 3, 7
NUMBERS = [*range(8), *(pytest.param(number, marks=pytest.mark.long) for number in range(8, 40))]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    tasks = [{"name": str(number), "kwargs": {"number": number}} for number in range(len(NUMBERS))]
    env = {"factory": "generated_envs:Generated", "tasks": tasks}
    with gymfleet.launch(write_job(tmp_path_factory.mktemp("job"), env=env, envsPerSimulator=ENVS)) as fleet:
        yield fleet


def plain_episode(number, seed):
    """Its observations, rewards and infos, each copied at once, and how it ended."""
    env = Generated(number)
    rows = [copy.deepcopy(env.reset(seed=seed))]
    while not any(rows[-1][2:4]):
        rows.append(copy.deepcopy(env.step(None)))
    infos = [row[-1] | {"task": str(number)} for row in rows]
    return [row[0] for row in rows], [row[1] for row in rows[1:]], infos, rows[-1][2:4]


def row_of(space, batch, at):
    if isinstance(space, spaces.Dict):
        return {key: row_of(inner, batch[key], at) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(row_of(inner, part, at) for inner, part in zip(space, batch, strict=True))
    return batch[at]


def batch_of(space, values):
    if isinstance(space, spaces.Dict):
        return {key: batch_of(inner, [value[key] for value in values]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batch_of(inner, [value[at] for value in values]) for at, inner in enumerate(space))
    return np.array(values) if space.shape is not None else values


def assert_info_row(columns, at, info):
    """For infos as one array for each key, where a mask under `_key` says which rows have it."""
    assert {key for key in columns if key[0] != "_" and columns.get(f"_{key}", {at: True})[at]} == info.keys()
    for key, value in info.items():
        if isinstance(value, dict):
            assert_info_row(columns[key], at, value)
        else:
            stored = columns[key][at]
            # As Python's own numbers, which compare exactly.
            assert np.asarray(stored.decode() if isinstance(stored, bytes) else stored).tolist() == (
                np.asarray(value).tolist()
            )


def scribbling_policy(action_space):
    """It acts by the episode's generator, reuses its output, and overwrites all that it is handed."""

    def scribble(value):
        if isinstance(value, np.ndarray):
            value[...] = 0
        elif isinstance(value, dict | list | tuple):
            for part in value.values() if isinstance(value, dict) else value:
                scribble(part)

    def policy(observations, context):
        from generated_envs import in_shared_buffers

        scribble([observations, context.info])
        actions = [action_from(action_space, rng) for rng in context.rng]
        return in_shared_buffers(batch_of(action_space, actions))

    return policy


def action_from(space, rng):
    space.seed(int(rng.integers(2**31)))
    return space.sample()


@contextlib.contextmanager
def sent_by_value(module):
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(module)
    yield
    cloudpickle.unregister_pickle_by_value(module)


@pytest.mark.parametrize("number", NUMBERS)
def test_a_sampler_and_its_dataset(fleet, number, tmp_path, request):
    plain = Generated(number)
    with sent_by_value(request.module):
        sampler = fleet.sampler(scribbling_policy(plain.action_space), task=str(number))
    with sampler:
        episodes = list(sampler.episodes(EPISODES))
    is_storable = number % 2 == 0
    if is_storable:
        write(tmp_path, episodes, description=fleet.description_for(str(number)))
    for episode in episodes:
        observations, rewards, infos, ends = plain_episode(number, episode.seed)
        assert_identical(episode.infos, infos)
        assert (episode.terminated, episode.truncated) == ends
        stored = [open_dataset(tmp_path)[episode.index]] if is_storable else []
        for each in (episode, *stored):
            rng = np.random.default_rng([episode.seed, 1])
            assert each.rewards.tolist() == rewards
            for at, observation in enumerate(observations):
                assert_identical(row_of(plain.observation_space, each.observations, at), observation)
            for at in range(len(rewards)):
                assert_identical(
                    row_of(plain.action_space, each.actions, at), action_from(plain.action_space, rng)
                )
        for at, info in enumerate(infos * is_storable):
            assert_info_row(stored[0].infos, at, info)


@pytest.mark.parametrize("number", NUMBERS)
def test_a_vector_env(fleet, number):
    plain = [Generated(number) for _ in range(ENVS)]
    space, actions = plain[0].observation_space, plain[0].action_space
    with contextlib.closing(fleet.vector_env(ENVS, task=str(number))) as envs:
        ours, rows = (
            envs.reset(seed=5),
            [copy.deepcopy(env.reset(seed=5 + at)) for at, env in enumerate(plain)],
        )
        for _ in range(30):
            for at, row in enumerate(rows):
                assert_identical(row_of(space, ours[0], at), row[0])
                assert_info_row(ours[-1], at, row[-1] | {"task": str(number)})
                assert [part[at] for part in ours[1:-1]] in (
                    list(row[1:-1]),
                    [0, False, False] * (len(row) == 2),
                )
            ours = envs.step(batch_of(actions, [actions.sample() for _ in plain]))
            rows = [
                copy.deepcopy(env.reset() if any(row[2:4]) else env.step(None))
                for env, row in zip(plain, rows, strict=True)
            ]
