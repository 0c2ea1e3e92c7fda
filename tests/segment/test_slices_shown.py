"""Which parts of a scan the slice network is shown."""

import numpy as np
import pytest

from pneumoct.segment.slice_channels import LUNG
from pneumoct.segment.slices import CERTAIN_LOGIT, cropped_logits


@pytest.fixture(params=range(4))
def chest(request):
    """Lungs that move and change size from slice to slice, and end before the scan does."""
    random = np.random.default_rng(request.param)
    hu = np.full((24, *random.integers(150, 200, 2)), 200, np.float32)
    for plane in hu[6:18]:
        top, left = random.integers(0, 40, 2)
        plane[top : top + random.integers(30, 70), left : left + random.integers(30, 70)] = -850
    return hu, np.where(hu < 0, 6, -6).astype(np.float32)


def test_cropping_loses_no_lung_and_skips_what_is_far_from_it(chest):
    hu, cavity = chest
    shown = []

    def predict(batch):
        shown.append(batch.shape)
        return np.where(batch[:, 1:3] < 0, 6, -6) * np.array([1, 0])[:, None, None] - 1.0

    logits = cropped_logits(predict, hu, cavity)
    np.testing.assert_array_equal(logits[LUNG] > 0, hu < 0)
    assert (logits[:, 0] == -CERTAIN_LOGIT).all()
    assert sum(rows * columns for *_, rows, columns in shown) < 0.6 * hu.size
