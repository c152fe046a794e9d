from gymfleet.process import waiting


def test_a_wait_speaks_after_a_while_when_its_obstacle_changes_and_now_and_then(monkeypatch, caplog):
    wait = waiting.Wait(None, logged=True)
    for second in range(60):
        monkeypatch.setattr(waiting.Wait, "waited", second)
        wait.check(lambda: "installing" if wait.waited < 11 else "building")
    said = [message.removeprefix("gymfleet has been waiting for ") for message in caplog.messages]
    assert said == ["5 s: installing", "11 s: building", "43 s: building"]
