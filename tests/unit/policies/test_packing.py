from gymfleet.policies.packing import Endpoint
from gymfleet.worker.file_digests import digests_nearby

KEY = "sk-SECRET.0123456789"


def test_a_key_is_hidden_also_where_a_text_was_cut_through_it():
    hide = Endpoint("openpi", "ws://a", 1, 1, KEY).without_key
    assert hide(f"{KEY[3:]} and {KEY}, and {KEY[:-3]}") == "[the key] and [the key], and [the key]"


def test_the_weights_beside_an_onnx_file_are_among_a_runs_inputs(tmp_path, monkeypatch):
    (source := tmp_path / "source").mkdir()
    monkeypatch.chdir(source)
    for path in (source / "a.onnx_data", tmp_path / "b.onnx", tmp_path / "b.onnx.data"):
        path.write_text("weights")
    watched = digests_nearby([], [str(tmp_path / "b.onnx")], [])
    assert watched.keys() == {"a.onnx_data", str(tmp_path / "b.onnx"), str(tmp_path / "b.onnx.data")}


def test_a_checkpoint_that_a_policy_names_is_an_input_whatever_opens_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orbax").mkdir()
    for name in ("policy.rknn", "run.log", "training.pt", "orbax/manifest.ocdbt", "orbax/notes"):
        (tmp_path / name).write_text("bytes")
    watched = digests_nearby([], ["policy.rknn", "run.log", "orbax", ".", "cpu"], [])
    assert watched.keys() == {"policy.rknn", "orbax/manifest.ocdbt"}
