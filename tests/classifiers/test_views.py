import numpy as np
import pytest
from slice_pictures import picture

from pneumoct.classify.views import Preparation
from pneumoct.measure.overlap import dice
from pneumoct.segment.pictures import estimated_hu, find_picture_lungs
from pneumoct.segment.segmenter import shipped_segmenter

WINDOWS = [(-1350, 150), (-1000, 400), (-1250, -20)]


def shown(chest, window, **pose):
    grey, lung = picture(chest, np.random.default_rng(1), window=window, size=128, **pose)
    return grey[None].astype(np.float32), lung


@pytest.mark.parametrize("window", WINDOWS)
def test_lungs_are_found_in_small_windowed_pictures(chest, window):
    grey, lung = shown(chest, window)
    assert dice(find_picture_lungs(shipped_segmenter().predict, estimated_hu(grey))[0], lung) > 0.93


def test_normalising_hides_the_window(chest):
    def spread(normalise):
        preparation = Preparation(64, False, False, normalise, from_pictures=True)
        images = [preparation.of_pictures(shown(chest, window)[0]).images for window in WINDOWS]
        return np.ptp(np.array(images, float), axis=0).mean()

    assert spread(True) < 0.3 * spread(False)


def test_projection_holds_the_lungs_alone(phantom):
    phantom_lungs, ct = phantom.lungs, phantom.ct
    masked, whole = (
        Preparation(48, True, mask, True).of_scan(ct, phantom_lungs).images
        for mask in (True, False)
    )
    lesion, bone = (255 * (hu + 1000) / 1400 for hu in (-500, 400))
    assert lesion < masked.max() < lesion + 25
    assert whole.max() == bone


def test_slices_are_counted_from_the_head(phantom):
    lungs = phantom.lungs.copy()
    lungs[:20] = 0
    views = Preparation(32, False, True, True).of_scan(phantom.ct, lungs)
    assert views.numbers[-1] == len(lungs) - 20
    assert len(views.images) == len(views.numbers)


def test_slice_of_a_scan_is_framed_as_if_it_came_alone(phantom):
    preparation, lungs = Preparation(32, False, True, True), phantom.lungs.copy()
    whole = preparation.of_scan(phantom.ct, lungs)
    lungs[np.arange(len(lungs)) != len(lungs) - whole.numbers[0]] = 0
    np.testing.assert_array_equal(preparation.of_scan(phantom.ct, lungs).images, whole.images[:1])
