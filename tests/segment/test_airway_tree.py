"""Finding the airways, and taking a user's mask of either tree."""

import numpy as np
import pytest
from phantom import save_nifti
from tree_phantoms import airway_tree, lungs_beside_trachea

from pneumoct import CTVolume, InputError, LabelMap, analyze
from pneumoct.io.masks import read_mask_layers
from pneumoct.io.segment_names import tree_meaning_of
from pneumoct.measure.overlap import dice
from pneumoct.notes import Code
from pneumoct.segment import airway_tree as finding
from pneumoct.segment.user_masks.given import given_mask
from pneumoct.segment.user_masks.numbering import UNNUMBERED
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Airway
from pneumoct.volume.components import labelled
from pneumoct.volume.structures import AIRWAYS, VESSELS


def darkness(windowed):
    """In place of the network: below -500 HU is lumen."""
    return -windowed


def missing_the_left(windowed):
    """The network, too, finds only one side of some wide tracheas."""
    return np.where(np.arange(windowed.shape[-1]) < 80, -windowed, -1)


@pytest.fixture(scope="module")
def tree():
    return airway_tree(0)


def test_tiles_leave_no_seam_and_thick_slices_no_gap(tree, monkeypatch):
    monkeypatch.setattr(finding, "_TILE_VOXELS", 400_000)
    spacing_mm = (3.0, 1.2, 1.2)
    ct, truth = tree.scan(spacing_mm, tube_hu=-1000, lung_hu=0), tree.mask(spacing_mm)
    lungs = SIDE_OF_LOBE[lungs_beside_trachea(truth.shape)]
    labels = finding.find_airways(darkness, ct.hu, lungs, ct.geometry).labels
    assert dice(labels > 0, truth) > 0.93
    assert labelled(labels > 0, corners=True)[1] == 1
    # The middles of the trachea and main bronchi, and then of two later generations.
    tubes = sorted(tree.tubes, key=lambda tube: tube.generation)
    middles = np.array([(tube.start + tube.end) / 2 for tube in tubes[:10]]) / spacing_mm
    parts = labels[tuple(middles.astype(int).T)].tolist()
    assert parts == 3 * [Airway.CENTRAL] + 7 * [Airway.PERIPHERAL]
    drawn = finding.numbered((labels > 0) * np.uint8(UNNUMBERED), lungs, ct.geometry)
    assert np.mean(drawn[labels > 0] == labels[labels > 0]) > 0.95


def test_a_wide_lumen_is_followed_to_its_wall_and_no_farther(tree):
    spacing_mm = (2.0, 1.2, 1.2)
    ct, truth = tree.scan(spacing_mm, tube_hu=-1000, lung_hu=0, noise_hu=0), tree.mask(spacing_mm)
    lungs = SIDE_OF_LOBE[lungs_beside_trachea(truth.shape)]
    hu = ct.hu.copy()
    # A bulla, parted from the trachea by a wall of 2 mm.
    hu[62:80, 30:54, 79:100] = -1000
    labels = finding.find_airways(missing_the_left, hu, lungs, ct.geometry).labels
    assert dice(labels[60:80] > 0, truth[60:80]) > 0.9


def test_both_trees_of_a_real_chest(chest, chest_result):
    result = analyze(chest.ct, airways=True, vessels=True, earlier=chest_result)
    found, figures = result.segmentation, result.airways
    # As on this scan's slices of 2.5 mm. The network alone finds a trachea of 9 mm.
    assert figures.trachea_diameter_mm == pytest.approx(14, abs=1.5)
    assert set(np.unique(found.lungs[found.airways == Airway.PERIPHERAL])) == {0, 1, 2}
    assert (
        np.median(chest.hu[found.airways > 0])
        < -850
        < -600
        < np.median(chest.hu[found.vessels > 0])
    )
    assert not found.vessels[(found.lungs == 0) | (found.airways > 0)].any()
    assert "7.5 mm" in figures.withheld
    assert figures.branches is result.vessels.bv5_percent is None


def test_only_pieces_that_continue_a_branch_are_joined():
    lumen, hu = np.zeros((70, 30, 40), bool), np.full((70, 30, 40), -800.0)
    lumen[40:, 13:17, 18:22] = True
    pieces = {
        "continues": np.s_[25:36, 14:16, 19:21],
        "continues that": np.s_[10:20, 14:16, 19:21],
        "is large, and farther": np.s_[62:70, 0:2, 20:40],
        "runs beside it": np.s_[45:65, 22:24, 19:21],
        "is far": np.s_[50:52, 14:16, 32:],
        "is behind a plug": np.s_[55:57, 14:16, :13],
        "is a speck": np.s_[60, 9:11, 20],
    }
    for piece in pieces.values():
        lumen[piece] = True
    hu[50:60, 10:20, 14:17] = 30
    joined = finding.joined_tree(lumen, hu)
    assert [name for name in pieces if joined[pieces[name]].all()] == list(pieces)[:3]
    assert labelled(joined, corners=True)[1] == 1
    assert not finding.joined_tree(lumen & False, hu).any()


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("lung_trachea_bronchia", (AIRWAYS, None)),
        ("lung_airways", (AIRWAYS, None)),
        ("Bronchial tree", (AIRWAYS, None)),
        ("trachea", (AIRWAYS, Airway.CENTRAL)),
        ("Left main bronchus", (AIRWAYS, Airway.CENTRAL)),
        *((part.title, (AIRWAYS, part.label)) for part in AIRWAYS.parts),
        *((name, (VESSELS, 1)) for name in ("lung_vessels", "lung_veins", "Pulmonary arteries")),
        *((name, None) for name in ("lung_airways_wall", "subclavian_artery_left", "Left lung")),
        ("Bronchus tumour", None),
        ("Airways and vessels", None),
    ],
)
def test_names_of_trees(name, meaning):
    assert tree_meaning_of(name) == meaning


@pytest.fixture
def drawn(phantom):
    """The phantom, a tube of air in it, and one of blood."""
    air, blood = np.zeros((2, *phantom.hu.shape), bool)
    air[8:28, 24, 18], blood[10:26, 24, 46] = True, True
    hu = np.select([air, blood], [-990, 20], phantom.hu).astype(np.int16)
    return CTVolume.from_array(hu, phantom.geometry), air, blood


def test_one_file_of_both_trees_is_told_apart_by_density_or_by_names(drawn, tmp_path):
    ct, air, blood = drawn
    wall = np.roll(air, 1, axis=2)
    for name, mask in {"lung_airways": air, "lung_airways_wall": wall, "lung_veins": blood}.items():
        save_nifti(tmp_path / f"{name}.nii.gz", mask.astype(np.uint8), ct.geometry)
    names = {1: "lung_airways", 2: "lung_airways_wall", 3: "lung_veins"}
    for source in (
        LabelMap(blood + 2 * air, ct.geometry),
        LabelMap(air + 2 * blood, ct.geometry),
        LabelMap(air + 2 * wall + 3 * blood, ct.geometry, names=names),
        tmp_path,
    ):
        layers = read_mask_layers(source, ct, trees=True)
        np.testing.assert_array_equal(given_mask(AIRWAYS, layers, ct).labels > 0, air)
        np.testing.assert_array_equal(given_mask(VESSELS, layers, ct).labels, blood)


def test_a_mask_that_is_no_such_tree_is_refused_or_warned_of(drawn, phantom):
    ct, air, blood = drawn

    def taken(structure, labels):
        return given_mask(structure, [LabelMap(labels, ct.geometry)], ct)

    with pytest.raises(InputError, match="FILE#3,4"):
        taken(VESSELS, air + 2 * blood + 3 * np.roll(air, 1, axis=2))
    for structure, other in ((AIRWAYS, blood), (VESSELS, air)):
        assert [note.code for note in taken(structure, other).notes] == [Code.MASK_MISMATCH]
        with pytest.raises(InputError, match="right file"):
            taken(structure, phantom.lungs > 0)
