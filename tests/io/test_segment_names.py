import random

import pytest

from pneumoct.io.segment_names import OTHER, meaning_of

KNOWN = {
    ("lobes", 1): ["lung_upper_lobe_left", "LUL", "Lung_LUL", "Left Upper lobe of lung"],
    ("lobes", 2): ["LLL", "left inferior lobe"],
    ("lobes", 4): ["RML", "Middle lobe"],
    ("lobes", 5): ["Lower lobe of right lung", "RLL"],
    ("lungs", 1): ["RightLung", "Lung_RT", "Lunge rechts"],
    ("lungs", 2): ["Lung_L", "LungL"],
    ("lungs", None): ["Lungs", "Both lungs", "Normal lung", "lung_mask_2"],
    ("lesions", 1): ["Ground-glass opacity", "GGO 2", "pure ground glass nodule"],
    ("lesions", 2): ["Lung consolidation", "cons"],
    ("lesions", None): [
        *("GGO + consolidation", "RLL mass", "non-solid nodule", "part-solid nodule 8mm"),
        *("Lung_GTV", "GTV-1", "GTVp", "GTV1+2", "Lésion", "lung-tumor", "COVID-19 infection"),
        "Non-small cell lung cancer",
    ],
    ("pleura", 1): ["pleural_effusion", "left pleural fluid"],
    ("pleura", 2): ["Left pneumothorax", "PTX"],
}
OTHERS = [
    *("lung_vessels", "pericardial_effusion", "liver_tumor", "kidney_left", "frontal_lobe"),
    *("External", "Lungs-ITV", "Lungs-GTV", "Lung_L - GTV", "Lung_Ipsi", "Ring", "Dose 20[Gy]"),
    *("GTV+5mm", "GTV + 5", "GTV_0.5cm", "Tumor+1cm", "iGTV", "GTVn", "PTV_6000", "PTV-GTV"),
    *("gluteus_maximus_left", "vertebrae_T4", "SpinalCord_PRV05", "inferior_vena_cava"),
]
UNKNOWN = [
    *("Segment_1", "", "Mixed", "Boost", "Lingula", "non-lesion", "uninfected", "tumor bed"),
    *("Tumor near heart", "chest wall tumor", "breast cancer in the lung", "left middle lobe"),
    *("effusion and atelectasis", "lesion-free lung", "肿瘤"),
]


def told(name, *types):
    found = meaning_of(name, types)
    return found if found in (None, OTHER) else (found.structure.name, found.part)


def test_names():
    expected = {name: meaning for meaning, names in KNOWN.items() for name in names}
    expected |= dict.fromkeys(OTHERS, OTHER) | dict.fromkeys(UNKNOWN)
    assert {name: told(name) for name in expected} == expected


def test_an_unknown_word_never_lets_a_segment_count():
    chance = random.Random(0)
    for name in [name for names in KNOWN.values() for name in names] + OTHERS:
        word = "".join(chance.choices("qxzwk", k=5))
        assert {told(f"{word} {name}"), told(f"{name}_{word}")} <= {None, OTHER}


@pytest.mark.parametrize(
    ("name", "kind", "expected"),
    [
        ("Herd", "GTV", ("lesions", None)),
        ("Herd", "CONTROL", OTHER),
        ("GTV+5mm", "GTV", OTHER),
        ("Tumor", "PTV", None),
        ("Tumor", "Liver Neoplasm", None),
        ("Lung_L", "AVOIDANCE", ("lungs", 2)),
        ("Lesion 1", "Ground glass opacity", ("lesions", 1)),
    ],
)
def test_types(name, kind, expected):
    assert told(name, kind) == expected
