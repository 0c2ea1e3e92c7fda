"""Where opacity lies, on two box-shaped lungs."""

import numpy as np
import pytest

from pneumoct import Geometry
from pneumoct.measure.distribution import Periphery, measure_distribution
from pneumoct.measure.severity import measure_opacity
from pneumoct.volume.anatomy import SIDE_OF_LOBE

GEOMETRY = Geometry.from_spacing((30, 80, 110), (8.0, 2.0, 2.5))
WHOLE = tuple(slice(0, size) for size in GEOMETRY.shape)
HU = np.zeros(GEOMETRY.shape, np.int16)
LOBES = np.zeros(GEOMETRY.shape, np.uint8)
LOBES[15:, :, :45], LOBES[:15, :, :45], LOBES[15:, :, 65:], LOBES[:15, :, 65:] = 3, 5, 1, 2


def painted(*boxes):
    lesions = np.zeros(GEOMETRY.shape, np.uint8)
    for box in boxes:
        lesions[box] = 1
    return lesions


def distribution(lesions, lobes=LOBES):
    lungs, by_lobe = SIDE_OF_LOBE[lobes], measure_opacity(HU, lobes, lesions, GEOMETRY)[1]
    return measure_distribution(lungs, lesions, Periphery(lungs, GEOMETRY.spacing_mm), by_lobe)


def test_each_zone_gets_its_share():
    # 40 mm in from the right chest wall, and as much again beside the heart on the left.
    found = distribution(painted(np.s_[0:10, 50:60, 0:16], np.s_[15:25, 20:30, 65:81]))
    assert (found.peripheral_percent, found.back_percent, found.right_percent) == (25, 50, 50)
    assert (found.upper_percent, found.middle_percent, found.lower_percent) == (25, 25, 50)
    assert found.laterality == "both"


@pytest.mark.parametrize(
    ("box", "zones", "laterality"),
    [
        (np.s_[0:8, 70:80, 10:40], ("peripheral", "back", "lower", "right"), "right"),
        (np.s_[22:28, 15:35, 65:85], ("central", "front", "upper", "left"), "left"),
        (np.s_[:], (), "both"),
        (np.s_[0:0], (), "none"),
    ],
)
def test_zones_that_stand_out_are_named(box, zones, laterality):
    found = distribution(painted(box) * (LOBES > 0))
    assert (found.predominant, found.laterality) == (zones, laterality)
    assert (found.back_percent is None) == (laterality == "none")


def test_a_speck_does_not_involve_the_other_lung():
    assert distribution(painted(np.s_[0:8, 50:70, 10:40], np.s_[9, 9, 70:75])).laterality == "right"


def test_a_single_lung_is_central_beside_the_heart():
    found = distribution(painted(np.s_[10:20, 30:50, 35:45]), LOBES * (SIDE_OF_LOBE[LOBES] == 1))
    assert found.central_percent == 100
    assert "right" not in found.predominant
