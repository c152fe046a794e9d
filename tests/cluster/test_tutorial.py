import pytest

from tests.support import tutorial


@pytest.mark.usefixtures("default_storage_class")
def test_the_tutorials_job_gives_the_episodes_of_its_local_run(namespace, tmp_path):
    def run(*command):
        return namespace.cluster.run(*command).stdout

    # Of the local part, this needs the files, and the one run that it compares with.
    earlier = [
        step
        for step in tutorial.local_steps()
        if isinstance(step, tutorial.File) or "--output steered" in step.text
    ]
    tutorial.follow(earlier, tmp_path, run)

    # The reader works in kubectl's default namespace.
    in_namespace = f"""
        kubectl() {{ command kubectl "$@" --namespace={namespace.name}; }}
        gymfleet() {{ command gymfleet "$@" --namespace={namespace.name}; }}
    """
    tutorial.follow(tutorial.cluster_steps(), tmp_path, run, setup=in_namespace)
