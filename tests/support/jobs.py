import shutil

import yaml

from gymfleet.spec.load import from_object
from tests.support.paths import EXAMPLES, SAMPLES

CARTPOLE = {"id": "CartPole-v1"}


def job_body(name="job", **spec):
    return {
        "apiVersion": "gymfleet.dev/v1alpha1",
        "kind": "RolloutJob",
        "metadata": {"name": name},
        "spec": {"env": CARTPOLE} | spec,
    }


def make_job(**spec):
    return from_object(
        job_body(**spec) | {"metadata": {"name": "job", "namespace": "team", "uid": "0123456789"}}
    )


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


def write_job(folder, **spec):
    """A manifest in a folder that also holds the sample envs and policies."""
    shutil.copytree(SAMPLES, folder, dirs_exist_ok=True)
    path = folder / "job.yaml"
    path.write_text(yaml.safe_dump(job_body(**spec), sort_keys=False))
    return path


def write_slow_walk(folder, episodes, **spec):
    """Returns the manifest of a `collect`, and a function that lets it finish quickly."""
    go = folder / "go"
    policy = {"policy": "sample_policies:home_slowly_until", "policyKwargs": {"path": str(go)}}
    spec |= {"env": {"factory": "sample_envs:Walk"}, "collect": {"episodes": episodes, **policy}}
    return write_job(folder / "job", **spec), go.touch


def unruly(plan, **kwargs):
    """The `env` of a job. See the class for `plan`."""
    physics = {"physics": True} if "disconnect" in plan.values() else {}
    return {
        "type": "pybullet" if physics else "gymnasium",
        "factory": "unruly_envs:Unruly",
        "kwargs": {"plan": plan, **physics, **kwargs},
    }


def source_config_map(name="samples"):
    data = {path.name: path.read_text() for path in SAMPLES.glob("*.py")}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
