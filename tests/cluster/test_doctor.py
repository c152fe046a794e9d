import json

from tests.support.paths import GYMFLEET


def test_doctor_names_what_is_missing_with_its_fix(namespace, tmp_path, monkeypatch):
    def doctor(name=namespace.name):
        result = namespace.cluster.run(GYMFLEET, "doctor", "--json", "-n", name, check=False)
        checks = {it["name"]: f"{it['status']} {it['detail']}" for it in json.loads(result.stdout)["checks"]}
        assert result.returncode == any(text.startswith("fail") for text in checks.values())
        return checks

    found = doctor()
    assert {name for name, text in found.items() if not text.startswith("pass")} <= {"storage", "gpus"}
    assert len(found) == 10
    found = doctor("absent")
    assert "kubectl create namespace absent" in found["namespace"]
    assert found["crd"].startswith("warn it is installed")
    namespace.create("ResourceQuota", "small", spec={"hard": {"requests.memory": "1Gi", "limits.cpu": "4"}})
    quota = doctor()["quota"]
    assert (quota[:4], "the smallest job needs 1664Mi" in quota, "demands a CPU limit" in quota) == (
        "fail",
        True,
        True,
    )

    config = json.loads(namespace.cluster.kubectl("config", "view", "--raw", "--minify", "--output=json"))
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "default").strip()}
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "view", "--clusterrole=view", account)
    (tmp_path / "viewer").write_text(json.dumps(config))
    with monkeypatch.context() as patch:
        patch.setitem(namespace.cluster.env, "KUBECONFIG", str(tmp_path / "viewer"))
        found = doctor()
    assert found["rights"].startswith("fail submit needs create rolloutjobs")
    assert found["operator"].startswith("warn not checked: 403")
    namespace.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", account)
    with monkeypatch.context() as patch:
        patch.setitem(namespace.cluster.env, "KUBECONFIG", str(tmp_path / "viewer"))
        assert doctor()["rights"].startswith("pass")
