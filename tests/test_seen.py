from pneumoct.models.seen import Seen
from pneumoct.segment.models import shipped_model


def test_a_guessed_id_can_be_tested_only_with_the_trainers_secret(tmp_path, monkeypatch):
    ids = ["MRN-1", "MRN-2", "lctsc_101"]
    tuned = shipped_model("segmentation").card.seen.joined(["MRN-1"], [])
    passed_on = Seen.model_validate_json(tuned.model_dump_json())
    assert passed_on.among(ids) == ["MRN-1", "lctsc_101"]
    assert not passed_on.unchecked_patients(copies_sought=True)

    monkeypatch.setattr("pneumoct.io.secrets.secrets_folder", lambda: tmp_path)
    assert passed_on.among(ids) == ["lctsc_101"]
    assert f"{tuned.secrets[0]}.secret" in passed_on.unchecked_patients(copies_sought=True)[0]
