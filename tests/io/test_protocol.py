import numpy as np
import pytest
from dicom_writer import enhanced, save, slices_of
from phantom import assert_same_scan, codes

from pneumoct import InputError, analyze, read_ct
from pneumoct.io.dicom.protocol import has_contrast, is_sharp, why_not_densities

DERIVED = ["DERIVED", "PRIMARY", "AXIAL"]


@pytest.mark.parametrize(
    ("kernels", "sharp"),
    [
        ("B70f|Br59d 3|Bl57|I50f 2|YA|YE|YF|L|D|FC30|FC35|FC51|FC86|FC52-H|LUNG|BONEPLUS", True),
        ("HD Lung|EDGE|B_SHARP_C|B_VSHARP_D|IMR1,SharpPlus|Lung20|BODY FILTER/BONE", True),
        ("B30f|Br40d 3|D30f|A|B|UB|FC03|FC18|FC43|STANDARD|SOFT|DETAIL|", False),
        ("B_SOFT_D|B_SOFT_E|H_SOFT_L|IMR1,Soft Tissue|BODY_SHARP|F20|BODY FILTER/STANDARD", False),
    ],
)
def test_kernels_by_their_vendors_names(kernels, sharp):
    assert [kernel for kernel in kernels.split("|") if is_sharp(kernel) != sharp] == []


@pytest.mark.parametrize(
    ("agent", "descriptions", "enhanced"),
    [
        (
            "",
            "Chest non-enhanced|NON-CE|CHEST W/WO CONTRAST|Chest oral contrast|Lung W 1500x",
            False,
        ),
        ("Iomeron", "Chest w/out contrast|CHEST W/O|CHEST_WO 2.5|Chest without|ChestNonCon", False),
        (
            "Iomeron",
            "Thorax ohne KM|Thorax nativ|Chest C-|NO IV|pre contrast|Torax sin contraste",
            False,
        ),
        ("Iomeron", "TORAX SIMPLE|Torax S/C|Thorax blanco|胸部平扫", False),
        ("", "Torax C/C|胸部增强", True),
        ("Iomeron", "CHEST W/WO CONTRAST|Chest WO & W|Chest w/o iMAR|Chest C-spine|Thorax", True),
        (
            "",
            "CTPA 1.0|Thorax +C|Thorax+C|CHEST W|Chest w/ IV|Thorax KM|ThoraxCE|PostContrast",
            True,
        ),
    ],
)
def test_contrast_from_the_description(agent, descriptions, enhanced):
    assert [d for d in descriptions.split("|") if has_contrast(agent, d) != enhanced] == []


@pytest.mark.parametrize(
    ("agents", "enhanced"),
    [
        ("NONE|NO IV|No contrast|N/A|0|0 ml|-|N|ORAL|Oral only, no IV|Readi-Cat|Saline|W/O", False),
        (
            "Omnipaque 350|APPLIED|yes|IV|Oral & IV|Gastrografin + Isovue|100 ml|CE|NaCl Iomeron",
            True,
        ),
    ],
)
def test_contrast_from_the_agent(agents, enhanced):
    assert [a for a in agents.split("|") if has_contrast(a, "Thorax") != enhanced] == []
    assert not has_contrast("Omnipaque", "Thorax", "Oral")


@pytest.mark.parametrize(
    ("blood_hu", "agent", "noted"),
    [(40, "Iomeron", False), (80, "Iomeron", True), (80, "", False), (200, "NO IV", True)],
)
def test_the_blood_settles_contrast(phantom, tmp_path, blood_hu, agent, noted):
    hu = np.where(np.abs(phantom.hu - 30) < 120, blood_hu, phantom.hu)
    ct = read_ct(save(tmp_path, slices_of(hu, phantom.geometry, ContrastBolusAgent=agent)))
    assert ("contrast" in codes(analyze(ct, **phantom.masks))) == noted


@pytest.mark.parametrize(
    ("descriptions", "altered"),
    [
        ("AX ThinMIP|AxMIP|AXMIP|MIPS|mip10|Lung_MinIP|MIN IP|CorMIPThick|Max Intensity", True),
        ("VNC|ThoraxVNC|GSI VUE|Virtual Unenhanced|Virtual non-contrast|Iodine(Water)", True),
        ("Water(Iodine)|Iodine no Water|IodineMap|Lung PBV|Z Effective|Subtraction", True),
        ("Thorax IOD|Contrast-Enh. Structures [HU*]|GSI MD|PureLumen", True),
        ("Chest IsoVue 370|Thorax mit Jod", False),
        (
            "Thorax|Semiprone|Philips iDose|Max insp|5 min delay|Chest with iodine|MonoE 70keV",
            False,
        ),
    ],
)
def test_derived_images_by_their_description(descriptions, altered):
    assert [
        d for d in descriptions.split("|") if bool(why_not_densities(d, (), "")) != altered
    ] == []


@pytest.mark.parametrize(
    ("units", "refused"),
    [
        ("MGML|100UG/CM3|MG/CM^3|Z_EFF|ED|EDW|PCT|OD|HU_MOD|HU*|%", True),
        ("HU|US|H.U.|HOUNSFIELD UNITS|UNSPECIFIED|ANONYMIZED|NORMALIZED|NONE|", False),
    ],
)
def test_only_other_units_are_refused(units, refused):
    assert [u for u in units.split("|") if bool(why_not_densities("", (), u)) != refused] == []


def test_originals_named_after_their_protocol_are_kept():
    for description in ("DE Lung PBV 1.5 Q30f", "Pre subtraction", "Filtered back projection"):
        assert why_not_densities(description, ("ORIGINAL", "PRIMARY", "AXIAL"), "HU") is None


@pytest.mark.parametrize(
    ("header", "alone"),
    [
        ({"SeriesDescription": "AX ThinMIP"}, "projection"),
        ({"ImageType": [*DERIVED, "MAXIMUM"]}, "projection"),
        ({"VolumeBasedCalculationTechnique": "MIN_IP"}, "projection"),
        ({"RescaleType": "HU_MOD"}, "spectral"),
        ({"ImageType": [*DERIVED, "MAT_SPECIFIC"]}, "spectral"),
        ({"RescaleType": "MGML"}, "MGML, not HU"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "VMI"]}, "monoenergetic"),
        ({"SeriesDescription": "Thorax 40keV"}, "monoenergetic"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "GSI MONO"]}, "monoenergetic"),
        ({"ImageType": DERIVED}, None),
    ],
)
def test_the_original_beats_what_was_derived_from_it(phantom, tmp_path, header, alone):
    save(tmp_path / "a", slices_of(phantom.hu, phantom.geometry, ContrastBolusAgent="Iomeron"))
    header = {"SeriesNumber": 1, "ConvolutionKernel": "B20f"} | header
    derived = save(
        tmp_path / "b", [enhanced(slices_of(phantom.hu + 9, phantom.geometry, **header))]
    )
    assert_same_scan(read_ct(tmp_path), phantom)
    if alone is None:
        assert not read_ct(derived).notes
    elif alone == "monoenergetic":
        (note,) = read_ct(derived).notes
        assert note.level == "info"
        assert alone in note.message
    else:
        with pytest.raises(InputError, match=alone):
            read_ct(derived)


def test_a_series_is_of_the_chest_if_any_part_is_named_so(phantom, tmp_path):
    whole = slices_of(phantom.hu, phantom.geometry, SeriesDescription="Abdomen")
    for image in whole[10:-10]:
        image.SeriesDescription = "Thorax"
    save(tmp_path / "a", whole)
    save(tmp_path / "b", slices_of(phantom.hu[:8], phantom.geometry, SeriesNumber=3))
    assert_same_scan(read_ct(tmp_path), phantom)
