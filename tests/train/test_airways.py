"""Training the airway network."""

import json

import numpy as np
import pytest
from phantom import save_nifti
from tree_phantoms import Phantom, Tube

pytest.importorskip("torch")

from pneumoct import InputError
from pneumoct.models.runtime import Network
from pneumoct.segment.models import shipped_model, shipped_network
from pneumoct.train.masks.airway_examples import AirwayExample, draw_patches
from pneumoct.train.masks.airway_workflow import AirwaySettings, train_airways

SPACING_MM = (1.5, 0.9, 0.9)


@pytest.fixture(scope="module")
def bronchus():
    tube = Phantom([Tube(np.array((-5.0, 20, 18)), np.array((55.0, 28, 30)), 4)], (48,) * 3, 0.7)
    return tube.scan(SPACING_MM, tube_hu=-1000, lung_hu=0), tube.mask(SPACING_MM).astype(np.uint8)


def test_patches_keep_the_labels_on_the_air(bronchus):
    ct, mask = bronchus
    example = AirwayExample.from_scan(ct.hu, mask, ct.geometry, 1.0)
    inputs, lumen, lines, known = draw_patches([example], 32, 6, np.random.default_rng(0))
    assert np.median(inputs[(lumen > 0.9) & (known > 0)]) < -1.3
    assert np.median(inputs[(lumen == 0) & (known > 0)]) > 1.3
    assert lumen[(lines > 0.5) & (known > 0)].mean() > 0.9


def test_fine_tuning_starts_from_the_shipped_network_and_its_patients(bronchus, tmp_path):
    ct, mask = bronchus
    save_nifti(tmp_path / "ct.nii", ct.hu, ct.geometry)
    save_nifti(tmp_path / "airways.nii", mask, ct.geometry)
    (manifest := tmp_path / "cases.csv").write_text("patient,path,airways\na,ct.nii,airways.nii")
    settings = AirwaySettings(start="shipped", steps=1, batch_size=2, patch_mm=32, learning_rate=0)
    model = train_airways(manifest, tmp_path / "model", settings)
    shipped = shipped_model("airways")
    assert json.loads((model.path / "card.json").read_text())["settings"]["from"] == shipped.sha256
    assert len(model.card.seen.patients) == len(shipped.card.seen.patients) + 1
    example = AirwayExample.from_scan(ct.hu, mask, ct.geometry, 1.0)
    patch = draw_patches([example], 48, 1, np.random.default_rng(1))[0]
    before, after = shipped_network("airways")(patch), Network(model.network_bytes())(patch)
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.98

    manifest.write_text("patient,path,airways\na,ct.nii,")
    with pytest.raises(InputError, match="no 'airways' mask"):
        train_airways(manifest, tmp_path / "other", settings)
