import numpy as np
import pytest

from pneumoct import Geometry, InputError
from pneumoct.segment.pose import Pose
from pneumoct.segment.upright import Upright
from pneumoct.segment.user_masks.removed import removed_lobes
from pneumoct.volume.anatomy import Lobe


@pytest.mark.parametrize("degrees", [90, -90])
def test_quarter_turn_moves_voxels_without_changing_them(phantom, degrees):
    upright = Upright(phantom.geometry, degrees)
    turned = upright.scan(phantom.hu)
    np.testing.assert_array_equal(turned, np.rot90(phantom.hu, -degrees // 90, (1, 2)))
    np.testing.assert_array_equal(upright.back(upright.voxels(phantom.lobes)), phantom.lobes)
    assert upright.geometry.spacing_mm == (7.0, 5.4, 4.2)


@pytest.mark.parametrize("seed", range(5))
def test_any_turn_brings_the_back_down_and_keeps_volumes(seed):
    rng = np.random.default_rng(seed)
    geometry = Geometry.from_spacing((1, 120, 150), (3, *rng.uniform(0.9, 1.5, 2)))
    radians = rng.uniform(-2.3, 2.3)
    offsets_mm = (np.indices((120, 150)).T - (59.5, 74.5)) * geometry.spacing_mm[1:]
    towards_back = 30 * np.array([np.cos(radians), np.sin(radians)])
    spine = (np.linalg.norm(offsets_mm - towards_back, axis=-1) < 15).T[None]
    upright = Upright(geometry, np.degrees(radians))
    turned = upright.voxels(spine)
    centre = np.argwhere(turned[0]).mean(axis=0) - (np.array(turned.shape[1:]) - 1) / 2
    assert centre * upright.geometry.spacing_mm[1:] == pytest.approx((30, 0), abs=0.5)
    assert turned.sum() == pytest.approx(spine.sum(), rel=0.04)


@pytest.mark.parametrize(
    ("back", "degrees"),
    [((1, 0.2), 0), ((0.1, 1), 90), ((0.7, -0.7), -45), ((0.05, 0.2), 0), ((-1, 0.1), 0)],
    ids=["leaning", "on one side", "oblique", "unsure", "back to front"],
)
def test_only_a_sure_and_large_roll_is_turned(back, degrees):
    assert Pose(np.array([1, 0, 0]), np.array([0, *back]), False).turn_degrees == degrees


@pytest.mark.parametrize(("back", "degrees"), [((0.8, 0.6), 0), ((0.5, -0.8), -90)])
def test_short_scan_is_turned_by_quarters_only(back, degrees):
    assert Pose(np.array([1, 0, 0]), np.array([0, *back]), True).turn_degrees == degrees


def test_removed_parts_are_read_as_users_write_them():
    assert removed_lobes("Left lung; right-middle lobe") == (
        Lobe.LEFT_UPPER,
        Lobe.LEFT_LOWER,
        Lobe.RIGHT_MIDDLE,
    )
    assert removed_lobes(["None"]) == ()
    with pytest.raises(InputError, match=r"left_lung.*'left middle'"):
        removed_lobes(["left middle"])
    with pytest.raises(InputError, match="nothing is left"):
        removed_lobes(["left_lung", "right_lung"])
