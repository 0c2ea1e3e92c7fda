"""Finding vessels of known radii, and leaving out what only resembles one."""

from dataclasses import replace

import numpy as np
import pytest
from tree_phantoms import Phantom, Tube, vessel_tree

from pneumoct import LabelMap
from pneumoct.measure.overlap import dice
from pneumoct.measure.trees.vessels import measure_vessels
from pneumoct.segment.tubes import eigenvalues
from pneumoct.segment.vessels import find_vessels
from pneumoct.volume.anatomy import Lesion

THIN_MM = (1.0, 0.7, 0.7)


@pytest.fixture(scope="module")
def tree():
    return vessel_tree(0, size_mm=63, trunk_mm=2.8)


def vessels_of(ct, lesions=None):
    lung = np.ones(ct.hu.shape, np.uint8)
    return find_vessels(ct, lung, 0 * lung if lesions is None else lesions)


@pytest.mark.parametrize(
    ("spacing_mm", "scanner"),
    [
        (THIN_MM, {"blur_mm": 0.3, "noise_hu": 100}),
        (THIN_MM, {"blur_mm": 0.8, "lung_hu": -650}),
        (THIN_MM, {"tube_hu": 300}),
        ((2.5, 0.7, 0.7), {}),
    ],
)
def test_volume_and_bv5_do_not_follow_the_scanner(tree, spacing_mm, scanner):
    ct = tree.scan(spacing_mm, **scanner)
    mask, lung = vessels_of(ct), np.ones(ct.hu.shape, np.uint8)
    found = measure_vessels(ct, LabelMap(mask, ct.geometry), lung, 0 * lung)
    assert dice(mask > 0, tree.mask(spacing_mm)) > 0.82
    assert found.volume_ml == pytest.approx(tree.volume_ml(), rel=0.08)
    assert found.bv5_percent == pytest.approx(100 * tree.volume_ml(5) / tree.volume_ml(), abs=7)


def test_noise_a_nodule_a_fissure_and_a_bronchus_are_no_vessels():
    def scan(radius_mm, start, end):
        tube = Tube(np.array(start, float), np.array(end, float), radius_mm)
        return Phantom([tube], (40, 42, 56)).scan(THIN_MM, noise_hu=0)

    along = (-5, 12, 14), (45, 16, 14)
    vessel = scan(1.0, (-5, 12, 44), (45, 14, 40))
    hu = vessel.hu + scan(3.2, *along).hu - scan(2.4, *along).hu
    hu += scan(3, (20, 14, 28), (20.1, 14, 28)).hu + 860
    hu[:, 46] += 300
    hu += np.random.default_rng(0).normal(0, 40, hu.shape).astype(np.int16)
    found = vessels_of(replace(vessel, hu=hu))
    assert found[..., 54:].sum() > 0.7 * np.pi * 40 / np.prod(THIN_MM)
    tissue_voxels = (hu[:, :30, :54] + 860).sum() / 900
    assert found[:, :30, :54].sum() < 0.03 * tissue_voxels
    assert not found[:, 30:].any()


def test_consolidation_is_not_searched_and_the_rest_is_unchanged(tree):
    ct = tree.scan(THIN_MM)
    lesions = np.zeros(ct.hu.shape, np.uint8)
    lesions[40:] = Lesion.CONSOLIDATION
    solid = np.where(lesions, ct.hu // 4 + 200, ct.hu).astype(np.int16)
    before, after = vessels_of(ct), vessels_of(replace(ct, hu=solid), lesions)
    assert before[40:].any()
    assert not after[40:].any()
    assert dice(before[:35] > 0, after[:35] > 0) > 0.97


def test_the_closed_form_gives_numpys_eigenvalues():
    matrices = np.random.default_rng(0).normal(0, 50, (200, 3, 3))
    matrices += matrices.transpose(0, 2, 1)
    matrices[0] = 0
    matrices[1] = 7 * np.eye(3)
    found = eigenvalues(matrices[:, range(3), range(3)].T, matrices[:, (1, 0, 0), (2, 2, 1)].T)
    np.testing.assert_allclose(
        np.transpose(found)[:, ::-1], np.linalg.eigvalsh(matrices), atol=1e-6
    )
