"""A warning means "look at this case"."""

import numpy as np
import pytest

from pneumoct.notes import PROTOCOL, Code, Note, protocol_summary
from pneumoct.segment.qc.segmentation import WITHHOLDING, coverage_notes
from pneumoct.segment.qc.signs import Signs


def test_a_protocol_is_no_warning_and_a_withheld_score_always_is():
    assert {Note(code, "").level for code in PROTOCOL} == {"info"}
    assert {Note(code, "").level for code in WITHHOLDING} == {"warning"}


def test_a_protocol_is_said_once_for_a_cohort():
    cases = [["thick_slices", "metal"], ["contrast", "thick_slices", "thick_slices"], []]
    assert protocol_summary(cases) == [
        f"1 of 3 scans has {PROTOCOL[Code.CONTRAST]}.",
        f"2 of 3 scans have {PROTOCOL[Code.THICK_SLICES]}.",
    ]
    assert protocol_summary([["metal"]]) == protocol_summary([]) == []


@pytest.mark.parametrize(
    "parts",
    [
        [np.s_[cut:] for cut in range(16)],
        [np.s_[:-cut] for cut in range(1, 16)],
        [np.s_[:, :, cut:] for cut in range(0, 100, 8)],
    ],
    ids=["base", "apex", "side"],
)
def test_lungs_that_are_cut_warn_once_the_loss_matters(chest, parts):
    lungs, warned = chest.lungs, {}
    for part in parts:
        hu, kept = chest.hu[part], lungs[part]
        notes = coverage_notes(hu, kept, Signs.of(hu, kept, chest.geometry.spacing_mm))
        warned[1 - np.count_nonzero(kept) / np.count_nonzero(lungs)] = bool(notes)
    assert {found for lost, found in warned.items() if 0 < lost < 0.003} == {False}
    assert {found for lost, found in warned.items() if lost > 0.03} == {True}
