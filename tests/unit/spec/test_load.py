import json

import pytest
import yaml

from gymfleet.spec.load import MAX_FILE_BYTES, load
from gymfleet.spec.problems import ManifestError
from tests.support.jobs import job_body
from tests.support.manifest_cases import ACCEPTED, ENV, HEAD, REFUSED, with_env, with_spec
from tests.support.paths import EXAMPLES

PLAIN = with_spec("replicas: 3")
CLAIM = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data, labels: {n: y}}\n"
FROM_CLUSTER = job_body(replicas=3) | {
    "metadata": {
        "name": "job",
        "resourceVersion": "7",
        "annotations": {"a": "{}"},
        "managedFields": [{"f": {}}],
    },
    "status": {"phase": "Running", "future": 1},
}


@pytest.fixture
def loaded(tmp_path):
    def write_and_load(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path).job

    return write_and_load


@pytest.fixture
def refusal(loaded):
    def message(content):
        with pytest.raises(ManifestError, match=r"job\.yaml") as caught:
            loaded(content)
        return str(caught.value)

    return message


@pytest.mark.parametrize("text", ACCEPTED)
def test_accepts(loaded, text):
    assert loaded(text).kind == "RolloutJob"


@pytest.mark.parametrize(("text", "expected"), REFUSED)
def test_one_mistake_gets_one_line(refusal, text, expected):
    message = refusal(text)
    assert expected in message
    assert "\n" not in message


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_examples_are_valid(path):
    assert load(path).job.spec.env.label


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(PLAIN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(PLAIN.encode("utf-8-sig"), id="bom"),
        pytest.param(PLAIN.encode("utf-16"), id="powershell"),
        pytest.param(f"---\n# nothing\n---\n{CLAIM}---\n{PLAIN}---\n", id="several documents"),
        pytest.param(json.dumps(job_body(replicas=3), indent="\t"), id="json with tabs"),
        pytest.param(json.dumps(FROM_CLUSTER | {"status": {"a": "😀"}}), id="json with surrogates"),
        pytest.param(yaml.safe_dump(FROM_CLUSTER), id="kubectl get NAME"),
        pytest.param(
            yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [FROM_CLUSTER]}), id="kubectl get"
        ),
    ],
)
def test_however_it_was_saved(loaded, saved):
    assert loaded(saved) == loaded(PLAIN)


def test_values_are_read_as_kubectl_reads_them(loaded):
    kwargs = loaded(
        with_env("{id: a, kwargs: {a: 10.0, b: 1e-3, c: yes, d: 010, e: 1:30, f: 2026-01-02}}")
    ).spec.env.kwargs
    assert json.dumps(kwargs) == '{"a": 10, "b": 0.001, "c": true, "d": 8, "e": "1:30", "f": "2026-01-02"}'


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("# only a comment\n", "is empty"),
        ("just some words", "holds no RolloutJob"),
        ("- a\n- b\n", "holds no RolloutJob"),
        (CLAIM, "holds no RolloutJob, only PersistentVolumeClaim"),
        (f"{PLAIN}---\n{PLAIN}", "holds 2 RolloutJobs (lines 1, 10)"),
        (b"\x89PNG\r\n\x1a\n\x00", "is not UTF-8 text"),
        (HEAD + "\tenv: {}\n", ":6: this line is indented with a tab"),
        (HEAD + "  env: {id: a\n", "not valid YAML"),
        (with_spec("replicas: {{ count }}"), ":8: a key must be text"),
        (with_spec("replicas: 1\n  replicas: 2"), ":9: replicas is given twice"),
        (
            with_spec("source: {configMap: a}") + "\n---\nkind: Configmap\n",
            "must be ConfigMap, not Configmap",
        ),
        (with_spec("replicas: *nowhere"), "*nowhere refers to no earlier"),
        (with_env("{id: a, kwargs: {g:1.6}}"), "put a space after the colon, as g: 1.6"),
        (
            with_env("{id: a, kwargs: {g: 1,6}}"),
            "1,6 is no number to YAML; write a number with a decimal point",
        ),
        (with_env("\n    id: a\n    kwargs:\n      g: 1,6"), ":9: 1,6 is no number to YAML"),
        (with_env("{id: a, kwargs: {size: (64, 64)}}"), "YAML has no tuples; write a list"),
        (with_env("\n    id: a\n    kwargs:\n      size: (64, 64)"), "YAML has no tuples; write a list"),
        (with_spec("health:\n    stepTimeoutSeconds: 1,5"), "write numbers without commas"),
        (with_env("{id: a, kwargs: {n: 3}}"), 'kubectl reads n as false; write "n" in quotes'),
        (with_env("{id: a, kwargs: {on: 3}}"), 'kubectl would rename the key on; write "on"'),
        (with_env("{id: a, kwargs: {axis: y}}"), "kubectl reads y as true"),
        (with_env("{id: a, kwargs: {goal: null}}"), "spec.env.kwargs.goal: kubectl apply drops nulls"),
        (with_env("{id: a, kwargs: {big: 99999999999999999999}}"), "does not fit 64 bits"),
        (
            with_env("{id: a, kwargs: {x: !!python/name:os.system ''}}"),
            "cannot store a !!python/name:os.system",
        ),
    ],
)
def test_unusable_files(refusal, content, expected):
    assert expected in refusal(content)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ("driver: {command: [BIG]}", "driver.command"),
        ("collect: {episodes: 1, policy: 'a:b', policyKwargs: {a: BIG}}", "collect.policyKwargs"),
        ("collect: {episodes: 1, server: {protocol: openpi, command: [BIG]}}", "collect.server.command"),
        ("output: {format: lerobot, lerobot: {features: {observation.a: BIG}}}", "output.lerobot.features"),
    ],
)
def test_a_value_that_is_too_large_for_a_pods_variable_is_refused_by_name(refusal, spec, field):
    assert f"spec.{field}: the value is 50,0" in refusal(with_spec(spec.replace("BIG", "x" * 50_000)))


def test_size_limits(refusal):
    bomb = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}]\n" for i in range(1, 30))
    assert "more than 100,000 values" in refusal(bomb)
    assert "nested more than 64 deep" in refusal("[" * 100 + "]" * 100)
    assert "nest" in refusal("[" * 200_000)
    assert "larger than 1 MiB" in refusal(HEAD + ENV + "#" * MAX_FILE_BYTES)
    assert "the limit is 49,152" in refusal(with_env(f"{{id: a, kwargs: {{text: {'x' * 50_000}}}}}"))
    assert refusal(HEAD + ENV + "".join(f"  key{i}: 1\n" for i in range(5000))).endswith("and 4,995 more")


def test_only_the_first_of_very_many_unknown_keys_are_searched_for_a_likely_word(refusal, monkeypatch):
    searched = []
    monkeypatch.setattr("gymfleet.spec.problems.nearest", lambda word, _: searched.append(word))
    assert refusal(HEAD + ENV + "".join(f"  key{i}: 1\n" for i in range(40_000))).endswith("and 39,995 more")
    assert len(set(searched)) <= 100


def test_an_endless_file_is_not_read_to_its_end():
    with pytest.raises(ManifestError, match="larger than 1 MiB"):
        load("/dev/zero")


def test_missing_file_names_the_nearest():
    with pytest.raises(ManifestError, match=r"No such file or directory; did you mean .*/panda-reach\.yaml"):
        load(EXAMPLES / "panda-reach.yml")


def test_an_anchor_can_be_given_again_and_cannot_hold_itself(loaded, refusal):
    again = with_env("{id: a, kwargs: {a: &x 1, b: &x 2, c: *x}}")
    assert loaded(again).spec.env.kwargs == {"a": 1, "b": 2, "c": 2}
    assert "*x refers to no earlier &x" in refusal(with_env("{id: a, kwargs: {a: &x [*x]}}"))


def test_a_limit_or_a_template_is_refused_before_the_rest_is_read(refusal):
    assert "more than 100,000 values" in refusal("[" + "a," * 100_001 + "\n\n}")
    assert "a key must be text" in refusal(with_spec("replicas: {{ count }}\n{{- end }}"))
