import re
from dataclasses import replace

import numpy as np
import pytest
from phantom import rearranged

from pneumoct import CTVolume, LabelMap, analyze
from pneumoct.analysis.findings import findings
from pneumoct.analysis.result import stored_notes
from pneumoct.notes import Code, Note


def analysed(phantom, lesion_kinds=None, **labels):
    masks = phantom.masks | {name: phantom.mask(mask) for name, mask in labels.items()}
    return analyze(phantom.ct, lesion_kinds=lesion_kinds, **masks)


@pytest.fixture(scope="module")
def result(phantom):
    return analysed(phantom)


def test_sentences_give_the_figures(result, phantom):
    ml = phantom.lesions.sum() * phantom.geometry.voxel_ml
    share, of_lobe = (
        100 * phantom.lesions[own].mean() for own in (phantom.lobes > 0, phantom.lobes == 5)
    )
    assert result.findings[:4] == [
        f"Opacity occupies {share:.1f}% of the lungs ({ml:.0f} ml), all of it ground glass.",
        "It lies in the right lung and is predominantly peripheral and posterior; "
        f"the right lower lobe is the most affected ({of_lobe:.1f}%).",
        f"There is one focus, of {ml:.0f} ml, in the right lower lobe.",
        "The CT severity score is 3 of 25.",
    ]
    assert f"the mass {result.lungs.mass_g:.0f} g" in result.findings[4]
    assert result.lungs.gas_ml == pytest.approx(sum(own.gas_ml for own in result.lobes.values()))


def test_a_prone_patient_gets_the_same_sentences(result, phantom):
    masks = {
        name: LabelMap(*rearranged(mask.labels, phantom.geometry, flips=(1, 2)))
        for name, mask in phantom.masks.items()
    }
    prone = analyze(
        CTVolume.from_array(*rearranged(phantom.hu, phantom.geometry, flips=(1, 2))), **masks
    )
    assert (prone.findings, prone.distribution) == (result.findings, result.distribution)
    assert prone.document.heading == result.document.heading


def test_clear_lungs_and_a_speck(phantom):
    clear = analysed(phantom, lesions=0 * phantom.lesions)
    assert clear.findings[:2] == [
        "No opacity was found in the lungs.",
        "The CT severity score is 0 of 25.",
    ]
    assert (clear.foci.count, clear.distribution.laterality) == (0, "none")
    speck = np.zeros_like(phantom.lesions)
    speck[tuple(np.argwhere(phantom.lobes == 1)[500])] = 2
    assert analysed(phantom, lesions=speck, lesion_kinds="drawn").findings[:2] == [
        "Opacity occupies under 0.1% of the lungs (0.2 ml), all of it consolidation.",
        "There is one focus, of 0.2 ml, in the left upper lobe.",
    ]


def test_one_lung_with_fluid_and_air_around_it(phantom):
    pleura = (phantom.lobes == 2) + 2 * (phantom.lobes == 4)
    lobes = phantom.lobes * np.isin(phantom.lobes, (3, 5))
    text = " ".join(analysed(phantom, lobes=lobes, pleura=pleura).findings)
    fluid_ml, air_ml = (np.sum(pleura == kind) * phantom.geometry.voxel_ml for kind in (1, 2))
    assert text.startswith("No right middle lobe was outlined. No left lung was outlined.")
    assert f"Pleural effusion measures {fluid_ml:.0f} ml on the left." in text
    assert f"Pneumothorax measures {air_ml:.0f} ml on the right." in text
    assert "of 10." in text
    assert not re.search("lungs|bilateral", text)


def test_a_focus_in_many_lobes_is_placed_by_its_lung(phantom):
    white = analysed(phantom, lesions=2 * (phantom.lungs == 1))
    assert white.findings[2].endswith("in 3 lobes of the right lung.")
    assert (white.sides["right"].score, white.sides["left"].score) == (15, 0)


def test_removed_parts_are_named_as_stated(result):
    removed = result.document.provenance.model_copy(
        update={"removed": ["left_upper", "left_lower"]}
    )
    assert findings(result.revised(provenance=removed).document)[0] == (
        "The left lung is stated to have been removed."
    )


@pytest.mark.parametrize(
    ("code", "said", "unsaid"),
    [
        (Code.LUNGS_INCOMPLETE, "of the scanned lung", "third"),
        (Code.LUNG_NOT_FOUND, "of the lung that was found", "third"),
        (Code.DIFFUSE_DENSITY, "diffusely dense", "%"),
        (Code.SEGMENTATION_IMPLAUSIBLE, "not be outlined reliably", "%"),
    ],
)
def test_a_withheld_score_limits_what_is_said(result, code, said, unsaid):
    withheld = result.revised(
        severity=replace(result.severity, score=None, withheld="A `reason`."),
        notes=stored_notes([Note(code, "A `reason`.")]),
    )
    text = " ".join(findings(withheld.document))
    assert said in text
    assert not re.search(f"{unsaid}|score is|`", text)
