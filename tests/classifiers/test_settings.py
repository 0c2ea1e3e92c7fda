"""The workflows' settings, and the commands over them."""

import subprocess
import sys

import pytest
from cohorts import feature_rows, write_rows
from typer.main import get_command

from pneumoct.cli.train import app
from pneumoct.errors import InputError
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.train.masks.airway_workflow import AirwaySettings
from pneumoct.train.masks.workflow import LobeSettings, SegmentationSettings
from pneumoct.train.settings import CapsuleSettings, EnsembleSettings

SETTINGS = {
    "segmentation": SegmentationSettings,
    "lobes": LobeSettings,
    "airways": AirwaySettings,
    "radiomics": RadiomicsSettings,
    "mip-capsule": CapsuleSettings,
    "slice-ensemble": EnsembleSettings,
}


@pytest.mark.parametrize("name", SETTINGS)
def test_every_option_reaches_the_library_and_shows_its_default(name):
    kind, options = (
        SETTINGS[name],
        {option.name: option.default for option in get_command(app).commands[name].params},
    )
    assert options.keys() - {"manifest", "output", "overwrite"} == kind.model_fields.keys()
    for option in kind.model_fields:
        if options[option] is not None and option != "width":
            assert getattr(kind(**{option: options[option]}), option) == getattr(kind(), option)


@pytest.mark.parametrize("given", [{"folds": 1}, {"fold": 4}, {"model": "5"}])
def test_wrong_setting_is_named(given):
    with pytest.raises(InputError, match=f"`{min(given)}`"):
        RadiomicsSettings(**given)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("features s.nii -o r.csv --mask m.nii --label 1 --label 2", "is given twice"),
        ("features s.nii -o r.csv --mask m.nii --segmenter m", "--segmenter has no effect"),
        ("features s.nii -o r.csv --no-resample --voxel-size 2", "--voxel-size has no effect"),
        ("features s.nii -o r.csv --no-range --range -900 0", "--range has no effect"),
        ("train radiomics split.csv -o m --test-share 0.3", "--test-share has no effect"),
        ("train radiomics split.csv -o m --cache c", "--cache has no effect"),
        ("train radiomics split.csv -o m --outcome f0 --positive a", "--positive has no effect"),
        ("compare a b --overwrite", "--overwrite has no effect"),
    ],
)
def test_option_without_effect_is_an_error(run, tmp_path, monkeypatch, command, cause):
    pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "split.csv", [row | {"split": "train"} for row in feature_rows(4)])
    outcome = run(*command.split(), status=None)
    assert outcome.status
    assert cause in outcome.err


def test_training_workflows_import_without_the_train_extra():
    script = (
        "import sys, pneumoct.studies.training, pneumoct.train.masks.workflow; "
        "sys.exit(len({'torch', 'optuna', 'onnx'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
