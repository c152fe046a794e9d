import pytest

from gymfleet.cli.submit import _notes_on
from gymfleet.client.kube.folder import select
from tests.support.jobs import make_job


@pytest.mark.parametrize(("ignored", "warns"), [("", False), ("outputs/", True)])
def test_a_checkpoints_folder_that_is_not_sent_gets_a_warning_also_behind_a_link(tmp_path, ignored, warns):
    (tmp_path / "outputs/100/model").mkdir(parents=True)
    (tmp_path / "outputs/100/model/config.json").write_text("{}")
    (tmp_path / "outputs/last").symlink_to("100")
    (tmp_path / ".gitignore").write_text(ignored)
    spec = make_job(collect={"episodes": 1, "policy": "outputs/last/model"}).spec
    notes = "\n".join(_notes_on(spec, select(tmp_path)))
    assert ("names outputs/last/model, which is not sent" in notes) == warns
